"""The paper's risks, complexities and bounds, as pure functions.

Risks are exact, on a finite domain of X points. A hypothesis is an array of labels,
`[X]`, or `[H, X]` for a set. Labels run from 0 to C, and C is unknown. A loss is a
table, `[C+1, C+1]`, by prediction and truth.

In the bounds, every argument may be traced. `loss_bound` is the appendix's c,
`norm_bound` its B, and `dimension` the Natarajan dimension. Two-sided bounds hold with
probability at least `1 - 2 delta`.
"""

import functools
import itertools

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from aosr.core import kernels, reductions, weights

MAX_POINTS = 16
MAX_HYPOTHESES = 1024


def zero_one_loss(num_classes: int) -> jax.Array:
  """Returns the 0-1 loss over `num_classes` known classes and unknown."""
  return 1 - jnp.eye(num_classes + 1)


def _mean(values: jax.Array, mass: jax.Array) -> jax.Array:
  """Averages the last axis under `mass`."""
  chex.assert_shape(mass, values.shape[-1:])
  return jnp.sum(values * jnp.broadcast_to(mass, values.shape), axis=-1)


@jax.jit
def known_risk(hypotheses: jax.Array, joint: jax.Array, loss: jax.Array) -> jax.Array:
  """Returns `R_k`, given the known data's mass by point and class, `[X, C]`."""
  chex.assert_shape(joint, (hypotheses.shape[-1], len(loss) - 1))
  losses = loss[hypotheses, :-1]
  return _mean(losses.reshape(*hypotheses.shape[:-1], -1), joint.ravel())


@jax.jit
def unknown_risk(hypotheses: jax.Array, mass: jax.Array, loss: jax.Array) -> jax.Array:
  """Returns the mean loss against unknown, under `mass` `[X]`.

  That is `R_u` for the unknowns' distribution, and `R(h, unknown)` for any other.
  """
  return _mean(loss[hypotheses, -1], mass)


@jax.jit
def alpha_risk(
  hypotheses: jax.Array,
  joint: jax.Array,
  unknown_mass: jax.Array,
  loss: jax.Array,
  *,
  alpha: ArrayLike,
) -> jax.Array:
  """Returns `(1 - alpha) R_k + alpha R_u`."""
  known = known_risk(hypotheses, joint, loss)
  return known + alpha * (unknown_risk(hypotheses, unknown_mass, loss) - known)


@jax.jit
def ideal_auxiliary_weights(
  ratio: jax.Array, auxiliary_mass: jax.Array, *, beta: ArrayLike
) -> tuple[jax.Array, weights.WeightParameters]:
  """Returns `dQ/dU = gamma L_{0,beta}(r)`, `[X]`, and Q's constants.

  Args:
    ratio: The true ratio r, `[X]`.
    auxiliary_mass: U, `[X]`.
    beta: The offset in L.
  """
  mass = _mean(ratio == 0, auxiliary_mass)
  constants = weights.WeightParameters(jnp.zeros(()), reductions.as_float(beta), mass)
  return constants.gamma * weights.auxiliary_weight(ratio, tau=0, beta=beta), constants


@jax.jit
def disparity_discrepancy(
  hypothesis: jax.Array,
  hypotheses: jax.Array,
  p: jax.Array,
  q: jax.Array,
  loss: jax.Array,
) -> jax.Array:
  """Returns the most, over h' in `hypotheses`, of `|E_p l(h, h') - E_q l(h, h')|`."""
  chex.assert_rank([hypothesis, hypotheses], [1, 2])
  return jnp.max(jnp.abs(_mean(loss[hypothesis[None], hypotheses], p - q)))


@jax.jit
def combined_risk(
  hypotheses: jax.Array, p: jax.Array, q: jax.Array, loss: jax.Array
) -> jax.Array:
  """Returns Lambda: the least `R_P,u + R_Q,u`, given the two unknown distributions."""
  return jnp.min(unknown_risk(hypotheses, p + q, loss))


def _confidence(n: ArrayLike, delta: ArrayLike) -> jax.Array:
  return jnp.sqrt(2 * jnp.log(4 / delta) / n)


def _growth(n: ArrayLike, dimension: ArrayLike, num_classes: ArrayLike) -> jax.Array:
  return jnp.sqrt(dimension * (4 * jnp.log(n) + 8 * jnp.log(num_classes + 1)) / n)


@jax.jit
def rademacher_bound(
  complexity: ArrayLike, n: ArrayLike, *, bound: ArrayLike, delta: ArrayLike
) -> jax.Array:
  """Returns `2 complexity + 4 bound sqrt(2 log(4 / delta) / n)`.

  This is Lemma 3 for functions of at most `bound`. With `(B + beta) c` it is equation
  10, and with `(tau + beta) c` equation 18.
  """
  return 2 * complexity + 4 * bound * _confidence(n, delta)


@jax.jit
def natarajan_bound(
  n: ArrayLike,
  *,
  dimension: ArrayLike,
  num_classes: ArrayLike,
  delta: ArrayLike,
  loss_bound: ArrayLike = 1.0,
) -> jax.Array:
  """Returns Lemma 4's bound on the gap between true and empirical known risk."""
  complexity = _growth(n, dimension, num_classes)
  return loss_bound * rademacher_bound(complexity, n, bound=1.0, delta=delta)


@jax.jit
def auxiliary_deviation_bound(
  m: ArrayLike,
  *,
  tau: ArrayLike,
  beta: ArrayLike,
  norm_bound: ArrayLike,
  dimension: ArrayLike,
  num_classes: ArrayLike,
  delta: ArrayLike,
  loss_bound: ArrayLike = 1.0,
) -> jax.Array:
  """Returns equation 11: how far `R_T` may lie from its mean, for any `|w| <= B`."""
  complexity = norm_bound * jnp.maximum(1, beta / tau) / jnp.sqrt(m)
  complexity += (norm_bound + beta) * _growth(m, dimension, num_classes)
  return loss_bound * rademacher_bound(
    complexity, m, bound=norm_bound + beta, delta=delta
  )


@jax.jit
def proxy_deviation_bound(
  m: ArrayLike,
  *,
  tau: ArrayLike,
  beta: ArrayLike,
  norm_bound: ArrayLike,
  dimension: ArrayLike,
  num_classes: ArrayLike,
  delta: ArrayLike,
  loss_bound: ArrayLike = 1.0,
) -> jax.Array:
  """Returns equation 19: the same for `R_u`, which uses `L^-`."""
  complexity = norm_bound * (1 + beta / tau) / jnp.sqrt(m)
  complexity += (norm_bound + beta) * _growth(m, dimension, num_classes)
  return loss_bound * rademacher_bound(complexity, m, bound=tau + beta, delta=delta)


@jax.jit
def transfer_bound(
  discrepancy: ArrayLike, combined: ArrayLike, *, alpha: ArrayLike
) -> jax.Array:
  """Returns `alpha (d + Lambda)`: Theorem 1's bound, and Theorem 4's added term."""
  return jnp.add(discrepancy, combined) * alpha


@jax.jit
def transition_mass(
  ratio: jax.Array, auxiliary_mass: jax.Array, *, tau: ArrayLike
) -> jax.Array:
  """Returns `b = U(0 < r <= 2 tau)`: known ground that the weights treat as unknown."""
  return jnp.sum(auxiliary_mass, where=(ratio > 0) & (ratio <= 2 * tau))


@jax.jit
def auxiliary_bias(
  transition: ArrayLike,
  *,
  beta: ArrayLike,
  gamma: ArrayLike,
  loss_bound: ArrayLike = 1.0,
) -> jax.Array:
  """Returns `gamma c beta b`, the bias of Lemma 5 and of Theorems 3 and 4."""
  return jnp.multiply(gamma * loss_bound * beta, transition)


@jax.jit
def auxiliary_excess_bias(
  transition: ArrayLike,
  *,
  beta: ArrayLike,
  gamma: ArrayLike,
  loss_bound: ArrayLike = 1.0,
) -> jax.Array:
  """Returns `4 gamma c beta b`, the bias of Theorem 5."""
  return 4 * auxiliary_bias(transition, beta=beta, gamma=gamma, loss_bound=loss_bound)


@jax.jit
def unknown_risk_bias(
  transition: ArrayLike,
  *,
  tau: ArrayLike,
  beta: ArrayLike,
  gamma_prime: ArrayLike,
  loss_bound: ArrayLike = 1.0,
) -> jax.Array:
  """Returns `gamma' c (tau + beta) b`, the bias of Lemma 6.

  The lemma prints beta for `tau + beta`; equation 17, which it rests on, does not.
  """
  return jnp.multiply(gamma_prime * loss_bound * (tau + beta), transition)


@jax.jit
def proxy_excess_bias(
  transition: ArrayLike,
  *,
  tau: ArrayLike,
  beta: ArrayLike,
  gamma: ArrayLike,
  loss_bound: ArrayLike = 1.0,
) -> jax.Array:
  """Returns `4 gamma c (tau + beta) b`, the bias of Theorem 6, corrected likewise."""
  return jnp.multiply(4 * gamma * loss_bound * (tau + beta), transition)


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


# Every function of ours above that has a public name.
__all__ = [
  name
  for name, value in globals().items()
  if not name.startswith("_") and getattr(value, "__module__", "").startswith("aosr.")
]
