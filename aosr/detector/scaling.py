"""The space in which features are sampled, weighted and compared.

Raw features first become *columns*, each on one scale. Whitening then mixes those into
the *scaled rows* that distances are measured between.
"""

import dataclasses
from collections.abc import Callable
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from aosr import batching, messages
from aosr.detector.encoding import STATIC, Array, Encoding
from aosr.detector.missing import Imputer
from aosr.detector.whitening import Whitening
from aosr.frozen import Frozen

KINDS = ("robust", "standard")
MAX_SAMPLE = 20_000
LARGEST = 1e12  # Squared and summed, this still fits float32.
_SPAN = 4.0  # A column's central range, once scaled.
_TEXTURE_WEIGHT = 0.2
_TEXTURE_SHRINKAGE = 1e-3
_CHUNK_ENTRIES, _LEAST_CHUNK_ROWS = 2**18, 128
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
    for part in batching.slices(len(x), step):
      out[part] = fn(x[part])
  return out


def quantiles(x: Array, levels: Array) -> Array:
  """Returns `[levels, d]`: of each column's cells that are not NaN, or else 0."""
  xp = x.__array_namespace__()
  ordered = xp.sort(x, axis=0)  # NaN comes last.
  last = xp.maximum(xp.sum(~xp.isnan(x), axis=0, keepdims=True) - 1, 0)
  places = levels[:, None] * last
  below = xp.astype(places, last.dtype)
  low, high = (
    xp.nan_to_num(xp.take_along_axis(ordered, rows, axis=0))
    for rows in (below, xp.minimum(below + 1, last))
  )
  return low + (places - below) * (high - low)


def _squash(z: Array) -> Array:
  """Compresses long tails. The linear part keeps far rows far."""
  xp = z.__array_namespace__()
  return 2 * xp.asinh(xp.astype(z, xp.float32) / 2) + _SLOPE * z


class Scaling(Frozen):
  """A fitted map from raw `[n, d]` features to float32 rows about the origin.

  It starts in float64, so large offsets lose no digits.

  Attributes:
    center: Subtracted from each column.
    scale: Then divides each column. It is 0 for one that was constant.
    squash: Whether long tails are then compressed.
    matrix: If given, `[k, k]`; it then multiplies the last k columns.
    unit_columns: This many leading columns are first scaled to length 1 together.
    imputer: Deals with a table's NaNs.
    whitening: From columns to scaled rows.
  """

  center: Array
  scale: Array
  squash: bool = dataclasses.field(default=False, metadata=STATIC)
  matrix: np.ndarray | None = None
  unit_columns: int = dataclasses.field(default=0, metadata=STATIC)
  imputer: Imputer | None = None
  whitening: Whitening | None = None

  @classmethod
  def of_columns(cls, x: Array, kind: str) -> Self:
    """Puts each column on one scale, from the cells that are not NaN."""
    xp = x.__array_namespace__()
    least, low, median, high, most = quantiles(x, xp.asarray([0, 0.01, 0.5, 0.99, 1]))
    extent = most - least
    if kind == "robust":
      return cls(median, xp.where(high > low, high - low, extent) / _SPAN, squash=True)
    unit = (x - median) / xp.where(extent > 0, extent, 1)  # Raw squares could overflow.
    unit = xp.where(xp.isnan(x).all(axis=0), 0.0, unit)
    mean, deviation = xp.nanmean(unit, axis=0), xp.nanstd(unit, axis=0)
    return cls(median + mean * extent, deviation * extent)

  @classmethod
  def of_images(cls, x: np.ndarray, features: int) -> Self:
    """Fits the space of a network's outputs: its features, then its texture.

    The features are compared by angle. The texture is whitened and given a small
    weight, so that it matters only when it is unusual.
    """
    unit = cls(np.zeros(x.shape[1]), np.ones(x.shape[1]), unit_columns=features)
    z = unit(x).astype(float)
    texture = z[:, features:] - z[:, features:].mean(axis=0)
    values, vectors = np.linalg.eigh(texture.T @ texture / len(texture))
    spread = np.sqrt(values.clip(0) + _TEXTURE_SHRINKAGE * (values.mean() or 1))
    matrix = vectors / spread @ vectors.T * _TEXTURE_WEIGHT / np.sqrt(len(values))
    return unit.replace(center=z.mean(axis=0), matrix=matrix)

  @property
  def width(self) -> int:
    """The number of features."""
    return len(self.center)

  def __call__(self, x: ArrayLike) -> np.ndarray:
    return self.whiten(self.columns(np.asarray(x)))

  def scaled(self, rows: Encoding) -> Encoding:
    """Returns what the detector takes, given raw features."""
    if rows.features.shape[1] != self.width:
      raise messages.InputError(
        f"x must be numbers of shape [n, {self.width}]: the embeddings."
      )
    columns = self.columns(rows.features)
    return rows._replace(features=self.whiten(columns), columns=columns)

  def columns(self, x: Array) -> Array:
    """Returns the columns, followed by any flags of missing values."""
    flags = len(self.imputer.flagged) if self.imputer else 0
    return _in_chunks(self._columns, x, self.width + flags)

  def _columns(self, x: Array) -> Array:
    xp = x.__array_namespace__()
    x = xp.astype(x, xp.asarray(1.0).dtype)  # The widest float that the library has.
    if self.unit_columns:
      unit, rest = x[:, : self.unit_columns], x[:, self.unit_columns :]
      length = xp.sqrt(xp.sum(unit * unit, axis=1, keepdims=True))
      x = xp.concat([unit / xp.maximum(length, 1e-12), rest], axis=1)
    center, scale = (xp.asarray(each)[None, :] for each in (self.center, self.scale))
    offset, constant = x - center, scale == 0
    z = xp.clip(offset / xp.where(constant, 1.0, scale), -LARGEST, LARGEST)
    if self.squash:
      z = _squash(z)
    if not isinstance(constant, np.ndarray) or constant.any():
      same = xp.abs(offset) <= _SAME_WITHIN * xp.abs(center)
      step = xp.where(same, 0.0, _NOVEL_STEP * xp.sign(offset))
      z = xp.where(constant, step, z)
    if self.matrix is not None:
      first = self.width - len(self.matrix)
      z = xp.concat([z[:, :first], z[:, first:] @ xp.asarray(self.matrix)], axis=1)
    z = xp.astype(z, xp.float32)
    # Not every runtime's `clip` and `sign` keep a NaN.
    return self.imputer(xp.where(xp.isnan(x), xp.nan, z)) if self.imputer else z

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


def fit_scaling(x: ArrayLike, labels: ArrayLike, *, kind: str = "robust") -> Scaling:
  """Fits the scaling of a table or of embeddings, on at most 20,000 rows.

  Args:
    x: Training rows, `[n, d]`.
    labels: Their classes, `[n]`.
    kind: "standard" gives each column mean 0 and variance 1. "robust" divides each
      by its central range, compresses long tails, and then shrinks the directions in
      which close rows of one class differ.
  """
  if kind not in KINDS:
    raise messages.InputError(f"kind must be one of {KINDS}, not {kind!r}.")
  x, labels = np.asarray(x), np.asarray(labels)
  if len(x) > MAX_SAMPLE:  # Whitening looks at the first rows, so these are shuffled.
    some = np.random.default_rng(0).choice(len(x), MAX_SAMPLE, replace=False)
    x, labels = x[some], labels[some]
  scaling = Scaling.of_columns(x.astype(float), kind)
  if kind == "standard":
    return scaling
  index = np.unique(labels, return_inverse=True)[1]
  whitening = Whitening.fit(scaling(x), index, np.arange(len(x)))
  return scaling.replace(whitening=whitening)
