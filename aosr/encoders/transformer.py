"""The two halves of a transformer block. Call them inside a compact Linen method.

Their parameters join the caller's, under names that saved models hold.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp


def attention(x: jax.Array, heads: int, visible: jax.Array | None = None) -> jax.Array:
  """Returns multi-head self-attention over tokens `[n, length, width]`.

  Args:
    x: The tokens.
    heads: Their number divides the width.
    visible: `[n, length, length]`; whether one token attends to another. By default
      all do.
  """
  count, length, width = x.shape

  def by_head(name: str) -> jax.Array:
    projected = nn.Dense(width, name=name)(x)
    return projected.reshape(count, length, heads, -1).swapaxes(1, 2)

  query, key, value = by_head("query"), by_head("key"), by_head("value")
  logits = query @ key.mT / query.shape[-1] ** 0.5
  if visible is not None:
    logits = jnp.where(visible[:, None], logits, -jnp.inf)
  mixed = (nn.softmax(logits) @ value).swapaxes(1, 2).reshape(x.shape)
  return nn.Dense(width, name="dense")(mixed)


def feed_forward(x: jax.Array, hidden: int) -> jax.Array:
  """Returns two dense layers, with the exact GELU between them."""
  y = nn.Dense(hidden, name="fc1")(x)
  y = y * (1 + jax.lax.erf(y * 0.5**0.5)) / 2
  return nn.Dense(x.shape[-1], name="fc2")(y)
