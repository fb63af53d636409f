"""Rows that were made from others: near copies, and rows between two classmates."""

import dataclasses
import functools
from collections.abc import Iterator

import numpy as np
from scipy import sparse

_NEIGHBORS = 48  # A family of up to half as many rows can be seen.
_LEAST_CLASS = 16
_CELL_ROWS = 2048
_SURVEYED_ROWS = 1500
_CLASS_PER_FAMILY = 8  # A larger part of a class is one of its modes, and no family.
_LEAST_SURPRISE = 7.0  # Minus the log of a gap's chance among independent rows.
_STRAIGHT, _NEARLY_STRAIGHT = 1e-5, 1e-3  # One plus the cosine of the angle at a row.
# If nearly all rows lie between others, the data is a line.
_BETWEEN_SHARES = 0.1, 0.95


@dataclasses.dataclass(frozen=True, eq=False)
class Neighbors:
  """Some `rows` of one class, with their `nearest` classmates and the `distances`."""

  rows: np.ndarray
  nearest: np.ndarray
  distances: np.ndarray
  class_size: int


def _cells(
  rng: np.random.Generator, points: np.ndarray, rows: np.ndarray
) -> Iterator[np.ndarray]:
  """Halves a large class along random directions, so that the search stays linear."""
  if len(rows) <= _CELL_ROWS:
    yield rng.permutation(rows)  # Or ties would favour the start of the file.
    return
  along = points[rows] @ rng.standard_normal(points.shape[1], np.float32)
  for half in np.array_split(rows[np.argsort(along)], 2):
    yield from _cells(rng, points, half)


def search(
  points: np.ndarray, labels: np.ndarray, most: float = _SURVEYED_ROWS
) -> Iterator[Neighbors]:
  """Yields the neighbours of about `most` rows, drawn evenly from the classes."""
  rng, sizes = np.random.default_rng(0), np.bincount(labels)
  for members in np.split(np.argsort(labels, kind="stable"), np.cumsum(sizes)[:-1]):
    if len(members) < _LEAST_CLASS:
      continue
    for cell in _cells(rng, points, members):
      count = int(np.ceil(len(cell) * min(1, most / len(points))))
      own = points[cell].astype(float)
      lengths = np.sum(own**2, axis=1)
      squares = lengths[:count, None] + lengths - 2 * own[:count] @ own.T
      np.fill_diagonal(squares, np.inf)
      width = min(_NEIGHBORS, len(cell) - 1)
      some = np.argpartition(squares, width - 1, axis=1)[:, :width]
      squares = np.take_along_axis(squares, some, axis=1).clip(1e-10)
      nearest = np.take_along_axis(some, np.argsort(squares, axis=1), axis=1)
      distances = np.sqrt(np.sort(squares, axis=1))
      yield Neighbors(cell[:count], cell[nearest], distances, len(members))


def _family_sizes(found: Neighbors, ratio: float) -> np.ndarray:
  """Returns how many of each row's neighbours lie before a gap that is no accident.

  Among independent rows in d dimensions, the log of the ratio of the distances to
  neighbours j + 1 and j is exponential, with mean 1 / (j d).
  """
  gaps = np.diff(np.log(found.distances), axis=1)
  ranks = 1 + np.arange(gaps.shape[1])
  inner = min(len(ranks) // 2, found.class_size // _CLASS_PER_FAMILY)
  by_chance = np.mean((gaps * ranks)[:, inner:]) + 1e-3
  is_break = (gaps > np.log(ratio)) & (gaps * ranks > _LEAST_SURPRISE * by_chance)
  return np.max((is_break * ranks)[:, :inner], axis=1)


def _families(
  ratio: float,
  least_share: float,
  points: np.ndarray,
  labels: np.ndarray,
  survey: list[Neighbors],
) -> np.ndarray | None:
  """Returns each row's first near copy, twice over, if near copies are common."""
  sizes = np.concatenate([_family_sizes(found, ratio) for found in survey])
  if np.mean(sizes > 0) < least_share:
    return None
  pairs = []
  for found in search(points, labels, np.inf):
    ranks = np.arange(found.nearest.shape[1])
    row, rank = np.nonzero(ranks < _family_sizes(found, ratio)[:, None])
    pairs.append([found.rows[row], found.nearest[row, rank]])
  starts, ends = np.concatenate(pairs, axis=1)
  links = sparse.coo_array((np.ones(len(starts)), (starts, ends)), (len(points),) * 2)
  family = sparse.csgraph.connected_components(links, directed=False)[1]
  return np.tile(np.unique(family, return_index=True)[1][family, None], 2)


# How much nearer than strangers a family is, and the share of rows that must have one.
tight_families = functools.partial(_families, 5.0, 0.1)
loose_families = functools.partial(_families, 1.5, 0.3)


def _bends(points: np.ndarray, found: Neighbors) -> np.ndarray:
  """Returns `[rows, k, k]`: 0 where a row lies on the line between two neighbours."""
  steps = points[found.nearest] - points[found.rows, None]
  steps /= np.linalg.norm(steps, axis=2, keepdims=True) + 1e-12
  return 1 + steps @ steps.transpose(0, 2, 1)


def parents(
  points: np.ndarray, labels: np.ndarray, survey: list[Neighbors]
) -> np.ndarray | None:
  """Returns the two rows that each lies between, or else itself, if many rows do."""
  least = np.concatenate([_bends(points, found).min(axis=(1, 2)) for found in survey])
  straight, nearly = np.mean(least < _STRAIGHT), np.mean(least < _NEARLY_STRAIGHT)
  by_chance = 3 * (nearly - straight)  # Chance makes rough lines more often than true.
  if not _BETWEEN_SHARES[0] <= straight - by_chance <= _BETWEEN_SHARES[1]:
    return None
  ends = np.tile(np.arange(len(points))[:, None], 2)
  for found in search(points, labels, np.inf):
    spans = found.distances[:, :, None] + found.distances[:, None]
    spans = (spans * (_bends(points, found) < _STRAIGHT)).reshape(len(spans), -1)
    widest = np.stack(np.divmod(spans.argmax(axis=1), found.nearest.shape[1]), axis=1)
    between = spans.any(axis=1)
    ends[found.rows[between]] = np.take_along_axis(found.nearest, widest, 1)[between]
  return ends
