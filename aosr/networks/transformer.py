"""The two halves of a transformer block. Saved models hold their parameters' names."""

from aosr.detector.encoding import Array
from aosr.networks import operations
from aosr.networks.operations import Params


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
    projected = operations.reshape(operations.dense(x, block[name]), 2, (heads, size))
    return xp.permute_dims(projected, (0, 2, 1, 3))

  logits = operations.matmul(by_head("query"), by_head("key").mT) / size**0.5
  if visible is not None:
    logits = xp.where(visible[:, None, :, :], logits, -xp.inf)
  mixed = operations.matmul(operations.softmax(logits), by_head("value"))
  mixed = xp.permute_dims(mixed, (0, 2, 1, 3))
  return operations.dense(operations.reshape(mixed, 2, (width,)), block["dense"])


def feed_forward(x: Array, block: Params) -> Array:
  """Returns the dense layers `fc1` and `fc2`, with the exact GELU between them."""
  hidden = operations.gelu(operations.dense(x, block["fc1"]))
  return operations.dense(hidden, block["fc2"])
