"""The recipe, for every kind of input. `docs/method.md` explains its steps."""

import dataclasses
from typing import Any

import jax
import numpy as np

from aosr.model import scoring, terms
from aosr.model.distances import References
from aosr.parallel import hosts
from aosr.parallel import scoring as on_devices
from aosr.recipe import (
  fine_tuning,
  head_learning,
  jobs,
  learners,
  neighbors,
  pools,
  scaling,
  weighting,
)
from aosr.recipe.settings import Settings

_HIDDEN_WIDTH = 16
_CLEAR_LEAD, _MEANS_WEIGHT_IF_LEADING = 0.1, 10.0


@dataclasses.dataclass(frozen=True, eq=False)
class Result:
  """A fitted model, the settings with the values that were measured, and the pool."""

  model: scoring.Model
  settings: Settings
  pool: pools.Pool | None


def fit(job: jobs.Job) -> Result:
  """Scales, draws T, weights it, trains on the risk, and builds the score."""
  job = fine_tuning.with_encoder(job)
  settings = job.settings
  learner: learners.Learner
  learner = (
    fine_tuning.FineTuner if settings.fine_tune else head_learning.HeadLearner
  )(job)

  auxiliary = learner.draw(hosts.share(settings.num_auxiliary))
  embedded = learner.embed(auxiliary).features
  weights = weighting.weigh(
    job.key("weighting"), settings, learner.neighborhood, embedded
  )

  pool = unknowns = None
  if job.pool is not None:
    rows = learner.rows(job.pool)
    pool = _weigh_pool(job, learner, learner.judge(auxiliary, weights), rows)
    auxiliary, weights = pools.join(auxiliary, weights, rows, pool)
    unknowns = pools.sure_unknowns(rows, pool, settings.max_references)

  stage = learner.train(auxiliary, weights)

  if settings.scoring == "head":
    scorer = dataclasses.replace(stage.model.scorer, terms=settings.score_terms())
  else:
    chosen = settings.score_terms()
    if unknowns is not None:
      chosen += (pools.term(learner.embed(unknowns, stage).features, chosen),)
    # Once the probes have done their job, they may be references too.
    scorer = _with_references(job, stage, _scorer(job, stage, chosen), np.True_)

  settings = dataclasses.replace(settings, tau=weights.tau, beta=weights.beta)
  return Result(dataclasses.replace(stage.model, scorer=scorer), settings, pool)


def _with_references(
  job: jobs.Job, stage: learners.Stage, scorer: scoring.Scorer, among: Any
) -> scoring.Scorer:
  """Gives a scorer references in each of its spaces, from the marked training rows."""
  near, limit = stage.neighborhood, job.settings.max_references
  rows = np.flatnonzero(np.broadcast_to(among, len(near.labels)))
  rows = rows[neighbors.leading(near.labels[rows], job.num_classes, limit)]

  def keep(points: np.ndarray) -> References:
    return neighbors.keep(points, near.labels[rows], job.num_classes, limit)

  def space(vectors: np.ndarray, projection: Any) -> scoring.Space:
    return scoring.Space(projection, keep(vectors @ projection))

  scorer = dataclasses.replace(scorer, references=keep(near.known[rows]))
  if scorer.coding is None or scorer.head is None or stage.columns is None:
    return scorer
  codes = scorer.coding(stage.columns[rows])
  layer = scorer.head.describe(codes)[1]
  # The probes are scored in the same directions as later rows will be.
  directions = scorer.hidden.projection if scorer.hidden else _widest(layer)
  coded, hidden = space(codes, stage.projection), space(layer, directions)
  return dataclasses.replace(scorer, coded=coded, hidden=hidden)


def _widest(layer: np.ndarray) -> np.ndarray:
  return scaling.principal(hosts.gather(layer), _HIDDEN_WIDTH)[1]


def _scorer(
  job: jobs.Job, stage: learners.Stage, chosen: tuple[terms.Term, ...]
) -> scoring.Scorer:
  """Fits the terms on the rows that are no probes, and standardises them on those."""
  near = stage.neighborhood
  scorer = _with_references(
    job, stage, stage.model.scorer, ~near.probes | near.probes.all()
  )
  evidence = scorer.evidence(stage.probes)  # So few rows are not worth compiling for.

  def fitted(term: terms.Term) -> terms.Term:
    if term.fit is not None:
      term = dataclasses.replace(term, state=term.fit(*near.others()))
    values = np.asarray(term.function(evidence, **term.state))
    return term.standardized(hosts.gather(values))

  return dataclasses.replace(
    scorer, terms=tuple(map(fitted, chosen)), means_weight=_means_weight(scorer, stage)
  )


def _means_weight(scorer: scoring.Scorer, stage: learners.Stage) -> float:
  """Trusts the class means if they name the probes far better than single rows do.

  That is a sign of wrong labels, which the head will have learnt by heart.
  """
  if scorer.coding is None or scorer.coded is None:
    return 1.0
  near, references = stage.neighborhood, scorer.coded.references
  points = scorer.coded.points(scorer.coding(stage.probes.columns))
  by_means, by_rows = (
    hosts.gather(distances(points).argmin(axis=1) == near.labels[near.probes]).mean()
    for distances in (references.to_means, references.to_rows)
  )
  return _MEANS_WEIGHT_IF_LEADING if by_means > by_rows + _CLEAR_LEAD else 1.0


def _weigh_pool(
  job: jobs.Job, learner: learners.Learner, judge: learners.Stage, rows: np.ndarray
) -> pools.Pool:
  """Weights a pool by how the judge's fused score of it differs from the probes'."""
  fused = dataclasses.replace(job.settings, scoring="fused").score_terms()
  embedded = learner.embed(rows, judge)
  both = jax.tree.map(lambda *parts: np.concatenate(parts), judge.probes, embedded)
  scores = on_devices.outputs(_scorer(job, judge, fused), both).class_scores.min(axis=1)
  return pools.weigh(judge.neighborhood, embedded.features, scores)
