"""Shrinking the directions in which close rows of one class differ."""

import dataclasses
import functools
from typing import Any, Self

import numpy as np

from aosr.detector.encoding import Array

_SHRINKAGE = 0.1
_MAX_PAIRS = 3000
_MAX_DIRECTIONS = 512


@functools.cache
def _blas() -> Any:
  import threadpoolctl  # Predicting needs only NumPy.

  return threadpoolctl.ThreadpoolController().select(user_api="blas")


def principal(rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
  """Returns the largest second moments of `rows`, and their directions `[d, count]`."""
  is_wide = rows.shape[1] > len(rows)
  products = rows @ rows.T if is_wide else rows.T @ rows
  # Its threads wait for each other so often that a busy machine slows it 100-fold.
  with _blas().limit(limits=1):
    values, vectors = np.linalg.eigh(products.astype(float))
  values, vectors = values[-count:].clip(0), vectors[:, -count:].astype(np.float32)
  if is_wide:
    vectors = rows.T @ vectors / np.sqrt(values + 1e-6 * values[-1] + 1e-12)
  return values / len(rows), vectors.astype(np.float32)


@dataclasses.dataclass(frozen=True, eq=False)
class Whitening:
  """Takes the share `cut` off a row's extent along each of `directions`, `[d, k]`."""

  directions: np.ndarray
  cut: np.ndarray

  @classmethod
  def fit(cls, z: np.ndarray, labels: np.ndarray, units: np.ndarray) -> Self:
    """Evens out the steps from rows to the nearest of their class in another unit."""
    steps = [np.zeros_like(z[:1])]
    for label in np.unique(labels):
      members = np.flatnonzero(labels == label)[:_MAX_PAIRS]
      queries = members[: -(-_MAX_PAIRS * len(members) // len(z))]
      distances = np.sum(z[members] ** 2, axis=1) - 2 * z[queries] @ z[members].T
      distances[units[queries, None] == units[members]] = np.inf
      steps.append(z[queries] - z[members[distances.argmin(axis=1)]])
    rows = np.concatenate(steps)
    values, directions = principal(rows, _MAX_DIRECTIONS)
    # More columns to a row leave each direction less well known, so it is cut less.
    floor = (_SHRINKAGE + z.shape[1] / len(z)) * np.mean(rows**2) + 1e-12
    cut = 1 - np.sqrt(floor / (values + floor))
    return cls(directions, cut.astype(np.float32))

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
