"""The promise: known-class inputs are rejected at most at the requested rate."""

import copy

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import aosr
from aosr.detector import calibration, promise
from aosr.detector.encoding import Encoding, Outputs
from aosr.inputs import finding, splits
from tests import samples

RATES = (0.01, 0.05, 0.1)
rng_of = np.random.default_rng


def _rates(model, x):
  p = model.p_value(x)
  return [np.mean(p <= rate) for rate in RATES]


def _assert_on_target(measured, calibration_rows, shared_rows=np.inf):
  measured = np.array(measured)
  exact = np.floor(np.array(RATES) * (calibration_rows + 1)) / (calibration_rows + 1)
  # Test rows that all repeats share have a sampling error that no repeat averages out.
  error = np.sqrt(stats.sem(measured) ** 2 + exact * (1 - exact) / shared_rows)
  assert (np.abs(measured.mean(0) - exact) < 3.5 * error).all()


def split(labels, groups=None, fraction=None, per_class=False):
  units = np.arange(len(labels)) if groups is None else groups
  relatives, rule = finding.Relatives.of_units(units), calibration.Rule(0.05, per_class)
  return splits.hold_out(rng_of(0), labels, relatives, fraction, rule)


def outputs_of(scores):
  return Outputs(np.zeros((len(scores), 2)), scores[:, None], np.zeros(len(scores)))


def test_scores_keep_the_promise_over_many_draws(rng):
  measured = []
  for _ in range(1000):
    held, new = (outputs_of(100 * rng.normal(size=rows)) for rows in (120, 500))
    found = calibration.Calibration.fit(held, np.zeros(120, int), np.arange(120))
    p = found.decide(new, calibration.Rule(0.05, False)).p_value
    measured.append([np.mean(p <= rate) for rate in RATES])
  _assert_on_target(measured, 120)


def test_fits_over_many_seeds_keep_the_promise():
  measured = []
  for seed in range(8):
    model = aosr.OpenSetClassifier(random_state=seed).fit(*samples.blobs(seed=seed))
    measured.append(_rates(model, samples.blobs(2000, seed=100 + seed)[0]))
  _assert_on_target(measured, 120)


def test_recalibration_keeps_it_and_the_interval_covers(fitted):
  model, (x, _) = copy.copy(fitted), samples.blobs(60_000, seed=999)
  ordered, measured = np.sort(model.unknown_score(x)), []
  for seed in range(300):
    model.calibrate(*samples.blobs(199, seed=1000 + seed))
    p = calibration.p_values(model._state.calibration.overall, ordered)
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
  model = aosr.OpenSetClassifier(calibration="per_class").fit(*_unbalanced(600, 0))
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


def test_too_few_rows_warn():
  x, y = samples.blobs()
  with pytest.warns(UserWarning, match="at least 999 .*nothing will be rejected"):
    model = aosr.OpenSetClassifier(known_rejection=0.001).fit(x, y)
    assert not model.is_unknown(x + 100).any()
  assert model.rejection_interval() == (0, 0)
  with pytest.raises(ValueError, match="known classes, and 3 are not"):
    model.calibrate(x, y + 1)


def test_rare_classes_share_a_stratum_and_keep_the_promise_together(fitted):
  model, rare = copy.copy(fitted).set_params(calibration="per_class"), []
  x, y = samples.blobs(2000, seed=1, classes=[1, 2])
  for seed in range(60):
    with pytest.warns(UserWarning, match="too few: 1, 2. They share one threshold"):
      model.calibrate(*samples.blobs(200, 9 + seed, classes=[0] * 20 + [1, 2] * 2))
      rare.append(model.is_unknown(x).mean())
  assert 0.015 < np.mean(rare) < 0.05
  labels = np.repeat([0, 1, 2], [500, 25, 25])
  _, held = split(labels, per_class=True)
  assert np.sum(labels[held] > 0) == 19


def test_a_class_mix_far_from_trainings_warns(fitted, recwarn):
  copy.copy(fitted).calibrate(*samples.blobs(60, seed=1))
  assert not recwarn
  with pytest.warns(UserWarning, match="2 is 100% of them, and was 33%"):
    copy.copy(fitted).calibrate(*samples.blobs(60, seed=1, classes=[2]))


def test_a_model_that_learned_nothing_warns(rng):
  x, y = samples.blobs()
  with pytest.warns(UserWarning, match="no better than the commonest class"):
    aosr.OpenSetClassifier().fit(x, rng.permutation(y))


def test_tied_decisions_survive_another_machines_rounding(rng):
  x, y = samples.answers(600, 0, 4)
  model = aosr.OpenSetClassifier(known_rejection=0.3).fit(x, y)
  fitted = model._fitted()
  _, outputs = fitted.model(Encoding(x))  # In NumPy, not in JAX.
  for shift in (-1e-4, 1e-4):
    moved = outputs._replace(class_scores=outputs.class_scores + np.float32(shift))
    found = fitted.calibration.decide(moved, fitted.rule)
    np.testing.assert_array_equal(found.p_value, model.p_value(x))


@pytest.mark.parametrize("per_class", [False, True])
@pytest.mark.parametrize("shared", [0, 0.5, 1])
def test_groups_aim_at_the_rate_however_alike_their_rows_are(shared, per_class, rng):
  def scores(groups, size):
    own, common = rng.normal(size=groups * size), rng.normal(size=groups).repeat(size)
    return outputs_of(100 * (np.sqrt(1 - shared) * own + np.sqrt(shared) * common))

  rule, rates, covered = calibration.Rule(0.05, per_class), [], []
  for _ in range(300):
    units = np.arange(400) // 10
    found = calibration.Calibration.fit(scores(40, 10), 0 * units, units)
    rates.append(found.decide(scores(4000, 1), rule).is_unknown.mean())
    low, high = promise.interval(rule, found, 0.9)
    covered.append(low <= rates[-1] <= high)
  assert 0.04 < np.mean(rates) < 0.055
  assert np.mean(covered) > 0.85


def test_calibrate_takes_groups_and_does_not_forget_them(fitted):
  model, (x, y) = copy.copy(fitted), samples.blobs(100, seed=1)
  rows = rng_of(0).permutation(1000) // 10
  alone = model.calibrate(x[rows], y[rows]).rejection_interval()
  grouped = model.calibrate(x[rows], y[rows], groups=rows).rejection_interval()
  assert np.ptp(grouped) > 2.5 * np.ptp(alone)
  with pytest.warns(UserWarning, match="calibrated on groups, so pass groups"):
    assert model.calibrate(x[rows], y[rows]).rejection_interval() == grouped


def test_held_out_rows_calibrate_and_all_of_x_trains():
  (x, y), later = samples.blobs(480), samples.blobs(120, seed=1)
  model = aosr.OpenSetClassifier(keep_rows=True).fit(x, y, held_out=later)
  assert len(model._state.model.detector.references.rows()) == 480
  expected = copy.copy(model).calibrate(*later)
  np.testing.assert_array_equal(model.p_value(x), expected.p_value(x))
  with pytest.raises(ValueError, match="calibration_fraction would be ignored"):
    model.set_params(calibration_fraction=0.1).fit(x, y, held_out=later)


def test_a_category_that_only_calibration_rows_have_is_unseen():
  x, y = samples.blobs()
  kinds = np.where(np.arange(600) == split(y)[1][0], "rare", ["a", "b"] * 300)
  frame = pd.DataFrame(x[:, :2]).assign(kind=kinds)
  model = aosr.OpenSetClassifier().fit(frame, y)
  assert model.categories_ == {"kind": ["a", "b"]}


def test_few_groups_warn_and_widen_the_interval(fitted):
  (x, y), groups = samples.blobs(9), np.arange(630) // 70
  x = x[groups] + rng_of(0).normal(0, 0.1, (630, 4))
  with pytest.warns(UserWarning, match=r"only \d group"):
    model = aosr.OpenSetClassifier().fit(x, y[groups], groups=groups)
  assert model.rejection_interval()[1] > 2 * fitted.rejection_interval()[1]


def test_added_rows_train_and_never_calibrate():
  (x, y), (new, _) = samples.blobs(), samples.blobs(120, seed=1, classes=[3])
  model = aosr.OpenSetClassifier(keep_rows=True).fit(x, y, add=(new[:60], [3] * 60))
  assert model.calibration_counts_.sum() == model.calibration_counts_[:3].sum() == 120
  assert np.mean(model.predict(new[60:]) == 3) > 0.8
  fitted = model._fitted()
  kept = fitted.model.scaling.invert(fitted.model.detector.references.rows())
  np.testing.assert_allclose(kept, np.r_[x, new][fitted.examples.positions], atol=1e-3)


@pytest.mark.parametrize(
  ("rate", "needed"), [(0.05, 19), (0.1, 9), (0.03, 33), (1 / 49, 48), (0.6, 1)]
)
def test_rows_needed(rate, needed):
  assert calibration.Rule(rate, False).rows_needed == needed


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame])
def test_calibration_rows_inform_nothing_else(form):
  x, y = samples.blobs()
  _, held = split(y)
  spoiled = x.copy()
  spoiled[held] += 50
  a, b = (
    aosr.OpenSetClassifier().fit(form(rows), y, unlabeled=x + 1)
    for rows in (x, spoiled)
  )
  new = pd.DataFrame(x).mask(x < 0) if form is pd.DataFrame else x
  np.testing.assert_array_equal(a.unknown_score(new), b.unknown_score(new))
  assert not np.allclose(a.p_value(x), b.p_value(x))


@pytest.mark.parametrize("per_class", [False, True])
def test_groups_stay_on_one_side_and_every_class_trains(per_class, rng):
  labels, groups = np.r_[5, rng.integers(0, 5, 999)], rng.integers(0, 80, 1000)
  train, held = split(labels, groups, 0.3, per_class)
  assert sorted([*train, *held]) == list(range(1000))
  assert not set(groups[train]) & set(groups[held])
  assert set(labels[train]) == set(range(6))
  assert 290 <= len(held) < 450
