"""The promise: known-class inputs are rejected at most at the requested rate."""

import copy

import numpy as np
import pytest
from scipy import stats

import aosr
from aosr.model import calibration
from aosr.recipe import holdout
from tests import samples

RATES = (0.01, 0.05, 0.1)


def _rates(model, x):
  p = model.p_value(x)
  return [np.mean(p <= rate) for rate in RATES]


def _assert_on_target(measured, calibration_rows, shared_rows=np.inf):
  measured = np.array(measured)
  exact = np.floor(np.array(RATES) * (calibration_rows + 1)) / (calibration_rows + 1)
  # Test rows that all repeats share have a sampling error that no repeat averages out.
  error = np.sqrt(stats.sem(measured) ** 2 + exact * (1 - exact) / shared_rows)
  assert (np.abs(measured.mean(0) - exact) < 3.5 * error).all()


def test_fits_over_many_seeds_keep_the_promise():
  measured = []
  for seed in range(30):
    model = aosr.OpenSetClassifier(random_state=seed, **samples.QUICK).fit(
      *samples.blobs(seed=seed)
    )
    measured.append(_rates(model, samples.blobs(2000, seed=100 + seed)[0]))
  _assert_on_target(measured, 120)


def test_recalibration_keeps_it_and_the_interval_covers(fitted):
  model, (x, _) = copy.copy(fitted), samples.blobs(60_000, seed=999)
  ordered, measured = np.sort(model.unknown_score(x)), []
  for seed in range(300):
    model.calibrate(*samples.blobs(199, seed=1000 + seed))
    p = calibration.p_values(model._calibration.overall, ordered)
    measured.append([np.mean(p <= rate) for rate in RATES])
  _assert_on_target(measured, 199, shared_rows=len(x))
  low, high = model.rejection_interval(0.9)
  assert 0.84 < np.mean([low <= row[1] <= high for row in measured]) < 0.96
  np.testing.assert_array_equal(model.logits(x[:9]), fitted.logits(x[:9]))


def _unbalanced(n, seed):
  """Class 2 is a tenth of the rows, and three times as wide."""
  x, y = samples.blobs(n, seed, classes=[0] * 5 + [1] * 4 + [2])
  return np.where(y[:, None] == 2, 3 * x - 2 * samples.CENTERS[2], x), y


def test_per_class_calibration_protects_a_rare_wide_class():
  model = aosr.OpenSetClassifier(calibration="per_class", **samples.QUICK).fit(
    *_unbalanced(600, 0)
  )
  assert model.calibration_counts_.min() >= 19
  found = {"overall": [], "per_class": []}
  for seed in range(1, 41):
    model.calibrate(*_unbalanced(1000, seed))
    x, y = _unbalanced(2000, 100 + seed)
    for kind, rates in found.items():
      p = model.set_params(calibration=kind).p_value(x)
      rates.append([[np.mean(p[y == c] <= rate) for rate in RATES] for c in range(3)])
  assert np.mean(found["overall"], 0)[2, 1] > 0.2
  measured = np.array(found["per_class"])
  assert (measured.mean(0) < np.array(RATES) + 3 * stats.sem(measured)).all()
  assert (measured.mean(0)[:, 1:] > np.array(RATES[1:]) / 3).all()


def test_too_few_rows_warn_overall_and_raise_per_class(fitted):
  x, y = samples.blobs()
  with pytest.warns(
    UserWarning, match="at least 999 calibration rows.*nothing will be rejected"
  ):
    model = aosr.OpenSetClassifier(known_rejection=0.001, **samples.QUICK).fit(x, y)
    assert not model.is_unknown(x + 100).any()
  assert model.rejection_interval() == (0, 0)
  names = np.array(["common"] * 590 + ["rare"] * 10)
  with pytest.raises(ValueError, match="too few: 'rare'"):
    aosr.OpenSetClassifier(calibration="per_class").fit(x, names)
  with pytest.raises(ValueError, match="known classes, and 3 are not"):
    copy.copy(fitted).calibrate(x, y + 1)


@pytest.mark.parametrize(
  ("rate", "needed"), [(0.05, 19), (0.1, 9), (0.03, 33), (1 / 49, 48), (0.6, 1)]
)
def test_rows_needed(rate, needed):
  assert calibration.Rule(rate, False).rows_needed == needed


def test_calibration_rows_inform_nothing_else():
  x, y = samples.blobs()
  _, held = holdout.split(
    np.random.default_rng(0), y, None, None, calibration.Rule(0.05, False)
  )
  spoiled = x.copy()
  spoiled[held] += 50
  a, b = (
    aosr.OpenSetClassifier(**samples.QUICK).fit(rows, y, unlabeled=x + 1)
    for rows in (x, spoiled)
  )
  np.testing.assert_array_equal(a.unknown_score(x), b.unknown_score(x))
  assert not np.allclose(a.p_value(x), b.p_value(x))


@pytest.mark.parametrize("per_class", [False, True])
def test_groups_stay_on_one_side_and_every_class_trains(per_class, rng):
  labels, groups = np.r_[5, rng.integers(0, 5, 999)], rng.integers(0, 80, 1000)
  train, held = holdout.split(
    rng, labels, groups, 0.3, calibration.Rule(0.05, per_class)
  )
  assert sorted([*train, *held]) == list(range(1000))
  assert not set(groups[train]) & set(groups[held])
  assert set(labels[train]) == set(range(6))
  assert 290 <= len(held) < 450
