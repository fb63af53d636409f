"""What a fit starts from."""

import dataclasses
import math
import pathlib
from typing import Any

import jax
import numpy as np

from aosr.learning import steps
from aosr.model import scoring
from aosr.notices import messages
from aosr.parallel import hosts
from aosr.recipe import neighbors, parts
from aosr.recipe.settings import Settings

_STREAMS = ("sampler", "weighting", "training")


@dataclasses.dataclass(frozen=True, eq=False)
class Job:
  """The settings and the training data.

  Attributes:
    settings: The parts.
    x: This process's training inputs, in random order.
    labels: Their class indices.
    num_classes: C.
    seed: The source of all randomness.
    pool: Unlabelled inputs like `x`, if any.
    work_dir: Where image training keeps checkpoints, if anywhere.
    encoder: The frozen encoder, or one that is already trained closed-set.
    groups: An index for each row, if rows come in groups.
    keeps_gaps: Whether inputs may hold NaN.
  """

  settings: Settings
  x: Any
  labels: np.ndarray
  num_classes: int
  seed: int
  pool: Any = None
  work_dir: pathlib.Path | None = None
  encoder: scoring.Encoder | None = None
  groups: np.ndarray | None = None
  keeps_gaps: bool = False

  def key(self, stream: str) -> jax.Array:
    """Returns one of the job's independent keys, the same in all processes."""
    return jax.random.fold_in(jax.random.key(self.seed), _STREAMS.index(stream))

  def rng(self, stream: str) -> np.random.Generator:
    """Returns one of the job's independent generators, this process's own."""
    return np.random.default_rng([self.seed, hosts.index(), 2, _STREAMS.index(stream)])

  def step_count(self, epochs: float, batch_size: int) -> int:
    """Returns the number of steps in `epochs` passes over all processes' rows."""
    return math.ceil(epochs * hosts.total(len(self.x)) / batch_size)

  def objective(self, gamma: float, **fields: Any) -> steps.Objective:
    """Returns the objective of the open-set stage."""
    settings = self.settings
    return steps.Objective(
      steps=self.step_count(settings.epochs, settings.batch_size),
      learning_rate=float(settings.learning_rate),
      gamma=gamma,
      mu=float(settings.mu),
      feedback_gain=settings.feedback_gain,
      risk=parts.lookup(settings.risk, parts.RISKS),
      **fields,
    )

  def neighborhood(self, known: np.ndarray) -> neighbors.Neighborhood:
    """Returns the probes and references among the scaled training rows."""
    limit = self.settings.max_references
    return neighbors.Neighborhood.of(
      known, self.labels, self.num_classes, limit, self.groups
    )

  def sample(self, key: jax.Array, known: np.ndarray, count: int) -> np.ndarray:
    """Calls the sampler, with this process's own key, and checks what it returns."""
    sampler = parts.lookup(self.settings.sampler, parts.SAMPLERS)
    rows = np.asarray(sampler(jax.random.fold_in(key, hosts.index()), known, count))
    wanted = (count, *known.shape[1:])
    if rows.shape != wanted or not np.isfinite(rows).all():
      raise messages.InputError(
        f"sampler must return finite {wanted} values; got {rows.shape}."
      )
    return rows.astype(np.float32, copy=False)
