"""Equal rows: copies among the training rows, and training rows among held-out ones.

A row's *twin* is another row equal to it, and a *pattern* is a row with its twins in
its class. A calibration row with a twin among the training rows scores lower than a new
row without one, so copies break the promise. But in discrete data new rows have twins
too, and the calibration rows should keep theirs.
"""

import dataclasses
import zlib
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from aosr import messages

_TRIALS, _TRIAL_ENTRIES, _LEAST_TRIALS = 20_000, 2**22, 50
_CHANCE_FACTORS = 12  # Fewer counts than this may share a factor by chance.
_FEW_PATTERNS, _MOST_COPIES = 100, 8
# By the natural share of its twins, data is discrete; or has no copies, within error.
_DISCRETE_FROM, _NATURAL_FROM = 0.2, 0.97
_GRID_FROM = 0.05  # The share of made rows that are found, where rows fill a grid.
_MOST_PRINTS, _LEAST_HITS, _TOLERATED_SHARE = 4000, 3, 0.2


def _keys(x: np.ndarray) -> np.ndarray:
  """Returns a number for each row, which only its twins share."""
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
  """Returns how often a new row has a twin in `x`, over the share of rows in `base`.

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
  """Marks the rows to leave out, so that twins are as common as new rows find them."""
  _, firsts, twin = np.unique(_keys(x), return_index=True, return_inverse=True)
  if len(firsts) == len(x):
    return np.zeros(len(x), bool)
  _, first, pattern, counts = np.unique_all(np.int64(len(x)) * labels + firsts[twin])
  starts = counts.cumsum() - counts
  rank = np.argsort(np.argsort(pattern, kind="stable")) - starts[pattern]
  # If a class was copied k times, all its counts are multiples of k.
  counts //= _by_class(_common_factor, counts, labels[first])
  kept = rank < counts[pattern]
  twinned, natural = np.bincount(twin[kept])[twin[kept]] > 1, 0.0
  if x.ndim == 2 and twinned.any():
    natural = _found_share(rng, x[kept], labels[kept], twinned)
    if natural > _NATURAL_FROM or (
      natural < _DISCRETE_FROM and _are_common_answers(x[first], counts, labels[first])
    ):
      return ~kept
  most: Any = _MOST_COPIES
  if natural < _DISCRETE_FROM and len(counts) >= _FEW_PATTERNS:
    # Whole classes may have been oversampled. One very common row is no copy, though.
    most *= _by_class(np.median, counts, labels[first])
  # The rarest patterns are cut to a row each, until the share of twins is natural.
  rarest = rng.permutation(np.flatnonzero((counts > 1) & (counts <= most)))
  rarest = rarest[np.argsort(counts[rarest], kind="stable")]
  cut = counts[rarest].cumsum() - counts[rarest]
  share = (twinned.sum() - cut) / (kept.sum() - cut + np.arange(len(rarest)))
  counts[rarest[share > natural * twinned.mean()]] = 1
  return rank >= counts[pattern]


def _prints(columns: np.ndarray) -> np.ndarray:
  rows = columns.round(3) + 0  # Machines round apart, and minus zero has other bytes.
  return np.array([zlib.crc32(row.tobytes()) for row in rows], np.uint32)


@dataclasses.dataclass(frozen=True, eq=False)
class Fingerprints:
  """Checksums of some training rows, by which to know them again.

  Attributes:
    prints: Of rows that have no twin among the others.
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
