"""The space in which features are sampled, weighted and compared."""

import dataclasses

import numpy as np
from numpy.typing import ArrayLike

from aosr.model.arrays import Array

_CHUNK_ENTRIES = 2**20
_LARGEST = 1e12  # Squared and summed, this still fits float32.
_SLOPE = 1 / 200
_NEWTON_STEPS = 10


def _squash(z: Array) -> Array:
  """Compresses long tails. The linear part keeps far rows far."""
  xp = z.__array_namespace__()
  return 2 * xp.asinh(xp.astype(z, xp.float32) / 2) + _SLOPE * z


@dataclasses.dataclass(frozen=True, eq=False)
class Scaling:
  """A fitted map from raw `[n, d]` features to float32 rows about the origin.

  It works on the host in float64, so large offsets lose no digits.

  Attributes:
    center: Subtracted from each column.
    scale: Then divides each column.
    squash: Whether long tails are then compressed.
    matrix: If given, `[k, k]`; it then multiplies the last k columns.
    unit_columns: This many leading columns are first scaled to length 1 together.
  """

  center: np.ndarray
  scale: np.ndarray
  squash: bool = False
  matrix: np.ndarray | None = None
  unit_columns: int = 0

  @property
  def width(self) -> int:
    """The number of features."""
    return len(self.center)

  def __call__(self, x: ArrayLike) -> np.ndarray:
    x = np.asarray(x)
    out = np.empty(x.shape, np.float32)
    step = max(1, _CHUNK_ENTRIES // x.shape[1])
    with np.errstate(over="ignore"):
      for start in range(0, len(x), step):
        out[start : start + step] = self.apply(x[start : start + step].astype(float))
    return out

  def invert(self, z: np.ndarray) -> np.ndarray:
    """Returns the features of scaled rows; any unit columns keep length 1."""
    z = z.astype(float)
    if self.matrix is not None:
      z[:, -len(self.matrix) :] = z[:, -len(self.matrix) :] @ np.linalg.inv(self.matrix)
    if self.squash:
      squashed = z.copy()
      for _ in range(_NEWTON_STEPS):
        z -= (_squash(z) - squashed) / (1 / np.hypot(1, z / 2) + _SLOPE)
    return z * self.scale + self.center

  def apply(self, z: Array) -> Array:
    """Scales float64 rows of any array library."""
    xp = z.__array_namespace__()
    if self.unit_columns:
      unit, rest = z[:, : self.unit_columns], z[:, self.unit_columns :]
      length = xp.sqrt(xp.sum(unit * unit, axis=1, keepdims=True))
      z = xp.concat([unit / xp.maximum(length, 1e-12), rest], axis=1)
    z = xp.clip((z - self.center) / self.scale, -_LARGEST, _LARGEST)
    if self.squash:
      z = _squash(z)
    if self.matrix is not None:
      first = self.width - len(self.matrix)
      z = xp.concat([z[:, :first], z[:, first:] @ xp.asarray(self.matrix)], axis=1)
    return xp.astype(z, xp.float32)
