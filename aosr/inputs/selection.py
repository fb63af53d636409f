"""Choosing the columns of a wide matrix that matter, from its training rows alone."""

import dataclasses

import numpy as np

from aosr.inputs import wide

KEPT_WHOLE = 1500  # Up to this many columns, all are kept.
_LEAST_KEPT = 32
_MOST_KEPT, _MOST_CELLS = 1000, 5 * 10**7  # A fit holds several copies of those cells.
_FALSE_SHARE = 0.2  # Of the kept columns, about this share pass by chance.
_LEAST_FILLED = 3
_RARELY_EMPTY = 0.002
_SKETCH_WIDTH = 128
_TINY = 1e-12


def sketch(x: wide.Matrix) -> np.ndarray:
  """Folds a matrix into a few columns, in which copies and near rows stay so."""
  if x.shape[1] <= KEPT_WHOLE:
    return x.dense(x)
  rng = np.random.default_rng(0)
  slots = rng.integers(_SKETCH_WIDTH, size=x.shape[1])
  gains = rng.standard_normal(x.shape[1])
  folded = np.empty((len(x), _SKETCH_WIDTH), np.float32)
  for rows, row, column, value in x.blocks():
    places, size = row * _SKETCH_WIDTH + slots[column], len(rows) * _SKETCH_WIDTH
    sums = np.bincount(places, np.nan_to_num(value) * gains[column], size)
    folded[rows] = sums.reshape(len(rows), -1)
  return folded


@dataclasses.dataclass(frozen=True)
class _Moments:
  """Each column's filled cells, mean, mean square and least value, up to 0."""

  count: np.ndarray
  mean: np.ndarray
  square: np.ndarray
  least: np.ndarray
  empty_share: float

  @classmethod
  def of(cls, x: wide.Matrix) -> "_Moments":
    count, total, squares, least = np.zeros((4, x.shape[1]))
    empty = 0
    for rows, row, column, value in x.blocks():
      value = np.nan_to_num(value)
      count += np.bincount(column, None, len(count))
      total += np.bincount(column, value, len(count))
      squares += np.bincount(column, value**2, len(count))
      np.minimum.at(least, column[value < 0], value[value < 0])
      empty += np.sum(np.bincount(row, None, len(rows)) == 0)
    n = len(x)
    return cls(count, total / n, squares / n, least, empty / n)

  @property
  def usual_square(self) -> float:
    """What one cell of the usual size adds to a column's mean square."""
    is_seen = self.square > 0
    sizes = self.square[is_seen] / self.count[is_seen]
    return float(np.median(sizes)) if len(sizes) else 1.0

  @property
  def variance(self) -> np.ndarray:
    return np.maximum(self.square - self.mean**2, _TINY * self.square)


def _deviances(x: wide.Matrix, labels: np.ndarray, moments: _Moments) -> np.ndarray:
  """Returns how far each column's class means differ, as a quasi-Poisson deviance.

  A sum of squares would make much of two stray cells that fall in one small class.
  """
  from scipy import special  # Predicting needs only NumPy.

  level = moments.mean - moments.least
  total = np.zeros(x.shape[1])
  for label in np.unique(labels):
    members, sums = np.flatnonzero(labels == label), np.zeros(x.shape[1])
    for _, _, column, value in x.blocks(members):
      sums += np.bincount(column, np.nan_to_num(value), len(sums))
    own_level = np.maximum(sums / len(members) - moments.least, 0)
    total += len(members) * special.kl_div(own_level, np.where(level > 0, level, 1))
  return 2 * total * level / np.where(level > 0, moments.variance, 1)


def _beats_chance(found: np.ndarray, by_chance: np.ndarray) -> np.ndarray:
  """Marks the most deviances of which few are matched under shuffled labels."""
  passing = len(found) - np.searchsorted(np.sort(found), found)
  false = len(found) - np.searchsorted(np.sort(by_chance), found)
  return found >= found[false <= _FALSE_SHARE * passing].min(initial=np.inf)


def _chosen(x: wide.Matrix, labels: np.ndarray, moments: _Moments) -> np.ndarray:
  """Returns the columns that tell the classes apart. Of one class, the most varied."""
  if x.shape[1] <= KEPT_WHOLE:
    return np.arange(x.shape[1])
  most = min(_MOST_KEPT, max(_MOST_KEPT // 4, _MOST_CELLS // len(x)))
  if np.ptp(labels) == 0:
    return np.sort(np.argsort(-moments.variance)[:most])
  shuffled = np.random.default_rng(0).permutation(labels)
  found, by_chance = (_deviances(x, y, moments) for y in (labels, shuffled))
  # Chance does less for a rare column, so each meets those about as full as itself.
  bands = np.frexp(moments.count)[1]
  passes = np.zeros(len(found), bool)
  for band in np.unique(bands[moments.count > 1]):
    own = bands == band
    passes[own] = _beats_chance(found[own], by_chance[own])
  count = np.clip(passes.sum(), _LEAST_KEPT, most)
  return np.sort(np.lexsort([-found, ~passes])[:count])


@dataclasses.dataclass(frozen=True, eq=False)
class Selection:
  """The columns of a wide matrix that are features, and what is usual in all of them.

  Attributes:
    kept: Their places.
    mean: Of each column, in training.
    spread: Its standard deviation, a little widened so that none is 0.
    never_empty: Whether a row of zeros is unheard of, and so counts as all missing.
    filled: The share of the kept columns' training cells that are not 0.
  """

  kept: np.ndarray
  mean: np.ndarray
  spread: np.ndarray
  never_empty: bool
  filled: float = 1.0


def _selection(kept: np.ndarray, moments: _Moments, rows: int) -> Selection:
  # Each column gets one more cell of a usual size, so a silent one has a spread too.
  spread = np.sqrt(moments.variance + moments.usual_square * (1 - moments.count / rows))
  spread[spread == 0] = 1
  never_empty = bool(moments.empty_share <= _RARELY_EMPTY)
  filled = float(moments.count[kept].mean() / rows)
  return Selection(kept, moments.mean, spread, never_empty, filled)


def select(x: wide.Matrix, labels: np.ndarray) -> tuple[Selection, Selection]:
  """Chooses among the columns: for the training rows `x`, and for a model to keep.

  In the second, a column that few rows fill has cells of the usual size, since its own
  moments would give them away.
  """
  moments, rows = _Moments.of(x), len(x)
  kept = _chosen(x, labels, moments)
  is_shared, one = moments.count >= _LEAST_FILLED, moments.usual_square
  mean = np.where(is_shared, moments.mean, moments.count * np.sqrt(one / rows))
  square = np.where(is_shared, moments.square, moments.count * one)
  usual = dataclasses.replace(moments, mean=mean, square=square)
  return _selection(kept, moments, rows), _selection(kept, usual, rows)
