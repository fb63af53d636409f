"""The promise: known-class inputs are rejected at most at the requested rate."""

import copy

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import aosr
from aosr.model import arrays, calibration
from aosr.recipe import copies, holdout, neighbors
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


def test_too_few_rows_warn():
  x, y = samples.blobs()
  with pytest.warns(UserWarning, match="at least 999 .*nothing will be rejected"):
    model = aosr.OpenSetClassifier(known_rejection=0.001, **samples.QUICK).fit(x, y)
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
  _, held = holdout.split(rng_of(0), labels, None, None, calibration.Rule(0.05, True))
  assert np.sum(labels[held] > 0) == 19


def test_a_class_mix_far_from_trainings_warns(fitted, recwarn):
  copy.copy(fitted).calibrate(*samples.blobs(60, seed=1))
  assert not recwarn
  with pytest.warns(UserWarning, match="2 is 100% of them, and was 33%"):
    copy.copy(fitted).calibrate(*samples.blobs(60, seed=1, classes=[2]))


def test_a_model_that_learned_nothing_warns(rng):
  x, y = samples.blobs()
  with pytest.warns(UserWarning, match="no better than the commonest class"):
    aosr.OpenSetClassifier(**samples.QUICK).fit(x, rng.permutation(y))


COPIED = {
  "a third": lambda n, rng: np.r_[:n, : n // 3],
  "half": lambda n, rng: np.r_[:n, : n // 2],
  "all": lambda n, rng: np.r_[:n, :n],
  "with replacement": lambda n, rng: rng.integers(n, size=n),
}


@pytest.mark.parametrize("name", COPIED)
def test_copied_rows_keep_the_promise(name):
  measured = []
  for seed in range(6):
    x, y = samples.blobs(seed=seed)
    rows = COPIED[name](600, rng_of(seed))
    with pytest.warns(UserWarning, match="copies of others"):
      model = aosr.OpenSetClassifier(**samples.QUICK).fit(x[rows], y[rows])
    assert model.copies_ == len(rows) - len(set(rows))
    measured.append(model.is_unknown(samples.blobs(2000, seed=99)[0]).mean())
  assert 0.025 < np.mean(measured) < 0.075


def _answers(n, seed, columns):
  """Yes/no columns, each of which departs from its class's usual one time in seven."""
  y, usual = np.arange(n) % 3, rng_of(0).random((3, columns)) < 0.5
  return np.float32(usual[y] ^ (rng_of(seed + 1).random((n, columns)) < 1 / 7)), y


@pytest.mark.parametrize("columns", [3, 12, 20])
@pytest.mark.parametrize("name", ["none", "a third", "all"])
def test_discrete_rows_keep_as_many_twins_as_new_rows_find(name, columns, rng):
  (x, y), (new, _) = _answers(2000, 0, columns), _answers(4000, 1, columns)
  seen = set(map(bytes, x))
  novel = np.mean([bytes(row) not in seen for row in new])
  rows = np.arange(2000) if name == "none" else COPIED[name](2000, rng)
  kept = x[rows][~copies.find(rng, x[rows], y[rows], None)]
  single = np.sum(np.unique(kept, axis=0, return_counts=True)[1] == 1)
  assert single / len(kept) == pytest.approx(novel, abs=0.05)


def test_copies_are_found_behind_ids_and_in_one_oversampled_class(rng):
  x, y = samples.blobs()
  rows = np.r_[:600, rng.choice(np.flatnonzero(y == 2), 4000)]
  frame = pd.DataFrame(x[rows]).assign(key=[f"row {i}" for i in range(len(rows))])
  assert copies.find(rng, frame, y[rows], None).sum() == 4000


def test_tied_decisions_survive_another_machines_rounding(rng):
  x, y = _answers(600, 0, 4)
  model = aosr.OpenSetClassifier(known_rejection=0.3, **samples.QUICK).fit(x, y)
  fitted = model._fitted()
  outputs = fitted.model.scorer(fitted.model.scaled(x))  # In NumPy, not in JAX.
  for shift in (-1e-4, 1e-4):
    moved = outputs._replace(class_scores=outputs.class_scores + np.float32(shift))
    found = fitted.calibration.decide(moved, fitted.rule)
    np.testing.assert_array_equal(found.p_value, model.p_value(x))


def test_groups_hold_among_probes_and_count_as_one_row_each(rng):
  labels = rng.integers(3, size=400)
  groups = rng.permutation(np.repeat(np.arange(400), 5))
  probes = neighbors.probe_mask(labels[groups], groups)
  assert probes.sum() == 400 and not set(groups[probes]) & set(groups[~probes])
  # 21 groups of equal scores: a plain quantile of their rows would reject 2 in 22.
  scores = np.arange(22, dtype=np.float32)
  rejected = []
  for new in scores:
    held = np.repeat(scores[scores != new], 5)
    outputs = arrays.Outputs(np.zeros((1, 2)), np.full((1, 1), new))
    found = calibration.Calibration(held, [held], None, 21)
    rejected.append(found.decide(outputs, calibration.Rule(0.05, False)).is_unknown)
  assert np.sum(rejected) == 1


def test_few_groups_warn_and_widen_the_interval(quickly_fitted):
  x, y = samples.blobs()
  with pytest.warns(UserWarning, match=r"only \d group"):
    model = aosr.OpenSetClassifier(**samples.QUICK).fit(x, y, groups=np.r_[:600] // 30)
  assert model.rejection_interval()[1] > 2 * quickly_fitted.rejection_interval()[1]


def test_added_rows_train_and_never_calibrate():
  (x, y), (new, _) = samples.blobs(), samples.blobs(120, seed=1, classes=[3])
  model = aosr.OpenSetClassifier(epochs=40).fit(x, y, add=(new[:60], [3] * 60))
  assert model.calibration_counts_.sum() == model.calibration_counts_[:3].sum() == 120
  assert np.mean(model.predict(new[60:]) == 3) > 0.8
  fitted = model._fitted()
  kept = fitted.model.scaling.invert(fitted.model.scorer.references.rows[:, 5, :-1])
  np.testing.assert_allclose(
    kept, np.r_[x, new][fitted.examples.positions[:, 5]], atol=1e-3
  )


@pytest.mark.parametrize(
  ("rate", "needed"), [(0.05, 19), (0.1, 9), (0.03, 33), (1 / 49, 48), (0.6, 1)]
)
def test_rows_needed(rate, needed):
  assert calibration.Rule(rate, False).rows_needed == needed


def test_calibration_rows_inform_nothing_else():
  x, y = samples.blobs()
  _, held = holdout.split(rng_of(0), y, None, None, calibration.Rule(0.05, False))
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


def test_numbers_that_come_as_text_are_no_ids(rng):
  x, y = samples.blobs()
  frame = pd.DataFrame(x).assign(age=rng.integers(18, 80, len(x))).astype("string")
  assert not copies.find(rng, frame, y, None).any()
