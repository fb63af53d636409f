"""Distances and the Gaussian kernel."""

import chex
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from aosr.core import reductions


def matmul(a: jax.Array, b: jax.Array) -> jax.Array:
  """Multiplies at full precision; accelerators round to 8 or 11 bits by default."""
  return jnp.matmul(a, b, precision=jax.lax.Precision.HIGHEST)


def combine(kernel: jax.Array, weights: jax.Array, axis: int = 1) -> jax.Array:
  """Adds up a block's columns, or with axis 0 its rows, each times its weight.

  Unlike a matrix product, this fuses with the kernel: up to 3 times faster on a CPU.
  """
  return jnp.sum(kernel * jnp.expand_dims(weights, 1 - axis), axis)


def squared_distances(x: jax.Array, y: jax.Array) -> jax.Array:
  """Returns `|x_i - y_j|^2`, shape `[n, m]`, for rows that lie about the origin."""
  norms = jnp.sum(x * x, axis=1)[:, None] + jnp.sum(y * y, axis=1)[None, :]
  return jnp.maximum(norms - 2 * matmul(x, y.T), 0)


@jax.jit
def gaussian_kernel(x: ArrayLike, y: ArrayLike, *, bandwidth: ArrayLike) -> jax.Array:
  """Returns `exp(-|x_i - y_j|^2 / (2 bandwidth^2))`.

  Args:
    x: Shape `[n, d]`.
    y: Shape `[m, d]`. Both inputs are centred on its mean, which keeps float32
      accurate far from the origin.
    bandwidth: A positive scalar.

  Returns:
    Shape `[n, m]`.
  """
  x, y = reductions.as_float(x), reductions.as_float(y)
  chex.assert_rank([x, y], 2)
  chex.assert_equal_shape_suffix([x, y], 1)
  center = jax.lax.stop_gradient(y.mean(axis=0, keepdims=True))
  scale = jnp.sqrt(0.5) / bandwidth
  return jnp.exp(-squared_distances((x - center) * scale, (y - center) * scale))
