"""Rows with little or nothing in them."""

import numpy as np
import pandas as pd
import pytest

import aosr
from tests import samples

pytestmark = pytest.mark.filterwarnings("ignore:.*empty cell")
CENTERS = 1.5 * np.random.default_rng(1).normal(size=(4, 16))


def table(rng, y):
  return pd.DataFrame(CENTERS[y] + rng.normal(size=(len(y), 16))).add_prefix("c")


def test_gaps_make_no_row_look_more_known_than_its_other_cells(rng, tmp_path):
  y = np.arange(1500) % 3
  model = aosr.OpenSetClassifier().fit(table(rng, y), y)
  model.save(tmp_path / "m.aosr")
  known, new = table(rng, y), table(rng, np.full(1000, 3))
  rate = model.is_unknown(known).mean()
  for left in (12, 8, 4, 1):
    hidden = rng.random((1500, 16)).argsort(axis=1) >= left
    assert model.is_unknown(known.mask(hidden)).mean() == pytest.approx(rate, abs=0.03)
    emptied = new.mask(hidden[:1000])
    # The best test: the squared distance to the nearest centre is chi-squared.
    squares = np.nansum((emptied.to_numpy()[:, None] - CENTERS[:3]) ** 2, axis=2)
    best = np.mean(
      squares.min(axis=1) > np.quantile(rng.chisquare(left, 9999), 1 - rate)
    )
    assert model.is_unknown(emptied).mean() - rate > 0.6 * (best - rate) - 0.02
  for runtime in (model, aosr.load_predictor(tmp_path / "m.aosr")):
    assert runtime.is_unknown(known[:3] * np.nan).all()


@pytest.mark.filterwarnings("ignore:Of")
@pytest.mark.parametrize("in_training", [False, True])
def test_a_blank_text_is_unknown_unless_training_had_such(in_training, tmp_path):
  samples.write_minilm(tmp_path)
  texts, y = samples.sentences()
  texts[:90:3] = [""] * 30 if in_training else texts[:90:3]
  model = aosr.OpenSetClassifier(encoder_weights=tmp_path)
  scores = model.fit(texts, y).unknown_score([texts[1], "", "  ", None, "\u200b"])
  assert (scores > 100).tolist() == [False, *[not in_training] * 4]
  assert model.predict([""]) == [0 if in_training else -1]
