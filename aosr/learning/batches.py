"""Minibatches on the host. Each depends on the seed and the step alone, so a resumed
run, or one on more devices, sees the same rows."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np

from aosr.learning import steps
from aosr.parallel import devices, hosts

Transform = Callable[[np.ndarray, np.random.Generator], np.ndarray]


def unchanged(x: np.ndarray, _: np.random.Generator) -> np.ndarray:
  """The transform of features."""
  return x


def augment(images: np.ndarray, rng: np.random.Generator, mirror: bool) -> np.ndarray:
  """Shifts each image by up to a fourteenth of its side, and may mirror it."""
  count, height, width, _ = images.shape
  reach = min(height, width) // 14
  padded = np.pad(images, ((0, 0), (reach,) * 2, (reach,) * 2, (0, 0)), "reflect")
  windows = np.lib.stride_tricks.sliding_window_view(padded, (height, width), (1, 2))
  top, left = rng.integers(2 * reach + 1, size=(2, count))
  shifted = np.moveaxis(windows[np.arange(count), top, left], 1, -1)
  flipped = mirror & (rng.random((count, 1, 1, 1)) < 0.5)
  return np.where(flipped, shifted[:, :, ::-1], shifted)


@dataclasses.dataclass(eq=False)
class Batches:
  """This process's training rows, and how to batch them.

  Attributes:
    known: Rows of S, seen once an epoch in a seeded order.
    labels: Their class indices.
    seed: The source of all randomness.
    auxiliary: Rows of T, or None for closed-set training.
    weights: Their weights. Rows are drawn in proportion to them, and then all carry the
      mean weight.
    batch_size: Rows of S in a step, over all devices.
    auxiliary_batch_size: Rows of T in a step.
    transform: Maps rows and a random generator to network inputs.
  """

  known: np.ndarray
  labels: np.ndarray
  seed: int
  auxiliary: np.ndarray | None = None
  weights: np.ndarray | None = None
  batch_size: int = 128
  auxiliary_batch_size: int = 128
  transform: Transform = unchanged

  def __post_init__(self) -> None:
    self._order = functools.lru_cache(2)(self._shuffle)
    self._cumulative = np.cumsum([] if self.weights is None else self.weights, 0, float)

  def _rng(self, *stream: int) -> np.random.Generator:
    return np.random.default_rng([self.seed, hosts.index(), *stream])

  def _shuffle(self, cycle: int) -> np.ndarray:
    # Small data sets shuffle many epochs at once, which saves Python calls.
    epochs = np.tile(np.arange(len(self.known)), (-(-4096 // len(self.known)), 1))
    return self._rng(0, cycle).permuted(epochs, axis=1).ravel()

  def take(self, first: int, count: int) -> steps.Batch:
    """Returns `count` batches from step `first` on, shaped `[count, rows, ...]`."""
    size, rng = devices.share(self.batch_size), self._rng(1, first)
    period = len(self.known) * -(-4096 // len(self.known))
    cycles, places = np.divmod(np.arange(first * size, (first + count) * size), period)
    i = np.concatenate([self._order(c)[places[cycles == c]] for c in np.unique(cycles)])
    # Across processes, each one's rows count in proportion to how many it holds.
    mask = np.full(len(i), len(self.known), np.float32)
    parts = [self.transform(self.known[i], rng), self.labels[i], None, None, mask]
    if self.auxiliary is not None:
      draws = rng.random(count * devices.share(self.auxiliary_batch_size))
      j, parts[3] = steps.draw_by_weight(self._cumulative, draws)
      parts[2] = self.transform(self.auxiliary[j], rng)
    return steps.Batch(
      *(None if x is None else x.reshape(count, -1, *x.shape[1:]) for x in parts)
    )
