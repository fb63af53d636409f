"""The Gaussian kernel, and a density ratio as a sum of such kernels."""

import dataclasses

import chex
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from aosr.core import reductions

_BLOCK_ENTRIES = 2**19


def matmul(a: jax.Array, b: jax.Array) -> jax.Array:
  """Multiplies at full precision; accelerators round to 8 or 11 bits by default."""
  return jnp.matmul(a, b, precision=jax.lax.Precision.HIGHEST)


def combine(kernel: jax.Array, weights: jax.Array, axis: int = 1) -> jax.Array:
  """Adds up a block's columns, or with axis 0 its rows, each times its weight.

  Unlike a matrix product, this fuses with the kernel: up to 3 times faster on a CPU.
  """
  return jnp.sum(kernel * jnp.expand_dims(weights, 1 - axis), axis)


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
  x, y = (x - center) * scale, (y - center) * scale
  norms = jnp.sum(x * x, axis=1)[:, None] + jnp.sum(y * y, axis=1)[None, :]
  return jnp.exp(-jnp.maximum(norms - 2 * matmul(x, y.T), 0))


def block_rows(columns: int) -> int:
  """Returns how many rows of a kernel matrix to hold at once."""
  return max(64, _BLOCK_ENTRIES // columns)


def kernel_expansion(
  x: jax.Array, centers: jax.Array, coefficients: jax.Array, bandwidth: ArrayLike
) -> jax.Array:
  """Returns `sum_j coefficients[j] k(x_i, centers[j])`, in blocks of rows."""

  def block(rows: jax.Array) -> jax.Array:
    kernel = gaussian_kernel(rows, centers, bandwidth=bandwidth)
    return combine(kernel, coefficients)

  return reductions.map_blocks(block, x, block_rows(len(centers)))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class DensityRatio:
  """Known density over auxiliary density. Call it on rows: `[k, d] -> [k]`, >= 0.

  Attributes:
    centers: The kernel centres, `[p, d]`.
    coefficients: Their coefficients, `[p]`.
    bandwidth: The kernel's bandwidth.
    regularization: KuLSIF's lambda.
    residual: The solve's estimate of its own relative error on the auxiliary rows.
      Do not trust a ratio whose residual is NaN or above about 0.01.
  """

  centers: jax.Array
  coefficients: jax.Array
  bandwidth: jax.Array
  regularization: jax.Array
  residual: jax.Array

  @jax.jit
  def __call__(self, x: ArrayLike) -> jax.Array:
    x = reductions.as_float(x)
    chex.assert_shape(x, (None, self.centers.shape[-1]))
    values = kernel_expansion(x, self.centers, self.coefficients, self.bandwidth)
    return jnp.maximum(values, 0)
