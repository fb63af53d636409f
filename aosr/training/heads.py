"""The dense network that is trained on features."""

import dataclasses
import itertools
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from aosr import hosts
from aosr.core import risks
from aosr.detector.coding import Coding
from aosr.training import jobs, loop, steps, weighting

_DROPOUT = 0.1
_PLAIN_SHARE = 2 / 27  # The authors train 2 epochs of their 27 closed-set.
# The weight decay is the greater of these numbers of rows over n, and at most 1.
_PRIOR_ROWS, _PRIOR_ROWS_PER_COLUMN = 400, 8
_MASKS = 512  # Reused masks save most of the random draws.


class Head(nn.Module):
  """ReLU layers of the given widths, then `outputs` logits (C+1 of them)."""

  outputs: int
  widths: tuple[int, ...] = (192, 192)

  @nn.compact
  def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
    # Full precision at test time keeps scores, and so the threshold, portable.
    precision = None if train else jax.lax.Precision.HIGHEST
    for width in self.widths:
      x = nn.relu(nn.Dense(width, precision=precision)(x))
    return nn.Dense(self.outputs, precision=precision)(x)


class CodedHead(Head):
  """A `Head` in training that codes its columns on the device, and drops some codes."""

  @nn.compact
  def __call__(self, x: jax.Array, train: bool = True) -> jax.Array:
    held = dict(self.variables[steps.CONSTANTS])
    masks = held.pop("masks")
    columns, masked = x[:, :-1], x[:, -1].astype(int)
    return super().__call__(Coding(**held)(columns) * masks[masked], train)


def _with_masks(rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
  """Ends each row with its mask's number, since JAX's draws are slow to compile."""
  return np.c_[rows, rng.integers(_MASKS, size=len(rows)).astype(rows.dtype)]


def _constants(coding: Coding, rng: np.random.Generator) -> dict[str, np.ndarray]:
  """Returns what a `CodedHead` reads and does not train."""
  kept = rng.random((_MASKS, len(coding.column)), np.float32) >= _DROPOUT
  return vars(coding) | {"masks": kept / np.float32(1 - _DROPOUT)}


def _initial_variables(head: Head, width: int, seed: int) -> dict[str, Any]:
  """Draws a head's first weights for inputs of `width`, with nothing to compile."""
  rng, params = np.random.default_rng(seed), {}
  shapes = itertools.pairwise([width, *head.widths, head.outputs])
  for depth, shape in enumerate(shapes):
    kernel = rng.standard_normal(shape, np.float32) * shape[0] ** -0.5
    params[f"Dense_{depth}"] = {"kernel": kernel, "bias": np.zeros_like(kernel[0])}
  return {"params": params}


def train(
  job: jobs.Job,
  known: np.ndarray,
  auxiliary: np.ndarray,
  weights: weighting.Weights,
  coding: Coding | None,
) -> list[dict[str, np.ndarray]]:
  """Returns the layers of a head that is trained on the job's rows and on T."""
  recipe, size = job.recipe, job.recipe.batch_size
  network = Head(job.num_classes + 1, recipe.head_widths)
  objective = job.objective(weights.gamma, network=network, loss=risks.cross_entropy)
  data = loop.Batches(
    known, job.labels, recipe.seed, auxiliary, weights.values, size, size
  )
  if recipe.feedback_gain is not None:
    plain_steps = int(_PLAIN_SHARE * np.asarray(objective.steps))
    objective = objective.replace(plain_steps=plain_steps)
  width = len(coding.column) if coding else known.shape[1]
  start = _initial_variables(network, width, recipe.seed)
  if coding is not None:
    prior = max(_PRIOR_ROWS, _PRIOR_ROWS_PER_COLUMN * known.shape[1])
    objective = objective.replace(
      network=CodedHead(network.outputs, network.widths),
      optimizer=steps.plain_adam,
      weight_decay=min(1.0, prior / hosts.total(len(known))),
    )
    data = dataclasses.replace(
      data, auxiliary_batch_size=-(-size // 2), transform=_with_masks
    )
    start[steps.CONSTANTS] = _constants(coding, job.rng("training"))
  trained = loop.train(
    objective, data, variables=start, description="Training the head"
  )
  return [trained["params"][f"Dense_{i}"] for i in range(len(trained["params"]))]
