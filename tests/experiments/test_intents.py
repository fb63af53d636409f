import json

import numpy as np
import pandas as pd
import pytest

from aosr.evaluation import baselines
from aosr.networks import registry
from experiments import harness, intents
from tests import samples

LETTERS = {"a": "abcd", "e": "efgh", "i": "ijkl", "m": "mnop", "oos": "wxyz"}


@pytest.fixture
def config(tmp_path, rng):
  y = np.resize(list(LETTERS), 500)
  texts = [" ".join(rng.choice(list(LETTERS[label]), 9)) for label in y]
  split = np.repeat(["train", "val", "test"], [200, 200, 100])
  frame = pd.DataFrame({"text": texts, "label": y, "split": split})
  frame.to_parquet(tmp_path / "clinc150.parquet")
  samples.write_minilm(tmp_path / "weights")
  flags = ["--sets=clinc150", "--known=75", "--seeds=1"]
  flags += [f"--{name}={tmp_path}" for name in ("data", "output_dir")]
  flags += [f"--encoder_weights={tmp_path / 'weights'}"]
  return harness.parse("intents", intents.PRESETS, ["intents", *flags])


def test_the_tables_hold_our_figures_and_mark_theirs(config, tmp_path, monkeypatch):
  monkeypatch.setattr(baselines, "BASELINES", {})  # Slow, and tested elsewhere.
  intents.run(config)
  text = (tmp_path / "tables.md").read_text()
  assert text.count("| TEXTOIR's best (their figure) | 0.889 |") == 2
  results = pd.DataFrame(json.loads((tmp_path / "results.json").read_text()))
  assert not results.method.str.contains("TEXTOIR").any()
  assert results.known_rejection.tolist() == [0.05, 0.1] * 6
  assert results.closed_set_accuracy.min() > 0.95
  by_distance = results[results.method != "logistic_regression"]
  assert by_distance.auroc.min() > 0.9
  assert by_distance.macro_f1.min() > 0.7


def test_texts_are_encoded_once_and_out_of_scope_rows_only_test(
  config, tmp_path, monkeypatch
):
  first = intents.load(config, "clinc150")
  assert [(part.y == "oos").sum() for part in first] == [0, 0, 100]
  frame = pd.read_parquet(tmp_path / "clinc150.parquet")
  with monkeypatch.context() as patch:
    patch.delitem(registry.PRETRAINED, "minilm")
    np.testing.assert_array_equal(intents.load(config, "clinc150")[0].x, first[0].x)
  frame.assign(text="other").to_parquet(tmp_path / "clinc150.parquet")
  assert np.ptp(intents.load(config, "clinc150")[0].x, axis=0).max() < 1e-5


def test_only_known_classes_train_and_calibrate():
  y = np.resize([*"abcd"], 12)
  x = np.unique(y, return_inverse=True)[1][:, None]
  parts = [intents.Part(x + offset, y, y) for offset in (0, 10, 20)]
  data = intents.protocol("cell", parts, 25, seed=3)
  [known] = np.unique(data.x_train)
  assert set(data.x_calibration.flat) == {known + 10}
  assert set(data.x_test.flat) == {known + 20}
  assert set(data.unknowns["cell"].flat) == {20, 21, 22, 23} - {known + 20}
