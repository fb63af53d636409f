"""KuLSIF's held-out objective over a grid of bandwidths and regularizations."""

import jax
import jax.numpy as jnp

from aosr.core import kernels, nystrom

FOLDS = 4
_RANK = 160


@jax.jit
def held_out_objective(
  key: jax.Array,
  known: jax.Array,
  auxiliary: jax.Array,
  bandwidths: jax.Array,
  regularizations: jax.Array,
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

  Returns:
    Shape `[b, FOLDS, r]`.
  """
  s, t = ((x, jnp.ones(len(x))) for x in (known, auxiliary))
  centers = nystrom.draw_centers(key, s, t, _RANK, None)
  dot = kernels.matmul

  def one_bandwidth(bandwidth: jax.Array) -> jax.Array:
    basis, _ = nystrom.orthonormal_basis(centers, bandwidth)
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
      shifted = jnp.maximum(spectrum, 0)[:, None] + regularizations[None]
      u = dot(vectors, rotated[:, None] / shifted)
      return jnp.sum(u * dot(moment, u), axis=0) / 2 - dot(target, u)

    return jax.lax.map(one_fold, (moments, targets))

  return jax.lax.map(one_bandwidth, bandwidths)
