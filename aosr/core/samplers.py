"""Auxiliary distributions U. Each maps `(key, known, count)` to rows or to images."""

import functools
from typing import Any

import chex
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from aosr.core import reductions

_WIDENING = 1.2


def _box(known: Any, uniform: Any, widening: Any) -> Any:
  low, high = known.min(axis=0, keepdims=True), known.max(axis=0, keepdims=True)
  return (low + high) / 2 + widening * (high - low) * (uniform - 0.5)


def _mixture(known: Any, index: Any, amounts: Any, uniform: Any, noise: Any) -> Any:
  """Makes the mixture's `4 k` rows from random numbers, in NumPy or in JAX."""
  a, b, c, d, e = known[index]
  xp = a.__array_namespace__()
  parts = [
    _box(known, uniform[0], _WIDENING),
    a + 0.2 * 10 ** amounts[0] * known.std(axis=0, keepdims=True) * noise,
    b + (0.2 + 0.6 * amounts[1]) * (c - b),
    xp.where(uniform[1] < 0.1 + 0.4 * amounts[2], d, e),
  ]
  return xp.stack(parts, axis=1).reshape(4 * len(a), -1)


@functools.partial(jax.jit, static_argnames="count")
def box_sampler(
  key: jax.Array, known: ArrayLike, count: int, *, widening: ArrayLike = _WIDENING
) -> jax.Array:
  """Draws `[count, d]` uniformly from the known rows' bounding box, widened.

  This is the authors' U. Past a few dimensions it has next to no mass near the data.
  """
  known = reductions.as_float(known)
  chex.assert_rank(known, 2)
  uniform = jax.random.uniform(key, (count, known.shape[1]), known.dtype)
  return _box(known, uniform, widening)


@functools.partial(jax.jit, static_argnames="count")
def mixture_sampler(key: jax.Array, known: ArrayLike, count: int) -> jax.Array:
  """Draws `[count, d]` from four equal parts, in turn. This is the default U.

  The parts are the box; known rows plus noise of 0.2 to 2 standard deviations; mixes
  of two rows; and rows with 10% to 50% of their columns taken from another row.
  """
  known = reductions.as_float(known)
  chex.assert_rank(known, 2)
  keys, shape = jax.random.split(key, 4), (-(-count // 4), known.shape[1])
  index = jax.random.randint(keys[0], (5, shape[0]), 0, len(known))
  amounts = jax.random.uniform(keys[1], (3, shape[0], 1), known.dtype)
  uniform = jax.random.uniform(keys[2], (2, *shape), known.dtype)
  noise = jax.random.normal(keys[3], shape, known.dtype)
  return _mixture(known, index, amounts, uniform, noise)[:count]


def host_mixture(rng: Any, known: Any, count: int) -> Any:
  """`mixture_sampler` with a NumPy generator and float32 rows: nothing to compile."""
  shape = -(-count // 4), known.shape[1]
  index = rng.integers(len(known), size=(5, shape[0]))
  amounts = rng.random((3, shape[0], 1), known.dtype)
  uniform = rng.random((2, *shape), known.dtype)
  noise = rng.standard_normal(shape, known.dtype)
  return _mixture(known, index, amounts, uniform, noise)[:count]


def _grid(image: jax.Array) -> jax.Array:
  height, width, _ = image.shape
  return jnp.stack(
    jnp.meshgrid(jnp.arange(height), jnp.arange(width), indexing="ij"), axis=-1
  )


def _moved(image: jax.Array, offsets: jax.Array) -> jax.Array:
  """Reads each pixel from `offsets` away, `[h, w, 2]` or `[1, 1, 2]`."""
  coordinates = jnp.unstack(_grid(image) + offsets, axis=-1)

  def channel(plane: jax.Array) -> jax.Array:
    return jax.scipy.ndimage.map_coordinates(plane, coordinates, 1, mode="nearest")

  return jax.vmap(channel, 2, 2)(image)


# Each part of the image sampler maps a key and two images `[h, w, c]` to a new one.
def _rotate(key: jax.Array, a: jax.Array, _: jax.Array) -> jax.Array:
  views = [a[::-1], a[::-1, ::-1]]
  if a.shape[0] == a.shape[1]:
    t = a.swapaxes(0, 1)
    views += [t, t[::-1], t[:, ::-1], t[::-1, ::-1]]
  return jax.random.choice(key, jnp.stack(views))


def _overlay(key: jax.Array, a: jax.Array, b: jax.Array) -> jax.Array:
  reach = min(a.shape[:2]) // 5
  offsets = jax.random.randint(key, (2, 1, 1, 2), -reach, reach + 1)
  return jnp.maximum(_moved(a, offsets[0]), _moved(b, offsets[1]))


def _splice(key: jax.Array, a: jax.Array, b: jax.Array) -> jax.Array:
  turn, shift = jax.random.uniform(key, (2,))
  y, x = jnp.unstack(_grid(a) / jnp.array([[a.shape[:2]]]) - 0.5, axis=-1)
  side = y * jnp.cos(2 * jnp.pi * turn) + x * jnp.sin(2 * jnp.pi * turn)
  return jnp.where(side[..., None] > 0.1 * shift, a, b)


def _swap_halves(key: jax.Array, a: jax.Array, _: jax.Array) -> jax.Array:
  h, w = a.shape[0] // 2, a.shape[1] // 2
  views = [jnp.roll(a, shift, (0, 1)) for shift in ((h, 0), (0, w), (h, w))]
  return jax.random.choice(key, jnp.stack(views))


def _warp(key: jax.Array, a: jax.Array, _: jax.Array) -> jax.Array:
  coarse = 0.12 * min(a.shape[:2]) * jax.random.normal(key, (4, 4, 2))
  return _moved(a, jax.image.resize(coarse, (*a.shape[:2], 2), "cubic"))


def _refocus(key: jax.Array, a: jax.Array, b: jax.Array) -> jax.Array:
  """Blends two images, then blurs or sharpens the blend."""
  share, detail = jax.random.uniform(key, (2,))
  blend = a + 0.5 * share * (b - a)
  padded = jnp.pad(blend, ((1, 1), (1, 1), (0, 0)), "edge")
  rows = padded[:-2] + padded[1:-1] + padded[2:]
  blurred = (rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:]) / 9
  gain = jnp.where(detail < 0.3, 0, 1 + 2 * detail)
  return jnp.clip(blurred + gain * (blend - blurred), blend.min(), blend.max())


@functools.partial(jax.jit, static_argnames=("count", "rotations"))
def image_sampler(
  key: jax.Array, known: ArrayLike, count: int, *, rotations: bool = True
) -> jax.Array:
  """Draws images that keep the look of the known ones but not their meaning.

  Half are rotations and flips. The others, in equal shares, are overlays of two shifted
  images, splices of two, swapped halves, smooth warps, and blurred or sharpened blends.
  None is noise.

  Args:
    key: The source of randomness.
    known: Images, `[n, h, w, c]`.
    count: How many to draw.
    rotations: False leaves out rotations and flips, for images with no upright.

  Returns:
    Floats in the range of `known`, `[count, h, w, c]`.
  """
  known = jnp.asarray(known)
  chex.assert_rank(known, 4)
  parts = [_overlay, _splice, _swap_halves, _warp, _refocus]
  parts += [_rotate] * len(parts) * rotations
  each = -(-count // len(parts))
  row_key, part_key = jax.random.split(key)
  index = jax.random.randint(row_key, (len(parts), 2, each), 0, len(known))
  pairs = reductions.as_float(known[index])
  keys = jax.random.split(part_key, (len(parts), each))
  drawn = [jax.vmap(part)(keys[i], *pairs[i]) for i, part in enumerate(parts)]
  return jnp.stack(drawn, axis=1).reshape(-1, *known.shape[1:])[:count]
