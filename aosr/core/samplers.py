"""Auxiliary distributions U over features. Each maps `(key, known, count)` to rows."""

import functools
from typing import Any

import chex
import jax
from jax.typing import ArrayLike

from aosr.core import reductions

_WIDENING = 1.2


def _box(known: Any, uniform: Any, widening: Any) -> Any:
  low, high = known.min(axis=0, keepdims=True), known.max(axis=0, keepdims=True)
  return (low + high) / 2 + widening * (high - low) * (uniform - 0.5)


def _mixture(known: Any, index: Any, amounts: Any, uniform: Any, noise: Any) -> Any:
  """Makes the mixture's `4 k` rows from random numbers, in NumPy or in JAX."""
  a, b, c, d, e = known[index]
  xp = a.__array_namespace__()
  parts = [
    _box(known, uniform[0], _WIDENING),
    a + 0.2 * 10 ** amounts[0] * known.std(axis=0, keepdims=True) * noise,
    b + (0.2 + 0.6 * amounts[1]) * (c - b),
    xp.where(uniform[1] < 0.1 + 0.4 * amounts[2], d, e),
  ]
  return xp.stack(parts, axis=1).reshape(4 * len(a), -1)


@functools.partial(jax.jit, static_argnames="count")
def box_sampler(
  key: jax.Array, known: ArrayLike, count: int, *, widening: ArrayLike = _WIDENING
) -> jax.Array:
  """Draws `[count, d]` uniformly from the known rows' bounding box, widened.

  This is the authors' U. Past a few dimensions it has next to no mass near the data.
  """
  known = reductions.as_float(known)
  chex.assert_rank(known, 2)
  uniform = jax.random.uniform(key, (count, known.shape[1]), known.dtype)
  return _box(known, uniform, widening)


@functools.partial(jax.jit, static_argnames="count")
def mixture_sampler(key: jax.Array, known: ArrayLike, count: int) -> jax.Array:
  """Draws `[count, d]` from four equal parts, in turn. This is the default U.

  The parts are the box; known rows plus noise of 0.2 to 2 standard deviations; mixes
  of two rows; and rows with 10% to 50% of their columns taken from another row.
  """
  known = reductions.as_float(known)
  chex.assert_rank(known, 2)
  keys, shape = jax.random.split(key, 4), (-(-count // 4), known.shape[1])
  index = jax.random.randint(keys[0], (5, shape[0]), 0, len(known))
  amounts = jax.random.uniform(keys[1], (3, shape[0], 1), known.dtype)
  uniform = jax.random.uniform(keys[2], (2, *shape), known.dtype)
  noise = jax.random.normal(keys[3], shape, known.dtype)
  return _mixture(known, index, amounts, uniform, noise)[:count]


def host_mixture(rng: Any, known: Any, count: int) -> Any:
  """`mixture_sampler` with a NumPy generator and float32 rows: nothing to compile."""
  shape = -(-count // 4), known.shape[1]
  index = rng.integers(len(known), size=(5, shape[0]))
  amounts = rng.random((3, shape[0], 1), known.dtype)
  uniform = rng.random((2, *shape), known.dtype)
  noise = rng.standard_normal(shape, known.dtype)
  return _mixture(known, index, amounts, uniform, noise)[:count]
