"""Grouping rejected rows into candidate classes. `docs/discovery.md` has the method."""

import numpy as np
from sklearn import metrics
from sklearn import neighbors as search

from aosr.insight import pieces, scanning, space

_LEAST_ROWS = 8
_MOST_CLUSTERED = 4000
_COMPANIONS = 4
_FRINGE_NEIGHBORS = 7
_LEAST_APART = 0.5  # The share of a grouped row's neighbours that are rejected.
_CHUNK_ENTRIES = 2**22


def group(batch: scanning.Batch) -> np.ndarray:
  """Returns each rejected row's group, numbered by falling size, or -1."""
  groups = np.full(len(batch.rejected), -1)
  if len(groups) < _LEAST_ROWS:
    return groups
  classes = batch.class_space
  sampled = scanning.sample(len(groups), _MOST_CLUSTERED)
  points = classes(batch.scaled[sampled])
  to_companions = space.nearest_others(points, _COMPANIONS)[0][:, -1]
  has_company = to_companions <= _reach(classes, points)
  if has_company.sum() < _LEAST_ROWS:
    return groups

  points, rows = points[has_company], sampled[has_company]
  projection = space.local_projection(points)
  local = points @ projection
  class_size = len(batch) / len(batch.fitted.classes) * len(sampled) / len(groups)
  neighbors = space.nearest_others(local, _neighbor_count(class_size, len(points)))[1]
  apart = _apartness(batch, sampled, rows)
  cut = _without_fringes(batch, apart, pieces.cut(neighbors))
  closest = batch.decisions.best_known[batch.rejected[rows]]
  found = pieces.merge(cut, points, neighbors, closest, classes, class_size)
  found = np.where(apart >= _LEAST_APART, pieces.settle(found, neighbors), -1)
  groups[rows] = found

  # Each row outside the sample follows the nearest one inside, if that is within reach.
  rest = np.setdiff1d(np.arange(len(groups)), sampled, assume_unique=True)
  step = max(1, _CHUNK_ENTRIES // points.shape[1])
  for start in range(0, len(rest) if found.max() >= 0 else 0, step):
    rows = rest[start : start + step]
    others = classes(batch.scaled[rows])
    nearest = metrics.pairwise_distances_argmin(others @ projection, local)
    gap = np.linalg.norm(others - points[nearest], axis=1)
    groups[rows] = np.where(gap <= _reach(classes, others), found[nearest], -1)
  return _by_size(groups)


def _reach(classes: space.ClassSpace, points: np.ndarray) -> np.ndarray:
  """Returns how far away a row's classmates may be. Distant classes may be wide."""
  return np.maximum(1.2 * classes.diameter, np.linalg.norm(points, axis=1) / 4)


def _neighbor_count(class_size: float, points: int) -> int:
  """Grows with the rows, but stays well below the likely size of a class."""
  return int(np.clip(min(np.sqrt(points) / 2.4, class_size / 7), 4, 21))


def _apartness(
  batch: scanning.Batch, sampled: np.ndarray, rows: np.ndarray
) -> np.ndarray:
  """Returns the share of each row's nearest neighbours that are rejected too.

  Args:
    batch: The scored rows.
    sampled: A random sample of its rejected rows, as indices into `batch.scaled`.
    rows: Some of those.
  """
  everyone = np.concatenate([batch.scaled[sampled], batch.accepted])
  index = search.NearestNeighbors(n_neighbors=_FRINGE_NEIGHBORS + 1, algorithm="brute")
  around = index.fit(everyone).kneighbors(batch.scaled[rows])[1][:, 1:]
  # Each neighbour stands for as many rows as its sample leaves out.
  rejected = (around < len(sampled)).sum(axis=1) * len(batch.rejected) / len(sampled)
  accepted = (around >= len(sampled)).sum(axis=1) / batch.sampled_share
  return rejected / (rejected + accepted)


def _without_fringes(
  batch: scanning.Batch, apart: np.ndarray, cut: np.ndarray
) -> np.ndarray:
  """Drops the pieces that lie among accepted rows, as a known class's fringe does.

  The more of the rejected rows chance accounts for, the more apart a piece must be.
  """
  inside = pieces.members(cut)
  by_chance = min(1.0, (batch.fitted.rule.rate or 0) * len(batch) / len(batch.rejected))
  is_apart = apart @ inside / inside.sum(axis=0) >= 0.3 + 0.6 * by_chance
  return _renumbered(cut, np.flatnonzero(is_apart))


def _by_size(groups: np.ndarray) -> np.ndarray:
  sizes = np.bincount(groups[groups >= 0])
  order = np.argsort(-sizes, kind="stable")
  return _renumbered(groups, order[sizes[order] >= _LEAST_ROWS])


def _renumbered(labels: np.ndarray, kept: np.ndarray) -> np.ndarray:
  """Numbers the `kept` labels from 0, in their order. Every other becomes -1."""
  numbers = np.full(labels.max() + 2, -1)
  numbers[kept] = np.arange(len(kept))
  return numbers[labels]
