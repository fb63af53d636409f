"""From ratio values to the weights of auxiliary rows, and the constants around them."""

import dataclasses

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from aosr.core import reductions


@jax.jit
def unknown_weight(
  ratio_values: ArrayLike, *, tau: ArrayLike, beta: ArrayLike
) -> jax.Array:
  """Returns `L^-(x)`, elementwise: the weights of the proxy risk (equation 16).

  It is `x + beta` up to `tau`, 0 from `2 tau` on, and linear between. At `tau = 0` it
  is `beta` at 0 and 0 elsewhere.
  """
  x = reductions.as_float(ratio_values)
  return jnp.where(x <= tau, x + beta, (tau + beta) * _ramp(x, tau))


@jax.jit
def auxiliary_weight(
  ratio_values: ArrayLike, *, tau: ArrayLike, beta: ArrayLike
) -> jax.Array:
  """Returns `L(x)`, elementwise: the weights of the auxiliary risk.

  It is `x + beta` up to `tau`, `x` from `2 tau` on, and linear between. The appendix
  uses L without defining it; this is the continuous twin of `L^-`.
  """
  x = reductions.as_float(ratio_values)
  return x + beta * jnp.where(x <= tau, 1, _ramp(x, tau))


def _ramp(x: jax.Array, tau: ArrayLike) -> jax.Array:
  """Falls from 1 at `tau` to 0 at `2 tau`."""
  inside = (x > tau) & (x < 2 * tau)
  return jnp.where(inside, 2 - x / jnp.where(inside, tau, 1), 0)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class WeightParameters:
  """The constants of an auxiliary domain.

  Attributes:
    tau: Ratio values up to this count as unknown.
    beta: The offset in L and `L^-`.
    unknown_mass: `u`, the share of U that counts as unknown.
  """

  tau: jax.Array
  beta: jax.Array
  unknown_mass: jax.Array

  @property
  def gamma(self) -> jax.Array:
    """`1 / (1 + beta u)`, which normalises the auxiliary domain."""
    return 1 / (1 + self.beta * self.unknown_mass)

  @property
  def alpha(self) -> jax.Array:
    """`1 - gamma`, the auxiliary domain's share of unknowns."""
    return self.beta * self.unknown_mass * self.gamma

  @property
  def gamma_prime(self) -> jax.Array:
    """`1 / (beta u)`. It is infinite at `u = 0`, so compute with gamma."""
    return 1 / jnp.multiply(self.beta, self.unknown_mass)


@jax.jit
def weight_parameters(
  known_ratio: ArrayLike,
  auxiliary_ratio: ArrayLike,
  *,
  tau: ArrayLike | None = None,
  beta: ArrayLike | None = None,
) -> WeightParameters:
  """Picks tau and beta, and so gamma, from a fitted ratio's values.

  Args:
    known_ratio: The ratio on known rows, `[n]`.
    auxiliary_ratio: The ratio on all of T, `[m]`.
    tau: By default half the 10% quantile of `known_ratio`, so that `L^-` is 0 around
      nine in ten known rows.
    beta: By default `1 / u`, at most 100, which gives the known and the unknown part
      of the auxiliary domain equal mass.

  Returns:
    The constants, with `u` the share of T whose ratio is at most tau.
  """
  if tau is None:
    tau = jnp.quantile(reductions.as_float(known_ratio), 0.1) / 2
  mass = jnp.mean(jnp.asarray(auxiliary_ratio) <= tau)
  if beta is None:
    beta = 1 / jnp.maximum(mass, 0.01)
  return WeightParameters(reductions.as_float(tau), reductions.as_float(beta), mass)
