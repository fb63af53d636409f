"""A fit, for every kind of input. `docs/method.md` explains its steps."""

import dataclasses
import pathlib
import warnings
from typing import Any

import numpy as np

from aosr import calibrating, hosts
from aosr.detector import blending, promise, scaling
from aosr.detector.references import References
from aosr.detector.sample import Sample
from aosr.detector.scorer import Model
from aosr.detector.scoring import Detector
from aosr.fitted import Examples, Fitted
from aosr.inputs import digests, own, sifting
from aosr.inputs.fingerprints import Fingerprints
from aosr.inputs.holdout import Split
from aosr.networks.joined import TextAndColumns
from aosr.planning import Plan
from aosr.training import (
  fine_tuning,
  head_learning,
  jobs,
  learners,
  pools,
  running,
  text_tuning,
  weighting,
)

_RARE = 0.05


def fit(plan: Plan) -> Fitted:
  """Encodes the inputs, splits them, and fits a model with its calibration."""
  unencoded, plan = plan, plan.encoded()
  split, copies, said = calibrating.split(plan)
  if said:
    warnings.warn(said, stacklevel=3)
  held = plan.held_out.labels if plan.held_out else plan.rows.labels[split.held]
  promise.check_counts(plan.rule, plan.classes, counts(held, plan.classes))
  if plan.schema.kind == "text" and plan.params["encoder_epochs"]:
    plan = _with_tuned_encoder(unencoded, plan, split)
  first, *again = [fit_split(plan, stage) for stage in split.stages()]
  fitted = calibrating.taken_over(first, *again) if again else first
  promise.check_groups(plan.rule, fitted.calibration)
  promise.check_accuracy(fitted.calibration)
  reports = fitted.reports | {"copies": copies, "related": said}
  return dataclasses.replace(fitted, reports=reports)


def counts(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
  """Returns the rows of each class, over all processes."""
  return np.bincount(hosts.gather(labels), minlength=len(classes))


def job_of(plan: Plan, split: Split) -> jobs.Job:
  """Returns the training rows, with the settings that suit their number."""
  rows, work_dir = plan.rows.take(split.train), plan.params["work_dir"]
  if work_dir:
    pathlib.Path(work_dir).mkdir(parents=True, exist_ok=True)
  return jobs.Job(
    plan.resolved(len(split.train)),
    rows.x,
    rows.labels,
    split.units[split.train],
    split.train,
    len(plan.classes),
    plan.seed,
    plan.pool,
    work_dir and pathlib.Path(work_dir),
    plan.schema.keeps_gaps,
    plan.params["keep_rows"],
    plan.unknown,
  )


def _with_tuned_encoder(unencoded: Plan, plan: Plan, split: Split) -> Plan:
  """Tunes a text encoder, but on no row that stands in for new ones, and encodes."""
  stages = [job_of(plan, stage) for stage in split.stages()]
  probes = np.concatenate([job.positions[job.probes] for job in stages])
  train = split.train[~np.isin(split.train, probes)]
  job = job_of(plan, dataclasses.replace(split, train=train))
  assert isinstance(plan.encoder, TextAndColumns)
  texts = unencoded.rows.x["text"][train]
  encoder = TextAndColumns(text_tuning.tuned(job, plan.encoder.sentences, texts))
  with warnings.catch_warnings(action="ignore"):  # The first encoding gave them.
    return dataclasses.replace(unencoded, encoder=encoder).encoded()


def fit_split(plan: Plan, split: Split) -> Fitted:
  """Fits a classifier, fits the detector on what it gives, and calibrates the two."""
  plan = _without_unseen_categories(_sifted(plan, split.train), split.train)
  job = fine_tuning.with_encoder(job_of(plan, split))
  stage, weights, pool = _classifier(job)
  terms = job.settings.score_terms(split.in_runs, plan.schema)
  model = Model(stage.classifier, _detector(job, stage, pool, terms))
  prints = Fingerprints.fit(stage.sample.rows.columns, len(split.train))
  if plan.held_out and not plan.params["independent"]:
    prints.check(
      model.classifier.scale(model.classifier.encode(plan.held_out.x)).columns
    )
  guarded = _guarded(plan, split.train, prints)
  model, calibration = calibrating.calibrated(plan, split, model, guarded)

  if plan.encoder is not None:  # So far, its features have stood for the inputs.
    classifier = dataclasses.replace(model.classifier, encoder=plan.encoder)
    model = dataclasses.replace(model, classifier=classifier)
  measured = dataclasses.replace(job.settings, tau=weights.tau, beta=weights.beta)
  run = {"recipe": plan.params["recipe"], "seed": plan.seed}
  reports = {
    "settings": run | measured.describe(),
    "metadata": {},
    "class_counts": counts(plan.rows.labels, plan.classes),
    "pool_weights": pool and pool.weights,
    "pool_unknown_share": pool and pool.unknown_share,
    "copies": 0,
    "related": None,
  }
  examples = _examples(plan, stage.sample, model.detector.references)
  parts = plan.params, plan.schema, model, calibration
  return Fitted(*parts, plan.classes, plan.unknown_label, examples, reports, guarded)


def _detector(
  job: jobs.Job, stage: learners.Stage, pool: pools.Pool | None, terms: Any
) -> Detector:
  classifier, sample = stage
  if job.settings.scoring == "head":
    return Detector(terms)
  limit, found = job.settings.max_references, []
  if pool is not None:
    found.append(pools.sure_unknowns(job.pool, pool, limit))
  if job.unknown is not None:
    found.append(hosts.gather(np.asarray(scaling.spread_sample(job.unknown, limit))))
  scaled = [
    classifier.scale(classifier.encode(x)).features for x in found if x is not None
  ]
  unknowns = np.concatenate(scaled) if scaled else None
  name = "pool" if job.unknown is None else "unknowns"
  return Detector.fit(sample, terms, unknowns, name).with_probes(sample)


def _guarded(plan: Plan, train: np.ndarray, prints: Fingerprints) -> own.Guarded | None:
  """Trains the user's classifier, unless it is trained, on rows in the file's order."""
  classifier, prefix = plan.params["classifier"], plan.params["probabilities"]
  if classifier is None and prefix is None:
    return None
  if classifier is not None and not own.is_trained(classifier):
    rows = plan.rows.take(np.sort(train))
    classifier = own.trained(classifier, rows.given, rows.labels, plan.classes)
  return own.Guarded(classifier, prefix, prints)


def _sifted(plan: Plan, train: np.ndarray) -> Plan:
  """Narrows a wide matrix. Like new rows, calibration rows have no say in how."""
  if plan.schema.digest is None:
    return plan
  x = plan.rows.x
  schema, kept = sifting.sifted(plan.schema, x, train, plan.rows.labels[train])
  plan = plan.mapped(lambda m: digests.encode(schema, m, train if m is x else None))
  return dataclasses.replace(plan, schema=kept)


def _without_unseen_categories(plan: Plan, train: np.ndarray) -> Plan:
  """Forgets the categories that only calibration rows have, as new rows will find."""
  if not any(column.categories for column in plan.schema.columns or ()):
    return plan
  schema, kept = plan.schema.narrowed((plan.rows.x == 1)[train].any(axis=0))
  narrower = plan if kept.all() else plan.mapped(lambda x: x[:, kept])
  return dataclasses.replace(narrower, schema=schema)


def _classifier(job: jobs.Job) -> tuple[learners.Stage, weighting.Weights, Any]:
  """Draws T, weights it, adds the pool, and trains on the risk."""
  kind = fine_tuning.FineTuner if job.settings.fine_tune else head_learning.HeadLearner
  learner: learners.Learner = kind(job)
  auxiliary = learner.draw(hosts.share(job.settings.num_auxiliary))
  spaces = learner.sample, learner.known, learner.embed(auxiliary)
  weights, pool = weighting.weigh(job.key("weighting"), job.settings, *spaces), None
  if job.pool is not None:
    pool = _weigh_pool(job, learner.judge(auxiliary, weights))
    auxiliary, weights = pools.join(
      auxiliary, weights, learner.rows(job.pool), pool.weights
    )
  if job.unknown is not None:
    rows = learner.rows(job.unknown)
    auxiliary, weights = pools.join(auxiliary, weights, rows, np.ones(len(rows)))
  return learner.train(auxiliary, weights), weights, pool


def _weigh_pool(job: jobs.Job, judge: learners.Stage) -> pools.Pool:
  """Weights a pool by how the judge's fused score of it differs from the probes'."""
  classifier, sample = judge
  fused = dataclasses.replace(job.settings, scoring="fused").score_terms()
  model = Model(classifier, Detector.fit(sample, fused))
  rows, pooled = running.collect(model, job.pool, lambda z, out: (z.features, out))
  probes = model.detector(sample.rows.take(sample.probes))
  scores = np.concatenate([probes.class_scores, pooled.class_scores]).min(axis=1)
  return pools.weigh(sample, rows, scores)


def _examples(plan: Plan, sample: Sample, kept: References | None) -> Examples | None:
  """Finds each reference's nearest row. Across processes, a position is local."""
  if kept is None:
    return None
  chosen, nearest = sample.chosen(with_probes=True), []
  for label in range(sample.num_classes):
    own = chosen[sample.labels[chosen] == label]
    apart = blending.squared_distances(kept.rows(label), sample.rows.features[own])
    nearest.append(own if sample.keeps_rows else own[apart.argmin(axis=1)])
  rows = sample.positions[np.concatenate(nearest)]
  if hosts.count() > 1:
    return Examples(rows)
  names = None if plan.names is None else [str(plan.names[row]) for row in rows]
  ranges = None
  if not sample.keeps_rows and plan.schema.has_fields:
    classes = (chosen[sample.labels[chosen] == c] for c in range(sample.num_classes))
    ranges = np.stack([_central(plan.rows.x[sample.positions[own]]) for own in classes])
  return Examples(plan.positions[rows], names, ranges)


def _central(x: np.ndarray) -> np.ndarray:
  """Returns each column's 5% and 95% values, but never one of its outermost two."""
  last = np.sum(~np.isnan(x), axis=0) - 1
  inset = np.minimum(np.maximum(np.round(_RARE * last), 2), last // 2).astype(int)
  return np.take_along_axis(np.sort(x, axis=0), np.stack([inset, last - inset]), axis=0)
