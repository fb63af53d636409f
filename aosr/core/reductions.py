"""Sums over rows that may be split into blocks, masked, or spread over devices."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike


def as_float(x: ArrayLike) -> jax.Array:
  """Returns `x` as a float array of at least 32 bits."""
  x = jnp.asarray(x)
  return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def row_mask(x: jax.Array, mask: ArrayLike | None) -> jax.Array:
  """Returns one float for each row of `x`: `mask`, or ones without it."""
  dtype = jnp.promote_types(x.dtype, jnp.float32)
  return jnp.ones(len(x), dtype) if mask is None else jnp.asarray(mask, dtype)


def global_sum(tree: Any, axis_name: str | None) -> Any:
  """Adds `tree` over the devices of `axis_name`, if there is one."""
  if axis_name is None:
    return tree
  # One by one: JAX 0.7 cannot differentiate a joint sum that holds a constant.
  return jax.tree.map(lambda leaf: jax.lax.psum(leaf, axis_name), tree)


def global_mean(
  values: jax.Array, mask: ArrayLike | None, axis_name: str | None
) -> jax.Array:
  """Returns the mask-weighted mean of `values` over rows and devices."""
  weight = row_mask(values, mask).reshape(-1, *[1] * (values.ndim - 1))
  kept = jnp.where(weight > 0, values, 0) * weight
  total, count = global_sum((kept.sum(0), weight.sum()), axis_name)
  return total / count


def _blocks(x: jax.Array, size: int) -> jax.Array:
  count = max(1, -(-len(x) // size))
  size = -(-len(x) // count)
  padding = [(0, count * size - len(x))] + [(0, 0)] * (x.ndim - 1)
  return jnp.pad(x, padding).reshape(count, size, *x.shape[1:])


def sum_blocks(
  fn: Callable[[jax.Array, jax.Array], Any], x: jax.Array, mask: jax.Array, size: int
) -> Any:
  """Adds `fn(rows, mask)` over blocks of at most `size` rows.

  The sum is compensated (Kahan), so its error does not grow with the number of
  blocks. Rows that pad the last block have mask 0.
  """
  blocks = _blocks(x, size), _blocks(mask, size)
  fn = jax.checkpoint(fn)  # Gradients recompute a block rather than keep them all.

  def add(carry: Any, block: Any) -> tuple[Any, None]:
    total, lost = carry
    term = jax.tree.map(jnp.subtract, fn(*block), lost)
    new_total = jax.tree.map(jnp.add, total, term)
    lost = jax.tree.map(lambda new, old, t: new - old - t, new_total, total, term)
    return (new_total, lost), None

  # Under shard_map the carry must vary over the same axes as the rows.
  zero = 0 * (blocks[0][0].sum() + blocks[1][0].sum())
  shapes = jax.eval_shape(fn, blocks[0][0], blocks[1][0])
  start = jax.tree.map(lambda s: jnp.full(s.shape, zero, s.dtype), shapes)
  return jax.lax.scan(add, (start, start), blocks)[0][0]


def map_blocks(
  fn: Callable[[jax.Array], jax.Array], x: jax.Array, size: int
) -> jax.Array:
  """Applies a row-wise `fn` to `x`, at most `size` rows at a time."""
  if len(x) <= size:
    return fn(x)
  out = jax.lax.map(jax.checkpoint(fn), _blocks(x, size))
  return out.reshape(-1, *out.shape[2:])[: len(x)]
