"""A fitted density ratio, and the kernel sums that evaluate it."""

import dataclasses

import chex
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from aosr.core import kernels, reductions

_BLOCK_ENTRIES = 2**19


def block_rows(columns: int) -> int:
  """Returns how many rows of a kernel matrix to hold at once."""
  return max(64, _BLOCK_ENTRIES // columns)


def kernel_expansion(
  x: jax.Array, centers: jax.Array, coefficients: jax.Array, bandwidth: ArrayLike
) -> jax.Array:
  """Returns `sum_j coefficients[j] k(x_i, centers[j])`, in blocks of rows."""

  def block(rows: jax.Array) -> jax.Array:
    kernel = kernels.gaussian_kernel(rows, centers, bandwidth=bandwidth)
    return kernels.combine(kernel, coefficients)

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
