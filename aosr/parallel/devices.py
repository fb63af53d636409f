"""Where arrays live. Work is data-parallel, through `jax.pmap`."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from aosr.parallel import hosts

AXIS = "devices"


def local() -> tuple[Any, ...]:
  """Returns the devices that this process drives."""
  return tuple(jax.local_devices())


def count() -> int:
  """Returns their number."""
  return len(local())


def share(total: int) -> int:
  """Returns this process's part of `total` rows, rounded up to fill its devices."""
  return -(-total // (hosts.count() * count())) * count()


@functools.cache
def collective(fn: Callable[..., Any]) -> Callable[..., Any]:
  """Maps `fn` over all devices; inside it `AXIS` names them."""
  return jax.pmap(fn, AXIS)


@functools.cache
def _on(chosen: tuple[Any, ...], fn: Callable[..., Any]) -> Callable[..., Any]:
  return jax.pmap(fn, AXIS, devices=chosen)


def on_local(fn: Callable[..., Any]) -> Callable[..., Any]:
  """Maps `fn` over this process's devices alone."""
  return _on(local(), fn)


def replicate(tree: Any) -> Any:
  """Gives each leaf a leading axis with one copy for each local device."""
  return jax.tree.map(
    lambda x: np.broadcast_to(np.asarray(x), (count(), *np.shape(x))), tree
  )


def place(tree: Any) -> Any:
  """Replicates `tree` onto the devices, ready for repeated `collective` calls."""
  return collective(identity)(replicate(tree))


def unreplicate(tree: Any) -> Any:
  """Returns the first local device's copy, on the host."""
  return jax.tree.map(lambda x: np.asarray(x)[0], tree)


def split(x: np.ndarray, axis: int = 0) -> np.ndarray:
  """Deals `axis` out to the local devices, along a new leading axis."""
  size = x.shape[axis] // count()
  shape = (*x.shape[:axis], count(), size, *x.shape[axis + 1 :])
  return np.moveaxis(x.reshape(shape), axis, 0)


def joined(x: jax.Array) -> np.ndarray:
  """Inverts `split`, on the host."""
  return np.array(x).reshape(x.shape[0] * x.shape[1], *x.shape[2:])


def pad(x: np.ndarray, rows: int) -> np.ndarray:
  """Appends rows of zeros, up to `rows` in all."""
  if len(x) == rows:
    return x
  return np.concatenate([x, np.zeros((rows - len(x), *x.shape[1:]), x.dtype)])


def shard(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
  """Returns equal shards of any number of rows, and a mask of the real ones."""
  each = -(-int(hosts.gather(np.array([len(x)])).max()) // count())
  # Rounded sizes let similar inputs share one compilation.
  step = max(1024, 2 ** each.bit_length() // 16)
  rows = -(-each // step) * step * count()
  return split(pad(x, rows)), split(np.arange(rows) < len(x))


def identity(tree: Any) -> Any:
  """Returns its argument. Mapped over devices, it puts arrays on them."""
  return tree
