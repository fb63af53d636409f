"""Cutting rows into pieces that each hold one class, and merging those of one class.

The constants were chosen together; `docs/discovery.md` says on which data.
"""

import numpy as np
from scipy import sparse
from scipy.spatial import distance
from sklearn import cluster, preprocessing

from aosr.insight import space

_SIGNALS = 64
_SMOOTHING_STEPS = 3
_LEAST_PIECE = 5
_LEAST_LINK = 0.01
_FEW_ROWS = 150  # Among fewer, chance often leaves two parts of a class unlinked.
_NEAR_THE_CENTER = 0.6  # In class diameters. Nearer in, directions mean little.
_MOST_WIDTHS = 4
_MERGE_GAP = 0.078
_LINK_POWER, _SIZE_POWER, _LIKENESS_WEIGHT = 0.65, 0.25, 1.3
_LEAST_GAP = 1e-3
_LEAST_ASSENT = 0.75
_MOST_DISSENT = 0.3
_LEAST_COHESION = 0.7
_TINY = 1e-12


def links(neighbors: np.ndarray) -> sparse.csr_array:
  """Returns the symmetric graph of `[n, k]` neighbours; a row's links sum to ~1."""
  n, k = neighbors.shape
  weights, starts = np.full(n * k, 1 / k), np.arange(n + 1) * k
  graph = sparse.csr_array((weights, neighbors.ravel(), starts), (n, n))
  return (graph + graph.T) / 2


def members(labels: np.ndarray) -> np.ndarray:
  """Returns `[n, labels]` flags, as floats. A row labelled -1 has none."""
  return (labels[:, None] == np.arange(labels.max() + 1)).astype(float)


def cut(neighbors: np.ndarray) -> np.ndarray:
  """Returns each row's piece, or -1.

  Random signals are smoothed along the links, so that rows become alike if they have
  the same neighbours. HDBSCAN then sees one density, however the classes' own differ.
  """
  n, k = neighbors.shape
  graph = links(neighbors) + sparse.eye_array(n) / k
  balance = sparse.diags_array(graph.sum(axis=1) ** -0.5)
  signals = np.random.default_rng(0).normal(size=(n, _SIGNALS))
  for _ in range(_SMOOTHING_STEPS):
    signals = balance @ (graph @ (balance @ signals))
  least = max(_LEAST_PIECE, int(0.8 * k))
  search = cluster.HDBSCAN(least, min_samples=3, algorithm="brute", copy=True)
  pieces = search.fit_predict(preprocessing.normalize(signals))
  return pieces if pieces.max() >= 0 else np.zeros(n, int)


def merge(
  pieces: np.ndarray,
  points: np.ndarray,
  neighbors: np.ndarray,
  closest: np.ndarray,
  classes: space.ClassSpace,
  class_size: float,
) -> np.ndarray:
  """Returns each row's group, or -1, by average linkage of the pieces.

  A wider gap is allowed if pieces share links, if their rows are `closest` to the same
  known classes, if they are small beside a class, and if the known classes are very far
  apart themselves.
  """
  inside = members(pieces)
  if inside.shape[1] < 2:
    return pieces
  sizes = inside.sum(axis=0)
  centers = inside.T @ points / sizes[:, None]
  radii = np.sqrt(np.sum((points - centers[pieces]) ** 2, axis=1) @ inside / sizes)
  gaps = _gaps(centers, radii, classes.diameter)
  shared = inside.T @ (links(neighbors) @ inside) / np.minimum.outer(sizes, sizes)
  roots = np.sqrt(inside.T @ members(closest) / sizes[:, None])
  class_size = min(class_size, sizes.sum())
  shared += _LEAST_LINK * max(_FEW_ROWS / len(points), 1) ** 2
  allowed = _MERGE_GAP * np.sqrt(class_size) * shared**_LINK_POWER
  allowed *= (class_size / np.add.outer(sizes, sizes)) ** _SIZE_POWER
  # Among few classes, one cloud of rows is often closest to several.
  separation = max(classes.separation, 1) ** 2
  allowed *= separation * np.exp(_LIKENESS_WEIGHT / separation * (roots @ roots.T - 1))

  # Linkage averages logarithms, which are shifted because none may be negative.
  apart = np.log((gaps + _LEAST_GAP) / allowed)
  shift = 1 - min(apart.min(), 0)
  linkage = cluster.AgglomerativeClustering(
    None, metric="precomputed", linkage="average", distance_threshold=shift
  )
  return np.where(pieces >= 0, linkage.fit_predict(apart + shift)[pieces], -1)


def _gaps(centers: np.ndarray, radii: np.ndarray, diameter: float) -> np.ndarray:
  """Returns pieces' squared distances, relative to how far out they lie.

  That is much like a cosine distance. But however far out two pieces lie, a gap of
  several times their width counts as wide.
  """
  lengths = np.linalg.norm(centers, axis=1)
  far_out = np.outer(lengths, lengths) + (_NEAR_THE_CENTER * diameter) ** 2
  widths = np.maximum(np.add.outer(radii, radii), diameter)
  scale = np.minimum(far_out, (_MOST_WIDTHS * widths) ** 2)
  return distance.cdist(centers, centers, "sqeuclidean") / (2 * scale + _TINY)


def settle(groups: np.ndarray, neighbors: np.ndarray) -> np.ndarray:
  """Takes in rows whose neighbours agree on a group, and drops those on a border.

  A group with many of its links outside it is only a part of something, and goes too.
  """
  if groups.max() < 0:
    return groups
  votes = members(groups)[neighbors].mean(axis=1)
  joins = (groups < 0) & (votes.max(axis=1) >= _LEAST_ASSENT)
  groups = np.where(joins, votes.argmax(axis=1), groups)
  dissent = votes.sum(axis=1) - votes[np.arange(len(groups)), groups]
  groups = np.where(dissent <= _MOST_DISSENT, groups, -1)
  within = np.mean(groups[neighbors] == groups[:, None], axis=1)
  inside = members(groups)
  is_loose = within @ inside < _LEAST_COHESION * inside.sum(axis=0)
  return np.where(inside @ is_loose, -1, groups)
