"""The closed-set networks that baselines score, and what they make of some rows."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from aosr.training import heads, steps

_WIDTHS = (192, 192)
_LEARNING_RATE = 6e-3
_LEAST_STEPS, _ROWS_PER_FURTHER_STEP = 1200, 50


@dataclasses.dataclass(frozen=True, eq=False)
class Activations:
  """What a closed-set network makes of some rows.

  Attributes:
    logits: Of the known classes in sorted order, `[n, C]`.
    features: The layer before them, `[n, k]`.
    inputs: A table's standardised columns; None for images.
    last_layer: The kernel `[k, C]` and the bias `[C]` between features and logits.
      Without it, baselines that need it solve for it by least squares.
  """

  logits: np.ndarray
  features: np.ndarray
  inputs: np.ndarray | None = None
  last_layer: tuple[np.ndarray, np.ndarray] | None = None

  def __len__(self) -> int:
    return len(self.logits)

  def __getitem__(self, rows: Any) -> "Activations":
    inputs = None if self.inputs is None else self.inputs[rows]
    return Activations(self.logits[rows], self.features[rows], inputs, self.last_layer)


Network = Callable[[np.ndarray], Activations]


def train_mlp(x: np.ndarray, labels: np.ndarray, seed: int) -> Network:
  """Trains a dense network on standardised columns, with plain cross-entropy."""
  count = _LEAST_STEPS + len(x) // _ROWS_PER_FURTHER_STEP
  head = heads.Head(int(labels.max()) + 1, _WIDTHS)
  objective = steps.Objective(head, count, _LEARNING_RATE)
  variables = steps.train_head(jax.random.key(seed), objective, x, labels)
  params = jax.device_get(variables["params"])
  *hidden, (kernel, bias) = (
    (params[name]["kernel"], params[name]["bias"]) for name in sorted(params)
  )

  def network(inputs: np.ndarray) -> Activations:
    features = inputs
    for weights, offset in hidden:
      features = np.maximum(features @ weights + offset, 0)
    return Activations(features @ kernel + bias, features, inputs, (kernel, bias))

  return network


def of_encoder(encoder: Any) -> Network:
  """Returns a trained image encoder as a network, without its unknown logit."""
  layer = jax.device_get(encoder.variables["params"]["logits"])
  last_layer = layer["kernel"][:, :-1], layer["bias"][:-1]

  def network(images: np.ndarray) -> Activations:
    logits, features, *_ = encoder.describe(images, "Encoding")
    return Activations(logits[:, :-1], features, last_layer=last_layer)

  return network
