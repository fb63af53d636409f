"""KuLSIF over the whole kernel space (Kanamori, Suzuki and Sugiyama, 2012)."""

import chex
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from aosr.core import kernels, ratio, reductions

MAX_MATRIX_BYTES = 4 * 2**30
_MAX_CHOLESKY_ROWS = 2048


def check_size(rows: int, itemsize: int) -> None:
  """Refuses a solve whose `rows x rows` matrix is past the limit."""
  needed = rows * rows * itemsize
  if needed > MAX_MATRIX_BYTES:
    raise ValueError(
      f"An exact solve on {rows:,} auxiliary rows needs a {needed / 2**30:,.1f} GiB "
      f"matrix; the limit is {MAX_MATRIX_BYTES // 2**30} GiB. Use nystrom_kulsif, or "
      "let select_kulsif choose the solver."
    )


@jax.jit
def kulsif(
  known: ArrayLike,
  auxiliary: ArrayLike,
  *,
  bandwidth: ArrayLike,
  regularization: ArrayLike,
) -> ratio.DensityRatio:
  """Minimises `mean_T(w^2) / 2 - mean_S(w) + regularization |w|^2 / 2`.

  With `e(x) = mean_S k(x, s)`, the minimiser's values on T solve
  `(K_TT / m + regularization I) v = e(T)`, and anywhere
  `w(x) = (e(x) - mean_T(v k(x, t))) / regularization`.

  Args:
    known: The sample S, `[n, d]`.
    auxiliary: The sample T, `[m, d]`. Memory grows as `m^2`.
    bandwidth: The Gaussian kernel's bandwidth.
    regularization: Lambda. The formula for `w` cancels as it shrinks.

  Returns:
    The ratio. Its residual is `|w(T) - v| / |v|`, which shows that cancellation too.

  Raises:
    ValueError: If `K_TT` would pass 4 GiB. Values never raise.
  """
  known, auxiliary = reductions.as_float(known), reductions.as_float(auxiliary)
  chex.assert_rank([known, auxiliary], 2)
  chex.assert_equal_shape_suffix([known, auxiliary], 1)
  centers = jnp.concatenate([known, auxiliary])
  n, m, dtype = len(known), len(auxiliary), centers.dtype
  check_size(m, dtype.itemsize)
  known, auxiliary = centers[:n], centers[n:]
  bandwidth = jnp.asarray(bandwidth, dtype)
  regularization = jnp.asarray(regularization, dtype)

  uniform = jnp.full(n, 1 / n, dtype)
  target = ratio.kernel_expansion(auxiliary, known, uniform, bandwidth)
  gram = kernels.gaussian_kernel(auxiliary, auxiliary, bandwidth=bandwidth)

  def apply(v: jax.Array) -> jax.Array:
    return kernels.matmul(gram, v) / m + regularization * v

  if m <= _MAX_CHOLESKY_ROWS:
    system = gram / m + regularization * jnp.eye(m, dtype=dtype)
    values = jax.scipy.linalg.cho_solve(jax.scipy.linalg.cho_factor(system), target)
  else:
    # The spectrum decays fast, so a few dozen products reach rounding error.
    tolerance = float(jnp.finfo(dtype).eps) / 2
    values, _ = jax.scipy.sparse.linalg.cg(apply, target, tol=tolerance, maxiter=1000)

  coefficients = jnp.concatenate([uniform, -values / m]) / regularization
  # Probe through the path that callers use, so that its rounding is counted.
  probe = slice(None, None, max(1, m // 512))
  found = ratio.kernel_expansion(auxiliary[probe], centers, coefficients, bandwidth)
  error, size = jax.lax.stop_gradient((found - values[probe], values[probe]))
  residual = jnp.linalg.norm(error) / jnp.maximum(jnp.linalg.norm(size), 1)
  return ratio.DensityRatio(centers, coefficients, bandwidth, regularization, residual)
