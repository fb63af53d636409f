"""Shrinking the directions in which close rows of one class differ."""

import functools
from typing import Any, Self

import numpy as np

from aosr.detector.encoding import Array
from aosr.frozen import Frozen

_SHRINKAGE = 0.1
_MOST_ROWS, _BLOCK_ROWS = 6144, 512
_MAX_DIRECTIONS = 512


@functools.cache
def _blas() -> Any:
  import threadpoolctl  # Predicting needs only NumPy.

  return threadpoolctl.ThreadpoolController().select(user_api="blas")


def one_at_a_time(solver: Any, *arrays: Array) -> Any:
  """Calls a solver. Under `vmap` it loops, since batched LAPACK calls can deadlock."""
  if isinstance(arrays[0], np.ndarray):
    return solver(*arrays)
  import jax  # Predicting needs only NumPy.

  return jax.custom_batching.sequential_vmap(solver)(*arrays)


def eigh(matrix: Array) -> tuple[Array, Array]:
  """Returns the eigenvalues, ascending and at least 0, and eigenvectors of a square."""
  xp = matrix.__array_namespace__()
  # Its threads wait for each other so often that a busy machine slows it 100-fold.
  with _blas().limit(limits=1):
    widest = xp.astype(matrix, xp.asarray(1.0).dtype)
    values, vectors = one_at_a_time(lambda a: xp.linalg.eigh(a), widest)
  return xp.astype(xp.maximum(values, 0), xp.float32), xp.astype(vectors, xp.float32)


def principal(rows: Array, count: int) -> tuple[Array, Array]:
  """Returns the largest second moments of `rows`, and their directions `[d, count]`."""
  is_wide = rows.shape[1] > len(rows)
  values, vectors = eigh(rows @ rows.T if is_wide else rows.T @ rows)
  values, vectors = values[-count:], vectors[:, -count:]
  if is_wide:
    vectors = rows.T @ vectors / (values + 1e-6 * values[-1] + 1e-12)[None, :] ** 0.5
  return values, vectors


def _steps(z: Array, labels: Array, units: Array) -> Array:
  """Returns the step from each row to a near classmate in another unit, or zeros.

  Rows are sorted by class and searched in blocks, so the work is linear in them.
  """
  xp = z.__array_namespace__()
  blocks = -(-len(z) // _BLOCK_ROWS)
  order = xp.argsort(labels, stable=True)[len(z) % blocks :].reshape(blocks, -1)
  rows, labels, units = z[order], labels[order][:, :, None], units[order][:, :, None]
  shortfall = xp.sum(rows**2, axis=2)[:, None, :] - 2 * rows @ rows.mT
  is_pair = (labels == labels.mT) & (labels >= 0) & (units != units.mT)
  nearest = xp.argmin(xp.where(is_pair, shortfall, xp.inf), axis=2, keepdims=True)
  steps = rows - z[xp.take_along_axis(order, nearest[:, :, 0], axis=1)]
  return xp.where(is_pair.any(axis=2, keepdims=True), steps, 0).reshape(-1, z.shape[1])


class Whitening(Frozen):
  """Takes the share `cut` off a row's extent along each of `directions`, `[d, k]`."""

  directions: Array
  cut: Array

  @classmethod
  def fit(cls, z: Array, labels: Array, units: Array, rows: int = 0) -> Self:
    """Evens out the steps from rows, in random order, to their nearest classmates.

    A fold passes the number of `rows` in the whole fit, to have distances on its scale.
    """
    xp = z.__array_namespace__()
    steps = _steps(z[:_MOST_ROWS], labels[:_MOST_ROWS], units[:_MOST_ROWS])
    values, directions = principal(steps, _MAX_DIRECTIONS)
    width = xp.maximum(xp.sum(xp.any(steps != 0, axis=0), dtype=xp.float32), 1)
    # More columns to a row leave each direction less well known, so it is cut less.
    floor = (_SHRINKAGE + width / (rows or len(z))) * xp.sum(steps**2) / width + 1e-12
    return cls(directions, 1 - xp.sqrt(floor / (values + floor)))

  def __call__(self, z: Array) -> Array:
    xp = z.__array_namespace__()
    directions, cut = xp.asarray(self.directions), xp.asarray(self.cut)
    return z - (z @ directions * cut[None, :]) @ directions.T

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
