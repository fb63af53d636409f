"""Putting near classmates together, so that a model keeps their mean and no row."""

import dataclasses
from typing import Any, Self

import numpy as np

from aosr import batching

_SIZE = 3
_CANDIDATES = 12
_COPIES_WITHIN = 0.01  # Of the usual squared distance to a row's nearest candidates.
_ROUNDING = 1e-5
_MOST_ROWS = 1024  # Of a class, at a time.


def squared_distances(a: Any, b: Any) -> Any:
  """Returns `[len(a), len(b)]`."""
  return (a**2).sum(axis=1)[:, None] + (b**2).sum(axis=1)[None, :] - (2 * a) @ b.T


def _triples(x: np.ndarray, units: np.ndarray) -> list[list[int]]:
  """Returns disjoint sets of near rows, in which none are related or all but equal."""
  squares = squared_distances(x, x)
  count = min(_CANDIDATES, len(x) - 1)
  usual = np.median(np.partition(squares[:: len(x) // 64 + 1], count, axis=1)[:, count])
  too_near = _COPIES_WITHIN * usual + _ROUNDING * np.sum(x**2, axis=1)[:, None]
  squares[(squares <= too_near) | (units[:, None] == units)] = np.inf
  taken, found = np.zeros(len(x), squares.dtype), []
  loneliest_first = np.argsort(-squares.min(axis=1))  # They choose while they can.
  for row in loneliest_first:
    if taken[row]:
      continue
    members, reach = [row], squares[row] + taken
    while len(members) < _SIZE and reach[other := reach.argmin()] < np.inf:
      members.append(other)
      reach += squares[other]
    if len(members) == _SIZE:
      taken[members] = np.inf
      found.append(members)
  return found


def _sets(x: np.ndarray, units: np.ndarray) -> np.ndarray:
  """Numbers a class's sets of rows. A row that is in no triple joins the nearest."""
  parts = np.array_split(np.arange(len(x)), -(-len(x) // _MOST_ROWS))
  triples = [part[i] for part in parts for i in _triples(x[part], units[part])]
  if not triples:  # The class may have three rows, though of fewer units.
    triples = [parts[0][i] for i in _triples(x[parts[0]], parts[0])]
  if not triples:
    return np.zeros(len(x), int)
  sets = np.full(len(x), -1)
  sets[triples] = np.arange(len(triples))[:, None]
  sets[sets < 0] = squared_distances(x[sets < 0], x[triples].mean(axis=1)).argmin(1)
  return sets


@dataclasses.dataclass(frozen=True, eq=False)
class Averaging:
  """Call it on any vectors of some rows, to get those of the references.

  Attributes:
    matrix: Sparse, `[references, rows]`.
    labels: Each reference's class index, ascending.
  """

  matrix: Any
  labels: np.ndarray

  @classmethod
  def fit(
    cls, x: np.ndarray, labels: np.ndarray, units: np.ndarray, keep_rows: bool
  ) -> Self:
    """Makes means of three or more classmates that are near in `x`, and unrelated."""
    from scipy import sparse  # Predicting needs only NumPy.

    sets, count = np.empty(len(x), int), 0
    for own in batching.members(labels):
      found = np.arange(len(own)) if keep_rows else _sets(x[own], units[own])
      sets[own], count = count + found, count + found.max() + 1
    sizes, rows = np.bincount(sets), np.arange(len(x))
    matrix = sparse.csr_array((1 / sizes[sets], (sets, rows)), dtype=np.float32)
    if not keep_rows and sizes.min() < _SIZE:
      matrix = _disguised(matrix.tolil(), sets, x).tocsr()
    return cls(matrix, labels[np.unique(sets, return_index=True)[1]])

  def __call__(self, vectors: np.ndarray) -> np.ndarray:
    return self.matrix @ vectors


def _disguised(matrix: Any, sets: np.ndarray, x: np.ndarray) -> Any:
  """Moves the mean of too few rows, by half the step between two other neighbours.

  The model holds neither of those, so the step cannot be taken off again.
  """
  for small in np.flatnonzero(np.bincount(sets) < _SIZE):
    others = np.flatnonzero(sets != small)
    if len(others):
      center = x[sets == small].mean(axis=0)
      first = others[np.linalg.norm(x[others] - center, axis=1).argmin()]
      apart = np.linalg.norm(x[others] - x[first], axis=1)
      second = others[np.where(apart > 0, apart, np.inf).argmin()]  # And no copy.
      matrix[small, first] += 0.5
      matrix[small, second] -= 0.5
  return matrix
