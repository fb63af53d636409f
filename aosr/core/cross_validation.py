"""KuLSIF's held-out objective over a grid of bandwidths and regularizations."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from aosr.core import kernels, solvers

FOLDS = 4
_RANK = 160
_MAX_SCALE = 8


def best_scale(known_mean: ArrayLike, auxiliary_square: ArrayLike) -> jax.Array:
  """Returns the c for which `c w` has the least unpenalised objective, within 1 to 8.

  The penalty both smooths and shrinks w. This undoes the shrinking alone.

  Args:
    known_mean: `mean_S(w)`.
    auxiliary_square: `mean_T(w^2)`. It is near 0 where T misses S, hence the cap.
  """
  return jnp.clip(known_mean / jnp.maximum(auxiliary_square, 1e-30), 1, _MAX_SCALE)


@jax.jit
def held_out_objective(
  key: jax.Array,
  known: jax.Array,
  auxiliary: jax.Array,
  bandwidths: jax.Array,
  regularizations: jax.Array,
  rescale: ArrayLike = False,
) -> jax.Array:
  """Returns `mean_T(w^2) / 2 - mean_S(w)` on each held-out fold.

  Up to a constant that is half the squared L2(U) error of `w`. For each bandwidth the
  kernel blocks are computed once, and one eigendecomposition a fold serves every
  regularization.

  Args:
    key: Chooses the Nystrom centres.
    known: Shuffled rows of S, a multiple of `FOLDS` of them.
    auxiliary: Shuffled rows of T, likewise.
    bandwidths: Shape `[b]`.
    regularizations: Shape `[r]`.
    rescale: Whether each fit is multiplied by its `best_scale`.

  Returns:
    Shape `[b, FOLDS, r]`.
  """
  s, t = ((x, jnp.ones(len(x))) for x in (known, auxiliary))
  centers = solvers.draw_centers(key, s, t, _RANK, None)
  dot = kernels.matmul

  def one_bandwidth(bandwidth: jax.Array) -> jax.Array:
    basis, _ = solvers.orthonormal_basis(centers, bandwidth)
    known_folds, auxiliary_folds = (
      kernels.gaussian_kernel(x, centers, bandwidth=bandwidth).reshape(
        FOLDS, -1, len(centers)
      )
      for x in (known, auxiliary)
    )
    targets = dot(known_folds.mean(axis=1), basis)
    features = dot(auxiliary_folds, basis[None])
    moments = dot(features.mT, features) / features.shape[1]

    def one_fold(held_out: tuple[jax.Array, jax.Array]) -> jax.Array:
      moment, target = held_out
      spectrum, vectors = jnp.linalg.eigh((moments.sum(0) - moment) / (FOLDS - 1))
      rotated = dot((targets.sum(0) - target) / (FOLDS - 1), vectors)
      spectrum = jnp.maximum(spectrum, 0)
      v = rotated[:, None] / (spectrum[:, None] + regularizations[None])
      scale = best_scale(dot(rotated, v), dot(spectrum, v**2))
      u = dot(vectors, v * jnp.where(rescale, scale, 1)[None])
      return jnp.sum(u * dot(moment, u), axis=0) / 2 - dot(target, u)

    return jax.lax.map(one_fold, (moments, targets))

  return jax.lax.map(one_bandwidth, bandwidths)
