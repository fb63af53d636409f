"""Mapping a pure function over many rows, or many settings, on the local devices."""

import collections
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike

from aosr import devices, messages, progress

_ACCELERATOR_FACTOR = 8
_LIVE_ARRAYS = 16  # The memory must hold this many of a batch's largest array.


def _apply(fn: Callable[[Any], Any], x: Any, used: jax.Array) -> Any:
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
    fn: Callable[[Any], Any],
    batch_size: int,
    prepare: Callable[[np.ndarray], np.ndarray] = devices.identity,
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
    self._cpu = devices.is_cpu()
    self._most = batch_size if self._cpu else batch_size * _ACCELERATOR_FACTOR
    self._blocks = blocks if self._cpu else 1
    self._fn, self._placed = fn, devices.place(fn, devices.on_local)
    self._prepare = prepare
    self._fitting: dict[Any, int] = {}

  def _prepared(self, x: Any, first: int, count: int) -> Any:
    rows = slice(first, first + count)
    return jax.tree.map(lambda a: self._prepare(np.asarray(a[rows])), x)

  def _rows_that_fit(self, x: Any) -> int:
    def full(a: np.ndarray) -> jax.ShapeDtypeStruct:
      return jax.ShapeDtypeStruct((self._most, *a.shape[1:]), a.dtype)

    batch = jax.tree.map(full, self._prepared(x, 0, 1))
    traced = jax.make_jaxpr(lambda fn, rows: fn(rows))(self._fn, batch)
    excess = _largest_array(traced) * _LIVE_ARRAYS / devices.memory()
    return max(1, self._most >> max(0, math.ceil(math.log2(excess))))

  def batch_size(self, x: Any) -> int:
    """Returns the rows that each device takes at a time, for this input."""
    arrays = jax.tree.leaves(x)
    if self._cpu and arrays[0].ndim < 4:  # Only images are large enough to matter.
      return self._most
    shapes = tuple(a.shape[1:] for a in arrays)
    if shapes not in self._fitting:
      self._fitting[shapes] = self._rows_that_fit(x)
    size, needed = self._fitting[shapes], -(-len(arrays[0]) // devices.count())
    shorter = [] if self._cpu else [size // _ACCELERATOR_FACTOR**i for i in (1, 2, 3)]
    return min([size, *(rows for rows in shorter if rows >= max(needed, 1))])

  def _start(self, x: Any, first: int, count: int, rows: int) -> Any:
    batch = jax.tree.map(
      lambda a: devices.split(devices.pad(a, rows)), self._prepared(x, first, count)
    )
    starts = np.arange(0, rows, rows // devices.count() // self._blocks)
    used = devices.split(starts < count)
    return devices.on_local(_apply)(self._placed, batch, used)

  def __call__(self, x: Any, description: str | None = None) -> Any:
    """Maps an array, or a tuple of arrays of one length. A description shows a bar."""
    total, rows = len(jax.tree.leaves(x)[0]), self.batch_size(x) * devices.count()
    pending: collections.deque[Any] = collections.deque()
    done = []
    with progress.bar(description, total) as bar:
      for first in range(0, max(total, 1), rows):
        count = min(rows, total - first)
        pending.append(self._start(x, first, count, rows))
        if len(pending) > 2:  # Keeps the devices busy, and memory bounded.
          done.append(jax.tree.map(devices.joined, pending.popleft()))
        bar.update(count)
      done += jax.tree.map(devices.joined, list(pending))
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:total], *done)


@functools.lru_cache(maxsize=32)
def _swept(fn: Callable[..., Any], chunk_size: int | None) -> Callable[..., Any]:
  if chunk_size is None:
    return jax.vmap(lambda row: fn(**row))
  return lambda rows: jax.lax.map(lambda row: fn(**row), rows, batch_size=chunk_size)


def sweep(
  fn: Callable[..., Any], /, *, chunk_size: int | None = None, **values: ArrayLike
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
  each = -(-runs // devices.count())
  index = devices.split(np.minimum(np.arange(each * devices.count()), runs - 1))
  dealt = {name: x[index] for name, x in arrays.items()}
  results = devices.on_local(_swept(fn, chunk_size))(dealt)
  return jax.tree.map(lambda x: devices.joined(x)[:runs], results)
