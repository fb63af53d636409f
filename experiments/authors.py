"""The authors' MNIST training, step for step, with none of the library's recipe.

`experiments.reproduce` sets it beside the library's `published`, to tell whether a
difference from their figures comes from the network's training or from the head's.
"""

import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from sklearn import ensemble

from aosr import devices
from aosr.evaluation import networks
from aosr.networks import modules

_BATCH = 32
_ADAM = optax.adam(1e-3, eps=1e-7)  # Keras's defaults, like the batch and `_GLOROT`.
_GLOROT = jax.nn.initializers.glorot_uniform()
_BOX_WIDENING = 1.2
_PLAIN_EPOCHS = 2
_cross_entropy = optax.softmax_cross_entropy_with_integer_labels


def _batches(rows: int, epochs: float, rng: np.random.Generator) -> np.ndarray:
  """Returns the positions of each step's rows, `[steps, 32]`."""
  order = np.concatenate([rng.permutation(rows) for _ in range(int(epochs) + 1)])
  steps = int(epochs * rows) // _BATCH
  return order[: steps * _BATCH].reshape(steps, _BATCH)


def _adam_step(loss: Callable[..., Any], state: Any, *data: Any) -> Any:
  params, moments = state
  updates, moments = _ADAM.update(jax.grad(loss)(params, *data), moments)
  return optax.apply_updates(params, updates), moments


def by_product(call: Callable[..., Any], args: Any, options: Any, context: Any) -> Any:
  """Runs each unpadded 3x3 convolution as a matrix product, for speed on a CPU."""
  if not isinstance(context.module, nn.Conv):
    return call(*args, **options)
  x, weights = args[0], context.module.variables["params"]
  count, height, width = len(x), x.shape[1] - 2, x.shape[2] - 2
  shifted = [x[:, i : i + height, j : j + width] for i, j in np.ndindex(3, 3)]
  patches = jnp.concatenate(shifted, axis=-1).reshape(count * height * width, -1)
  outputs = patches @ weights["kernel"].reshape(patches.shape[1], -1)
  return (outputs + weights["bias"][None, :]).reshape(count, height, width, -1)


def train_network(
  images: np.ndarray, labels: np.ndarray, epochs: float, seed: int
) -> networks.Network:
  """Trains their network with Adam, on pixels from 0 to 1 that are never shifted."""
  model = modules.ImageClassifier("paper_mnist", int(labels.max()) + 1)

  def describe(params: Any, x: jax.Array) -> Any:
    with nn.intercept_methods(by_product):
      return model.apply({"params": params}, x / 255, method="describe")[:2]

  def loss(params: Any, x: jax.Array, y: jax.Array) -> jax.Array:
    return _cross_entropy(describe(params, x)[0], y).mean()

  def redrawn(weights: jax.Array, key: jax.Array) -> jax.Array:
    return _GLOROT(key, weights.shape) if weights.ndim > 1 else weights

  @jax.jit
  def start(key: jax.Array) -> Any:
    params = model.init(key, images[:1] / 255)["params"]
    params = jax.tree.map(redrawn, params, optax.tree.split_key_like(key, params))
    return params, _ADAM.init(params)

  state = start(jax.random.key(seed))
  step = jax.jit(functools.partial(_adam_step, loss))
  for batch in _batches(len(images), epochs, np.random.default_rng(seed)):
    state = step(state, images[batch], labels[batch])
  run = devices.RowMap(jax.tree_util.Partial(describe, state[0]), 64)
  return lambda x: networks.Activations(*run(x))


def auxiliary_rows(
  logits: np.ndarray, count: int, drop_fraction: float, seed: int
) -> tuple[np.ndarray, np.ndarray]:
  """Returns T, uniform in the logits' widened box, and its isolation-forest weights."""
  low, high = logits.min(axis=0), logits.max(axis=0)
  offsets = np.random.default_rng(seed).uniform(-0.5, 0.5, (count, len(low)))
  rows = (low + high) / 2 + _BOX_WIDENING * (high - low) * offsets
  forest = ensemble.IsolationForest(max_samples=0.9, random_state=seed).fit(logits)
  scores = forest.score_samples(rows)
  weights = scores.max() - scores
  weights[weights < np.quantile(weights, drop_fraction)] = 0
  return rows, weights / weights.mean()


def train_head(
  logits: np.ndarray,
  labels: np.ndarray,
  auxiliary: tuple[np.ndarray, np.ndarray],
  gain: float,
  epochs: float,
  seed: int,
) -> Callable[[np.ndarray], np.ndarray]:
  """Trains their linear head on raw logits. Every step sees all of T, and all of S."""
  classes, rng = logits.shape[1], np.random.default_rng(seed)

  def head(params: Any, x: Any) -> Any:
    return x @ params[0] + params[1][None, :]

  def plain(params: Any, batch: jax.Array, data: Any) -> jax.Array:
    known, targets, _ = data
    return _cross_entropy(head(params, known[batch]), targets[batch]).mean()

  def open_set(params: Any, batch: jax.Array, data: Any) -> jax.Array:
    known, _, (rows, weights) = data
    rejected = jnp.sum(head(params, known).argmax(axis=1) == classes)
    mu = len(known) * gain / jnp.maximum(rejected, 1e-4)
    unknown = -jax.nn.log_softmax(head(params, rows))[:, -1]
    return plain(params, batch, data) + mu * jnp.mean(weights * unknown)

  @functools.partial(jax.jit, static_argnums=0)
  def fit(loss: Any, params: Any, batches: jax.Array, data: Any) -> Any:
    def step(state: Any, batch: jax.Array) -> Any:
      return _adam_step(loss, state, batch, data), None

    return jax.lax.scan(step, (params, _ADAM.init(params)), batches)[0][0]

  params = _GLOROT(jax.random.key(seed), (classes, classes + 1)), jnp.zeros(classes + 1)
  for loss, passes in ((plain, _PLAIN_EPOCHS), (open_set, epochs)):
    batches = _batches(len(logits), passes, rng)
    params = fit(loss, params, batches, (logits, labels, auxiliary))
  return functools.partial(head, jax.device_get(params))
