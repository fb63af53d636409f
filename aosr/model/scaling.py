"""The space in which features are sampled, weighted and compared.

Raw features first become *columns*, each on one scale. Whitening then mixes those into
the *scaled rows* that distances are measured between.
"""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from aosr.model.arrays import Array

LARGEST = 1e12  # Squared and summed, this still fits float32.
FLAG = 2.0  # A raised flag, which then varies about as much as a column can.
_CHUNK_ENTRIES, _LEAST_CHUNK_ROWS = 2**18, 128
_FILL_ROWS = 1024
_SLOPE = 1 / 200
_NEWTON_STEPS = 10
_NOVEL_STEP = 12.0  # Any other value in a column that was constant, whatever its units.
_SAME_WITHIN = 1e-6  # The constant may come back as float32.


def _in_chunks(fn: Callable[[Array], Array], x: Array, width: int) -> Array:
  """Returns the float32 `fn(x)`. NumPy takes a chunk at a time, to spare the memory."""
  if not isinstance(x, np.ndarray):
    return fn(x)
  out = np.empty((len(x), width), np.float32)
  step = max(_LEAST_CHUNK_ROWS, _CHUNK_ENTRIES // width)
  with np.errstate(over="ignore"):
    for start in range(0, len(x), step):
      out[start : start + step] = fn(x[start : start + step])
  return out


def _squash(z: Array) -> Array:
  """Compresses long tails. The linear part keeps far rows far."""
  xp = z.__array_namespace__()
  return 2 * xp.asinh(xp.astype(z, xp.float32) / 2) + _SLOPE * z


@dataclasses.dataclass(frozen=True, eq=False)
class Whitening:
  """Takes the share `cut` off a row's extent along each of `directions`, `[d, k]`."""

  directions: np.ndarray
  cut: np.ndarray

  def __call__(self, z: Array) -> Array:
    directions = z.__array_namespace__().asarray(self.directions)
    return z - (z @ directions * self.cut) @ directions.T

  @functools.cached_property
  def _in_float64(self) -> "Whitening":
    return Whitening(self.directions.astype(float), self.cut.astype(float))

  def exactly(self, z: Array) -> Array:
    """The same in float64, so that a row's result does not depend on its batch."""
    xp = z.__array_namespace__()
    return xp.astype(self._in_float64(xp.astype(z, xp.float64)), xp.float32)

  def inverse(self) -> "Whitening":
    """Returns the map that puts the cuts back."""
    return Whitening(self.directions, self.cut / (self.cut - 1))


@dataclasses.dataclass(frozen=True, eq=False)
class Gaps:
  """Fills a row's gaps from the donor that is nearest in its other columns.

  Attributes:
    donors: Training rows, as columns.
    flagged: The places of the columns that had gaps in training.
  """

  donors: np.ndarray
  flagged: np.ndarray

  def fill(self, z: Array) -> Array:
    """Returns `z` without its NaNs."""
    xp = z.__array_namespace__()
    gaps, donors = xp.isnan(z), self.donors.astype(float)
    present = xp.astype(xp.where(gaps, 0.0, z), xp.float64)
    lengths = xp.astype(~gaps, xp.float64) @ xp.asarray(donors**2).T
    shortfall = lengths - 2 * (present @ xp.asarray(donors).T)
    # Rounding makes ties exact, so that every runtime picks the first of them.
    nearest = xp.argmin(xp.astype(shortfall, xp.float32), axis=1)
    return xp.where(gaps, xp.take(xp.asarray(self.donors), nearest, axis=0), z)

  def __call__(self, z: Array) -> Array:
    """Returns the filled columns, and then a flag for each of the `flagged`."""
    xp = z.__array_namespace__()
    gaps = xp.isnan(z)
    flags = FLAG * xp.astype(xp.take(gaps, xp.asarray(self.flagged), axis=1), z.dtype)
    if not isinstance(z, np.ndarray):
      return xp.concat([self.fill(z), flags], axis=1)
    rows = np.flatnonzero(gaps.any(axis=1))  # NumPy can pass over the whole rows.
    for start in range(0, len(rows), _FILL_ROWS):
      some = rows[start : start + _FILL_ROWS]
      z[some] = self.fill(z[some])
    return np.concatenate([z, flags], axis=1)


@dataclasses.dataclass(frozen=True, eq=False)
class Scaling:
  """A fitted map from raw `[n, d]` features to float32 rows about the origin.

  It starts in float64, so large offsets lose no digits.

  Attributes:
    center: Subtracted from each column.
    scale: Then divides each column. It is 0 for one that was constant.
    squash: Whether long tails are then compressed.
    matrix: If given, `[k, k]`; it then multiplies the last k columns.
    unit_columns: This many leading columns are first scaled to length 1 together.
    gaps: Deals with a table's NaNs.
    whitening: From columns to scaled rows.
  """

  center: np.ndarray
  scale: np.ndarray
  squash: bool = False
  matrix: np.ndarray | None = None
  unit_columns: int = 0
  gaps: Gaps | None = None
  whitening: Whitening | None = None

  @property
  def width(self) -> int:
    """The number of features."""
    return len(self.center)

  def __call__(self, x: ArrayLike) -> np.ndarray:
    return self.whiten(self.columns(np.asarray(x)))

  def columns(self, x: Array) -> Array:
    """Returns the columns, followed by any flags of gaps."""
    flags = len(self.gaps.flagged) if self.gaps else 0
    return _in_chunks(self._columns, x, self.width + flags)

  def _columns(self, x: Array) -> Array:
    xp = x.__array_namespace__()
    x = xp.astype(x, xp.float64)
    if self.unit_columns:
      unit, rest = x[:, : self.unit_columns], x[:, self.unit_columns :]
      length = xp.sqrt(xp.sum(unit * unit, axis=1, keepdims=True))
      x = xp.concat([unit / xp.maximum(length, 1e-12), rest], axis=1)
    offset, constant = x - self.center, self.scale == 0
    z = xp.clip(offset / np.where(constant, 1, self.scale), -LARGEST, LARGEST)
    if self.squash:
      z = _squash(z)
    if constant.any():
      same = xp.abs(offset) <= _SAME_WITHIN * np.abs(self.center)
      step = xp.where(same, 0.0, _NOVEL_STEP * xp.sign(offset))
      z = xp.where(xp.asarray(constant), step, z)
    if self.matrix is not None:
      first = self.width - len(self.matrix)
      z = xp.concat([z[:, :first], z[:, first:] @ xp.asarray(self.matrix)], axis=1)
    z = xp.astype(z, xp.float32)
    # Not every runtime's `clip` and `sign` keep a NaN.
    return self.gaps(xp.where(xp.isnan(x), xp.nan, z)) if self.gaps else z

  def whiten(self, columns: Array) -> Array:
    """Returns the scaled rows."""
    z = columns[:, : self.width]
    return _in_chunks(self.whitening.exactly, z, self.width) if self.whitening else z

  def invert(self, z: np.ndarray) -> np.ndarray:
    """Returns the features of scaled rows; any unit columns keep length 1."""
    z = z.astype(float)
    if self.whitening is not None:
      z = self.whitening.inverse()(z)
    if self.matrix is not None:
      last = slice(-len(self.matrix), None)
      z[:, last] = z[:, last] @ np.linalg.inv(self.matrix)
    if self.squash:
      squashed = z.copy()
      for _ in range(_NEWTON_STEPS):
        z -= (_squash(z) - squashed) / (1 / np.hypot(1, z / 2) + _SLOPE)
    return z * self.scale + self.center
