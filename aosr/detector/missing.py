"""Filling a table's empty cells, and keeping the score honest where there are many."""

from collections.abc import Callable
from typing import Self

import numpy as np

from aosr import batching
from aosr.detector.encoding import Array
from aosr.frozen import Frozen

_FLAG = 2.0  # A raised flag, which then varies about as much as a column can.
_FILL_ROWS = 1024
_SHARES_LEFT = np.array([0.85, 0.7, 0.5, 0.35, 0.22, 0.12, 0.04])
_HIDDEN_ROWS = 400
_MATCHED = 0.5, 0.93  # Quantiles of the score. The second is near the usual thresholds.
_GAINS = 0.5, 2.0  # A larger one would magnify rounding past the margin for ties.
_ORDINARY_GAPS = 0.9  # Up to this quantile of training's, gaps are left to calibration.
_FEW_EMPTY = 0.002
_EMPTY_SCORE = 1000.0
_SAME_EMBEDDING = 1e-3


class Imputer(Frozen):
  """Fills a row's gaps from the donor that is nearest in its other columns.

  Attributes:
    donors: Training rows, or means of them, as columns.
    flagged: The places of the columns that had gaps in training.
  """

  donors: np.ndarray
  flagged: np.ndarray

  def fill(self, z: Array) -> Array:
    """Returns `z` without its NaNs."""
    xp = z.__array_namespace__()
    gaps, stored = xp.isnan(z), xp.asarray(self.donors)
    donors = xp.astype(stored, xp.float64)  # Here, so that a graph holds them once.
    present = xp.astype(xp.where(gaps, 0.0, z), xp.float64)
    lengths = xp.astype(~gaps, xp.float64) @ (donors * donors).T
    shortfall = lengths - 2 * (present @ donors.T)
    # Rounding makes ties exact, so that every runtime picks the first of them.
    nearest = xp.argmin(xp.astype(shortfall, xp.float32), axis=1)
    return xp.where(gaps, xp.take(stored, nearest, axis=0), z)

  def __call__(self, z: Array) -> Array:
    """Returns the filled columns, and then a flag for each of the `flagged`."""
    xp = z.__array_namespace__()
    gaps = xp.isnan(z)
    flags = _FLAG * xp.astype(xp.take(gaps, xp.asarray(self.flagged), axis=1), z.dtype)
    if not isinstance(z, np.ndarray):
      return xp.concat([self.fill(z), flags], axis=1)
    rows = np.flatnonzero(gaps.any(axis=1))  # NumPy can pass over the whole rows.
    if len(rows):
      z[rows] = batching.mapped(self.fill, z[rows], _FILL_ROWS)
    return np.concatenate([z, flags], axis=1)


def _hidden(columns: int, keeps_last: bool) -> list[np.ndarray]:
  """Returns masks `[rows, columns]` that hide ever more columns, and never all."""
  draws = np.random.default_rng(0).random((_HIDDEN_ROWS, columns))
  draws[:, -1] += keeps_last
  ranks = draws.argsort(axis=1).argsort(axis=1)
  left = np.unique(np.r_[1, 2, _SHARES_LEFT * columns].astype(int).clip(1, columns - 1))
  return [ranks < columns - count for count in left[::-1]]


def _shares(sizes: list[int], no_text: Array) -> tuple[np.ndarray, np.ndarray]:
  """Returns each feature's column, and its share of a row. A text is one column."""
  sizes = [*sizes, *([] if no_text is None else [len(no_text)])]
  column = np.repeat(np.arange(len(sizes)), sizes)
  return column, 1 / np.take(sizes, column) / len(sizes)


class Correction(Frozen):
  """Corrects the scores of rows with little or nothing in them.

  A filled cell is a training row's own, so each one makes a row look more known. This
  stretches the scores until known rows with that many gaps score as whole ones do.

  Attributes:
    weights: Each feature's share of a row. A column's features share its part.
    knots: Rising shares of a row that may be empty, each with what multiplies the score
      there and what is then added. Both are linear in between.
    no_text: The embedding of a blank text, which ends the features. Otherwise None.
    rejects_empty: Whether a row with no value, or no text, is unknown. It is, unless
      training had such rows.
  """

  weights: np.ndarray
  knots: np.ndarray
  no_text: np.ndarray | None
  rejects_empty: bool

  @classmethod
  def fit(
    cls,
    x: np.ndarray,
    held: np.ndarray,
    sizes: list[int],
    no_text: np.ndarray | None,
    score: Callable[[np.ndarray], np.ndarray] | None,
  ) -> Self:
    """Empties more and more of some rows' columns, and sees how their scores fall.

    Args:
      x: The features of training rows.
      held: Those of rows that the model has not trained on.
      sizes: The number of features of each column that may be empty.
      no_text: As the attribute.
      score: Maps features to unknown scores, if the model takes gaps.
    """
    column, weights = _shares(sizes, no_text)
    knots = [(np.quantile(np.isnan(x) @ weights, _ORDINARY_GAPS), 1.0, 0.0)]
    if score is not None and column[-1] > 0:
      rows = held[np.arange(_HIDDEN_ROWS) % len(held)]
      low, high = np.quantile(score(rows), _MATCHED)
      for hidden in _hidden(column[-1] + 1, no_text is not None):
        emptied = np.where(hidden[:, column], np.nan, rows)
        if (share := np.mean(np.isnan(emptied) @ weights)) > knots[-1][0] + 1e-6:
          lower, upper = np.quantile(score(emptied), _MATCHED)
          gain = np.clip((high - low) / max(upper - lower, 1e-6), *_GAINS)
          knots.append((share, gain, high - gain * upper))
    fitted = cls(weights, np.array(knots), no_text, True)
    is_rare = np.mean(fitted._is_empty(x, np.isnan(x) @ weights)) <= _FEW_EMPTY
    return fitted.replace(rejects_empty=bool(is_rare))

  def resized(self, sizes: list[int]) -> Self:
    """Returns it for columns with other numbers of features."""
    return self.replace(weights=_shares(sizes, self.no_text)[1])

  def _is_empty(self, x: Array, share: Array) -> Array:
    if self.no_text is None:
      return share > 1 - 1e-9
    xp = x.__array_namespace__()
    apart = xp.abs(x[:, len(self.weights) - len(self.no_text) :] - self.no_text)
    return xp.max(apart, axis=1) < _SAME_EMBEDDING

  def __call__(self, x: Array, scores: Array) -> Array:
    """Returns the `[n, C]` scores, given the features with their NaNs."""
    xp = x.__array_namespace__()
    share = xp.astype(xp.isnan(x), xp.float64) @ xp.asarray(self.weights)
    gain, shift = xp.ones_like(share), xp.zeros_like(share)
    starts, steps = self.knots[:-1, 0].tolist(), np.diff(self.knots, axis=0).tolist()
    for start, (width, more_gain, more_shift) in zip(starts, steps, strict=True):
      passed = xp.clip((share - start) / width, 0.0, 1.0)
      gain, shift = gain + passed * more_gain, shift + passed * more_shift
    if self.rejects_empty:
      shift = xp.where(self._is_empty(x, share), _EMPTY_SCORE, shift)
    gain, shift = (xp.astype(each, xp.float32)[:, None] for each in (gain, shift))
    return scores * gain + shift
