"""One optimisation step on an AOSR risk, for heads and whole networks alike."""

import functools
from collections.abc import Callable
from typing import Any

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax.typing import ArrayLike, DTypeLike

from aosr.core import reductions, risks
from aosr.networks import modules

Variables = dict[str, Any]
CONSTANTS = "aosr_constants"  # A collection of variables that no step changes.
_WARM_UP = 0.07
# It maps the share of the run that is done to a factor on the learning rate.
_schedule = optax.join_schedules(
  [optax.linear_schedule(0, 1, _WARM_UP), optax.linear_schedule(1, 0, 1 - _WARM_UP)],
  [_WARM_UP],
)
# Optimisers have unit rate. An objective with its own weight decay takes the plain one.
adam = functools.partial(optax.adamw, 1.0, weight_decay=0.05)
plain_adam = functools.partial(optax.adam, 1.0)


def _matrices(params: Any) -> Any:
  def axes(path: Any, leaf: jax.Array) -> Any:
    if leaf.ndim < 2 or path[0].key == "logits":
      return None
    last = leaf.ndim - 1
    return optax.contrib.MuonDimensionNumbers(tuple(range(last)), last)

  return jax.tree.map_with_path(axes, params)


# The optimiser of encoders, which get only a few epochs.
_MUON = {"ns_steps": 3, "beta": 0.85, "weight_decay": 0.1}
muon = functools.partial(
  optax.contrib.muon, 1.0, muon_weight_dimension_numbers=_matrices, **_MUON
)


@functools.cache
def smoothed_cross_entropy(share: float) -> risks.Loss:
  """Cross-entropy with `share` of each known label spread over the known classes."""

  def loss(logits: jax.Array, labels: jax.Array) -> jax.Array:
    plain = risks.cross_entropy(logits, labels)
    uniform = -jax.nn.log_softmax(logits)[:, :-1].mean(axis=1)
    known = labels < logits.shape[1] - 1
    return jnp.where(known, (1 - share) * plain + share * uniform, plain)

  return loss


class Objective(struct.PyTreeNode):
  """What to train, on which risk, and for how long.

  Attributes:
    network: Called as `network(x, train=True)`; returns C+1 logits.
    steps: The length of the schedule: a short rise, then a linear fall.
    learning_rate: The schedule's peak.
    gamma: The auxiliary domain's normaliser.
    mu: A factor on the auxiliary weights.
    feedback_gain: If given, mu is also multiplied by this over the share of training
      rows now predicted unknown, as in the authors' code.
    plain_steps: First steps that ignore the auxiliary rows.
    risk: `proxy_risk`, `auxiliary_risk`, or a function like them.
    loss: The risk's loss; cross-entropy by default.
    optimizer: Returns an Optax optimiser of unit rate.
    weight_decay: Decoupled, and on top of the optimiser's own.
    dtype: What the network computes in while it trains, such as `"bfloat16"`. The
      variables, the optimiser and the risk keep their own precision.
  """

  network: nn.Module = struct.field(pytree_node=False)
  steps: ArrayLike
  learning_rate: ArrayLike
  gamma: ArrayLike = 1.0
  mu: ArrayLike = 1.0
  feedback_gain: ArrayLike | None = None
  plain_steps: ArrayLike = 0
  risk: Callable[..., jax.Array] = struct.field(False, default=risks.proxy_risk)
  loss: risks.Loss | None = struct.field(False, default=None)
  optimizer: Callable[[], Any] = struct.field(False, default=adam)
  weight_decay: ArrayLike | None = None
  dtype: DTypeLike | None = struct.field(False, default=None)


class Batch(struct.PyTreeNode):
  """Rows of S and of T. Without auxiliary rows, training is closed-set."""

  known: Any
  labels: Any
  auxiliary: Any = None
  weights: Any = None
  known_mask: Any = None


class TrainState(struct.PyTreeNode):
  """Everything that a step changes, and so all that a checkpoint holds, by name."""

  variables: Variables
  optimizer: Any
  key: jax.Array
  step: jax.Array
  rejected: jax.Array


def initial_state(
  key: jax.Array,
  objective: Objective,
  known: jax.Array,
  variables: Variables | None = None,
) -> TrainState:
  """Starts from `variables`, or else from fresh ones for inputs like `known`."""
  init_key, step_key = jax.random.split(key)
  if variables is None:
    variables = dict(objective.network.init(init_key, known, train=False))
  optimizer = objective.optimizer().init(variables["params"])
  step_key = jax.random.key_data(step_key)
  return TrainState(variables, optimizer, step_key, jnp.int32(0), jnp.float32(0))


def gradients(
  objective: Objective, state: TrainState, batch: Batch, axis_name: str | None = None
) -> tuple[Any, tuple[Variables, jax.Array]]:
  """Returns the risk's gradients, the new batch statistics and the rejected share."""
  key = jax.random.fold_in(jax.random.wrap_key_data(state.key), state.step)
  if axis_name is not None:
    key = jax.random.fold_in(key, jax.lax.axis_index(axis_name))
  mean = functools.partial(
    reductions.global_mean, mask=batch.known_mask, axis_name=axis_name
  )
  mu = objective.mu * (state.step >= objective.plain_steps)
  if objective.feedback_gain is not None:
    # The floor keeps one step from swamping Adam's second moments.
    mu *= objective.feedback_gain / jnp.maximum(state.rejected, 1e-3)
  x = jnp.concatenate([x for x in (batch.known, batch.auxiliary) if x is not None])
  if jnp.issubdtype(x.dtype, jnp.floating):  # A network's inputs may be indices.
    x = optax.tree.cast(x, objective.dtype)

  def risk(params: Any) -> tuple[jax.Array, Any]:
    with modules.synchronized(axis_name):
      logits, statistics = objective.network.apply(
        {**state.variables, "params": optax.tree.cast(params, objective.dtype)},
        x,
        train=True,
        rngs={"dropout": key},
        mutable=[name for name in state.variables if name not in ("params", CONSTANTS)],
      )
    known, auxiliary = jnp.split(reductions.as_float(logits), [len(batch.known)])
    if batch.auxiliary is None:
      value = mean((objective.loss or risks.cross_entropy)(known, batch.labels))
    else:
      value = objective.risk(
        known,
        batch.labels,
        auxiliary,
        mu * batch.weights,
        gamma=objective.gamma,
        loss=objective.loss,
        axis_name=axis_name,
        known_mask=batch.known_mask,
      )
    rejected = state.rejected
    if objective.feedback_gain is not None:
      rejected = mean(known[:, -1] > known[:, :-1].max(axis=1)).astype(rejected.dtype)
    return value, (statistics, rejected)

  result = jax.grad(risk, has_aux=True)(state.variables["params"])
  return result if axis_name is None else jax.lax.pmean(result, axis_name)


def train_step(
  objective: Objective, state: TrainState, batch: Batch, axis_name: str | None = None
) -> TrainState:
  """Takes one step. With `axis_name`, under `pmap`, the batch spans the devices."""
  grads, (statistics, rejected) = gradients(objective, state, batch, axis_name)
  params = state.variables["params"]
  updates, optimizer = objective.optimizer().update(grads, state.optimizer, params)
  if objective.weight_decay is not None:
    updates = optax.tree.add_scale(updates, -objective.weight_decay, params)  # type: ignore[operator]
  rate = objective.learning_rate * _schedule((state.step + 0.5) / objective.steps)
  params = optax.apply_updates(params, jax.tree.map(lambda u: rate * u, updates))
  return state.replace(
    variables={**state.variables, **statistics, "params": params},
    optimizer=optimizer,
    step=state.step + 1,
    rejected=0.95 * state.rejected + 0.05 * rejected,
  )


def draw_by_weight(cumulative: Any, uniform: Any) -> tuple[Any, Any]:
  """Draws rows in proportion to their weights; each then carries the mean weight.

  That is the same risk, with no step spent on rows of weight 0.

  Args:
    cumulative: The running sum of the weights, in NumPy or JAX.
    uniform: One value from 0 to 1 for each draw.
  """
  xp = cumulative.__array_namespace__()
  index = xp.searchsorted(cumulative[:-1], uniform * cumulative[-1], side="right")
  return index, xp.full(len(index), cumulative[-1] / len(cumulative), dtype=xp.float32)


@functools.partial(jax.jit, static_argnames=("batch_size",))
def train_head(
  key: jax.Array,
  objective: Objective,
  known: jax.Array,
  labels: jax.Array,
  auxiliary: jax.Array | None = None,
  weights: jax.Array | None = None,
  *,
  batch_size: int = 128,
) -> Variables:
  """Trains a dense network from scratch, as one pure function for `vmap` or `sweep`.

  Args:
    key: Seeds the initial values and the minibatches.
    objective: The network, the risk and the schedule.
    known: Shape `[n, d]`.
    labels: Class indices, `[n]`.
    auxiliary: Shape `[m, d]`, or None for closed-set training.
    weights: Shape `[m]`; 1 by default. Rows are drawn in proportion to them.
    batch_size: Rows of S, and of T, in each step.

  Returns:
    The network's variables.
  """
  init_key, batch_key = jax.random.split(key)
  rows = 0 if auxiliary is None else len(auxiliary)
  weights = jnp.ones(rows) if weights is None else weights
  chex.assert_shape(weights, (rows,))
  cumulative = jnp.cumsum(weights)

  def step(number: jax.Array, state: TrainState) -> TrainState:
    draws = jax.random.uniform(jax.random.fold_in(batch_key, number), (2, batch_size))
    i = (draws[0] * len(known)).astype(jnp.int32)
    batch = Batch(known[i], labels[i])
    if auxiliary is not None:
      j, mean_weight = draw_by_weight(cumulative, draws[1])
      batch = batch.replace(auxiliary=auxiliary[j], weights=mean_weight)
    return train_step(objective, state, batch)

  start = initial_state(init_key, objective, known[:1])
  return jax.lax.fori_loop(0, objective.steps, step, start).variables
