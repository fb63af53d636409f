"""The data-parallel training loop, and its minibatches.

Each batch depends on the seed and the step alone, so a resumed run, or one on more
devices, sees the same rows.
"""

import collections
import dataclasses
import functools
import os
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from aosr import devices, hosts, messages, progress
from aosr.networks import lazy_rows
from aosr.training import checkpoints, steps

Transform = Callable[[np.ndarray, np.random.Generator], np.ndarray]
_MAX_THREADS = 6
_DENSE_STEPS_PER_CALL = 100
_ENTRIES_PER_CALL = 2**22
_CALLS_AHEAD = 2  # The host waits for an earlier call, so that no device waits for it.
# For what runs once, a quick compilation is worth more than fast code.
_jit_quickly = functools.partial(
  jax.jit, compiler_options={"xla_backend_optimization_level": 1}
)


def unchanged(x: np.ndarray, _: np.random.Generator) -> np.ndarray:
  """The transform of features."""
  return x


def augment(images: np.ndarray, rng: np.random.Generator, mirror: bool) -> np.ndarray:
  """Shifts each image by up to a fourteenth of its side, and may mirror it."""
  count, height, width, channels = images.shape
  reach = min(height, width) // 14
  top, left = rng.integers(2 * reach + 1, size=(2, count, 1))
  flipped = mirror & (rng.random((count, 1)) < 0.5)
  rows = np.pad(np.arange(height), reach, "reflect")[top + np.arange(height)]
  columns = np.pad(np.arange(width), reach, "reflect")[left + np.arange(width)]
  columns = np.where(flipped, columns[:, ::-1], columns)
  # One gather of whole pixels, during which NumPy lets other threads run.
  lines = (np.arange(count)[:, None] * height + rows) * width
  return images.reshape(-1, channels).take(lines[:, :, None] + columns[:, None], axis=0)


def _padded(batch: steps.Batch) -> steps.Batch:
  """Repeats rows until they fill the devices. The repeats add nothing to the risk."""

  def pad(x: np.ndarray, mode: Any) -> np.ndarray:
    lacking = -x.shape[1] % devices.count()
    widths = [(0, 0), (0, lacking)] + [(0, 0)] * (x.ndim - 2)
    return np.pad(x, widths, mode) if lacking else x

  weights = batch.weights
  if weights is not None:  # The risk divides by the number of rows, repeats included.
    weights = pad(weights, "constant")
    weights = weights * (weights.shape[1] / batch.weights.shape[1])
  repeated = jax.tree.map(lambda x: pad(x, "wrap"), batch)
  return repeated.replace(weights=weights, known_mask=pad(batch.known_mask, "constant"))


@dataclasses.dataclass(eq=False)
class Batches:
  """This process's training rows, and how to batch them.

  Attributes:
    known: Rows of S, seen once an epoch in a seeded order.
    labels: Their class indices.
    seed: The source of all randomness.
    auxiliary: Rows of T, or None for closed-set training.
    weights: Their weights, 1 by default. Rows are drawn in proportion to them, and then
      all carry the mean weight.
    batch_size: Rows of S in a step, over all devices.
    auxiliary_batch_size: Rows of T in a step.
    transform: Maps rows and a random generator to network inputs.
  """

  known: lazy_rows.Rows
  labels: np.ndarray
  seed: int
  auxiliary: lazy_rows.Rows | None = None
  weights: np.ndarray | None = None
  batch_size: int = 128
  auxiliary_batch_size: int = 128
  transform: Transform = unchanged

  def __post_init__(self) -> None:
    self._order = functools.lru_cache(2)(self._shuffle)
    rows = 0 if self.auxiliary is None else len(self.auxiliary)
    weights = np.ones(rows) if self.weights is None else self.weights
    if np.shape(weights) != (rows,):
      raise messages.InputError(
        f"weights must have one value for each of the {rows} auxiliary rows, not the "
        f"shape {np.shape(weights)}."
      )
    self._cumulative = np.cumsum(weights, 0, float)

  def _rng(self, *stream: int) -> np.random.Generator:
    return np.random.default_rng([self.seed, hosts.index(), *stream])

  def _shuffle(self, cycle: int) -> np.ndarray:
    # Small data sets shuffle many epochs at once, which saves Python calls.
    epochs = np.tile(np.arange(len(self.known)), (-(-4096 // len(self.known)), 1))
    return self._rng(0, cycle).permuted(epochs, axis=1).ravel()

  def take(self, first: int, count: int) -> steps.Batch:
    """Returns `count` batches from step `first` on, shaped `[count, rows, ...]`."""
    size, rng = hosts.share(self.batch_size), self._rng(1, first)
    period = len(self.known) * -(-4096 // len(self.known))
    cycles, places = np.divmod(np.arange(first * size, (first + count) * size), period)
    i = np.concatenate([self._order(c)[places[cycles == c]] for c in np.unique(cycles)])
    # Across processes, each one's rows count in proportion to how many it holds.
    mask = np.full(len(i), len(self.known), np.float32)
    known = self.transform(np.asarray(self.known[i]), rng)
    parts = [known, self.labels[i], None, None, mask]
    if self.auxiliary is not None:
      draws = rng.random(count * hosts.share(self.auxiliary_batch_size))
      j, parts[3] = steps.draw_by_weight(self._cumulative, draws)
      parts[2] = self.transform(np.asarray(self.auxiliary[j]), rng)
    return steps.Batch(
      *(None if x is None else x.reshape(count, -1, *x.shape[1:]) for x in parts)
    )

  def stream(self, start: int, stop: int, count: int) -> Iterator[steps.Batch]:
    """Yields the batches of those steps, `count` at a time, dealt out to the devices.

    Grain reads, decodes and augments images ahead of the steps, in several threads.
    """

    def dealt(first: int) -> steps.Batch:
      batch = _padded(self.take(first, count))
      return jax.tree.map(lambda x: devices.split(x, 1), batch)

    if self.known.ndim == 2:
      return map(dealt, range(start, stop, count))
    import grain  # Slow to import, and features need no decoding.

    threads = min(_MAX_THREADS, os.cpu_count() or 1)
    ahead = grain.ReadOptions(num_threads=threads, prefetch_buffer_size=2 * threads)
    chunks = grain.MapDataset.range(start, stop, count).map(dealt)
    return iter(chunks.to_iter_dataset(ahead))


def _advance(
  objective: steps.Objective, state: steps.TrainState, chunk: steps.Batch
) -> steps.TrainState:
  """Takes a step on each of the chunk's batches, until the schedule ends."""

  def step(i: Any, state: steps.TrainState) -> steps.TrainState:
    batch = jax.tree.map(lambda x: x[i], chunk)
    return steps.train_step(objective, state, batch, devices.AXIS)

  if len(chunk.known) == 1:
    return step(0, state)
  count = jax.numpy.minimum(len(chunk.known), objective.steps - state.step)
  return jax.lax.fori_loop(0, count, step, state)


def train(
  objective: steps.Objective,
  data: Batches,
  *,
  variables: steps.Variables | None = None,
  checkpoint: checkpoints.Checkpoint | None = None,
  description: str = "Training",
) -> steps.Variables:
  """Trains a network on all devices, and returns its variables.

  Args:
    objective: The network, the risk and the schedule.
    data: This process's rows. The next batch is prepared while a step runs.
    variables: Where to start; by default from fresh values seeded by `data.seed`.
    checkpoint: Saves the run as it goes, and resumes it to the same result.
    description: Labels the progress bar.

  Raises:
    ValueError: If training diverges, or the checkpoint belongs to another run.
  """
  example = data.transform(np.asarray(data.known[:1]), np.random.default_rng(0))
  # Convolutions inside a compiled loop are many times slower on a CPU.
  most = _DENSE_STEPS_PER_CALL if data.known.ndim == 2 else 1
  stride = int(np.clip(_ENTRIES_PER_CALL // (data.batch_size * example.size), 1, most))
  origin = jax.random.key(data.seed), objective, example, variables
  state = devices.call(_jit_quickly, steps.initial_state, *origin)
  if checkpoint is not None:
    state = checkpoint.restore(state)
  start, total = int(state.step), int(np.asarray(objective.steps))
  saved_at = time.time()

  if start < total:
    objective, state = devices.place((objective, state))
    running: collections.deque[jax.Array] = collections.deque()
    chunks = data.stream(start, total, stride)
    with progress.bar(description, total) as bar:
      bar.update(start)
      for first, chunk in zip(range(start, total, stride), chunks, strict=True):
        state = devices.collective(_advance)(objective, state, chunk)
        running.append(state.step)
        if len(running) > _CALLS_AHEAD:
          jax.block_until_ready(running.popleft())
        bar.update(min(stride, total - first))
        last = first + stride >= total
        if checkpoint and (last or time.time() - saved_at >= checkpoint.interval):
          checkpoint.save(devices.unreplicate(state))
          saved_at = time.time()
    state = devices.unreplicate(state)
  if not all(np.isfinite(x).all() for x in jax.tree.leaves(state.variables)):
    raise messages.InputError(
      "Training diverged to NaN or infinity. Lower learning_rate or mu, and check that "
      "the network has a logit for every label."
    )
  return state.variables
