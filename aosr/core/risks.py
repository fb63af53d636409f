"""The two empirical risks of AOSR. The last column of the logits is "unknown"."""

import functools
from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from aosr.core import reductions

Loss = Callable[[jax.Array, jax.Array], jax.Array]


def cross_entropy(logits: jax.Array, labels: jax.Array) -> jax.Array:
  """Returns each row's softmax cross-entropy, `[n]`; NaN if its label has no logit."""
  chosen = labels[:, None] == jnp.arange(logits.shape[1])[None]
  is_stray = ~chosen.any(axis=1, keepdims=True)
  # As a factor, the NaN reaches the gradient too.
  log_shares = jax.nn.log_softmax(logits) * jnp.where(is_stray, jnp.nan, 1)
  # JAX 0.10 miscompiles Optax's version of this in a wide `vmap` on a CPU.
  return -jnp.sum(log_shares, axis=1, where=chosen | is_stray)


def _risk(
  logits: jax.Array,
  labels: jax.Array | None,
  weights: jax.Array | None,
  loss: Loss | None,
  mask: ArrayLike | None,
  axis_name: str | None,
) -> jax.Array:
  """Returns the mean weighted loss against `labels`, or against unknown if None."""
  chex.assert_rank(logits, 2)
  rows, outputs = logits.shape
  labels = jnp.full(rows, outputs - 1) if labels is None else labels
  weights = jnp.ones(rows, logits.dtype) if weights is None else weights
  chex.assert_shape([labels, weights], (rows,))  # [n, 1] would broadcast silently.
  labels = jnp.where(reductions.row_mask(logits, mask) > 0, labels, 0)
  losses = (loss or cross_entropy)(logits, labels)
  chex.assert_shape(losses, (rows,))
  weighted = jax.lax.stop_gradient(weights) * losses
  return reductions.global_mean(weighted, mask, axis_name)


@functools.partial(jax.jit, static_argnames=("loss", "axis_name"))
def proxy_risk(
  known_logits: jax.Array,
  labels: jax.Array,
  auxiliary_logits: jax.Array,
  weights: jax.Array,
  *,
  gamma: ArrayLike = 1.0,
  mu: ArrayLike = 1.0,
  loss: Loss | None = None,
  axis_name: str | None = None,
  known_mask: ArrayLike | None = None,
  auxiliary_mask: ArrayLike | None = None,
) -> jax.Array:
  """Returns `gamma (R_S + mu R_u)`, the risk of Theorem 6.

  `R_S` is the mean loss on known rows, and `R_u` the mean over T of
  `weights * loss(auxiliary_logits, unknown)`.

  Args:
    known_logits: Shape `[n, C+1]`.
    labels: Class indices below C, `[n]`. One with no logit makes the risk NaN.
    auxiliary_logits: Shape `[m, C+1]`.
    weights: Usually `L^-` of the ratio, `[m]`. They carry no gradient.
    gamma: The auxiliary domain's normaliser, computed once over all of T.
    mu: A factor on `R_u`.
    loss: Maps logits and labels to `[n]`. Softmax cross-entropy by default.
    axis_name: The mapped axis over which the rows are sharded, if any.
    known_mask: Marks the real known rows, `[n]`.
    auxiliary_mask: Marks the real auxiliary rows, `[m]`.

  Returns:
    A scalar, the same on all devices. Under `pmap`, `pmean` its gradients.
  """
  chex.assert_equal_shape_suffix([known_logits, auxiliary_logits], 1)
  known = _risk(known_logits, labels, None, loss, known_mask, axis_name)
  unknown = _risk(auxiliary_logits, None, weights, loss, auxiliary_mask, axis_name)
  return (known + unknown * mu) * gamma


@functools.partial(jax.jit, static_argnames=("loss", "axis_name"))
def auxiliary_risk(
  known_logits: jax.Array,
  labels: jax.Array,
  auxiliary_logits: jax.Array,
  weights: jax.Array,
  *,
  gamma: ArrayLike = 1.0,
  loss: Loss | None = None,
  axis_name: str | None = None,
  known_mask: ArrayLike | None = None,
  auxiliary_mask: ArrayLike | None = None,
) -> jax.Array:
  """Returns `gamma (R_S + max(R_T - R_S,unk, 0))`, the risk of Theorems 3 to 5.

  `R_T` is the mean over T of `weights * loss(auxiliary_logits, unknown)`, with weights
  usually L of the ratio, and `R_S,unk` the mean loss of known rows against unknown.
  The max is taken after averaging over devices; on minibatches it is biased upward.
  The arguments and the result are as for `proxy_risk`.
  """
  chex.assert_equal_shape_suffix([known_logits, auxiliary_logits], 1)
  known = _risk(known_logits, labels, None, loss, known_mask, axis_name)
  as_unknown = _risk(known_logits, None, None, loss, known_mask, axis_name)
  total = _risk(auxiliary_logits, None, weights, loss, auxiliary_mask, axis_name)
  return (known + jnp.maximum(total - as_unknown, 0)) * gamma
