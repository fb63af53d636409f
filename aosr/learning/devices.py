"""Where arrays live and where functions run. No other module knows of devices.

Work is data-parallel through `jax.pmap`. Under `jax.distributed`, functions that
communicate span all processes, and each process passes only its own rows.
"""

import collections
import functools
import io
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.typing import ArrayLike

from aosr.notices import progress

AXIS = "devices"


def local() -> tuple[Any, ...]:
  """Returns the devices that this process drives."""
  return tuple(jax.local_devices())


def local_count() -> int:
  """Returns their number."""
  return len(local())


def processes() -> int:
  """Returns the number of processes."""
  return jax.process_count()


def process() -> int:
  """Returns this process's index."""
  return jax.process_index()


def share(total: int) -> int:
  """Returns this process's part of `total` rows, rounded up to fill its devices."""
  return -(-total // (processes() * local_count())) * local_count()


@functools.cache
def collective(fn: Callable[..., Any]) -> Callable[..., Any]:
  """Maps `fn` over all devices; inside it `AXIS` names them."""
  return jax.pmap(fn, AXIS)


@functools.cache
def _on(chosen: tuple[Any, ...], fn: Callable[..., Any]) -> Callable[..., Any]:
  return jax.pmap(fn, AXIS, devices=chosen)


def replicate(tree: Any) -> Any:
  """Gives each leaf a leading axis with one copy for each local device."""
  return jax.tree.map(
    lambda x: np.broadcast_to(np.asarray(x), (local_count(), *np.shape(x))), tree
  )


def place(tree: Any) -> Any:
  """Replicates `tree` onto the devices, ready for repeated `collective` calls."""
  return collective(_identity)(replicate(tree))


def unreplicate(tree: Any) -> Any:
  """Returns the first local device's copy, on the host."""
  return jax.tree.map(lambda x: np.asarray(x)[0], tree)


def split(x: np.ndarray, axis: int = 0) -> np.ndarray:
  """Deals `axis` out to the local devices, along a new leading axis."""
  size = x.shape[axis] // local_count()
  shape = (*x.shape[:axis], local_count(), size, *x.shape[axis + 1 :])
  return np.moveaxis(x.reshape(shape), axis, 0)


def pad(x: np.ndarray, rows: int) -> np.ndarray:
  """Appends rows of zeros, up to `rows` in all."""
  if len(x) == rows:
    return x
  return np.concatenate([x, np.zeros((rows - len(x), *x.shape[1:]), x.dtype)])


def shard(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
  """Returns equal shards of any number of rows, and a mask of the real ones."""
  each = -(-int(gather(np.array([len(x)])).max()) // local_count())
  # Rounded sizes let similar inputs share one compilation.
  step = max(1024, 2 ** each.bit_length() // 16)
  rows = -(-each // step) * step * local_count()
  return split(pad(x, rows)), split(np.arange(rows) < len(x))


def gather(x: np.ndarray) -> np.ndarray:
  """Joins every process's rows, in process order. Their numbers may differ."""
  if processes() == 1:
    return x
  buffer = io.BytesIO()
  np.save(buffer, np.array(x.tolist()) if x.dtype == object else x, allow_pickle=False)
  data = np.frombuffer(buffer.getvalue(), np.uint8)
  longest = int(multihost_utils.process_allgather(np.int32(len(data))).max())
  parts = multihost_utils.process_allgather(pad(data, longest))
  return np.concatenate([np.load(io.BytesIO(part.tobytes())) for part in parts])


def total(count: float) -> float:
  """Adds a number over the processes."""
  return gather(np.array([count])).sum().item()


def _identity(tree: Any) -> Any:
  return tree


def _apply(fn: Callable[[jax.Array], Any], x: jax.Array, used: jax.Array) -> Any:
  """Applies `fn` to as many blocks of `x` as `used` has entries; unused ones give 0."""
  if len(used) == 1:
    return fn(x)
  blocks = x.reshape(len(used), -1, *x.shape[1:])
  empty = jax.tree.map(jax.numpy.zeros_like, jax.eval_shape(fn, blocks[0]))

  def block(pair: tuple[jax.Array, jax.Array]) -> Any:
    return jax.lax.cond(pair[0], lambda: fn(pair[1]), lambda: empty)

  return jax.tree.map(
    lambda y: jax.lax.collapse(y, 0, 2), jax.lax.map(block, (used, blocks))
  )


class RowMap:
  """Streams rows through a row-wise function on the local devices.

  Every call uses one batch shape, so new input sizes compile nothing and a row's
  result does not depend on its neighbours.
  """

  def __init__(
    self,
    fn: Callable[[jax.Array], Any],
    batch_size: int,
    prepare: Callable[[np.ndarray], np.ndarray] = _identity,
    blocks: int = 1,
  ) -> None:
    """Places `fn` on the devices.

    Args:
      fn: A callable pytree, such as a `DensityRatio` or a `jax.tree_util.Partial`.
      batch_size: Rows for each CPU device; accelerators take eight times as many.
      prepare: Runs on the host, on each batch.
      blocks: A CPU works through a batch in this many parts, which stay in its cache,
        and skips those that are only padding. Not for convolutions.
    """
    scale, blocks = (1, blocks) if jax.default_backend() == "cpu" else (8, 1)
    self._rows = batch_size * scale * local_count()
    self._starts = split(np.arange(0, self._rows, batch_size * scale // blocks))
    self._fn = _on(local(), _identity)(replicate(fn))
    self._prepare = prepare

  def __call__(self, x: np.ndarray, description: str | None = None) -> Any:
    """Returns the function's arrays for all of `x`; a description shows progress."""
    pending: collections.deque[Any] = collections.deque()
    done = []

    def fetch() -> None:
      done.append(jax.tree.map(_joined, pending.popleft()))

    with progress.bar(description, len(x)) as bar:
      for start in range(0, max(len(x), 1), self._rows):
        rows = self._prepare(x[start : start + self._rows])
        batch, used = split(pad(rows, self._rows)), self._starts < len(rows)
        pending.append(_on(local(), _apply)(self._fn, batch, used))
        if len(pending) > 2:  # Keeps the devices busy, and memory bounded.
          fetch()
        bar.update(len(rows))
      while pending:
        fetch()
    return jax.tree.map(lambda *parts: np.concatenate(parts)[: len(x)], *done)


def picklable(owner: Any) -> dict[str, Any]:
  """Returns an object's attributes without its cached `RowMap`s, which hold devices."""
  return {k: v for k, v in vars(owner).items() if not isinstance(v, RowMap)}


def _joined(x: jax.Array) -> np.ndarray:
  return np.array(x).reshape(x.shape[0] * x.shape[1], *x.shape[2:])


@functools.lru_cache(maxsize=32)
def _swept(chosen: tuple[Any, ...], fn: Callable[..., Any]) -> Callable[..., Any]:
  return jax.pmap(jax.vmap(lambda row: fn(**row)), devices=chosen)


def sweep(fn: Callable[..., Any], /, **values: ArrayLike) -> Any:
  """Runs a pure function once for each setting, in one compilation.

  The runs are vmapped within a device and pmapped across the local devices.

  Args:
    fn: Takes one keyword for each entry of `values`, and returns a pytree of arrays.
    **values: Arrays of one length N, such as seeds, keys and hyper-parameters. Run i
      gets entry i of each.

  Returns:
    What `fn` returns, with a leading axis of N on every array.
  """
  arrays = {name: jax.numpy.asarray(value) for name, value in values.items()}
  lengths = {name: x.shape[0] if x.ndim else 0 for name, x in arrays.items()}
  runs = max(lengths.values(), default=0)
  if runs == 0 or set(lengths.values()) != {runs}:
    raise ValueError(f"sweep needs non-empty arrays of one length; got {lengths}.")
  each = -(-runs // local_count())
  index = split(np.minimum(np.arange(each * local_count()), runs - 1))
  results = _swept(local(), fn)({name: x[index] for name, x in arrays.items()})
  return jax.tree.map(lambda x: _joined(x)[:runs], results)
