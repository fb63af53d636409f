"""KuLSIF (Kanamori, Suzuki and Sugiyama, 2012): exact, or on a few centres."""

import functools
from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from aosr.core import kernels, reductions

Masked = tuple[jax.Array, jax.Array]  # Rows, and which of them are real.
MAX_MATRIX_BYTES = 4 * 2**30
_MAX_CHOLESKY_ROWS = 2048
_PRECONDITIONER_ROWS_PER_CENTER = 64
_MAX_PASSES = 50


def _samples(known: ArrayLike, auxiliary: ArrayLike) -> list[jax.Array]:
  """Returns S and T as matrices of one width and one float type."""
  samples = [reductions.as_float(x) for x in (known, auxiliary)]
  chex.assert_rank(samples, 2)
  chex.assert_equal_shape_suffix(samples, 1)
  return [x.astype(jnp.result_type(*samples)) for x in samples]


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
) -> kernels.DensityRatio:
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
  known, auxiliary = _samples(known, auxiliary)
  centers = jnp.concatenate([known, auxiliary])
  n, m, dtype = len(known), len(auxiliary), centers.dtype
  check_size(m, dtype.itemsize)
  bandwidth = jnp.asarray(bandwidth, dtype)
  regularization = jnp.asarray(regularization, dtype)

  uniform = jnp.full(n, 1 / n, dtype)
  target = kernels.kernel_expansion(auxiliary, known, uniform, bandwidth)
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
  found = kernels.kernel_expansion(auxiliary[probe], centers, coefficients, bandwidth)
  error, size = jax.lax.stop_gradient((found - values[probe], values[probe]))
  residual = jnp.linalg.norm(error) / jnp.maximum(jnp.linalg.norm(size), 1)
  return kernels.DensityRatio(
    centers, coefficients, bandwidth, regularization, residual
  )


def _masked(x: jax.Array, mask: ArrayLike | None) -> Masked:
  mask = reductions.row_mask(x, mask)
  return jnp.where(mask[:, None] > 0, x, 0), mask


def _spread(
  key: jax.Array, slot: jax.Array, slots: jax.Array, total: jax.Array
) -> jax.Array:
  """Draws one index below `total` from each of `slots` equal, disjoint ranges."""
  slots = jnp.maximum(slots, 1)
  start, stop = (
    i * (total // slots) + i * (total % slots) // slots for i in (slot, slot + 1)
  )
  return jax.random.randint(key, slot.shape, start, stop, slot.dtype)


def _take(
  x: jax.Array, mask: jax.Array, index: jax.Array, axis_name: str | None
) -> jax.Array:
  """Returns the real rows at `index`, counted across all devices."""
  seen = jnp.cumsum(mask > 0)
  if axis_name is not None:
    counts = jax.lax.all_gather(seen[-1], axis_name)
    earlier = jnp.arange(len(counts)) < jax.lax.axis_index(axis_name)
    index = index - jnp.sum(counts * earlier)
  rows = x[jnp.minimum(jnp.searchsorted(seen, index + 1), len(x) - 1)]
  here = (index >= 0) & (index < seen[-1])
  return reductions.global_sum(jnp.where(here[:, None], rows, 0), axis_name)


def draw_centers(
  key: jax.Array, known: Masked, auxiliary: Masked, rank: int, axis_name: str | None
) -> jax.Array:
  """Draws distinct rows, half from each sample as far as sizes allow.

  The draw depends on neither padding nor the number of devices.
  """
  devices = 1 if axis_name is None else jax.lax.axis_size(axis_name)
  rank = min(rank, devices * (len(known[0]) + len(auxiliary[0])))
  counts = [jnp.sum(mask > 0) for _, mask in (known, auxiliary)]
  n, m = reductions.global_sum(counts, axis_name)
  from_known = jnp.minimum(n, jnp.maximum(rank // 2, rank - m))
  slot = jnp.arange(rank)
  known_key, auxiliary_key = jax.random.split(key)
  known_index = _spread(known_key, slot, from_known, n)
  auxiliary_index = _spread(auxiliary_key, slot - from_known, rank - from_known, m)
  return jnp.where(
    (slot < from_known)[:, None],
    _take(*known, known_index, axis_name),
    _take(*auxiliary, auxiliary_index, axis_name),
  )


def _inverse_factor(matrix: jax.Array, shift: ArrayLike) -> jax.Array:
  """Returns W with `W^T (matrix + shift I) W = I`."""
  identity = jnp.eye(len(matrix), dtype=matrix.dtype)
  factor = jnp.linalg.cholesky(matrix + shift * identity)
  return jax.scipy.linalg.solve_triangular(factor, identity, lower=True).T


def orthonormal_basis(
  centers: jax.Array, bandwidth: jax.Array
) -> tuple[jax.Array, jax.Array]:
  """Returns W such that the functions `k(x, centers) W` are orthonormal.

  The second result is the jitter added to the centres' kernel matrix. It is the size
  of that matrix's rounding error, which grows with the centres' spread.
  """
  gram = kernels.gaussian_kernel(centers, centers, bandwidth=bandwidth)
  spread = jnp.sum(((centers - centers.mean(0)[None]) / bandwidth) ** 2, axis=1)
  overlap = gram.sum(axis=1)
  jitter = 2 * jnp.finfo(gram.dtype).eps * jnp.max(overlap + jnp.sqrt(overlap) * spread)
  return _inverse_factor(gram, jitter), jitter


@functools.partial(jax.jit, static_argnames=("rank", "axis_name"))
def nystrom_kulsif(
  key: jax.Array,
  known: ArrayLike,
  auxiliary: ArrayLike,
  *,
  bandwidth: ArrayLike,
  regularization: ArrayLike,
  rank: int,
  axis_name: str | None = None,
  known_mask: ArrayLike | None = None,
  auxiliary_mask: ArrayLike | None = None,
) -> kernels.DensityRatio:
  """Minimises KuLSIF's objective over `w(x) = k(x, Z) a`, for `rank` centres Z.

  It solves `(K_ZT K_TZ / m + regularization K_ZZ) a = mean_S k(Z, s)` by conjugate
  gradients, preconditioned with the same system on a subsample of T. Each of the few
  passes costs `m * rank` kernel entries and holds one block of them.

  Args:
    key: Chooses the centres. The same on all devices.
    known: The sample S, `[n, d]`.
    auxiliary: The sample T, `[m, d]`.
    bandwidth: The Gaussian kernel's bandwidth.
    regularization: Lambda.
    rank: The number of centres over all devices; at most `n + m` are used.
    axis_name: The mapped axis over which the rows are sharded, if any.
    known_mask: Marks the real rows of `known`, `[n]`.
    auxiliary_mask: Marks the real rows of `auxiliary`, `[m]`.

  Returns:
    The ratio, the same on all devices. Values never raise: check its residual.
  """
  known, auxiliary = _samples(known, auxiliary)
  chex.assert_scalar_positive(rank)
  dtype = known.dtype
  settings = jnp.asarray(bandwidth, dtype), jnp.asarray(regularization, dtype)
  s, t = _masked(known, known_mask), _masked(auxiliary, auxiliary_mask)
  drawn = draw_centers(key, s, t, rank, axis_name)
  # Under shard_map, JAX differentiates a solve only if all that it uses varies over the
  # devices as the rows do. Adding this zero marks a value so.
  zero = 0 * t[1].sum()
  centers, bandwidth, regularization = (x + zero for x in (drawn, *settings))
  dot, combine, constant = kernels.matmul, kernels.combine, jax.lax.stop_gradient

  def mean(
    term: Callable[..., jax.Array], rows: jax.Array, mask: jax.Array
  ) -> jax.Array:
    def block(rows: jax.Array, mask: jax.Array) -> jax.Array:
      return term(kernels.gaussian_kernel(rows, centers, bandwidth=bandwidth), mask)

    total = reductions.sum_blocks(block, rows, mask, kernels.block_rows(len(centers)))
    total, count = reductions.global_sum((total, mask.sum()), axis_name)
    return total / jnp.maximum(count, 1) + zero

  def second_moment(kernel: jax.Array, mask: jax.Array) -> jax.Array:
    features = dot(kernel, basis)
    return dot(features.T * mask[None], features)

  # Both changes of basis only condition the system, so they need no gradient.
  basis, jitter = constant(orthonormal_basis(centers, bandwidth))
  stride = max(1, len(auxiliary) // (_PRECONDITIONER_ROWS_PER_CENTER * len(centers)))
  moment = constant(mean(second_moment, t[0][::stride], t[1][::stride]))
  conditioner = _inverse_factor(moment, constant(regularization))
  gram = kernels.gaussian_kernel(centers, centers, bandwidth=bandwidth)

  def coefficients(u: jax.Array) -> jax.Array:
    return dot(basis, dot(conditioner, u))

  def project(gradient: jax.Array) -> jax.Array:
    return dot(dot(gradient, basis), conditioner)

  def apply(u: jax.Array) -> jax.Array:
    a = coefficients(u)
    fit = mean(lambda k, mask: combine(k, mask * combine(k, a), 0), *t)
    # In this basis K_ZZ is the identity; the difference carries only its gradient.
    penalty = dot(dot(conditioner, u), conditioner)
    penalty += project(dot(gram - constant(gram), a))
    return project(fit) + regularization * penalty

  def size(u: jax.Array) -> jax.Array:
    v = dot(conditioner, u)
    return jnp.sqrt(jnp.abs(dot(v, dot(moment, v))))

  target = project(mean(lambda k, mask: combine(k, mask, 0), *s))
  tolerance = float(jnp.finfo(dtype).eps) ** 0.6 + zero
  u, _ = jax.scipy.sparse.linalg.cg(
    apply, target, x0=constant(target), tol=tolerance, atol=zero, maxiter=_MAX_PASSES
  )
  a = coefficients(u)
  # The step that the system without jitter would still take, relative to the result.
  step = target - apply(u) + regularization * jitter * project(a)
  residual = size(constant(step)) / jnp.maximum(size(constant(u)), 0.1)
  if axis_name is not None:  # One by one, for the reason in `global_sum`.
    a, residual = jax.lax.pmean(a, axis_name), jax.lax.pmean(residual, axis_name)
  return kernels.DensityRatio(drawn, a, *settings, residual)
