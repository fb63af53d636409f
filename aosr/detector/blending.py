"""Putting near classmates together, so that a model keeps their mean and no row."""

from typing import Any

import numpy as np

_SIZE = 3
_CANDIDATES = 12
_COPIES_WITHIN = 0.01  # Of the usual squared distance to a row's nearest candidates.
_ROUNDING = 1e-5
_MOST_ROWS = 2048  # Of a class, at a time.


def squared_distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
  """Returns `[len(a), len(b)]`."""
  return np.sum(a**2, axis=1)[:, None] + np.sum(b**2, axis=1) - 2 * a @ b.T


def _triples(x: np.ndarray, units: np.ndarray) -> list[list[int]]:
  """Returns disjoint sets of near rows, in which none are related or all but equal."""
  squares = squared_distances(x, x)
  count = min(_CANDIDATES, len(x) - 1)
  usual = np.median(np.partition(squares[:: len(x) // 64 + 1], count, axis=1)[:, count])
  too_near = _COPIES_WITHIN * usual + _ROUNDING * np.sum(x**2, axis=1)[:, None]
  squares[(squares <= too_near) | (units[:, None] == units)] = np.inf
  free, found = np.ones(len(x), bool), []
  for row in np.argsort(
    -squares.min(axis=1)
  ):  # Lone rows choose while there is choice.
    if not free[row]:
      continue
    members, reach = [row], np.where(free, squares[row], np.inf)
    while len(members) < _SIZE and reach[other := reach.argmin()] < np.inf:
      members.append(other)
      reach += squares[other]
    if len(members) == _SIZE:
      free[members] = False
      found.append(members)
  return found


def blends(
  x: np.ndarray, labels: np.ndarray, units: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
  """Returns means of three or more rows, class by class, and their class indices.

  A row that is in no triple joins the nearest. A class that has none gives its mean.
  """
  means, classes = [], []
  for label in np.unique(labels):
    own, own_units = x[labels == label], units[labels == label]
    parts = np.array_split(np.arange(len(own)), -(-len(own) // _MOST_ROWS))
    triples: list[Any] = [
      part[i] for part in parts for i in _triples(own[part], own_units[part])
    ]
    if not triples:  # The class may have three rows, though of fewer units.
      triples = _triples(own[:_MOST_ROWS], np.arange(len(own))[:_MOST_ROWS])
    members = np.array(triples or [np.arange(len(own))])
    sums, sizes = own[members].sum(axis=1), np.full(len(members), members.shape[1])
    rest = np.delete(own, members.ravel(), axis=0)
    nearest = squared_distances(rest, sums / members.shape[1]).argmin(axis=1)
    np.add.at(sums, nearest, rest)
    np.add.at(sizes, nearest, 1)
    means.append(sums / sizes[:, None].astype(x.dtype))
    classes.append(np.full(len(sums), label))
  return np.concatenate(means), np.concatenate(classes)
