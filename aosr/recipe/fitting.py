"""The recipe, for every kind of input. `docs/method.md` explains its steps."""

import dataclasses

import jax
import numpy as np

from aosr.model import scoring, terms
from aosr.parallel import hosts
from aosr.parallel import scoring as on_devices
from aosr.recipe import fine_tuning, jobs, learners, neighbors, pools, weighting
from aosr.recipe.settings import Settings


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
  learner = (fine_tuning.FineTuner if settings.fine_tune else learners.HeadLearner)(job)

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
      chosen += (pools.term(learner.embed(unknowns, stage).features),)
    scorer = _scorer(stage, chosen)
    # The probes have done their job, and may now be references too.
    known, labels = stage.neighborhood.known, stage.neighborhood.labels
    final = neighbors.keep(known, labels, job.num_classes, settings.max_references)
    scorer = dataclasses.replace(scorer, references=final)

  settings = dataclasses.replace(settings, tau=weights.tau, beta=weights.beta)
  return Result(dataclasses.replace(stage.model, scorer=scorer), settings, pool)


def _scorer(stage: learners.Stage, chosen: tuple[terms.Term, ...]) -> scoring.Scorer:
  """Fits the terms on the rows that are no probes, and standardises them on those."""
  near = stage.neighborhood

  def with_state(term: terms.Term) -> terms.Term:
    if term.fit is None:
      return term
    return dataclasses.replace(term, state=term.fit(*near.others()))

  unscaled = tuple(map(with_state, chosen))
  scorer = scoring.Scorer(stage.model.scorer.head, near.references, unscaled)
  values = map(hosts.gather, on_devices.term_values(scorer, stage.probes))
  return dataclasses.replace(
    scorer, terms=tuple(map(terms.Term.standardized, unscaled, values))
  )


def _weigh_pool(
  job: jobs.Job, learner: learners.Learner, judge: learners.Stage, rows: np.ndarray
) -> pools.Pool:
  """Weights a pool by how the judge's fused score of it differs from the probes'."""
  fused = dataclasses.replace(job.settings, scoring="fused").score_terms()
  embedded = learner.embed(rows, judge)
  both = jax.tree.map(lambda *parts: np.concatenate(parts), judge.probes, embedded)
  scores = on_devices.outputs(_scorer(judge, fused), both).class_scores.min(axis=1)
  return pools.weigh(job.key("pool"), judge.neighborhood, embedded.features, scores)
