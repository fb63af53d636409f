"""Open-set metrics. Unknown is the positive class, and higher scores are more unknown.

A label outside `classes` counts as unknown, whether it is true or predicted. A metric
that the data leave undefined is NaN.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats
from sklearn import metrics

from aosr.inputs import labels


def _indices(classes: ArrayLike, *arrays: ArrayLike) -> list[np.ndarray]:
  found = [labels.indices(np.asarray(classes), np.asarray(a)) for a in arrays]
  if len({len(a) for a in found}) > 1:
    raise ValueError(f"The label arrays differ in length: {[len(a) for a in found]}.")
  return found


def _mean(flags: np.ndarray) -> float:
  return float(flags.mean()) if flags.size else np.nan


def _ranked(metric: Any, is_unknown: ArrayLike, scores: ArrayLike) -> float:
  """Returns a metric of flags and scores, which needs rows of both kinds."""
  unknown = np.asarray(is_unknown, bool)
  return float(metric(unknown, scores)) if 0 < _mean(unknown) < 1 else np.nan


def macro_f1(y_true: ArrayLike, y_pred: ArrayLike, classes: ArrayLike) -> float:
  """Returns the mean F1 over all C+1 labels. One that never occurs scores 0."""
  every = np.arange(-1, np.size(classes))
  truth, said = _indices(classes, y_true, y_pred)
  return float(
    metrics.f1_score(truth, said, labels=every, average="macro", zero_division=0)
  )


def known_rejection(y_true: ArrayLike, y_pred: ArrayLike, classes: ArrayLike) -> float:
  """Returns the share of known-class rows that were called unknown."""
  truth, said = _indices(classes, y_true, y_pred)
  return _mean(said[truth >= 0] < 0)


def unknown_recall(y_true: ArrayLike, y_pred: ArrayLike, classes: ArrayLike) -> float:
  """Returns the share of unknown rows that were called unknown."""
  truth, said = _indices(classes, y_true, y_pred)
  return _mean(said[truth < 0] < 0)


def closed_set_accuracy(
  y_true: ArrayLike, best_known: ArrayLike, classes: ArrayLike
) -> float:
  """Returns the accuracy on known-class rows when nothing is rejected."""
  truth, best = _indices(classes, y_true, best_known)
  return _mean((truth == best)[truth >= 0])


def auroc(is_unknown: ArrayLike, scores: ArrayLike) -> float:
  """Returns the chance that an unknown row outscores a known one; ties count half."""
  return _ranked(metrics.roc_auc_score, is_unknown, scores)


def aupr(is_unknown: ArrayLike, scores: ArrayLike) -> float:
  """Returns the average precision of finding unknowns. Chance is their share."""
  return _ranked(metrics.average_precision_score, is_unknown, scores)


def fpr_at_95_tpr(is_unknown: ArrayLike, scores: ArrayLike) -> float:
  """Returns the least share of known rows rejected while catching 95% of unknowns.

  This is OpenOOD v1.5's FPR@95. For the other convention, see `fpr_at_95_known`.
  """

  def least(unknown: np.ndarray, scores: ArrayLike) -> float:
    fpr, tpr, _ = metrics.roc_curve(unknown, scores, drop_intermediate=False)
    return fpr[np.argmax(tpr >= 0.95)]

  return _ranked(least, is_unknown, scores)


def fpr_at_95_known(is_unknown: ArrayLike, scores: ArrayLike) -> float:
  """Returns the least share of unknowns accepted while accepting 95% of known rows.

  This is FPR@95 where known is the positive class, as in OpenOOD's first version.
  """
  return fpr_at_95_tpr(~np.asarray(is_unknown, bool), -np.asarray(scores, float))


def oscr(
  y_true: ArrayLike, best_known: ArrayLike, scores: ArrayLike, classes: ArrayLike
) -> float:
  """Returns the area under the open-set classification rate curve.

  The curve plots the share of known rows accepted and right against the share of
  unknowns accepted. It ends at the closed-set accuracy, and is straight across ties.
  """
  truth, best = _indices(classes, y_true, best_known)
  unknown, right = truth < 0, (truth == best) & (truth >= 0)
  if 0 < _mean(unknown) < 1 and not right.any():
    return 0.0
  kept = unknown | right
  return _mean(right[~unknown]) * auroc(unknown[kept], np.asarray(scores)[kept])


def interval(flags: ArrayLike, groups: ArrayLike | None = None) -> tuple[float, float]:
  """Returns Clopper and Pearson's 95% interval for the share of true flags.

  Rows of one group say less than independent ones. With `groups`, the number of rows is
  divided by Kish's design effect, so the interval is for the share in new groups.
  """
  flags = np.asarray(flags, bool)
  share, rows = _mean(flags), float(len(flags))
  if groups is not None and 0 < share < 1:
    totals = np.bincount(np.unique(groups, return_inverse=True)[1], flags - share)
    variance = np.sum(totals**2) * len(totals) / max(len(totals) - 1, 1)
    rows /= max(1, variance / (rows * flags.var()))
  count = share * rows
  low = 0.0 if share == 0 else stats.beta.ppf(0.025, count, rows - count + 1)
  high = 1.0 if share == 1 else stats.beta.ppf(0.975, count + 1, rows - count)
  return float(low), float(high)


def open_set_metrics(
  y_true: ArrayLike,
  y_pred: ArrayLike,
  best_known: ArrayLike,
  scores: ArrayLike,
  classes: ArrayLike,
) -> dict[str, float]:
  """Returns every metric of this module but `aupr`, by name."""
  unknown = _indices(classes, y_true)[0] < 0
  return {
    "macro_f1": macro_f1(y_true, y_pred, classes),
    "auroc": auroc(unknown, scores),
    "fpr_at_95_tpr": fpr_at_95_tpr(unknown, scores),
    "fpr_at_95_known": fpr_at_95_known(unknown, scores),
    "oscr": oscr(y_true, best_known, scores, classes),
    "closed_set_accuracy": closed_set_accuracy(y_true, best_known, classes),
    "measured_known_rejection": known_rejection(y_true, y_pred, classes),
    "unknown_recall": unknown_recall(y_true, y_pred, classes),
  }
