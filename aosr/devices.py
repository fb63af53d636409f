"""Where arrays and compiled programs live. Work is data-parallel.

`RowMap` maps a pure function over many rows, and `sweep` over many settings.
"""

import collections
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike

from aosr import hosts, messages, progress

Function = Callable[..., Any]
AXIS = "devices"
_USUAL_MEMORY = 2**32  # For a device that does not say, such as a CPU.
_MOST_PROGRAMS = 40  # Those of about eight fits.
_ACCELERATOR_FACTOR = 8
_LIVE_ARRAYS = 16  # The memory must hold this many of a batch's largest array.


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


def _identity(tree: Any) -> Any:
  return tree


def place(tree: Any, mapping: Callable[[Function], Function] = collective) -> Any:
  """Replicates `tree` onto the devices, ready for repeated calls of that mapping."""
  return mapping(_identity)(replicate(tree))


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


def _apply(fn: Function, x: Any, used: jax.Array) -> Any:
  """Applies `fn` to as many blocks of `x` as `used` has entries; unused ones give 0."""
  # Full precision keeps scores, and so the threshold, the same on every device.
  with jax.default_matmul_precision("highest"):
    if len(used) == 1:
      return fn(x)
    blocks = jax.tree.map(lambda a: a.reshape(len(used), -1, *a.shape[1:]), x)
    shapes = jax.eval_shape(fn, jax.tree.map(lambda a: a[0], blocks))
    empty = jax.tree.map(jax.numpy.zeros_like, shapes)

    def block(pair: tuple[jax.Array, Any]) -> Any:
      return jax.lax.cond(pair[0], lambda: fn(pair[1]), lambda: empty)

    results = jax.lax.map(block, (used, blocks))
  return jax.tree.map(lambda y: jax.lax.collapse(y, 0, 2), results)


def _largest_array(jaxpr: Any) -> int:
  """Returns the bytes of the largest array that a traced function computes."""
  arrays = (v.aval for step in jaxpr.eqns for v in step.outvars)
  sizes = [a.size * a.dtype.itemsize for a in arrays if hasattr(a, "dtype")]
  inner = (p for step in jaxpr.eqns for p in step.params.values() if hasattr(p, "eqns"))
  return max([1, *sizes, *map(_largest_array, inner)])


class RowMap:
  """Streams rows through a row-wise function on the local devices.

  A CPU uses one batch shape, so new input sizes compile nothing and a row's result does
  not depend on its neighbours. An accelerator's batches are much larger, so it has up
  to three smaller shapes for short inputs.
  """

  def __init__(
    self,
    fn: Function,
    batch_size: int,
    prepare: Callable[[np.ndarray], np.ndarray] = np.asarray,
    blocks: int = 1,
  ) -> None:
    """Places `fn` on the devices.

    Args:
      fn: A callable pytree, such as a `DensityRatio` or a `jax.tree_util.Partial`.
      batch_size: Rows for each CPU device; accelerators take eight times as many. It is
        halved for as long as the batch would not fit in memory.
      prepare: Runs on the host, on each batch.
      blocks: A CPU works through a batch in this many parts, which stay in its cache,
        and skips those that are only padding. Not for convolutions.
    """
    self._cpu = is_cpu()
    self._most = batch_size if self._cpu else batch_size * _ACCELERATOR_FACTOR
    self._blocks = blocks if self._cpu else 1
    self._fn, self._placed = fn, place(fn, on_local)
    self._prepare = prepare
    self._fitting: dict[Any, int] = {}

  def _prepared(self, x: Any, first: int, size: int) -> Any:
    rows = slice(first, first + size)
    return jax.tree.map(lambda a: self._prepare(np.asarray(a[rows])), x)

  def _rows_that_fit(self, x: Any) -> int:
    def full(a: np.ndarray) -> jax.ShapeDtypeStruct:
      return jax.ShapeDtypeStruct((self._most, *a.shape[1:]), a.dtype)

    batch = jax.tree.map(full, self._prepared(x, 0, 1))
    traced = jax.make_jaxpr(lambda fn, rows: fn(rows))(self._fn, batch)
    excess = _largest_array(traced) * _LIVE_ARRAYS / memory()
    return max(1, self._most >> max(0, math.ceil(math.log2(excess))))

  def batch_size(self, x: Any) -> int:
    """Returns the rows that each device takes at a time, for this input."""
    arrays = jax.tree.leaves(x)
    if self._cpu and arrays[0].ndim < 4:  # Only images are large enough to matter.
      return self._most
    shapes = tuple(a.shape[1:] for a in arrays)
    if shapes not in self._fitting:
      self._fitting[shapes] = self._rows_that_fit(x)
    size, needed = self._fitting[shapes], -(-len(arrays[0]) // count())
    shorter = [] if self._cpu else [size // _ACCELERATOR_FACTOR**i for i in (1, 2, 3)]
    return min([size, *(rows for rows in shorter if rows >= max(needed, 1))])

  def _start(self, x: Any, first: int, size: int, rows: int) -> Any:
    batch = jax.tree.map(lambda a: split(pad(a, rows)), self._prepared(x, first, size))
    starts = np.arange(0, rows, rows // count() // self._blocks)
    used = split(starts < size)
    return on_local(_apply)(self._placed, batch, used)

  def __call__(self, x: Any, description: str | None = None) -> Any:
    """Maps an array, or a tuple of arrays of one length. A description shows a bar."""
    total, rows = len(jax.tree.leaves(x)[0]), self.batch_size(x) * count()
    pending: collections.deque[Any] = collections.deque()
    done = []
    with progress.bar(description, total) as bar:
      for first in range(0, max(total, 1), rows):
        size = min(rows, total - first)
        pending.append(self._start(x, first, size, rows))
        if len(pending) > 2:  # Keeps the devices busy, and memory bounded.
          done.append(jax.tree.map(joined, pending.popleft()))
        bar.update(size)
      done += jax.tree.map(joined, list(pending))
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:total], *done)


@functools.lru_cache(maxsize=32)
def _swept(fn: Function, chunk_size: int | None) -> Function:
  if chunk_size is None:
    return jax.vmap(lambda row: fn(**row))
  return lambda rows: jax.lax.map(lambda row: fn(**row), rows, batch_size=chunk_size)


def sweep(
  fn: Function, /, *, chunk_size: int | None = None, **values: ArrayLike
) -> Any:
  """Runs a pure function once for each setting, in one compilation.

  The runs are vmapped within a device, and mapped across the local devices.

  Args:
    fn: Takes one keyword for each entry of `values`, and returns a pytree of arrays.
    chunk_size: The most runs that a device holds in memory at once; by default all.
    **values: Arrays of one length N, such as seeds, keys and hyper-parameters. Run i
      gets entry i of each.

  Returns:
    What `fn` returns, with a leading axis of N on every array.
  """
  arrays = {name: jax.numpy.asarray(value) for name, value in values.items()}
  lengths = {name: x.shape[0] if x.ndim else 0 for name, x in arrays.items()}
  runs = max(lengths.values(), default=0)
  if runs == 0 or set(lengths.values()) != {runs}:
    raise messages.InputError(
      f"sweep needs non-empty arrays of one length; got {lengths}."
    )
  if chunk_size is not None and chunk_size < 1:
    raise messages.InputError(f"chunk_size must be at least 1, not {chunk_size}.")
  each = -(-runs // count())
  index = split(np.minimum(np.arange(each * count()), runs - 1))
  dealt = {name: x[index] for name, x in arrays.items()}
  results = on_local(_swept(fn, chunk_size))(dealt)
  return jax.tree.map(lambda x: joined(x)[:runs], results)
