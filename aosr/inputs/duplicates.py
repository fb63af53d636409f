"""Duplicate rows: exact copies, near copies, and mixes of two classmates.

A calibration row with a duplicate among the training rows scores lower than a new row
without one, so copies break the promise. But in discrete data new rows repeat old ones
too, and the calibration rows should keep those repeats.
"""

import functools
import zlib
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np

from aosr import batching, messages
from aosr.frozen import Frozen

_TRIALS, _TRIAL_ENTRIES, _LEAST_TRIALS = 20_000, 2**22, 50
_CHANCE_FACTORS = 12  # Fewer counts than this may share a factor by chance.
_FEW_PATTERNS, _MOST_COPIES = 100, 8
# By the natural share of its repeats, data is discrete; or has no copies, within error.
_DISCRETE_FROM, _NATURAL_FROM = 0.2, 0.97
_GRID_FROM = 0.05  # The share of made rows that are found, where rows fill a grid.
_MOST_PRINTS, _LEAST_HITS, _TOLERATED_SHARE = 4000, 3, 0.2
_PRINT_DECIMALS = 3  # Machines round scaled columns apart, but far below this.
_NEIGHBORS = 48  # A family of up to half as many rows can be seen.
_LEAST_CLASS = 16
_PART_ROWS = 2048
_SURVEYED_ROWS = 1500
_CLASS_PER_FAMILY = 8  # A larger part of a class is one of its modes, and no family.
_LEAST_EVIDENCE = 7.0  # Minus the log of a gap's chance among independent rows.
_STRAIGHT, _NEARLY_STRAIGHT = 1e-5, 1e-3  # One plus the cosine of the angle at a row.
# If nearly all rows lie between others, the data is a line.
_BETWEEN_SHARES = 0.1, 0.95


def _keys(x: np.ndarray) -> np.ndarray:
  """Returns a number for each row, which only its duplicates share."""
  return np.fromiter((hash(row.tobytes()) for row in x), np.int64)


def _variables(x: np.ndarray) -> np.ndarray:
  """Numbers the columns; a run of 0/1 columns that exclude each other counts as one."""
  starts, taken = [], np.ones(len(x), bool)
  for column in x.T:
    is_flag = np.all((column == 0) | (column == 1) | np.isnan(column))
    on = (column == 1) | (not is_flag)
    starts.append((taken & on).any())
    taken = on if starts[-1] else taken | on
  return np.cumsum(starts)


def _found_share(rng: Any, x: np.ndarray, labels: np.ndarray, base: Any) -> float:
  """Returns how often a new row is found in `x`, over the share of rows in `base`.

  A row that takes one variable from a classmate is much like a new row. How often it is
  found among the rows does not depend on how often they were copied.
  """
  keys, sizes = _keys(x), np.bincount(labels)
  source = rng.integers(len(x), size=min(_TRIALS, _TRIAL_ENTRIES // x.shape[1]))
  order, own = np.argsort(labels, kind="stable"), labels[source]
  donor = order[np.cumsum(sizes)[own] - 1 - rng.integers(sizes[own])]
  variables = _variables(x[source])
  chosen = rng.choice(np.unique(variables), len(source))
  made = _keys(np.where(chosen[:, None] == variables, x[donor], x[source]))
  is_new = (made != keys[source]) & (made != keys[donor])
  found = np.bincount(chosen, is_new & np.isin(made, keys))
  shares = found / np.bincount(chosen, is_new & base[source]).clip(1e-9)
  shares = shares[np.bincount(chosen, is_new) >= _LEAST_TRIALS]
  # A variable that depends on others makes unlikely rows, so the freer ones decide.
  return np.quantile(shares, 0.8) if len(shares) else 0.0


def fill_a_grid(x: np.ndarray, labels: np.ndarray) -> bool:
  """Says whether rows are so discrete that they lie close, and in line, by nature."""
  every = np.ones(len(x), bool)
  return _found_share(np.random.default_rng(0), x, labels, every) > _GRID_FROM


def _by_class(function: Callable, counts: np.ndarray, labels: np.ndarray) -> np.ndarray:
  """Gives each pattern a statistic of its class's counts. `labels` are sorted."""
  classes = np.split(counts, np.flatnonzero(np.diff(labels)) + 1)
  return np.concatenate([np.full(len(own), function(own)) for own in classes])


def _common_factor(counts: np.ndarray) -> int:
  return np.gcd.reduce(counts) if len(counts) >= _CHANCE_FACTORS else 1


def _are_common_answers(x: np.ndarray, counts: np.ndarray, labels: np.ndarray) -> bool:
  """Says whether discrete patterns repeat because some are far likelier than others.

  Copying treats a class's rows alike, so their counts vary no more than Poisson's do.
  """
  values = max(len(np.unique(column[~np.isnan(column)])) for column in x.T)
  mean = _by_class(np.mean, counts, labels)
  is_uneven = np.abs(counts - mean).mean() > np.sqrt(mean - 1).mean()
  return values**2 <= len(x) * _MOST_COPIES and is_uneven


def copies(rng: "np.random.Generator", x: np.ndarray, labels: np.ndarray) -> np.ndarray:
  """Marks the rows to leave out, so that rows repeat as often as new ones will."""
  _, firsts, equal = np.unique(_keys(x), return_index=True, return_inverse=True)
  if len(firsts) == len(x):
    return np.zeros(len(x), bool)
  # A pattern is a distinct row of one class.
  _, first, pattern, counts = np.unique_all(np.int64(len(x)) * labels + firsts[equal])
  starts = counts.cumsum() - counts
  rank = np.argsort(np.argsort(pattern, kind="stable")) - starts[pattern]
  # If a class was copied k times, all its counts are multiples of k.
  counts //= _by_class(_common_factor, counts, labels[first])
  kept = rank < counts[pattern]
  repeated, natural = np.bincount(equal[kept])[equal[kept]] > 1, 0.0
  if x.ndim == 2 and repeated.any():
    natural = _found_share(rng, x[kept], labels[kept], repeated)
    if natural > _NATURAL_FROM or (
      natural < _DISCRETE_FROM and _are_common_answers(x[first], counts, labels[first])
    ):
      return ~kept
  most: Any = _MOST_COPIES
  if natural < _DISCRETE_FROM and len(counts) >= _FEW_PATTERNS:
    # Whole classes may have been oversampled. One very common row is no copy, though.
    most *= _by_class(np.median, counts, labels[first])
  # The rarest patterns are cut to a row each, until the share of repeats is natural.
  rarest = rng.permutation(np.flatnonzero((counts > 1) & (counts <= most)))
  rarest = rarest[np.argsort(counts[rarest], kind="stable")]
  cut = counts[rarest].cumsum() - counts[rarest]
  share = (repeated.sum() - cut) / (kept.sum() - cut + np.arange(len(rarest)))
  counts[rarest[share > natural * repeated.mean()]] = 1
  return rank >= counts[pattern]


class Neighbors(Frozen):
  """Some `rows` of one class, with their `nearest` classmates and the `distances`."""

  rows: np.ndarray
  nearest: np.ndarray
  distances: np.ndarray
  class_size: int


def _partition(
  rng: "np.random.Generator", points: np.ndarray, rows: np.ndarray
) -> Iterator[np.ndarray]:
  """Halves a large class along random directions, so that the search stays linear."""
  if len(rows) <= _PART_ROWS:
    yield rng.permutation(rows)  # Or ties would favour the start of the file.
    return
  along = points[rows] @ rng.standard_normal(points.shape[1], np.float32)
  for half in np.array_split(rows[np.argsort(along)], 2):
    yield from _partition(rng, points, half)


def search(
  points: np.ndarray, labels: np.ndarray, most: float = _SURVEYED_ROWS
) -> Iterator[Neighbors]:
  """Yields the neighbours of about `most` rows, drawn evenly from the classes."""
  rng = np.random.default_rng(0)
  for members in batching.members(labels):
    if len(members) < _LEAST_CLASS:
      continue
    for part in _partition(rng, points, members):
      count = int(np.ceil(len(part) * min(1, most / len(points))))
      own = points[part].astype(float)
      lengths = np.sum(own**2, axis=1)
      squares = lengths[:count, None] + lengths - 2 * own[:count] @ own.T
      np.fill_diagonal(squares, np.inf)
      width = min(_NEIGHBORS, len(part) - 1)
      some = np.argpartition(squares, width - 1, axis=1)[:, :width]
      squares = np.take_along_axis(squares, some, axis=1).clip(1e-10)
      nearest = np.take_along_axis(some, np.argsort(squares, axis=1), axis=1)
      distances = np.sqrt(np.sort(squares, axis=1))
      yield Neighbors(part[:count], part[nearest], distances, len(members))


def _family_sizes(found: Neighbors, ratio: float) -> np.ndarray:
  """Returns how many of each row's neighbours lie before a gap that is no accident.

  Among independent rows in d dimensions, the log of the ratio of the distances to
  neighbours j + 1 and j is exponential, with mean 1 / (j d).
  """
  gaps = np.diff(np.log(found.distances), axis=1)
  ranks = 1 + np.arange(gaps.shape[1])
  inner = min(len(ranks) // 2, found.class_size // _CLASS_PER_FAMILY)
  by_chance = np.mean((gaps * ranks)[:, inner:]) + 1e-3
  is_break = (gaps > np.log(ratio)) & (gaps * ranks > _LEAST_EVIDENCE * by_chance)
  return np.max((is_break * ranks)[:, :inner], axis=1)


def _families(
  ratio: float,
  least_share: float,
  points: np.ndarray,
  labels: np.ndarray,
  survey: list[Neighbors],
) -> np.ndarray | None:
  """Returns each row's first near copy, twice over, if near copies are common."""
  from scipy import sparse  # Predicting needs only NumPy.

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


def _prints(columns: np.ndarray) -> np.ndarray:
  rows = columns.round(_PRINT_DECIMALS) + 0  # Minus zero has other bytes than zero.
  return np.array([zlib.crc32(row.tobytes()) for row in rows], np.uint32)


class Fingerprints(Frozen):
  """Checksums of some training rows, by which to know them again.

  Attributes:
    prints: Of rows that have no duplicate among the others.
    rows: The number of training rows.
    twinned: The share that has one, which new rows will have too.
  """

  prints: np.ndarray
  rows: int
  twinned: float

  @classmethod
  def fit(cls, columns: np.ndarray, rows: int) -> Self:
    """Takes the scaled columns of a random sample of that many training rows."""
    prints, counts = np.unique(_prints(columns), return_counts=True)
    single = prints[counts == 1]
    return cls(single[:_MOST_PRINTS], rows, 1 - len(single) / len(columns))

  def check(self, columns: np.ndarray) -> None:
    """Refuses rows of which too many were in training."""
    hits = np.isin(self.prints, _prints(columns)).sum()
    if_all_were = len(self.prints) * min(1, len(columns) / self.rows)
    if hits >= max(_LEAST_HITS, (_TOLERATED_SHARE + 2 * self.twinned) * if_all_were):
      raise messages.InputError(
        "Many of the calibration rows are training rows too, and a threshold from "
        "those would reject far too much. Give rows that nothing has trained on."
      )
