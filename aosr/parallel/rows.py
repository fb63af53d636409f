"""Streaming rows through a row-wise function on the local devices."""

import collections
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from aosr.notices import progress
from aosr.parallel import devices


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


class RowMap:
  """Streams rows through a row-wise function on the local devices.

  Every call uses one batch shape, so new input sizes compile nothing and a row's
  result does not depend on its neighbours.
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
      batch_size: Rows for each CPU device; accelerators take eight times as many.
      prepare: Runs on the host, on each batch.
      blocks: A CPU works through a batch in this many parts, which stay in its cache,
        and skips those that are only padding. Not for convolutions.
    """
    scale, blocks = (1, blocks) if jax.default_backend() == "cpu" else (8, 1)
    self._rows = batch_size * scale * devices.count()
    self._starts = devices.split(np.arange(0, self._rows, batch_size * scale // blocks))
    self._fn = devices.on_local(devices.identity)(devices.replicate(fn))
    self._prepare = prepare

  def _start(self, x: Any, first: int, count: int) -> Any:
    def batch(array: np.ndarray) -> np.ndarray:
      rows = self._prepare(array[first : first + count])
      return devices.split(devices.pad(rows, self._rows))

    used = self._starts < count
    return devices.on_local(_apply)(self._fn, jax.tree.map(batch, x), used)

  def __call__(self, x: Any, description: str | None = None) -> Any:
    """Maps an array, or a tuple of arrays of one length. A description shows a bar."""
    total = len(jax.tree.leaves(x)[0])
    pending: collections.deque[Any] = collections.deque()
    done = []
    with progress.bar(description, total) as bar:
      for first in range(0, max(total, 1), self._rows):
        count = min(self._rows, total - first)
        pending.append(self._start(x, first, count))
        if len(pending) > 2:  # Keeps the devices busy, and memory bounded.
          done.append(jax.tree.map(devices.joined, pending.popleft()))
        bar.update(count)
      done += jax.tree.map(devices.joined, list(pending))
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:total], *done)


def picklable(owner: Any) -> dict[str, Any]:
  """Returns an object's attributes without its cached `RowMap`s, which hold devices."""
  return {k: v for k, v in vars(owner).items() if not isinstance(v, RowMap)}
