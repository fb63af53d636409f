"""What a fit starts from."""

import dataclasses
import functools
import math
import pathlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import pandas as pd

from aosr import hosts, messages
from aosr.detector import references, sample
from aosr.detector.encoding import Encoder, Encoding
from aosr.detector.sample import Sample
from aosr.training import parts, steps
from aosr.training.settings import Settings

_MAX_PROBES, _ROWS_PER_PROBE = 1000, 5
_STREAMS = ("sampler", "weighting", "training")


@dataclasses.dataclass(frozen=True, eq=False)
class Job:
  """The settings and the training data.

  Attributes:
    settings: The parts.
    x: This process's training inputs, in random order.
    labels: Their class indices.
    units: Rows of one unit are related.
    positions: Their places among the user's rows.
    num_classes: C.
    seed: The source of all randomness.
    pool: Unlabelled inputs like `x`, if any.
    work_dir: Where an encoder's training keeps checkpoints, if anywhere.
    encoder: The image encoder, once it is trained closed-set.
    keeps_gaps: Whether inputs may hold NaN.
    keeps_rows: Whether the model may hold single rows.
    unknown: Inputs that are known to be of no class, if any.
  """

  settings: Settings
  x: Any
  labels: np.ndarray
  units: np.ndarray
  positions: np.ndarray
  num_classes: int
  seed: int
  pool: Any = None
  work_dir: pathlib.Path | None = None
  keeps_gaps: bool = False
  keeps_rows: bool = False
  unknown: Any = None
  encoder: Encoder | None = None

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

  @functools.cached_property
  def probes(self) -> np.ndarray:
    """Marks whole units: a fifth of the rows, up to 1,000, and no class's first."""
    units = pd.factorize(self.units)[0]
    sizes = np.bincount(units)
    sizes[units[np.unique(self.labels, return_index=True)[1]]] = 0
    count = min(_MAX_PROBES // hosts.count(), -(-len(units) // _ROWS_PER_PROBE))
    return ((sizes > 0) & (np.cumsum(sizes) - sizes < count))[units]

  def gather(self, describe: Callable[[Any], Encoding], first: int) -> Sample:
    """Collects from all hosts the probes, the references and the `first` other rows."""
    limit, others = self.settings.max_references, np.flatnonzero(~self.probes)
    most = sample.rows_for(limit, self.keeps_rows)
    kept = self.probes.copy()
    kept[others[: hosts.share(first)]] = True
    kept[others[references.leading(self.labels[others], self.num_classes, most)]] = True
    facts = self.labels, self.units, self.probes, self.positions
    local = describe(self.x[kept]), *(fact[kept] for fact in facts)
    rows, labels, units, probes, positions = jax.tree.map(hosts.gather, local)
    probes = probes if probes.any() else ~probes
    sizes = self.num_classes, limit, self.keeps_rows
    return Sample(rows, labels, units, probes, positions, *sizes)

  def draw(self, key: jax.Array, known: np.ndarray, count: int) -> np.ndarray:
    """Calls the sampler, with this process's own key, and checks what it returns."""
    sampler = parts.lookup(self.settings.sampler, parts.SAMPLERS)
    rows = np.asarray(sampler(jax.random.fold_in(key, hosts.index()), known, count))
    wanted = (count, *known.shape[1:])
    if rows.shape != wanted or not np.isfinite(rows).all():
      raise messages.InputError(
        f"sampler must return finite {wanted} values; got {rows.shape}."
      )
    return rows.astype(np.float32, copy=False)
