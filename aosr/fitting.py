"""A fit, for every kind of input. `docs/method.md` explains its steps."""

import warnings
from typing import Any

import jax
import numpy as np

from aosr import batching, hosts, recipes
from aosr.detector import promise, references
from aosr.detector.calibration import TIE_MARGIN, Calibration
from aosr.detector.confidence import Confidence
from aosr.fitted import Examples, Fitted
from aosr.inputs import finding, guard, splits
from aosr.inputs.arguments import Problem
from aosr.inputs.dataset import Dataset
from aosr.inputs.duplicates import Fingerprints
from aosr.storage import work_folders
from aosr.training import fine_tuning, jobs, learning

_RARE = 0.05
_LEAST_FOR_RANGES = 5
_PROBE_ROWS = 32
_PRINTED_ROWS = 20_000


def fit(problem: Problem, params: dict[str, Any]) -> Fitted:
  """Fits a model, and warns where its promise is weak."""
  fitted = fit_split(problem, params, split_rows(problem))
  fitted.check_counts()
  promise.check_resolution(fitted.rule, fitted.calibration)
  promise.check_accuracy(fitted.calibration)
  return fitted


def fit_split(problem: Problem, params: dict[str, Any], split: splits.Split) -> Fitted:
  """Trains a model on some rows, and calibrates it on rows that are new to it."""
  job = job_of(problem, split)
  if problem.recipe.fine_tune:
    learnt = fine_tuning.learn(job)
  else:
    learnt = learning.learn(job, calibrates=split.by_folds)
  fitted = _assembled(problem, params, split, learnt)
  if learnt.held is not None:
    # Across processes, places are local, and only roughly in the order of the file.
    positions = problem.positions.take(learnt.held.positions, mode="clip")
    held = learnt.held._replace(positions=positions)
    calibration = _calibration(fitted, held, problem.data, out_of_fold=True)
  elif problem.held_out is not None:
    calibration = calibrate(fitted, problem.held_out, _fingerprints(job, fitted))
  else:
    data, rows = problem.data.take(split.held), problem.rows[split.held]
    facts = split.units[split.held], problem.positions[split.held]
    calibration = measure(fitted, data, rows, *facts)
  return fitted.replace(calibration=calibration)


def split_rows(problem: Problem) -> splits.Split:
  """Finds the related rows, and warns if the user may have to act."""
  data, points = problem.data, problem.kind.sketch(problem.rows)
  holds_out = problem.held_out is None
  split = splits.split(
    points, data.y, data.groups, problem.given, problem.recipe, holds_out
  )
  if split.said and split.needs_attention:
    warnings.warn(split.said, stacklevel=4)
  return split


def counts(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
  """Returns the rows of each class, over all processes."""
  return np.bincount(hosts.gather(labels), minlength=len(classes))


def job_of(problem: Problem, split: splits.Split) -> jobs.Job:
  """Returns the training rows, with the recipe that suits their number."""
  train, rows = split.train, int(hosts.total(len(split.train)))
  return jobs.Job(
    work_folders.resumed(problem.recipe.sized(rows), rows),
    problem.kind,
    problem.rows[train],
    problem.data.y[train],
    split.units[train],
    train,
    split.folds[train],
    len(problem.classes),
    rows,
    split.in_runs,
    problem.pool,
    problem.unknown,
  )


def _assembled(
  problem: Problem, params: dict[str, Any], split: splits.Split, learnt: learning.Learnt
) -> Fitted:
  """Returns the fit, with its reports and the user's classifier, but no calibration."""
  job, weights, pool = learnt.whole.job, learnt.weights, learnt.pool
  recipe = job.recipe.replace(tau=weights.tau, beta=weights.beta)
  run = {"recipe": recipe.name, "seed": recipe.seed, "ridge": learnt.ridge}
  missing = None
  if job.kind.keeps_missing:
    missing = np.isnan(job.kind.cells(problem.rows[:_PRINTED_ROWS])).mean(axis=0)
  reports = {
    "settings": run | recipe.describe(),
    "metadata": {},
    "class_counts": counts(problem.data.y, problem.classes),
    "pool_weights": pool and pool.weights,
    "pool_unknown_share": pool and pool.unknown_share,
    "copies": split.copies,
    "related": split.said,
    "missing_shares": missing,
  }
  parts = params, job.kind, learnt.model, Calibration(np.empty(0), [], None)
  labels = problem.classes, problem.unknown_label
  examples = _examples(problem, learnt)
  fitted = Fitted(*parts, *labels, examples, reports, holds_rows=recipe.keep_rows)
  if problem.guard is None:
    return fitted
  return fitted.replace(guard=_guard(problem, split, job, fitted))


def _fingerprints(job: jobs.Job, fitted: Fitted) -> Fingerprints | None:
  if job.recipe.independent and fitted.guard is None:
    return None
  rows = fitted.model.scaling.scaled(fitted.kind.encode(job.x[:_PRINTED_ROWS]))
  return Fingerprints.fit(rows.columns, len(job.x))


def _guard(
  problem: Problem, split: splits.Split, job: jobs.Job, fitted: Fitted
) -> guard.Guard:
  """Trains the user's classifier, unless it is frozen, on rows in the file's order."""
  assert problem.guard is not None
  own, classes = problem.guard, problem.classes
  if own.places is None:
    train = problem.data.take(np.sort(split.train))
    held = problem.held_out or problem.data.take(split.held)
    own = own.trained(train.x, train.y, classes).confirmed(held.x, held.y, classes)
  if own.classifier is not None:
    kept, scaling = fitted.model.detector.references, fitted.model.scaling
    points = kept.rows() if kept else np.zeros((1, scaling.width), np.float32)
    # Good classifiers agree within the classes, and differ between them.
    ends = np.random.default_rng(0).choice(points, (2, _PROBE_ROWS))
    own = own.probed(fitted.kind, scaling.invert(ends.mean(axis=0)), classes)
  prints = _fingerprints(job, fitted.replace(guard=own))
  return own.replace(fingerprints=prints)


def calibrate(
  fitted: Fitted, data: Dataset, prints: Fingerprints | None = None
) -> Calibration:
  """Calibrates on the user's own rows, which `prints` shows not to be training rows."""
  kind, alone = fitted.kind, fitted.replace(guard=None)
  rows = kind.embed(kind.check(kind.grouped(data.x, data.groups)))
  columns, ours = alone.collect(
    data.x, lambda z, out: (z.columns, out.best_known), rows
  )
  prints = fitted.guard.fingerprints if fitted.guard else prints
  if prints is not None:
    prints.check(columns)
  if fitted.guard is not None:
    theirs = fitted.guard.ask(data.x, fitted.classes).best
    guard.check_fresh(theirs == data.y, ours == data.y)
  units = np.arange(len(data)) if data.groups is None else data.groups
  if data.groups is None and not fitted.params["independent"]:
    units = finding.find(columns, data.y, made=False).units
  return measure(fitted, data, rows, units, np.arange(len(data)))


def measure(
  fitted: Fitted, data: Dataset, rows: Any, units: np.ndarray, positions: np.ndarray
) -> Calibration:
  """Scores all processes' calibration rows, given as `data` and checked `rows`."""
  units = units * hosts.count() + hosts.index()
  local = jobs.Sample(fitted.collect(data.x, rows=rows), data.y, units, positions)
  return _calibration(fitted, jax.tree.map(hosts.gather, local), data)


def _calibration(
  fitted: Fitted, held: jobs.Sample, data: Dataset, out_of_fold: bool = False
) -> Calibration:
  outputs, labels, units, positions = held
  chosen, confidence = recipes.choices(fitted.params["scoring"]), None
  if fitted.guard and len(labels) and ("fused" in chosen or "confidence" in chosen):
    confidence = Confidence.fit(outputs, chosen == ["confidence"], TIE_MARGIN)
  return Calibration.fit(
    outputs,
    labels,
    units,
    positions=positions,
    window=fitted.kind.window,
    groups=None if data.groups is None else len(np.unique(units)),
    confidence=confidence,
    rare_below=fitted.rule.rows_needed,
    out_of_fold=out_of_fold,
  )


def _examples(problem: Problem, learnt: learning.Learnt) -> Examples | None:
  """Finds each reference's nearest row. Across processes, a position is local."""
  kept, kind = learnt.model.detector.references, learnt.whole.job.kind
  if kept is None:
    return None
  scaled, labels, _, positions = learnt.whole.sample
  classes, nearest = batching.members(labels), []
  for label, own in enumerate(classes):
    squares = references.squared_distances(kept.rows(label), scaled.features[own])
    nearest.append(own[squares.argmin(axis=1)])
  rows = positions[np.concatenate(nearest)]
  if hosts.count() > 1:
    return Examples(rows)
  names = kind.texts(problem.rows) if problem.data.ids is None else problem.data.ids
  ranges = None
  if kind.columns and not problem.recipe.keep_rows:
    cells = (kind.cells(problem.rows[positions[own]]) for own in classes)
    ranges = np.stack(list(map(_central, cells)))
  called = None if names is None else [str(names[row]) for row in rows]
  return Examples(problem.positions[rows], called, ranges)


def _central(x: np.ndarray) -> np.ndarray:
  """Returns each column's 5% and 95% values, but never one of its outermost two."""
  last = np.sum(~np.isnan(x), axis=0) - 1
  inset = np.minimum(np.maximum(np.round(_RARE * last), 2), last // 2).astype(int)
  ends = np.take_along_axis(np.sort(x, axis=0), np.stack([inset, last - inset]), axis=0)
  return np.where(last + 1 < _LEAST_FOR_RANGES, np.nan, ends)
