"""The data-parallel training loop."""

import collections
import functools
import time
from typing import Any

import jax
import numpy as np

from aosr import devices, messages, progress
from aosr.training import batches, checkpoints, steps

_DENSE_STEPS_PER_CALL = 100
_ENTRIES_PER_CALL = 2**22
_CALLS_AHEAD = 2  # The host waits for an earlier call, so that no device waits for it.
# For what runs once, a quick compilation is worth more than fast code.
_jit_quickly = functools.partial(
  jax.jit, compiler_options={"xla_backend_optimization_level": 1}
)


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
  data: batches.Batches,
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
