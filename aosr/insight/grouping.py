"""Clustering rejected rows into candidate classes. `docs/discovery.md` has the method.

The model's own space is made to tell known from unknown. Two whitening steps make new
classes compact in it: one shrinks the directions in which a known class varies, and the
other those in which neighbours among the rejected rows differ.
"""

from typing import Self

import numpy as np
from scipy import sparse
from sklearn import cluster, decomposition, metrics
from sklearn.neighbors import NearestNeighbors

from aosr import batching
from aosr.frozen import Frozen
from aosr.insight import scanning

_LEAST_ROWS = 8  # Of a group.
_MOST_CLUSTERED = 4000
_WIDEST_WHITENED, _COMPONENTS = 256, 32
_CORE_NEIGHBORS, _FRINGE_NEIGHBORS = 4, 7
_SIGNALS = 64
_NARROW_ANGLE = 0.2  # As a cosine distance, seen from the known classes.
_MERGE_DISTANCE = 0.4  # Two groups of one class are less trouble than one of two.
_LEAST_COHESION = 0.7  # The share of a group's links that stay within it.
_LEAST_APART = 0.5  # The share of a grouped row's neighbours that are rejected.
_CLUSTER_APART = (0.3, 0.9)  # The range of the same for a whole cluster.
_CHUNK_ROWS = 4096
_TINY = 1e-12


def _whitening(steps: np.ndarray, shrinkage: float) -> np.ndarray:
  """Returns the matrix that evens out the second moments of `steps`."""
  values, vectors = np.linalg.eigh(steps.T @ steps / len(steps))
  return vectors / np.sqrt(values.clip(0) + shrinkage * values.mean() + _TINY)


def _nearest_others(rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
  """Returns the distances to each row's nearest other rows, and their positions."""
  search = NearestNeighbors(n_neighbors=min(count, len(rows) - 1), algorithm="brute")
  return search.fit(rows).kneighbors()


def spread_about(references: list[np.ndarray]) -> float:
  """Estimates how far rows lie from the means that stand for them, given by class.

  In many dimensions, that is as far as one mean of three rows lies from the next.
  """
  steps = [_nearest_others(rows, 1)[0] for rows in references if len(rows) > 1]
  return float(np.median(np.concatenate(steps))) if steps else 0.0


class ClassSpace(Frozen):
  """Centred on the known classes, which are round in it. Call it on scaled rows.

  Attributes:
    center: The mean of the known classes.
    matrix: Whitens a class, unless there are too many features to estimate it.
    diameter: The usual distance between two rows of one known class.
  """

  center: np.ndarray
  matrix: np.ndarray | None
  diameter: float

  @classmethod
  def of(cls, batch: scanning.Batch) -> Self:
    """Fits the space to the references. Without any, the batch stands in as a class."""
    classes = batch.fitted.references
    classes = classes or [batching.sample(batch.scaled, _MOST_CLUSTERED)]
    width, most, matrix = classes[0].shape[1], max(map(len, classes)), None
    means = np.array([rows.mean(axis=0, dtype=float) for rows in classes])
    steps = [rows - mean for rows, mean in zip(classes, means, strict=True)]
    if width <= _WIDEST_WHITENED:
      balanced = np.concatenate([np.resize(rows, (most, width)) for rows in steps])
      # More features leave each direction less well estimated.
      matrix = _whitening(balanced, 0.05 + (width / 64) ** 2)
      steps = [rows @ matrix for rows in steps]
    variance = np.mean([np.sum(rows**2) / len(rows) for rows in steps])
    variance += 0 if batch.fitted.holds_rows else spread_about(steps) ** 2
    return cls(means.mean(axis=0), matrix, float(np.sqrt(2 * variance)))

  def __call__(self, scaled: np.ndarray) -> np.ndarray:
    centered = scaled - self.center
    return centered if self.matrix is None else centered @ self.matrix

  def reach(self, points: np.ndarray) -> np.ndarray:
    """Returns how far away a row's classmates may be. Distant classes may be wide."""
    return np.maximum(1.2 * self.diameter, np.linalg.norm(points, axis=1) / 4)


def members(batch: scanning.Batch) -> list[np.ndarray]:
  """Returns the positions of each group's rows, the largest group first."""
  if len(batch.rejected) < _LEAST_ROWS:
    return []
  size = int(_MOST_CLUSTERED / batch.rejected_share)
  sample = batching.sample(np.arange(len(batch)), size)
  rows = sample[batch.decisions.is_unknown[sample]]
  space = ClassSpace.of(batch)
  points = space(batch.scaled[rows])
  is_core = _nearest_others(points, _CORE_NEIGHBORS)[0][:, -1] <= space.reach(points)
  if is_core.sum() < _LEAST_ROWS:
    return []
  rows, points = rows[is_core], points[is_core]
  projection = _local_projection(points)
  local = points @ projection
  labels = _clusters(points, local, len(sample) / len(batch.fitted.classes))
  labels[_is_fringe(batch, sample, rows, labels)] = -1
  groups = np.full(len(batch), -1)
  groups[rows] = labels

  # Each row outside the sample follows the nearest one inside, if that is within reach.
  rest = np.setdiff1d(batch.rejected, sample, assume_unique=True)
  for start in range(0, len(rest), _CHUNK_ROWS):
    rows = rest[start : start + _CHUNK_ROWS]
    others = space(batch.scaled[rows])
    nearest = metrics.pairwise_distances_argmin(others @ projection, local)
    gap = np.linalg.norm(others - points[nearest], axis=1)
    groups[rows] = np.where(gap <= space.reach(others), labels[nearest], -1)
  found = [np.flatnonzero(groups == g) for g in np.unique(labels[labels >= 0])]
  return sorted((r for r in found if len(r) >= _LEAST_ROWS), key=len, reverse=True)


def _local_projection(rows: np.ndarray) -> np.ndarray:
  """Returns a matrix of up to 32 columns that brings neighbours among `rows` closer."""
  with np.errstate(invalid="ignore"):  # Copies of one row have no variance to share.
    pca = decomposition.PCA(min(_COMPONENTS, *rows.shape), random_state=0)
    matrix = pca.fit(rows).components_.T
  rows = rows @ matrix
  steps = np.concatenate(rows[:, None] - rows[_nearest_others(rows, 3)[1]])
  # Long steps are shortened, or a few far rows would decide the whole space.
  lengths = np.linalg.norm(steps, axis=1, keepdims=True)
  steps /= np.maximum(lengths, np.median(lengths) + _TINY)
  return matrix @ _whitening(steps, 0.1)


def _clusters(points: np.ndarray, local: np.ndarray, class_size: float) -> np.ndarray:
  """Clusters by average linkage, on diffusion distances in the neighbour graph.

  Random signals spread along the links for long enough to fill a class of the likely
  size, so rows of one cloud end up alike, however dense it is.
  """
  n, k = len(local), int(np.clip(min(np.sqrt(len(local)) / 2.4, class_size / 7), 4, 21))
  neighbors = _nearest_others(local, k)[1]
  links = np.ones(n * k), neighbors.ravel(), np.arange(n + 1) * k
  graph = sparse.csr_array(links, (n, n))
  graph = (graph + graph.T) / 2 + sparse.eye_array(n)
  balance = sparse.diags_array(graph.sum(axis=1) ** -0.5)
  graph = balance @ graph @ balance
  signals = np.random.default_rng(0).normal(size=(n, _SIGNALS))
  for _ in range(int(np.ceil(min(class_size, n) / (2 * k)))):
    signals = graph @ signals
  # Rows in nearly one direction merge more readily, or a large class would be split.
  angles = metrics.pairwise.cosine_distances(points.astype(np.float32))
  distances = metrics.pairwise.cosine_distances(signals.astype(np.float32))
  distances *= np.minimum(angles / _NARROW_ANGLE, 1)
  found = cluster.AgglomerativeClustering(
    None, metric="precomputed", linkage="average", distance_threshold=_MERGE_DISTANCE
  ).fit_predict(distances)
  within = np.mean(found[neighbors] == found[:, None], axis=1)
  return np.where(_cluster_means(found, within) >= _LEAST_COHESION, found, -1)


def _cluster_means(labels: np.ndarray, values: np.ndarray) -> np.ndarray:
  """Returns, for each row, the mean of the values in its cluster."""
  index = np.unique(labels, return_inverse=True)[1]
  return (np.bincount(index, values) / np.bincount(index))[index]


def _is_fringe(
  batch: scanning.Batch, sample: np.ndarray, rows: np.ndarray, labels: np.ndarray
) -> np.ndarray:
  """Marks the `rows` that lie among a sample's accepted ones, or whose cluster does."""
  search = NearestNeighbors(n_neighbors=_FRINGE_NEIGHBORS + 1, algorithm="brute")
  around = search.fit(batch.scaled[sample]).kneighbors(batch.scaled[rows])[1][:, 1:]
  apart = batch.decisions.is_unknown[sample[around]].mean(axis=1)
  # The more of the rejected rows chance accounts for, the further apart a cluster lies.
  by_chance = min(1.0, (batch.fitted.rule.rate or 0) / batch.rejected_share)
  least = np.interp(by_chance, (0, 1), _CLUSTER_APART)
  return (apart < _LEAST_APART) | (_cluster_means(labels, apart) < least)
