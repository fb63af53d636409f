"""A user's own classifier: an object with `predict_proba`, or its answers' columns."""

import dataclasses
import warnings
from typing import Any

import numpy as np

from aosr import messages
from aosr.detector.encoding import Array, Outputs
from aosr.inputs import columns, spelling
from aosr.inputs.fingerprints import Fingerprints
from aosr.inputs.schema import Column, Schema

_ROUNDING = 0.005  # Of each probability, in a file that has two decimals.
_TINY = 1e-12
_TELLING_ERRORS, _TELLING_SHARE = 10, 0.01


def is_trained(classifier: Any) -> bool:
  """Says whether a classifier must be used as it is, since no clone starts afresh."""
  from sklearn import base  # Predicting needs only NumPy.

  if not hasattr(classifier, "get_params"):
    return classifier is not None
  return hasattr(base.clone(classifier), "classes_")


def _counts_from_zero(classifier: Any) -> bool:
  """XGBoost takes no labels but 0 to C - 1, which then stand for the sorted classes."""
  inner = getattr(classifier, "steps", [(None, getattr(classifier, "estimator", None))])
  is_xgboost = any(c.__module__.startswith("xgboost") for c in type(classifier).__mro__)
  return is_xgboost or (inner[-1][1] is not None and _counts_from_zero(inner[-1][1]))


def trained(classifier: Any, x: Any, labels: np.ndarray, classes: np.ndarray) -> Any:
  """Returns a clone of the classifier, trained on rows with those class indices."""
  from sklearn import base

  y = labels if _counts_from_zero(classifier) else classes[labels]
  return base.clone(classifier).fit(x, y)


def _places(classes: np.ndarray, theirs: list[Any], holder: str) -> list[int]:
  """Returns the place of each of the model's classes among a classifier's."""
  ours, found = (
    [spelling.label(c) for c in each] for each in (classes.tolist(), theirs)
  )
  places = spelling.locate(ours, found)
  lacking = [name for name, place in zip(ours, places, strict=True) if place is None]
  extra = [name for place, name in enumerate(found) if place not in places]
  if lacking or extra:
    faults = [f"lack {messages.listed(lacking)}"] * bool(lacking)
    faults += [f"have {messages.listed(extra)}, which no row has"] * bool(extra)
    raise messages.InputError(
      f"The classes do not match: {holder} {', and '.join(faults)}."
    )
  return places  # type: ignore[return-value]


def column_names(prefix: str, table: Any, classes: np.ndarray) -> list[str]:
  """Returns the columns of a table that hold each class's probability."""
  option = messages.option("probabilities", prefix)
  if not hasattr(table, "keys"):
    raise messages.InputError(f"{option} names columns, so the rows must be a table.")
  names = [n for n in columns.names_of(table) if n.lower().startswith(prefix.lower())]
  theirs = [name[len(prefix) :] for name in names]
  return [names[i] for i in _places(classes, theirs, f"the columns of {option}")]


def _asked(classifier: Any, x: Any, classes: np.ndarray) -> np.ndarray:
  if not (hasattr(classifier, "predict_proba") and hasattr(classifier, "classes_")):
    raise messages.InputError("classifier must have classes_ and predict_proba.")
  theirs = np.asarray(classifier.classes_).tolist()
  if _counts_from_zero(classifier) and len(theirs) == len(classes):
    theirs = classes.tolist()
  places = _places(classes, theirs, "the classifier's classes_")
  if getattr(x, "shape", (1,))[0] == 0:  # Most classifiers refuse that.
    return np.empty((0, len(places)))
  return np.asarray(classifier.predict_proba(x), float)[:, places]


@dataclasses.dataclass(frozen=True, eq=False)
class Guarded:
  """The user's classifier.

  Attributes:
    classifier: Trained; or None, if its answers come as columns.
    prefix: Of those columns.
    fingerprints: Of rows that it has probably trained on.
  """

  classifier: Any
  prefix: str | None
  fingerprints: Fingerprints | None = None

  def probabilities(self, x: Any, classes: np.ndarray) -> np.ndarray:
    """Returns its `[n, C]` probabilities for the user's rows, checked."""
    if self.prefix is None:
      found = _asked(self.classifier, x, classes)
    else:
      held = [Column(name, np.nan) for name in column_names(self.prefix, x, classes)]
      found = columns.encode(Schema("table", (), None, held, keeps_gaps=True), x)
    slack = _ROUNDING * len(classes)
    sound = (found >= 0).all(axis=1) & (np.abs(found.sum(axis=1) - 1) <= slack)
    if not sound.all():
      row = int(sound.argmin())
      raise messages.InputError(
        "Probabilities must be from 0 to 1 and add up to 1, but those at position "
        f"{row} are {messages.listed(found[row].round(4), 8)}."
      )
    return found


def check_fresh(theirs: np.ndarray, ours: np.ndarray) -> None:
  """Warns if a trained classifier's right answers on held-out rows look remembered."""
  if theirs.all() and np.sum(~ours) >= max(_TELLING_ERRORS, _TELLING_SHARE * len(ours)):
    warnings.warn(
      f"Your classifier names every calibration row rightly, and aosr's own only "
      f"{ours.mean():.0%}. If it has trained on them, far too much will be rejected.",
      stacklevel=2,
    )


def overrule(outputs: Outputs, shares: Array) -> Outputs:
  """Lets `[n, C]` probabilities name the class. The head keeps its odds of unknown."""
  xp = shares.__array_namespace__()
  best = xp.argmax(shares, axis=1)
  is_best = best[:, None] == xp.arange(shares.shape[1])[None, :]
  # Summed, the others keep their digits where the best is all but 1.
  others = xp.sum(xp.where(is_best, 0.0, shares), axis=1, keepdims=True)
  rest = xp.where(is_best, others, 1 - shares)
  doubt = xp.log(xp.maximum(rest, _TINY) / (shares + _TINY))
  top = xp.max(outputs.logits[:, :-1], axis=1, keepdims=True)
  known = xp.log(shares / xp.max(shares, axis=1, keepdims=True) + _TINY)
  logits = xp.concat(
    [top + xp.astype(known, xp.float32), outputs.logits[:, -1:]], axis=1
  )
  return Outputs(logits, outputs.class_scores, best, xp.astype(doubt, xp.float32))
