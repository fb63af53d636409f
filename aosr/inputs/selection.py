"""Choosing the columns of a wide matrix that matter, from its training rows alone."""

from typing import NamedTuple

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


class Selection(NamedTuple):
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


def _deviances(
  x: wide.Matrix, labels: np.ndarray, mean: np.ndarray, least: np.ndarray
) -> np.ndarray:
  """Returns each column's quasi-Poisson deviance between classes, times its variance.

  A sum of squares would make much of two stray cells that fall in one small class.
  """
  from scipy import special  # Predicting needs only NumPy.

  level, total = mean - least, np.zeros(x.shape[1])
  for label in np.unique(labels):
    members, sums = np.flatnonzero(labels == label), np.zeros(x.shape[1])
    for _, _, column, value in x.blocks(members):
      sums += np.bincount(column, np.nan_to_num(value), len(sums))
    own_level = np.maximum(sums / len(members) - least, 0)
    total += len(members) * special.kl_div(own_level, np.where(level > 0, level, 1))
  return 2 * total * level


def _significant(
  found: np.ndarray, by_chance: np.ndarray, count: np.ndarray
) -> np.ndarray:
  """Marks the most deviances of which few are matched under shuffled labels."""
  # Chance does less for a rare column, so each meets those about as full as itself.
  bands, passes = np.frexp(count)[1], np.zeros(len(found), bool)
  for band in np.unique(bands[count > 1]):
    own = found[bands == band]
    passing = len(own) - np.searchsorted(np.sort(own), own)
    false = len(own) - np.searchsorted(np.sort(by_chance[bands == band]), own)
    threshold = own[false <= _FALSE_SHARE * passing].min(initial=np.inf)
    passes[bands == band] = own >= threshold
  return passes


def _variance(mean: np.ndarray, square: np.ndarray) -> np.ndarray:
  return np.maximum(square - mean**2, _TINY * square)


def select(x: wide.Matrix, labels: np.ndarray) -> tuple[Selection, Selection]:
  """Keeps the columns that tell the classes apart, or of one class the most varied.

  The first result is for the training rows `x`, and the second for a model to store.
  There, a column that few rows fill has cells of the usual size, since its own moments
  would give those rows away.
  """
  (n, width), empty = x.shape, 0
  count, mean, square, least = np.zeros((4, width))
  for rows, row, column, value in x.blocks():
    value = np.nan_to_num(value)
    count += np.bincount(column, None, width)
    mean += np.bincount(column, value, width) / n
    square += np.bincount(column, value**2, width) / n
    np.minimum.at(least, column[value < 0], value[value < 0])
    empty += np.sum(np.bincount(row, None, len(rows)) == 0)

  most = min(_MOST_KEPT, max(_MOST_KEPT // 4, _MOST_CELLS // n))
  if width <= KEPT_WHOLE:
    kept = np.arange(width)
  elif np.ptp(labels) == 0:
    kept = np.sort(np.argsort(-_variance(mean, square))[:most])
  else:
    shuffled = np.random.default_rng(0).permutation(labels)
    variance = np.where(mean > least, _variance(mean, square), 1)
    found, by_chance = (
      _deviances(x, y, mean, least) / variance for y in (labels, shuffled)
    )
    passes = _significant(found, by_chance, count)
    kept = np.sort(
      np.lexsort([-found, ~passes])[: np.clip(passes.sum(), _LEAST_KEPT, most)]
    )

  # What one cell of the usual size adds to a column's mean square.
  usual = np.median(square[square > 0] / count[square > 0]) if square.any() else 1.0
  never_empty, filled = bool(empty <= _RARELY_EMPTY * n), float(count[kept].mean() / n)

  def with_moments(mean: np.ndarray, square: np.ndarray) -> Selection:
    # Each column gets one more such cell, so that a silent one has a spread too.
    spread = np.sqrt(_variance(mean, square) + usual * (1 - count / n))
    return Selection(kept, mean, np.where(spread > 0, spread, 1), never_empty, filled)

  generic = count * np.sqrt(usual / n), count * usual
  stored = np.where(count >= _LEAST_FILLED, (mean, square), generic)
  return with_moments(mean, square), with_moments(*stored)
