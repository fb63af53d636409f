"""The steps of a network, for the arrays of JAX, NumPy and `ndonnx` alike.

Where the array API standard lacks a step, or ONNX has one operator for it, the step
dispatches on its first argument, and `storage/onnx_encoders` registers that operator.
Saved models hold the names of the layers.
"""

import functools
from typing import Any

import numpy as np

from aosr.detector.encoding import Array

Params = dict[str, Any]  # Arrays by name, nested.
# Fitted so that tanh(x p(x²)) is erf(x / √2) within 6e-8. The highest power is first.
_ERF = (
  1.75620817e-9,
  -1.32264561e-7,
  3.96475826e-6,
  -5.53062612e-5,
  -3.25948338e-5,
  0.0363330845,
  0.797884941,
)
_ERF_IS_ONE = 6.0


def converted(params: Params, xp: Any) -> Params:
  """Returns the parameters as arrays of the library `xp`."""
  return {
    name: converted(value, xp) if isinstance(value, dict) else xp.asarray(value)
    for name, value in params.items()
  }


@functools.singledispatch
def reshape(x: Array, kept: int, shape: tuple[int, ...]) -> Array:
  """Reshapes all but the first `kept` axes, whose sizes a graph does not know."""
  return x.reshape(*x.shape[:kept], *shape)


@functools.singledispatch
def look_up(table: Array, indices: Array) -> Array:
  """Returns a row of the table for each of the indices, which have any shape."""
  return table[indices]


@functools.singledispatch
def matmul(a: Array, b: Array) -> Array:
  """Returns `a @ b`, which `ndonnx` would wrap in slow branches for empty arrays."""
  return a @ b


def dense(x: Array, layer: Params) -> Array:
  """Applies a `kernel`, and a `bias` if there is one, along the last axis."""
  y = matmul(x, layer["kernel"])
  return y + layer["bias"] if "bias" in layer else y


@functools.singledispatch
def layer_norm(x: Array, layer: Params, epsilon: float) -> Array:
  """Standardises the last axis, and applies a `scale` and a `bias`."""
  xp, width = x.__array_namespace__(), x.shape[-1]
  x = x - x.sum(axis=-1, keepdims=True) / width
  variance = (x * x).sum(axis=-1, keepdims=True) / width
  return x * (1 / xp.sqrt(variance + epsilon)) * layer["scale"] + layer["bias"]


@functools.singledispatch
def softmax(x: Array) -> Array:
  """Returns the softmax over the last axis."""
  odds = x.__array_namespace__().exp(x - x.max(axis=-1, keepdims=True))
  return odds / odds.sum(axis=-1, keepdims=True)


@functools.singledispatch
def gelu(x: Array) -> Array:
  """Returns the exact GELU, to float32's precision. NumPy has no `erf`."""
  xp = x.__array_namespace__()
  square = xp.minimum(x * x, _ERF_IS_ONE**2)
  polynomial = _ERF[0] * square
  for coefficient in _ERF[1:-1]:
    polynomial += coefficient
    polynomial *= square
  return (1 + xp.tanh(x * (polynomial + _ERF[-1]))) * (x / 2)


@functools.singledispatch
def convolve(x: Array, kernel: Array, stride: int, padding: list[Any]) -> Array:
  """Convolves NumPy images `[n, h, w, c]` with a kernel `[size, size, c, width]`.

  `padding` has the zeros before and after the rows, and then the columns.
  """
  padded = np.pad(x, [(0, 0), *padding, (0, 0)])
  windows = np.lib.stride_tricks.sliding_window_view(padded, kernel.shape[:2], (1, 2))
  return np.tensordot(windows[:, ::stride, ::stride], kernel, ((4, 5, 3), (0, 1, 2)))


def attention(x: Array, block: Params, heads: int, visible: Array = None) -> Array:
  """Returns multi-head self-attention over tokens `[n, length, width]`.

  Args:
    x: The tokens.
    block: The layers `query`, `key`, `value` and `dense`.
    heads: Their number divides the width.
    visible: `[n, length, length]`; whether one token attends to another. By default
      all do.
  """
  xp, (width,) = x.__array_namespace__(), block["dense"]["bias"].shape
  size = width // heads

  def by_head(name: str) -> Array:
    projected = reshape(dense(x, block[name]), 2, (heads, size))
    return xp.permute_dims(projected, (0, 2, 1, 3))

  logits = matmul(by_head("query"), by_head("key").mT) / size**0.5
  if visible is not None:
    logits = xp.where(visible[:, None, :, :], logits, -xp.inf)
  mixed = matmul(softmax(logits), by_head("value"))
  mixed = xp.permute_dims(mixed, (0, 2, 1, 3))
  return dense(reshape(mixed, 2, (width,)), block["dense"])


def feed_forward(x: Array, block: Params) -> Array:
  """Returns the dense layers `fc1` and `fc2`, with the exact GELU between them."""
  hidden = gelu(dense(x, block["fc1"]))
  return dense(hidden, block["fc2"])
