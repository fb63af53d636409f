"""Where arrays and compiled programs live. Work is data-parallel."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from aosr import hosts

Function = Callable[..., Any]
AXIS = "devices"
_USUAL_MEMORY = 2**32  # For a device that does not say, such as a CPU.
_MOST_PROGRAMS = 40  # Those of about eight fits.


def local() -> tuple[Any, ...]:
  """Returns the devices that this process drives."""
  return tuple(jax.local_devices())


def count() -> int:
  """Returns their number."""
  return len(local())


@functools.lru_cache(_MOST_PROGRAMS)
def _program(transform: Function, fn: Function, *signature: Any) -> Function:
  # JAX keeps a program for as long as its function lives, so each gets its own.
  return transform(functools.wraps(fn)(lambda *arguments: fn(*arguments)))


def call(transform: Function, fn: Function, *arguments: Any) -> Any:
  """Returns `transform(fn)(*arguments)`, for a transform such as `jax.jit`.

  Only the latest programs are kept, or a process that fits models of ever new shapes
  would run out of memory, or of memory maps.
  """
  leaves, structure = jax.tree.flatten(arguments)
  return _program(transform, fn, structure, *map(np.shape, leaves))(*arguments)


def _over_all(fn: Function) -> Function:
  mapped = jax.pmap(fn, AXIS)
  # Since JAX 0.8 a bare `pmap` never frees its programs, but one within a `jit` does.
  frees = hosts.count() == 1 and jax.__version_info__ >= (0, 8)
  return jax.jit(mapped) if frees else mapped


def _over_local(fn: Function) -> Function:
  if hosts.count() == 1:
    return _over_all(fn)

  # Across processes, `pmap` must be given the same devices in all of them.
  def on_one(*blocks: Any) -> Any:
    return jax.tree.map(lambda y: y[None], fn(*jax.tree.map(lambda x: x[0], blocks)))

  mesh, spec = jax.sharding.Mesh(np.array(local()), (AXIS,)), jax.P(AXIS)
  sharding = jax.NamedSharding(mesh, spec)
  mapped = jax.jit(
    jax.shard_map(on_one, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False)
  )
  return lambda *arguments: mapped(*jax.device_put(arguments, sharding))


def collective(fn: Function) -> Function:
  """Maps `fn` over the devices of all processes; inside it `AXIS` names them."""
  return functools.partial(call, _over_all, fn)


def on_local(fn: Function) -> Function:
  """Maps `fn` over this process's devices alone."""
  return functools.partial(call, _over_local, fn)


def is_cpu() -> bool:
  """Says whether the devices are no accelerators."""
  return jax.default_backend() == "cpu"


def memory() -> int:
  """Returns the bytes that one device's work may take."""
  return (local()[0].memory_stats() or {}).get("bytes_limit", _USUAL_MEMORY)


def replicate(tree: Any) -> Any:
  """Gives each leaf a leading axis with one copy for each local device."""
  return jax.tree.map(
    lambda x: np.broadcast_to(np.asarray(x), (count(), *np.shape(x))), tree
  )


def place(tree: Any, mapping: Callable[[Function], Function] = collective) -> Any:
  """Replicates `tree` onto the devices, ready for repeated calls of that mapping."""
  return mapping(identity)(replicate(tree))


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
