"""The dense network that is trained on features."""

import itertools
from typing import Any

import flax.linen as nn
import jax
import numpy as np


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


def initial_variables(head: Head, width: int, seed: int) -> dict[str, Any]:
  """Draws a head's first weights for inputs of `width`, with nothing to compile."""
  rng, params = np.random.default_rng(seed), {}
  for depth, shape in enumerate(
    itertools.pairwise([width, *head.widths, head.outputs])
  ):
    kernel = rng.standard_normal(shape, np.float32) * shape[0] ** -0.5
    params[f"Dense_{depth}"] = {"kernel": kernel, "bias": np.zeros_like(kernel[0])}
  return {"params": params}
