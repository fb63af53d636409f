"""Related rows are found, independent ones are left alone, and the rate holds."""

import io
import re
import warnings

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import ndimage, spatial

import aosr
from aosr import fitting
from aosr.detector import calibration
from aosr.detector.encoding import Outputs
from aosr.inputs import arguments, duplicates, finding
from aosr.inputs.dataset import Dataset
from tests import samples

WIDTH = 12
CENTERS = 2 * np.random.default_rng(0).normal(size=(3, WIDTH))
RULE = calibration.Rule(0.05, False)


def independent(rng, n=900):
  y = rng.integers(3, size=n)
  return CENTERS[y] + rng.normal(size=(n, WIDTH)), y


def in_runs(rng):
  """Eight rows of each subject in turn. They vary in all as independent rows do."""
  x, y = (np.repeat(a, 8, axis=0) for a in independent(rng, 200))
  return CENTERS[y] + 0.8 * (x - CENTERS[y]) + 0.6 * rng.normal(size=x.shape), y


def jittered(rng, noise=0.02):
  (x, y), rows = independent(rng), rng.permutation(np.r_[:900, :900, :300])
  return x[rows] + rng.normal(0, noise, (len(rows), WIDTH)), y[rows]


def interpolated(rng):
  x, y = independent(rng)
  apart = spatial.distance.cdist(x, x) + 1e9 * (y[:, None] != y)
  start = rng.integers(900, size=1500)
  end = apart.argsort(axis=1)[start, rng.integers(1, 6, 1500)]
  made = x[start] + rng.random((1500, 1)) * (x[end] - x[start])
  return np.r_[x, made].round(4), np.r_[y, y[start]]


def resampled(rng):
  (x, y), rows = independent(rng), rng.integers(900, size=1200)
  return x[rows], y[rows]


def by_size(rng):
  x, y = independent(rng)
  rows = np.argsort(x[:, 0])
  return x[rows], y[rows]


def split_of(x, y, **params):
  params = aosr.OpenSetClassifier(**params).get_params()
  with warnings.catch_warnings(action="ignore"):
    return fitting.split_rows(arguments.check(params, Dataset(x, y)))


def nearest_neighbors_rate(x, y, new, **params):
  """The rate of the score that relatives fool most, with no network to train."""
  split = split_of(x, y, **params)
  folds, parts = split.folds[split.train], [(split.train, split.held)]
  if split.by_folds:
    train = split.train
    parts = [(train[(folds != k).all(1)], train[folds[:, 0] == k]) for k in range(5)]

  def outputs(*pairs):
    scores = 100 * np.concatenate([spatial.KDTree(x[i]).query(z)[0] for i, z in pairs])
    return Outputs(np.c_[scores, scores], scores[:, None], np.zeros(len(scores)))

  held = np.concatenate([own for _, own in parts])
  scores = outputs(*((train, x[own]) for train, own in parts))
  found = calibration.Calibration.fit(scores, 0 * held, split.units[held])
  return found.decide(outputs((split.train, new)), RULE).is_unknown.mean()


@pytest.mark.parametrize(
  "draw", [independent, by_size, in_runs, jittered, interpolated, resampled]
)
def test_the_rate_holds_over_many_draws(draw, rng):
  data = [(*draw(rng), independent(rng)[0]) for _ in range(20)]
  assert 0.035 < np.mean([nearest_neighbors_rate(*each) for each in data]) < 0.065
  if draw not in (independent, by_size):
    assert nearest_neighbors_rate(*data[0], independent=True) > 0.1


@pytest.mark.filterwarnings("ignore:Of")
@pytest.mark.parametrize(("draw", "fits"), [(in_runs, 8), (jittered, 3)])
def test_a_whole_fit_keeps_the_rate(draw, fits, rng):
  found = []
  for _ in range(fits):
    model = aosr.OpenSetClassifier().fit(*draw(rng))
    found.append(model.is_unknown(independent(rng, 2000)[0]).mean())
    low, high = model.rejection_interval(0.999)
    assert low < found[-1] < high
  assert 0.025 < np.mean(found) < 0.075


def test_runs_calibrate_on_folds_in_order_and_all_rows_train(rng, recwarn):
  x, y = in_runs(rng)
  model = aosr.OpenSetClassifier(keep_rows=True).fit(x, y)
  assert not recwarn and "independent" not in model.related_
  assert re.search("runs of about [789]. .* each fifth of the file", model.related_)
  assert len(model._state.model.detector.references.rows()) == len(x)
  folds, last = split_of(x, y).folds[:, 0], split_of(x, y, calibration_fraction=0.2)
  for label in range(3):
    assert np.count_nonzero(np.diff(folds[y == label])) == 4
    own = (rows[y[rows] == label] for rows in (last.train, last.held))
    assert max(next(own)) < min(next(own))


def test_groups_that_are_whole_classes_still_leave_rows_to_calibrate(rng):
  x, y = independent(rng)
  with pytest.warns(UserWarning, match="within one group"):
    model = aosr.OpenSetClassifier().fit(x, y, groups=y)
  new, usual = independent(rng)[0], aosr.OpenSetClassifier().fit(x, y)
  np.testing.assert_array_equal(model.p_value(new), usual.p_value(new))


def test_near_copies_stay_on_their_originals_side(rng):
  x, y = jittered(rng)
  split = split_of(x, y)
  assert split.copies == 0 and "1,200 are near copies" in split.said
  assert spatial.distance.cdist(x[split.train], x[split.held]).min() > 0.5
  assert len(split.train) > 0.75 * len(x)


def test_subjects_that_come_round_again_are_named(rng):
  x, y = (np.concatenate([a] * 28) for a in independent(rng, 33))
  with pytest.warns(UserWarning, match="the one 33 rows later.*name it in groups"):
    aosr.OpenSetClassifier().fit(x + rng.normal(0, 0.5, x.shape), y)
  assert split_of(*samples.blobs()).said is None  # Only the classes take turns.


@pytest.mark.parametrize("seed", range(3))
def test_answers_that_are_merely_common_are_no_copies(seed):
  rng = np.random.default_rng(seed)
  answers, y = rng.integers(4, size=(250, 9)), rng.integers(3, size=1200)
  shares = rng.dirichlet(np.full(250, 0.2), 3)
  rows = [rng.choice(250, p=shares[label]) for label in y]
  assert split_of(answers[rows], y).copies == 0


def enumerated(rng):
  x = np.array(list(np.ndindex(3, 5, 4, 4, 3)), float)
  flags = [x[:, [j]] == np.arange(x[:, j].max() + 1) for j in range(5)]
  return np.hstack(flags).astype(float), (x @ rng.random(5)).astype(int) % 3


def sorted_answers(rng):
  x, y = samples.answers(1000, rng.integers(99), 12)
  rows = np.lexsort(x.T)
  return x[rows], y[rows]


def by_site(rng):
  (x, y), site = independent(rng), np.arange(900) // 300
  return np.c_[x + site[:, None], site], y


def in_small_categories(rng):
  flags = rng.integers(24, size=(600, 1)) == np.arange(24)
  return np.c_[rng.normal(size=(600, 2)), flags], rng.integers(3, size=600)


def flat(rng):
  return rng.normal(size=(900, 2)) @ rng.normal(size=(2, 5)), rng.integers(3, size=900)


@pytest.mark.parametrize(
  "draw",
  [
    independent,
    by_size,
    by_site,
    enumerated,
    sorted_answers,
    in_small_categories,
    flat,
  ],
)
def test_independent_rows_are_seldom_taken_for_relatives(draw, rng):
  found = [finding.find(*draw(rng)) for _ in range(20)]
  assert sum(len(set(each.units)) < len(each.units) for each in found) <= 1


def test_a_sorted_column_does_not_hide_runs(rng):
  x, y = in_runs(rng)
  assert finding.find(np.c_[x, np.sqrt(np.arange(len(x)))], y).in_runs


def test_a_class_too_large_to_search_at_once(rng):
  x = rng.normal(size=(3000, WIDTH))
  both = np.r_[x, x + rng.normal(0, 0.002, x.shape)]
  units = finding.find(both, np.zeros(6000, int)).units
  assert np.mean(units[:3000] == units[3000:]) > 0.98 and len(set(units)) >= 3000


def _saved_again(image):
  Image.fromarray(image[..., 0]).save(file := io.BytesIO(), "jpeg", quality=80)
  return np.asarray(Image.open(file))[..., None]


@pytest.mark.parametrize(
  "change",
  [_saved_again, np.fliplr, lambda x: np.roll(x, 2, 0), lambda x: x // 4 * 3],
  ids=["saved again", "mirrored", "shifted", "dimmed"],
)
def test_changed_pictures_are_near_copies(change, rng):
  smooth = ndimage.gaussian_filter(rng.normal(size=(200, 24, 24, 1)), (0, 1, 1, 0))
  x, y = np.uint8((128 + 150 * smooth).clip(0, 255)), np.arange(200) % 2
  assert len(set(finding.find(x, y).units)) == 200
  units = finding.find(np.r_[x, list(map(change, x))], np.r_[y, y]).units
  assert np.mean(units[:200] == units[200:]) > 0.95


COPIED = {
  "none": lambda n, rng: np.arange(n),
  "a third": lambda n, rng: np.r_[:n, : n // 3],
  "half": lambda n, rng: np.r_[:n, : n // 2],
  "all": lambda n, rng: np.r_[:n, :n],
  "with replacement": lambda n, rng: rng.integers(n, size=n),
}


@pytest.mark.parametrize("columns", [3, 12, 20])
@pytest.mark.parametrize("name", ["none", "a third", "all"])
def test_discrete_rows_keep_as_many_twins_as_new_rows_find(name, columns, rng):
  (x, y), (new, _) = (samples.answers(2000 * (s + 1), s, columns) for s in (0, 1))
  seen = set(map(bytes, x))
  novel = np.mean([bytes(row) not in seen for row in new])
  rows = COPIED[name](2000, rng)
  kept = x[rows][~duplicates.copies(rng, x[rows], y[rows])]
  single = np.sum(np.unique(kept, axis=0, return_counts=True)[1] == 1)
  assert single / len(kept) == pytest.approx(novel, abs=0.05)


@pytest.mark.parametrize("name", ["a third", "half", "all", "with replacement"])
def test_copied_rows_keep_the_promise(name):
  measured = []
  for seed in range(6):
    x, y = samples.blobs(seed=seed)
    rows = COPIED[name](600, np.random.default_rng(seed))
    split = split_of(x[rows], y[rows])
    assert (
      split.copies == len(rows) - len(set(rows)) and "copies of others" in split.said
    )
    measured.append(
      nearest_neighbors_rate(x[rows], y[rows], samples.blobs(2000, 99)[0])
    )
  assert 0.025 < np.mean(measured) < 0.075


@pytest.mark.filterwarnings("ignore:Column")
def test_copies_are_found_behind_columns_that_are_left_out(rng):
  x, y = samples.blobs()
  rows = np.r_[:600, rng.choice(np.flatnonzero(y == 2), 4000)]
  keys = [f"row {max(i, 1)}" for i in range(len(rows))]
  frame = pd.DataFrame(x[rows]).assign(key=keys)
  with pytest.warns(UserWarning, match="4,000 are copies of others"):
    assert aosr.OpenSetClassifier().fit(frame, y[rows]).copies_ == 4000
  assert split_of(frame, y[rows], independent=True).said is None


def test_numbers_that_come_as_text_are_no_ids(rng):
  x, y = samples.blobs()
  frame = pd.DataFrame(x).assign(age=rng.integers(18, 80, len(x))).astype("string")
  assert split_of(frame, y).said is None
