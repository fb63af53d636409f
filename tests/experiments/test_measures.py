"""The experiments' own arithmetic: gaps, alarms, harms and rebuilt images."""

import io

import flax.linen as nn
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from aosr.evaluation import comparison
from experiments import (
  authors,
  convergence,
  harness,
  intrusions,
  protocols,
  robustness,
  runs,
  summaries,
)
from tests import samples


def test_gaps_are_to_each_sets_best_rival_and_paired_by_seed(tmp_path):
  values = {
    "a": {"default": [0.9, 0.7], "x": [0.8, 0.6], "y": [0.85, 0.1], "theory": [1, 1]},
    "b": {"default": [0.5, 0.5], "x": [0.1, 0.1], "y": [0.6, 0.8]},
  }
  results = pd.DataFrame(
    {"unknowns": name, "method": method, "seed": seed, "auroc": value}
    for name, methods in values.items()
    for method, pair in methods.items()
    for seed, value in enumerate(pair)
  )
  summaries.save(harness.Config(str(tmp_path)), results, summaries.leads(results))
  assert (tmp_path / "tables.md").read_text().splitlines()[4:] == [
    "| a | 0.800 ± 0.100 | x | 0.700 ± 0.100 | +0.100 ± 0.000 |",
    "| b | 0.500 ± 0.000 | y | 0.700 ± 0.100 | -0.200 ± 0.100 |",
    "| mean of 2 | 0.650 ± 0.050 | each set's best | 0.700 ± 0.000 | -0.050 ± 0.050 |",
  ]
  assert Image.open(tmp_path / "auroc.png").width


@pytest.mark.parametrize(
  ("patterns", "kept"),
  [((), "a ab b"), (("b", "a"), "a b"), (("-a*",), "b"), (("a*", "-*b"), "a")],
)
def test_choosing_methods(patterns, kept):
  every = dict.fromkeys(["a", "ab", "b"])
  assert list(runs.chosen(runs.Config(methods=patterns), every)) == kept.split()


def test_a_normal_flow_called_unknown_is_a_false_alarm():
  truth, said = np.array([[1, 1, 1, 1, 0, 0, -1], [1, 1, 0, -1, 1, -1, 0]])
  outcome = comparison.Outcome({}, np.array(["dos", "normal"]), truth, said, said, said)
  expected = {"false_alarms": 1 / 2, "missed_attacks": 1 / 3}
  assert intrusions.alarms(outcome) == pytest.approx(expected)


def test_each_harm_does_what_it_says(rng):
  x, y = samples.blobs(6000)
  data = comparison.Protocol(x, y, x, y, {"new": x})
  wrong = robustness.wrong_labels(data, rng)
  assert np.mean(wrong.y_train != y) == pytest.approx(0.3, abs=0.02)
  blank = robustness.blanks(data, rng)
  shares = [a.isna().mean(axis=None) for a in (blank.x_train, blank.unknowns["new"])]
  assert shares == [0, pytest.approx(0.1, abs=0.01)]
  noisy = robustness.noise(data, rng)
  assert (noisy.x_train.shape, noisy.x_test.shape) == ((4000, 204), (6000, 204))
  assert np.mean(noisy.x_train.to_numpy()[:, :3].argmax(1) == noisy.y_train) > 0.99


def test_the_slope_of_a_power_law(rng):
  sizes = np.array([100, 1000, 10_000])
  repeats = pd.DataFrame(rng.uniform(1, 2, (50, 3)) / np.sqrt(sizes), columns=sizes)
  slope, low, high = convergence.slope(repeats)
  assert -0.54 < low < slope < high < -0.46


def test_the_authors_head_rejects_more_as_its_gain_rises():
  x, y = samples.blobs()
  logits = x[:, :3]
  rows, weights = authors.auxiliary_rows(logits, 600, 0.1, 0)
  assert np.ptp(rows, axis=0) == pytest.approx(1.2 * np.ptp(logits, axis=0), rel=0.02)
  assert (np.mean(weights == 0), weights.mean()) == pytest.approx((0.1, 1))
  low, high = (
    authors.train_head(logits, y, (rows, weights), gain, 250, 0)(logits).argmax(1)
    for gain in (0.01, 0.3)
  )
  assert 0 < np.mean(low == 3) < np.mean(high == 3) / 2
  assert np.mean(low == y) > 0.9


def test_the_authors_convolutions_as_products_match_flaxs(rng):
  layer, x = nn.Conv(4, (3, 3), padding="VALID"), rng.normal(size=(2, 5, 6, 3))
  weights = {"kernel": rng.normal(size=(3, 3, 3, 4)), "bias": rng.normal(size=4)}
  with nn.intercept_methods(authors.by_product):
    found = layer.apply({"params": weights}, x)
  np.testing.assert_allclose(found, layer.apply({"params": weights}, x), atol=1e-4)


def test_the_rebuilt_sets_have_odins_artefacts(rng):
  images = rng.integers(200, 256, (3, 64, 64, 3), np.uint8)
  crops = protocols.odin_crop(images, 0)
  assert crops.shape == (3, 32, 32, 3)
  assert crops[:, 0].max() < 20 and crops[:, 3:-3, 3:-3].min() > 150
  file, small = io.BytesIO(), Image.fromarray(images[1]).resize((32, 32), Image.NEAREST)
  small.save(file, "JPEG", quality=75)
  np.testing.assert_array_equal(protocols.odin_resize(images)[1], Image.open(file))
