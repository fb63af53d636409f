"""The dense network that is trained on features."""

import itertools
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from aosr.detector.coding import Coding
from aosr.training import steps

_DROPOUT = 0.1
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
    columns, turns = x[:, :-1], x[:, -1].astype(int)
    return super().__call__(Coding(**held)(columns) * masks[turns], train)


def with_turns(rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
  """Ends each row with its mask's number, since JAX's draws are slow to compile."""
  return np.c_[rows, rng.integers(_MASKS, size=len(rows)).astype(rows.dtype)]


def constants(coding: Coding, rng: np.random.Generator) -> dict[str, np.ndarray]:
  """Returns what a `CodedHead` reads and does not train."""
  kept = rng.random((_MASKS, len(coding.column)), np.float32) >= _DROPOUT
  return vars(coding) | {"masks": kept / np.float32(1 - _DROPOUT)}


def initial_variables(head: Head, width: int, seed: int) -> dict[str, Any]:
  """Draws a head's first weights for inputs of `width`, with nothing to compile."""
  rng, params = np.random.default_rng(seed), {}
  shapes = itertools.pairwise([width, *head.widths, head.outputs])
  for depth, shape in enumerate(shapes):
    kernel = rng.standard_normal(shape, np.float32) * shape[0] ** -0.5
    params[f"Dense_{depth}"] = {"kernel": kernel, "bias": np.zeros_like(kernel[0])}
  return {"params": params}
