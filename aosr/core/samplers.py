"""Auxiliary distributions U over features. Each maps `(key, known, count)` to rows."""

import functools

import chex
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from aosr.core import reductions


def _rows(key: jax.Array, known: ArrayLike, draws: int, count: int) -> jax.Array:
  """Returns `draws` independent samples of `count` known rows."""
  known = reductions.as_float(known)
  chex.assert_rank(known, 2)
  return known[jax.random.randint(key, (draws, count), 0, len(known))]


@functools.partial(jax.jit, static_argnames="count")
def box_sampler(
  key: jax.Array, known: ArrayLike, count: int, *, widening: ArrayLike = 1.2
) -> jax.Array:
  """Draws `[count, d]` uniformly from the known rows' bounding box, widened.

  This is the authors' U. Past a few dimensions it has next to no mass near the data.
  """
  known = reductions.as_float(known)
  chex.assert_rank(known, 2)
  low, high = known.min(axis=0, keepdims=True), known.max(axis=0, keepdims=True)
  offset = jax.random.uniform(key, (count, known.shape[1]), known.dtype, -0.5, 0.5)
  return (low + high) / 2 + widening * (high - low) * offset


@functools.partial(jax.jit, static_argnames="count")
def mixture_sampler(key: jax.Array, known: ArrayLike, count: int) -> jax.Array:
  """Draws `[count, d]` from four equal parts, in turn. This is the default U.

  The parts are the box; known rows plus noise of 0.2 to 2 standard deviations; mixes
  of two rows; and rows with 10% to 50% of their columns taken from another row.
  """
  keys = jax.random.split(key, 5)
  part = -(-count // 4)
  a, b, c, d, e = _rows(keys[0], known, 5, part)
  u = jax.random.uniform(keys[1], (3, part, 1), a.dtype)
  noise = jax.random.normal(keys[2], a.shape, a.dtype)
  spread = reductions.as_float(known).std(axis=0, keepdims=True)
  parts = [
    box_sampler(keys[3], known, part),
    a + 0.2 * 10 ** u[0] * spread * noise,
    b + (0.2 + 0.6 * u[1]) * (c - b),
    jnp.where(jax.random.uniform(keys[4], a.shape) < 0.1 + 0.4 * u[2], d, e),
  ]
  return jnp.stack(parts, axis=1).reshape(4 * part, -1)[:count]
