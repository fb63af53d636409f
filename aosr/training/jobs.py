"""What a model is trained from."""

import functools
import inspect
import math
import pathlib
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import numpy as np
import pandas as pd

from aosr import batching, hosts, messages
from aosr.core import risks, samplers
from aosr.detector import references
from aosr.detector.encoding import Encoding
from aosr.frozen import Frozen
from aosr.recipes import Recipe
from aosr.training import steps
from aosr.training.checkpoints import Checkpoint, digest

MOST_PROBES = 1000
_ROWS_PER_PROBE = 5
_ROWS_PER_REFERENCE = 1.5  # Means of so many rows are half the limit, and as good.
_STREAMS = ("sampler", "weighting", "training")
_NAMED: dict[str, Callable[..., Any]] = {
  "mixture": samplers.mixture_sampler,
  "box": samplers.box_sampler,
  "image": samplers.image_sampler,
  "image_no_rotation": functools.partial(samplers.image_sampler, rotations=False),
  "proxy": risks.proxy_risk,
  "auxiliary": risks.auxiliary_risk,
}


def _function(part: Any) -> Callable[..., Any]:
  return _NAMED[part] if isinstance(part, str) else part


class Sample(NamedTuple):
  """Some of a job's rows, encoded or scored. All hosts have the same."""

  rows: Any
  labels: np.ndarray
  units: np.ndarray
  positions: np.ndarray


class Job(Frozen):
  """The recipe and the training data.

  Attributes:
    recipe: The settings.
    kind: Of the inputs.
    x: This process's checked inputs, in random order.
    labels: Their class indices.
    units: Rows of one unit are related.
    positions: Their places among the user's rows.
    folds: `[n, 3]`: the fold in which a row stands in for a new one, and the two in
      which it must not train. They differ for a row that was made from others. -1 is
      none.
    num_classes: C.
    all_rows: n: those of all processes, before any fold was taken out.
    in_runs: Whether the folds are in the order of the file.
    pool: Unlabelled inputs like `x`, if any.
    unknown: Inputs that are known to be of no class, if any.
  """

  recipe: Recipe
  kind: Any
  x: Any
  labels: np.ndarray
  units: np.ndarray
  positions: np.ndarray
  folds: np.ndarray
  num_classes: int
  all_rows: int
  in_runs: bool = False
  pool: Any = None
  unknown: Any = None

  def take(self, rows: Any) -> Self:
    """Returns the job of some of the rows."""
    per_row = "x", "labels", "units", "positions", "folds"
    return self.replace(**{n: getattr(self, n)[rows] for n in per_row})

  @functools.cached_property
  def probes(self) -> np.ndarray:
    """Marks the one fold of a network: whole units, but no class's first.

    They are a fifth of the rows, up to 1,000.
    """
    units = pd.factorize(self.units)[0]
    sizes = np.bincount(units)
    sizes[units[np.unique(self.labels, return_index=True)[1]]] = 0
    count = min(MOST_PROBES // hosts.count(), -(-len(units) // _ROWS_PER_PROBE))
    return ((sizes > 0) & (np.cumsum(sizes) - sizes < count))[units]

  def embedded(self, kind: Any, rows: Any = slice(None)) -> Self:
    """Returns some rows under a trained encoder, with the probes as their one fold."""
    folds = np.where(self.probes[:, None], np.zeros_like(self.folds), -1)
    job = self.replace(kind=kind, folds=folds).take(rows)
    sets = {"x": job.x, "pool": job.pool, "unknown": job.unknown}
    found: Any = {name: x if x is None else kind.embed(x) for name, x in sets.items()}
    return job.replace(**found)

  def chosen(self, labels: np.ndarray) -> np.ndarray:
    """Returns the places of the rows that references are made of, class by class."""
    factor = 1 if self.recipe.keep_rows else _ROWS_PER_REFERENCE
    most = int(factor * self.recipe.max_references)
    return references.leading(labels, self.num_classes, most)

  def gather(self, encode: Callable[[Any], Encoding], rows: Any) -> Sample:
    """Encodes some rows, and collects those of all hosts."""
    units = self.units * hosts.count() + hosts.index()
    facts = batching.take((self.labels, units, self.positions), rows)
    return jax.tree.map(hosts.gather, Sample(encode(self.x[rows]), *facts))

  def key(self, stream: str) -> jax.Array:
    """Returns one of the job's independent keys, the same in all processes."""
    return jax.random.fold_in(jax.random.key(self.recipe.seed), _STREAMS.index(stream))

  def rng(self, stream: str) -> np.random.Generator:
    """Returns one of the job's independent generators, this process's own."""
    origin = [self.recipe.seed, hosts.index(), 2, _STREAMS.index(stream)]
    return np.random.default_rng(origin)

  def checkpoint(self, name: str, *data: Any, **run: Any) -> Checkpoint | None:
    """Returns a file in the work folder, if there is one, for a run on some arrays."""
    if not self.recipe.work_dir:
      return None
    path = pathlib.Path(self.recipe.work_dir, f"{name}.checkpoint")
    path.parent.mkdir(parents=True, exist_ok=True)
    return Checkpoint(path, run | {"seed": self.recipe.seed, "data": digest(*data)})

  def objective(self, gamma: float, **fields: Any) -> steps.Objective:
    """Returns the objective of the open-set stage."""
    recipe = self.recipe
    return steps.Objective(
      steps=math.ceil(recipe.epochs * self.all_rows / recipe.batch_size),
      learning_rate=float(recipe.learning_rate),
      gamma=gamma,
      mu=float(recipe.mu),
      feedback_gain=recipe.feedback_gain,
      risk=_function(recipe.risk),
      **fields,
    )

  def draw(
    self, key: jax.Array, known: np.ndarray, labels: np.ndarray, count: int
  ) -> np.ndarray:
    """Calls the sampler, with this process's own key, and checks what it returns."""
    sampler = _function(self.recipe.sampler)
    if "labels" in inspect.signature(sampler).parameters:
      sampler = functools.partial(sampler, labels=labels)
    rows = np.asarray(sampler(jax.random.fold_in(key, hosts.index()), known, count))
    wanted = (count, *known.shape[1:])
    if rows.shape != wanted or not np.isfinite(rows).all():
      raise messages.InputError(
        f"sampler must return finite {wanted} values; got {rows.shape}."
      )
    return rows.astype(np.float32, copy=False)
