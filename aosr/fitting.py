"""Fitting AOSR on features: scale, draw T, weight it, train the head, fuse scores."""

import dataclasses
import math
import pathlib
from typing import Any

import jax
import numpy as np

from aosr import model, pools, recipes, references, scaling, weighting
from aosr.core import risks
from aosr.learning import batches, devices, networks, steps, training


@dataclasses.dataclass(frozen=True, eq=False)
class Job:
  """What a fit starts from.

  Attributes:
    settings: The parts.
    x: This process's training rows or images, in random order.
    labels: Their class indices.
    num_classes: C.
    seed: The source of all randomness.
    pool: Unlabelled rows like `x`, if any.
    work_dir: Where image training keeps checkpoints, if anywhere.
  """

  settings: recipes.Settings
  x: np.ndarray
  labels: np.ndarray
  num_classes: int
  seed: int
  pool: np.ndarray | None = None
  work_dir: pathlib.Path | None = None

  def key(self, stream: int) -> jax.Array:
    """Returns one of the job's independent keys, the same in all processes."""
    return jax.random.fold_in(jax.random.key(self.seed), stream)

  def rows(self) -> int:
    """Returns n, over all processes."""
    return int(devices.total(len(self.x)))

  def step_count(self, epochs: float) -> int:
    """Returns the number of steps in `epochs` passes over the known rows."""
    return math.ceil(epochs * self.rows() / self.settings.batch_size)

  def objective(self, gamma: float, **fields: Any) -> steps.Objective:
    """Returns the open-set objective of the settings."""
    return steps.Objective(
      learning_rate=float(self.settings.learning_rate),
      gamma=gamma,
      mu=float(self.settings.mu),
      feedback_gain=self.settings.feedback_gain,
      risk=recipes.lookup(self.settings.risk, recipes.RISKS),
      **fields,
    )

  def neighborhood(self, known: np.ndarray) -> references.Neighborhood:
    """Returns the probes and references among the scaled training rows."""
    limit = self.settings.max_references
    return references.Neighborhood.of(known, self.labels, self.num_classes, limit)


@dataclasses.dataclass(frozen=True, eq=False)
class Result:
  """A fitted model, the settings with the values that the data chose, and the pool."""

  model: model.Model
  settings: recipes.Settings
  pool: pools.Pool | None


def draw(sampler: Any, key: jax.Array, known: np.ndarray, count: int) -> np.ndarray:
  """Calls a sampler, with this process's own key, and checks what it returns."""
  rows = np.asarray(sampler(jax.random.fold_in(key, devices.process()), known, count))
  wanted = (count, *known.shape[1:])
  if rows.shape != wanted or not np.isfinite(rows).all():
    raise ValueError(f"sampler must return finite {wanted} values; got {rows.shape}.")
  return rows.astype(np.float32, copy=False)


def sample_of(x: np.ndarray) -> np.ndarray:
  """Returns the first rows of every process: enough for the scaling's statistics."""
  return devices.gather(x[: scaling.MAX_SAMPLE // devices.processes()])


def with_distances(
  job: Job,
  scorer: model.Scorer,
  neighborhood: references.Neighborhood,
  probes: np.ndarray,
  unknowns: np.ndarray | None = None,
) -> model.Scorer:
  """Gives a scorer its references and its fusion.

  Args:
    job: The fit.
    scorer: A scorer with logits only.
    neighborhood: The scaled training rows.
    probes: The scorer's inputs for the neighborhood's probes.
    unknowns: Scaled pool rows that are surely unknown.
  """
  final = references.choose_references(
    neighborhood.known, job.labels, job.num_classes, limit=job.settings.max_references
  )
  scorer = dataclasses.replace(scorer, references=neighborhood.references)
  if unknowns is not None:
    rows = unknowns[None, : job.settings.max_references // 4 + 1]
    pooled = references.from_rows(rows, pull=0)
    scorer = dataclasses.replace(scorer, unknowns=pooled)
  return dataclasses.replace(scorer.calibrated_on(probes), references=final)


def weigh_pool(
  job: Job,
  judge: model.Scorer,
  neighborhood: references.Neighborhood,
  probes: np.ndarray,
  rows: np.ndarray,
) -> pools.Pool:
  """Weights a pool, given the inputs of a scorer that trained on no probe."""
  judge = dataclasses.replace(judge, references=neighborhood.references)
  score = devices.RowMap(judge.calibrated_on(probes), 192)
  scores = score(np.concatenate([probes, rows]))[1].min(axis=1)
  features = rows[:, -neighborhood.known.shape[1] :]
  return pools.weigh(job.key(2), neighborhood, features, scores)


def with_defaults(job: Job) -> Job:
  """Fills in m and the epochs, which grow with n."""
  settings, n = job.settings, job.rows()
  usual_steps = 1200 + n / 50
  if settings.feedback_gain is not None:
    usual_steps = np.clip(27 * n / settings.batch_size, 4000, 50_000)
  settings = dataclasses.replace(
    settings,
    num_auxiliary=settings.num_auxiliary or int(np.clip(3 * n, 16_384, 240_000)),
    epochs=settings.epochs or float(usual_steps * settings.batch_size / n),
  )
  return dataclasses.replace(job, settings=settings)


def _train_head(
  job: Job,
  known: np.ndarray,
  labels: np.ndarray,
  auxiliary: np.ndarray,
  weights: weighting.Weights,
) -> model.Scorer:
  settings, outputs = job.settings, job.num_classes + 1
  total = job.step_count(settings.epochs or 1)
  objective = job.objective(
    weights.gamma,
    network=networks.Head(outputs, settings.head_widths),
    steps=total,
    plain_steps=0 if settings.feedback_gain is None else 2 * total // 27,
    loss=risks.cross_entropy,
  )
  size = settings.batch_size
  data = batches.Batches(known, labels, job.seed, auxiliary, weights.values, size, size)
  variables = training.train(objective, data, description="Training the head")
  return model.Scorer(outputs, settings.head_widths, variables)


def fit_features(job: Job) -> Result:
  """Runs every step of the recipe on `[n, d]` features."""
  job = with_defaults(job)
  settings = job.settings
  scale = scaling.fit_scaling(
    sample_of(job.x), sample_of(job.labels), kind=settings.scaling
  )
  known = scale(job.x)
  neighborhood = job.neighborhood(known)
  probes = known[neighborhood.probes]
  sampler = recipes.lookup(settings.sampler, recipes.FEATURE_SAMPLERS)
  count = -(-(settings.num_auxiliary or 1) // devices.processes())
  auxiliary = draw(sampler, job.key(0), known, count)
  weights = weighting.weigh(job.key(1), settings, neighborhood, auxiliary)

  pool = unknowns = None
  if job.pool is not None:
    rows = scale(job.pool)
    others = ~neighborhood.probes | neighborhood.probes.all()
    judge = _train_head(job, known[others], job.labels[others], auxiliary, weights)
    pool = weigh_pool(job, judge, neighborhood, probes, rows)
    auxiliary, weights = pools.join(auxiliary, weights, rows, pool)
    unknowns = pools.sure_unknowns(rows, pool)

  scorer = _train_head(job, known, job.labels, auxiliary, weights)
  if settings.scoring == "fused":
    scorer = with_distances(job, scorer, neighborhood, probes, unknowns)
  settings = dataclasses.replace(settings, tau=weights.tau, beta=weights.beta)
  return Result(model.Model(None, scale, scorer), settings, pool)
