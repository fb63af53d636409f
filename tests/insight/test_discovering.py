import numpy as np
import pytest

import aosr
from aosr.insight import grouping
from tests import samples
from tests.insight.conftest import table

NEW = np.array([[-8, -8, 0, 0], [0, 0, 0, 12], [0, 0, -9, -12], [9, 9, 9, -6]])
SIZES = [200, 90, 50, 25]


def traffic(seed, scale=1):
  """Known rows (-1), four new classes, and scattered rows (4)."""
  rng = np.random.default_rng(seed)
  truth = np.repeat([-1, 0, 1, 2, 3, 4], [900 * scale, *np.multiply(SIZES, scale), 40])
  x = NEW[truth.clip(0, 3)] + rng.normal(size=(len(truth), 4))
  x[truth == -1] = samples.blobs(900 * scale, seed)[0]
  x[truth == 4] = rng.uniform(-40, 40, (40, 4))
  order = rng.permutation(len(x))
  return x[order], truth[order]


def check(groups, truth):
  for group in range(4):
    assert np.mean(truth[groups == group] == group) > 0.9
    assert np.mean(groups[truth == group] == group) > 0.7
  assert np.mean(groups[truth == 4] == -1) > 0.8


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_each_new_class_is_one_group_and_scattered_rows_are_in_none(fitted, seed):
  x, truth = traffic(seed)
  found = fitted.discover(x)
  check(found.groups, truth)
  assert found.groups.max() == 3
  assert not found.summary["moved"].any()
  assert (found.groups[~fitted.is_unknown(x)] == -1).all()
  assert list(found.summary["size"]) == list(np.bincount(found.groups + 1)[1:])
  for group, rows in found.summary["typical"].items():
    assert set(found.groups[rows]) == {group}
    apart = np.linalg.norm(x - NEW[group], axis=1)
    assert apart[rows].mean() < apart[truth == group].mean()


def test_rows_outside_the_sample_join_its_groups(fitted, monkeypatch):
  monkeypatch.setattr(grouping, "_MOST_CLUSTERED", 600)
  x, truth = traffic(4, scale=5)
  groups = fitted.discover(x).groups
  check(groups, truth)
  assert np.sum(groups > 3) < 0.02 * np.sum(truth == -1)  # A known class's fringe.


@pytest.mark.parametrize("rows", [0, 5, 600, 30_000])
def test_known_rows_alone_give_no_group(fitted, rows):
  found = fitted.discover(samples.blobs(rows, seed=5)[0])
  assert found.groups.tolist() == [-1] * rows
  assert found.summary.empty


@pytest.mark.parametrize("spread", [0, 1], ids=["copies", "a blob"])
@pytest.mark.parametrize("rows", [12, 300])
def test_one_new_class_alone_is_one_group(fitted, rng, rows, spread):
  groups = fitted.discover(NEW[1] + spread * rng.normal(size=(rows, 4))).groups
  assert groups.max() == 0
  assert np.mean(groups == 0) > 0.7


def test_the_summary_says_what_sets_a_group_apart(on_table):
  x, y = table(300, 6)
  odd = (y == "cat") & (x.index < 150)
  x.loc[odd, "speed"] += 15
  group = on_table.discover(x).summary.iloc[0]
  assert (group["best_known"], group["columns"][0]) == ("cat", "speed")
  assert group["columns"] == ["speed"]  # Its other columns are usual for the class.
  value = float(group["reason"].split()[2])
  assert value == pytest.approx(x["speed"][odd].median(), abs=1)


def test_a_class_that_has_moved_is_marked_and_comes_after_new_ones(fitted, rng):
  x, y = samples.blobs(900, seed=7)
  x[y == 1, 3] += 12
  new = [16, 0, 0, 0] + rng.normal(size=(60, 4))
  found = fitted.discover(np.concatenate([x, new]))
  assert found.summary["moved"].tolist() == [False, True]
  assert np.mean(found.groups[900:] == 0) > 0.9
  assert np.mean(found.groups[:900][y == 1] == 1) > 0.9


def test_a_model_without_references_still_groups_and_explains():
  model = aosr.OpenSetClassifier(scoring="head", epochs=200).fit(*samples.blobs())
  x, truth = traffic(1)
  groups = model.discover(x).groups
  assert np.mean(truth[groups == 0] == np.median(truth[groups == 0])) > 0.9
  assert model.explain(x[:1]).loc[0, ["nearest", "columns"]].tolist() == [-1, []]
