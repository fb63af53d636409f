"""Cross-fitting: what a model needs to know of new rows, it learns out of fold."""

from typing import Any, NamedTuple

import numpy as np
from sklearn import tree

from aosr import batching, hosts
from aosr.detector import terms
from aosr.detector.calibration import FOLDS, odd_block
from aosr.detector.encoding import Encoding
from aosr.detector.missing import Correction
from aosr.detector.scoring import BLOCK_ROWS, Detector, Model
from aosr.networks import registry
from aosr.training import closed_form, jobs, pools, weighting
from aosr.training.closed_form import RIDGES
from aosr.training.folds import Fold

_TRIAL_ROWS = 4096  # That a fold trains on, where it only helps to choose.
_LARGE_ROWS, _TREE_COLUMNS = 3000, 128


class Learnt(NamedTuple):
  """A trained model, and what else its training found.

  Attributes:
    whole: The fit on all rows, with the kind of input and the recipe as they ended up.
    model: From that kind's features to scores.
    weights: Of T.
    pool: The weights of the unlabelled rows, if any.
    held: The outputs of the rows that were scored out of fold, if they calibrate.
    ridge: Of a closed-form head.
  """

  whole: Fold
  model: Model
  weights: weighting.Weights
  pool: pools.Pool | None
  held: jobs.Sample | None
  ridge: float | None


def _evidence(detector: Detector, rows: Encoding) -> terms.Evidence:
  return batching.mapped(lambda some: detector.evidence(some)[0], rows, BLOCK_ROWS)


def _fit_folds(job: jobs.Job, calibrates: bool) -> list[Fold]:
  """Fits all the folds if they are to calibrate, and otherwise as little as will do."""
  sizes = np.bincount(hosts.gather(job.folds[:, 0]) + 1, minlength=FOLDS + 1)[1:]
  wanted = np.inf if calibrates else jobs.MOST_PROBES if job.recipe.closed_form else 1
  numbers = np.flatnonzero((sizes > 0) & (np.cumsum(sizes) - sizes < wanted)).tolist()
  is_trial = job.recipe.closed_form and job.pool is None and not calibrates
  most = _TRIAL_ROWS if is_trial else None
  return [Fold.without(job, number, most) for number in numbers or [FOLDS]]


def _enough(folds: list[Fold]) -> list[Fold]:
  """Returns the first folds, which hold enough rows to choose by."""
  totals = np.cumsum([len(fold.held.labels) for fold in folds])
  return folds[: np.searchsorted(totals, jobs.MOST_PROBES) + 1]


def _trial_outputs(fold: Fold) -> np.ndarray:
  """Returns `[ridges, n, C+1]` for a fold's held rows, from kernels without T."""
  heads = fold.kernels(fold.new.columns[:1], np.zeros(1), RIDGES)
  return np.stack([_evidence(head, fold.new).outputs for head in heads])


def _choose(folds: list[Fold]) -> tuple[list[Fold], bool, float, int]:
  """Returns the folds with the better metric, whether that whitens, and the best ridge.

  Last is the most rows that the kernel named rightly, among the folds that chose.
  """
  some = _enough(folds)
  labels = np.concatenate([fold.held.labels for fold in some])
  tried = [[fold.with_metric(whitens) for fold in some] for whitens in (False, True)]
  outputs = [np.hstack(list(map(_trial_outputs, own))) for own in tried]
  errors = [closed_form.squared_errors(o, labels).sum() for own in outputs for o in own]
  whitens, ridge = divmod(int(np.argmin(errors)), len(RIDGES))
  right = max(np.sum(own[0, :, :-1].argmax(axis=1) == labels) for own in outputs)
  rest = [fold.with_metric(bool(whitens)) for fold in folds[len(some) :]]
  return tried[whitens] + rest, bool(whitens), RIDGES[ridge], right


def _needs_network(job: jobs.Job, folds: list[Fold], right: int) -> bool:
  """Says whether a large table has finer structure than its references can follow.

  The sign is a single decision tree that names more new rows than the kernel's `right`.
  """
  is_narrow = folds[0].new.columns.shape[1] <= _TREE_COLUMNS
  if job.all_rows < _LARGE_ROWS or job.in_runs or not is_narrow:
    return False
  for fold in _enough(folds):
    single = tree.DecisionTreeClassifier(random_state=0)
    single.fit(fold.sample.rows.columns, fold.sample.labels)
    right -= int(np.sum(single.predict(fold.new.columns) == fold.held.labels))
  return right < 0


def _standardised(
  chosen: list[terms.Term], new: list[terms.Evidence]
) -> list[terms.Term]:
  """Fits the terms on what the folds have made of rows that are new to them."""
  return [term.fit(batching.joined(map(term.least, new))) for term in chosen]


def weigh_pool(whole: Fold, folds: list[Fold], judges: list[Detector]) -> pools.Pool:
  """Weights a pool by how its scores differ from those of out-of-fold rows."""
  job = whole.job
  shares = np.array_split(np.arange(len(job.pool)), len(folds))
  dealt = [fold.scale(job.pool[own]) for fold, own in zip(folds, shares, strict=True)]
  known = list(map(_evidence, judges, [fold.new for fold in folds]))
  pooled = list(map(_evidence, judges, dealt))
  fused = job.recipe.replace(scoring="fused").terms(job.kind)
  fused = _standardised(fused, known)
  scores = batching.joined(terms.fuse(fused, rows) for rows in known + pooled)
  held = batching.joined(job.gather(whole.scale, fold.places) for fold in folds)
  others = whole.sample.rows.features[~np.isin(whole.sample.positions, held.positions)]
  rows = np.concatenate([held.rows.features, whole.scale(job.pool).features])
  return pools.weigh(others, rows, scores, len(held.labels), job.in_runs)


def _correction(fold: Fold, model: Model, whole: Fold) -> Correction | None:
  """Fits the correction for missing values and blank texts, if rows can have them."""
  kind, blank = fold.job.kind, whole.job.kind.blank()
  if blank is None and not kind.keeps_missing:
    return None

  def score(features: np.ndarray) -> np.ndarray:
    return model(Encoding(features))[1].class_scores.min(axis=1)

  x = kind.encode_training(batching.sample(fold.job.x, _TRIAL_ROWS))
  sizes = [column.size for column in kind.columns]
  scorer = score if kind.keeps_missing else None
  return Correction.fit(x, fold.held.rows.features, sizes, blank, scorer)


def _dealt_out(job: jobs.Job, fold: int) -> jobs.Job:
  """Deals a fold's rows out to the others one by one, so every fit knows their like."""
  rows = np.arange(len(job.folds))
  others = (fold + 1 + rows % (FOLDS - 1)) % FOLDS
  folds = np.where(job.folds == fold, others[:, None], job.folds)
  is_dealt = (job.folds[:, 0] == fold) & (job.units >= 0)
  units = np.where(is_dealt, job.units.max() + 1 + rows, job.units)
  return job.replace(folds=folds, units=units)


def learn(job: jobs.Job, calibrates: bool) -> Learnt:
  """Fits a model on features. If the folds are to calibrate it, all are scored."""
  if job.recipe.trains_encoder:
    # An image network sees every row unless a pool is to be judged.
    sees_all = registry.is_trained(job.recipe.encoder) and job.pool is None
    job = job.embedded(job.kind.fit(job if sees_all else job.take(~job.probes)))
  return _learn(job, calibrates)


def _learn(job: jobs.Job, calibrates: bool) -> Learnt:
  folds, whitens, ridge = _fit_folds(job, calibrates), True, None
  if job.recipe.closed_form:
    folds, whitens, ridge, right = _choose(folds)
    if _needs_network(job, folds, right):
      recipe = job.recipe.replace(closed_form=False)
      return _learn(job.replace(recipe=recipe), calibrates)
  else:
    folds = [fold.with_metric() for fold in folds]
  whole, pool = Fold(job).with_metric(whitens), None

  usual = np.concatenate([fold.nearest(fold.new.features) for fold in folds])
  drawn = {fold: fold.draw(usual) for fold in (*folds, whole)}
  if job.pool is not None:
    some = _enough(folds)
    judges = [fold.train(*drawn[fold], ridge) for fold in some]
    pool = weigh_pool(whole, some, judges)
  heads = {fold: fold.train(*drawn[fold], ridge, pool) for fold in drawn}
  *models, model = with_scores(heads)
  held = None
  if calibrates:
    each = zip(folds, models, strict=True)
    scored = [fold.held._replace(rows=own(fold.held.rows)[1]) for fold, own in each]
    odd = odd_block([own.rows.class_scores.min(axis=1) for own in scored])
    if job.in_runs and len(folds) == FOLDS and odd is not None:
      return _learn(_dealt_out(job, odd), calibrates)
    held = batching.joined(scored)
    held = batching.take(held, held.units >= 0)  # Added rows are no fair sample.
  return Learnt(whole, model, drawn[whole][1], pool, held, ridge)


def with_scores(heads: dict[Fold, Detector]) -> list[Model]:
  """Fits the score on the folds' held rows, and returns each one's model.

  The last of `heads` is the fit on all rows.
  """
  *folds, whole = heads
  job, fitted = whole.job, dict[str, Any]()
  new = [_evidence(heads[fold], fold.new) for fold in folds]
  if job.recipe.closed_form:
    outputs = batching.joined(rows.outputs for rows in new)
    labels = batching.joined(fold.held.labels for fold in folds)
    fitted["sharpness"] = closed_form.sharpness(outputs, labels)
    new = [rows._replace(logits=rows.outputs * fitted["sharpness"]) for rows in new]
  chosen = job.recipe.terms(job.kind)
  if job.recipe.scoring != "head":
    if heads[whole].unknowns:
      chosen = terms.with_unknowns(
        chosen, "pool" if job.unknown is None else "unknowns"
      )
    if job.kind.has_patches:
      chosen = terms.with_patches(chosen, job.num_classes)
    chosen = _standardised(chosen, new)
  elif not job.recipe.closed_form:  # A network that scores alone keeps no references.
    fitted |= {"spaces": {}, "unknowns": None}

  def model(fold: Fold, correction: Correction | None = None) -> Model:
    sizes = [column.size for column in fold.job.kind.columns]  # Categories may differ.
    detector = heads[fold].replace(terms=chosen, **fitted)
    return Model(fold.scaling, detector, correction and correction.resized(sizes))

  correction = _correction(folds[0], model(folds[0]), whole)
  return [model(fold, correction) for fold in heads]
