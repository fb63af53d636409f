"""Exact risks on a finite domain of X points.

A hypothesis is an array of labels, `[X]`, or `[H, X]` for a set. Labels run from 0 to
C, and C is unknown. A loss is a table, `[C+1, C+1]`, by prediction and truth.
"""

import chex
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from aosr.core import reductions, weights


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
