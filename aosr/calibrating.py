"""Keeping some rows out of training, and calibrating a model on them."""

import dataclasses
from typing import Any

import jax
import numpy as np
import pandas as pd

from aosr import hosts
from aosr.detector import scaling
from aosr.detector.calibration import TIE_MARGIN, Calibration
from aosr.detector.confidence import Confidence
from aosr.detector.encoding import Encoding
from aosr.detector.gaps import Hollows
from aosr.detector.scorer import Model
from aosr.fitted import Fitted
from aosr.inputs import finding, holdout, own, sifting, twins
from aosr.planning import Plan, Rows
from aosr.training import running, settings


def split(plan: Plan) -> tuple[holdout.Split, int, str | None]:
  """Returns the rows' parts, the number of copies, and a sentence on related rows."""
  rows = dataclasses.replace(plan.rows, x=sifting.sketch(plan.rows.x))
  independent = plan.params["independent"]
  kept = np.arange(len(rows.labels))
  if not independent:
    kept = kept[
      ~twins.copies(np.random.default_rng([plan.seed, 1]), rows.x, rows.labels)
    ]
  # Added rows were chosen for being odd, so they never calibrate.
  usual, added = kept[kept < plan.given], kept[kept >= plan.given]
  if independent or rows.groups is not None:
    units = usual if rows.groups is None else rows.groups[usual]
    relatives = finding.Relatives.of_units(units)
  else:
    x = rows.x if len(usual) == len(rows.labels) else rows.x[usual]
    relatives = finding.find(x, rows.labels[usual])

  rng = np.random.default_rng(plan.seed)
  fraction = 0 if plan.held_out else plan.params["calibration_fraction"]
  parts = holdout.split(rng, rows.labels[usual], relatives, fraction, plan.rule)
  train, held = (usual[part] for part in parts)
  if len(added):
    train = rng.permutation(np.concatenate([train, added]))
  units = np.arange(len(rows.labels)) + len(rows.labels)
  units[usual] = relatives.units
  whole = None
  # The last runs are the most like later rows, and a head is quick to train again.
  if relatives.in_runs and len(held) and rows.x.ndim == 2:
    # Units that come in the same order give the same probes, and so the same scale.
    firsts = train[np.sort(np.unique(units[train], return_index=True)[1])]
    whole = pd.unique(np.concatenate([firsts, rng.permutation(kept)]))
  copies = len(rows.labels) - len(kept)
  said = finding.sentence(relatives, copies, len(rows.labels), bool(len(held)))
  return holdout.Split(train, held, units, relatives.in_runs, whole), copies, said


def measure(
  model: Model,
  rows: Rows,
  params: dict[str, Any],
  guarded: own.Guarded | None,
  classes: np.ndarray,
  units: np.ndarray | None = None,
) -> Calibration:
  """Scores all processes' calibration rows. With no `units`, they are the user's."""
  columns, outputs = running.collect(model, rows.x, lambda z, out: (z.columns, out))
  if guarded is not None:
    ours = outputs.best_known == rows.labels
    outputs = own.overrule(outputs, guarded.probabilities(rows.given, classes))
  if units is None:
    if guarded is not None and guarded.fingerprints is not None:
      guarded.fingerprints.check(columns)
      own.check_fresh(outputs.best_known == rows.labels, ours)
    units = np.arange(len(columns)) if rows.groups is None else rows.groups
    if rows.groups is None and not params["independent"]:
      units = finding.find(columns, rows.labels, made=False).units
  apart = units * hosts.count() + hosts.index()
  outputs, labels, apart = jax.tree.map(hosts.gather, (outputs, rows.labels, apart))
  chosen, confidence = settings.choices(params["scoring"]), None
  if guarded and len(labels) and ("fused" in chosen or "confidence" in chosen):
    confidence = Confidence.fit(outputs, chosen == ["confidence"], TIE_MARGIN)
  groups = None if rows.groups is None else len(np.unique(apart))
  return Calibration.fit(outputs, labels, apart, groups, confidence)


def _hollows(plan: Plan, model: Model, held: np.ndarray) -> Hollows | None:
  """Fits the correction for gaps and blank texts, if the inputs can have them."""
  schema, x, no_text = plan.schema, plan.rows.x, None
  sizes = [column.size for column in schema.columns or ()]
  if schema.kind == "text" and plan.encoder is not None:
    blank = np.array([("", [])], [("text", object), ("columns", float, (0,))])
    no_text = plan.encoder.encode(blank).features[0]
  elif not schema.keeps_gaps:
    return None

  def score(features: np.ndarray) -> np.ndarray:
    return model(Encoding(features))[1].class_scores.min(axis=1)

  rows = scaling.spread_sample(x), held
  return Hollows.fit(*rows, sizes, no_text, score if schema.keeps_gaps else None)


def calibrated(
  plan: Plan, split: holdout.Split, model: Model, guarded: own.Guarded | None
) -> tuple[Model, Calibration]:
  """Returns the model with its correction for gaps, and its calibration."""
  held = plan.held_out or plan.rows.take(split.held)
  model = dataclasses.replace(model, hollows=_hollows(plan, model, held.x))
  units = None if plan.held_out else split.units[split.held]
  return model, measure(model, held, plan.params, guarded, plan.classes, units)


def taken_over(first: Fitted, whole: Fitted) -> Fitted:
  """Gives a model of all the rows what the first fit's held-out rows measured."""
  detector, hollows = whole.model.detector, whole.model.hollows
  # The probes are few runs, so a scale from other ones would move the threshold.
  terms = list(detector.terms)
  for place, earlier in enumerate(first.model.detector.terms[: len(terms)]):
    terms[place] = dataclasses.replace(terms[place], scale=earlier.scale)
  detector = dataclasses.replace(detector, terms=terms)
  if hollows and first.model.hollows:
    hollows = dataclasses.replace(hollows, knots=first.model.hollows.knots)
  model = Model(whole.model.classifier, detector, hollows)
  calibration = first.calibration.handed_on(first.rule)
  return dataclasses.replace(whole, model=model, calibration=calibration)
