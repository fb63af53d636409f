"""How rich a finite set of hypotheses is."""

import functools
import itertools

import chex
import jax
import numpy as np
from jax.typing import ArrayLike

from aosr.core import kernels, reductions

MAX_POINTS = 16
MAX_HYPOTHESES = 1024


@functools.partial(jax.jit, static_argnames="draws")
def rademacher_complexity(
  key: jax.Array, values: ArrayLike, *, draws: int = 1000
) -> jax.Array:
  """Estimates `E sup_f mean_i(sigma_i f(z_i))` (equation 5) from random signs.

  Args:
    key: Draws the signs.
    values: Each function on each sample point, `[F, n]`.
    draws: The number of sign vectors.
  """
  values = reductions.as_float(values)
  chex.assert_rank(values, 2)

  def one(key: jax.Array) -> jax.Array:
    signs = jax.random.rademacher(key, values.shape[1:], values.dtype)
    return kernels.matmul(values, signs).max() / values.shape[1]

  return jax.lax.map(one, jax.random.split(key, draws), batch_size=100).mean()


def _shattered(patterns: np.ndarray) -> bool:
  """Says whether two rows differ everywhere, and every mix of them is a row too."""
  needed = 2 ** patterns.shape[1]
  if len(patterns) < needed:
    return False
  for i, first in enumerate(patterns):
    as_first = patterns == first
    for second in patterns[i:][~as_first[i:].any(axis=1)]:
      if (as_first | (patterns == second)).all(axis=1).sum() == needed:
        return True
  return False


def natarajan_dimension(hypotheses: ArrayLike) -> int:
  """Returns the size of the largest shattered set of points (Definition 4).

  It searches on the host, and takes labels `[H, X]` for up to 1,024 hypotheses on up to
  16 points.
  """
  table = np.asarray(hypotheses)
  if table.ndim != 2 or len(table) > MAX_HYPOTHESES or table.shape[1] > MAX_POINTS:
    raise ValueError(
      f"hypotheses must be at most [{MAX_HYPOTHESES}, {MAX_POINTS}], not {table.shape}."
    )
  points = range(table.shape[1])
  for size in range(1, len(points) + 1):  # Subsets of a shattered set are shattered.
    subsets = itertools.combinations(points, size)
    if not any(_shattered(np.unique(table[:, s], axis=0)) for s in subsets):
      return size - 1
  return len(points)
