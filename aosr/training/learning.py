"""Cross-fitting: what a model needs to know of new rows, it learns out of fold."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn import tree

from aosr import hosts
from aosr.detector import model as model_lib
from aosr.detector import scaling, terms
from aosr.detector.calibration import FOLDS, odd_block
from aosr.detector.encoding import Encoding, Outputs
from aosr.detector.missing import Correction
from aosr.detector.model import Model
from aosr.detector.scoring import Detector
from aosr.networks import registry
from aosr.training import closed_form, jobs, pools, weighting
from aosr.training.folds import Fold

_MOST_HELD = 2000  # Of one fold.
_TRIAL_ROWS = 4096  # That a fold trains on, where it only helps to choose.
_LARGE_ROWS, _TREE_COLUMNS = 3000, 128


class Scored(NamedTuple):
  """Rows that were new to a model: its outputs, and their facts as a `Job` has them."""

  outputs: Outputs
  labels: np.ndarray
  units: np.ndarray
  positions: np.ndarray


class Learnt(NamedTuple):
  """A trained model, and what else its training found.

  Attributes:
    job: With the kind of input and the recipe as they were fitted.
    model: From that kind's features to scores.
    sample: The scaled rows that its references are made of.
    weights: Of T.
    pool: The weights of the unlabelled rows, if any.
    held: The rows that were scored out of fold.
    ridge: Of a closed-form head.
  """

  job: jobs.Job
  model: Model
  sample: jobs.Sample
  weights: weighting.Weights
  pool: pools.Pool | None
  held: Scored | None = None
  ridge: float | None = None


class _Held(NamedTuple):
  """A fit without one fold, and that fold's rows: as features, scaled, and by place."""

  fold: Fold
  raw: jobs.Sample
  rows: Encoding
  places: np.ndarray


def _without(job: jobs.Job, fold: int, most: int | None) -> _Held:
  train, held = job.split(fold)
  if most is not None:
    train = np.sort(train[_leading(job, train, most)])
  if not hosts.total(len(held)):  # No row can be spared, so all stand in for new ones.
    held = train
  fitted, held = Fold(job.take(train)), held[: hosts.share(_MOST_HELD)]
  raw = job.gather(fitted.job.kind.encode, held)
  scaled = Model(fitted.scaling, fitted.detector).scale(raw.rows)
  return _Held(fitted, raw, scaled, held)


def _leading(job: jobs.Job, rows: np.ndarray, most: int) -> np.ndarray:
  """Returns the places of about `most` of the rows, among which is every class."""
  firsts = np.unique(job.labels[rows], return_index=True)[1]
  return np.union1d(firsts, np.arange(min(hosts.share(most), len(rows))))


def _folds(job: jobs.Job, wanted: float = np.inf) -> list[int]:
  """Returns folds that have rows, until they hold the `wanted` number."""
  sizes = np.bincount(hosts.gather(job.folds[:, 0]) + 1, minlength=FOLDS + 1)[1:]
  before = np.cumsum(sizes) - sizes
  return np.flatnonzero((sizes > 0) & (before < wanted)).tolist() or [FOLDS]


def _evidence(detector: Detector, rows: Encoding) -> terms.Evidence:
  return terms.Evidence(*model_lib.in_blocks(lambda z: detector.evidence(z)[0], rows))


def _fit_folds(job: jobs.Job, calibrates: bool) -> list[_Held]:
  """Fits all the folds if they are to calibrate, and otherwise as little as will do."""
  if calibrates:
    return [_without(job, fold, None) for fold in _folds(job)]
  if not job.recipe.closed_form:
    return [_without(job, _folds(job)[0], None)]
  most = _TRIAL_ROWS if job.pool is None else None
  return [_without(job, fold, most) for fold in _folds(job, jobs.MOST_PROBES)]


def _enough(parts: list[_Held]) -> list[_Held]:
  """Returns the first folds, which hold enough rows to choose by."""
  totals = np.cumsum([len(part.raw.labels) for part in parts])
  return parts[: np.searchsorted(totals, jobs.MOST_PROBES) + 1]


def _choose(parts: list[_Held]) -> tuple[list[_Held], bool, float, int]:
  """Returns the folds with the better metric, whether that whitens, and the best ridge.

  Last is the most rows that the kernel named rightly, among the folds that chose.
  """
  errors, right = np.zeros((2, len(closed_form.RIDGES))), np.zeros(2, int)
  tried: list[list[Fold]] = [[], []]
  for fold, raw, rows, _ in _enough(parts):
    for whitens in (0, 1):
      tried[whitens].append(fold.with_metric(bool(whitens)))
      no_t = rows.columns[:1], np.zeros(1)
      heads = tried[whitens][-1].kernels(*no_t, closed_form.RIDGES)
      outputs = [_evidence(head, rows).outputs for head in heads]
      errors[whitens] += [
        closed_form.squared_errors(o, raw.labels).sum() for o in outputs
      ]
      right[whitens] += np.sum(outputs[0][:, :-1].argmax(axis=1) == raw.labels)
  whitens, ridge = divmod(int(errors.argmin()), len(closed_form.RIDGES))
  rest = (part.fold.with_metric(bool(whitens)) for part in parts[len(tried[0]) :])
  chosen = [
    p._replace(fold=f) for p, f in zip(parts, [*tried[whitens], *rest], strict=True)
  ]
  return chosen, bool(whitens), closed_form.RIDGES[ridge], int(right.max())


def _needs_network(job: jobs.Job, parts: list[_Held], right: int) -> bool:
  """Says whether a large table has finer structure than its references can follow.

  The sign is a single decision tree that names more new rows than the kernel's `right`.
  """
  is_narrow = parts[0].rows.columns.shape[1] <= _TREE_COLUMNS
  if job.all_rows < _LARGE_ROWS or job.in_runs or not is_narrow:
    return False
  for fold, raw, rows, _ in _enough(parts):
    single = tree.DecisionTreeClassifier(random_state=0)
    single.fit(fold.sample.rows.columns, fold.sample.labels)
    right -= int(np.sum(single.predict(rows.columns) == raw.labels))
  return right < 0


def standardised(
  chosen: Sequence[terms.Term], evidence: Sequence[terms.Evidence]
) -> list[terms.Term]:
  """Fits the terms on what the folds have made of rows that are new to them."""
  return [t.fit(np.concatenate([t.least(rows) for rows in evidence])) for t in chosen]


def score_terms(job: jobs.Job, has_unknowns: bool) -> list[terms.Term]:
  """Returns the recipe's terms, with those for unknown rows and for patches."""
  chosen = job.recipe.terms(job.kind)
  if has_unknowns:
    chosen = terms.with_unknowns(chosen, "pool" if job.unknown is None else "unknowns")
  return terms.with_patches(chosen, job.num_classes) if job.kind.has_patches else chosen


def judged(
  job: jobs.Job, judges: list[Detector], held: list[Encoding], pool: list[Encoding]
) -> np.ndarray:
  """Returns the class scores of the judges' held rows, and then of their pool rows."""
  fused = dataclasses.replace(job.recipe, scoring="fused").terms(job.kind)
  evidence = [_evidence(*pair) for pair in zip(2 * judges, held + pool, strict=True)]
  fused = standardised(fused, evidence[: len(held)])
  return np.concatenate([terms.fuse(fused, each) for each in evidence])


def _weigh_pool(whole: Fold, parts: list[_Held], judges: list[Detector]) -> pools.Pool:
  """Weights a pool by how its scores differ from those of out-of-fold rows."""
  job, folds = whole.job, [part.fold for part in parts]
  shares = np.array_split(np.arange(len(job.pool)), len(parts))
  dealt = [fold.scale(job.pool[own]) for fold, own in zip(folds, shares, strict=True)]
  scores = judged(job, judges, [part.rows for part in parts], dealt)
  held = [job.gather(whole.scale, part.places).rows.features for part in parts]
  positions = np.concatenate([part.raw.positions for part in parts])
  others = whole.sample.take(~np.isin(whole.sample.positions, positions))
  rows = np.concatenate([*held, whole.scale(job.pool).features])
  return pools.weigh(others.rows.features, rows, scores, len(positions), job.in_runs)


def _correction(held: _Held, model: Model, whole: Fold) -> Correction | None:
  """Fits the correction for missing values and blank texts, if rows can have them."""
  kind, blank = held.fold.job.kind, whole.job.kind.blank()
  if blank is None and not kind.takes_missing:
    return None

  def score(features: np.ndarray) -> np.ndarray:
    return model(Encoding(features))[1].class_scores.min(axis=1)

  x = kind.encode_training(scaling.spread_sample(held.fold.job.x, _TRIAL_ROWS))
  sizes = [column.size for column in kind.columns]
  scorer = score if kind.takes_missing else None
  return Correction.fit(x, held.raw.rows.features, sizes, blank, scorer)


def _with_trained_encoder(job: jobs.Job) -> jobs.Job:
  """Trains the kind's encoder once, and leaves the job just one fold that it never saw.

  An image network sees every row unless a pool is to be judged, as its checkpoints do.
  """
  sees_all = registry.is_trained(job.recipe.encoder) and job.pool is None
  kind = job.kind.fit(job if sees_all else job.take(~job.probes))
  folds = np.where(job.probes[:, None], np.zeros_like(job.folds), -1)
  sets = {"x": job.x, "pool": job.pool, "unknown": job.unknown}
  embedded: Any = {name: x if x is None else kind.embed(x) for name, x in sets.items()}
  return dataclasses.replace(job, kind=kind, folds=folds, **embedded)


def _dealt_out(job: jobs.Job, fold: int) -> jobs.Job:
  """Deals a fold's rows out to the others one by one, so every fit knows their like."""
  rows = np.arange(len(job.folds))
  others = (fold + 1 + rows % (FOLDS - 1)) % FOLDS
  folds = np.where(job.folds == fold, others[:, None], job.folds)
  is_dealt = (job.folds[:, 0] == fold) & (job.units >= 0)
  units = np.where(is_dealt, job.units.max() + 1 + rows, job.units)
  return dataclasses.replace(job, folds=folds, units=units)


def learn(job: jobs.Job, calibrates: bool) -> Learnt:
  """Fits a model on features. If the folds are to calibrate it, all are scored."""
  if job.recipe.trains_encoder:
    job = _with_trained_encoder(job)
  return _learn(job, calibrates)


def _learn(job: jobs.Job, calibrates: bool) -> Learnt:
  parts, whitens, ridge = _fit_folds(job, calibrates), True, closed_form.RIDGES[0]
  if job.recipe.closed_form:
    parts, whitens, ridge, right = _choose(parts)
    if _needs_network(job, parts, right):
      recipe = dataclasses.replace(job.recipe, closed_form=False)
      return _learn(dataclasses.replace(job, recipe=recipe), calibrates)
  else:
    parts = [part._replace(fold=part.fold.with_metric(whitens)) for part in parts]
  whole, recipe = Fold(job).with_metric(whitens), job.recipe

  usual = np.concatenate([part.fold.nearest(part.rows.features) for part in parts])
  drawn = [part.fold.draw(usual) for part in parts]
  pool = None
  if job.pool is not None:
    some = _enough(parts)
    judges = [p.fold.train(*t, ridge) for p, t in zip(some, drawn, strict=False)]
    pool = _weigh_pool(whole, some, judges)
  unknowns = pools.sure_unknowns(job, pool)
  heads = [
    p.fold.train(*t, ridge, pool, unknowns) for p, t in zip(parts, drawn, strict=True)
  ]
  auxiliary, weights = whole.draw(usual)
  detector = whole.train(auxiliary, weights, ridge, pool, unknowns)

  labels = np.concatenate([part.raw.labels for part in parts])
  evidence = [
    _evidence(head, part.rows) for head, part in zip(heads, parts, strict=True)
  ]
  if detector.kernel:
    factor = closed_form.sharpness(
      np.concatenate([e.outputs for e in evidence]), labels
    )
    detector, *heads = (_sharpened(each, factor) for each in (detector, *heads))
    evidence = [each._replace(logits=each.outputs * factor) for each in evidence]
  chosen = recipe.terms(whole.job.kind)
  if recipe.scoring != "head":
    chosen = standardised(score_terms(whole.job, bool(unknowns)), evidence)
    odd = odd_block([terms.fuse(chosen, each).min(axis=1) for each in evidence])
    if job.in_runs and calibrates and len(parts) == FOLDS and odd is not None:
      return _learn(_dealt_out(job, odd), calibrates)
  models = [
    Model(part.fold.scaling, dataclasses.replace(head, terms=chosen))
    for part, head in zip(parts, heads, strict=True)
  ]
  correction = _correction(parts[0], models[0], whole)
  model = Model(whole.scaling, _kept(detector, chosen, recipe), _for(correction, whole))
  held = _out_of_fold(parts, models, correction) if calibrates else None
  return Learnt(
    whole.job,
    model,
    whole.sample,
    weights,
    pool,
    held,
    ridge if detector.kernel else None,
  )


def _sharpened(detector: Detector, factor: Any) -> Detector:
  assert detector.kernel is not None
  kernel = dataclasses.replace(detector.kernel, sharpness=factor)
  return dataclasses.replace(detector, kernel=kernel)


def _kept(detector: Detector, chosen: list[terms.Term], recipe: Any) -> Detector:
  """Gives the detector its terms. A network that scores alone keeps no references."""
  if recipe.scoring == "head" and not recipe.closed_form:
    detector = dataclasses.replace(detector, spaces={}, unknowns=None)
  return dataclasses.replace(detector, terms=chosen)


def _for(correction: Correction | None, fold: Fold) -> Correction | None:
  """Returns the correction for a fold's own features, whose categories may differ."""
  sizes = [column.size for column in fold.job.kind.columns]
  return correction and correction.resized(sizes)


def _out_of_fold(
  parts: list[_Held], models: list[Model], correction: Correction | None
) -> Scored:
  found = []
  for part, model in zip(parts, models, strict=True):
    model = dataclasses.replace(model, correction=_for(correction, part.fold))
    raw = part.raw.take(part.raw.units >= 0)  # Added rows are no fair sample.
    found.append((*model(raw.rows)[1][:3], raw.labels, raw.units, raw.positions))
  *outputs, labels, units, positions = map(np.concatenate, zip(*found, strict=True))
  return Scored(Outputs(*outputs), labels, units, positions)
