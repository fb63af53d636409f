"""A user's own classifier: an object with `predict_proba`, or its answers' columns."""

import contextlib
import copy
import warnings
from typing import Any, NamedTuple, Self

import numpy as np

from aosr import messages
from aosr.detector.encoding import Array, Outputs
from aosr.frozen import Frozen
from aosr.inputs import columns, spelling
from aosr.inputs.duplicates import Fingerprints
from aosr.inputs.forms import Form
from aosr.inputs.kind import Column

_ROUNDING = 0.005  # Of each probability, in a file that has two decimals.
_TINY = 1e-12
_TELLING_ERRORS, _TELLING_SHARE = 10, 0.01
_SAME_WITHIN = 0.01  # The mean change in a row's probabilities, from rounding alone.


class Opinion(NamedTuple):
  """What a classifier says of some rows: `[n, C]` probabilities, and a class index."""

  shares: Array
  best: Array


def _has_classes(classifier: Any) -> bool:
  classes = getattr(classifier, "classes_", None)
  return classes is not None and len(classes) > 0


def _afresh(classifier: Any) -> Any:
  from sklearn import base  # Predicting needs only NumPy.

  try:
    return base.clone(classifier)
  except (
    RuntimeError
  ):  # It changes its arguments, as CatBoost does. Training resets it.
    fresh = copy.deepcopy(classifier)
    return type(fresh)(**fresh.get_params()) if _has_classes(fresh) else fresh


def is_frozen(classifier: Any) -> bool:
  """Says whether a classifier must be used as it is, since no clone starts afresh."""
  return not hasattr(classifier, "get_params") or _has_classes(_afresh(classifier))


def _parts(classifier: Any) -> list[Any]:
  """Returns it, and what it wraps: a pipeline's last step, or an estimator."""
  inner = getattr(classifier, "steps", [(None, getattr(classifier, "estimator", None))])
  return [classifier, *([] if inner[-1][1] is None else _parts(inner[-1][1]))]


def _counts_from_zero(classifier: Any) -> bool:
  """XGBoost takes no labels but 0 to C - 1."""
  types = (base for part in _parts(classifier) for base in type(part).__mro__)
  return any(each.__module__.startswith("xgboost") for each in types)


def check(classifier: Any, prefix: Any, has_held_out: bool) -> None:
  """Refuses a guard that cannot work, before anything trains."""
  if classifier is not None and prefix is not None:
    raise messages.InputError("Give classifier or probabilities, not both.")
  if not (prefix is None or (isinstance(prefix, str) and prefix)):
    raise messages.InputError(
      f"{messages.option('probabilities')} must be the start of the columns' names."
    )
  if classifier is None or is_frozen(classifier):
    if not has_held_out:
      raise messages.InputError(
        "Your classifier is trained already, and is too sure of its own training rows. "
        f"Pass rows that it has not seen as {messages.option('held_out')}."
      )
  elif _has_classes(classifier):
    warnings.warn(
      "Your classifier is trained, but not frozen, so a copy of it is trained again "
      "and may answer differently. To keep it as it is, pass "
      "sklearn.frozen.FrozenEstimator(classifier), with held_out rows.",
      stacklevel=4,
    )
  if classifier is not None and not hasattr(classifier, "predict_proba"):
    raise messages.InputError(
      "classifier must have classes_ and predict_proba. An SVC has those inside a "
      "CalibratedClassifierCV."
    )


def _places(
  classes: np.ndarray, theirs: list[Any], holder: str, allow_extra: bool = False
) -> list[int]:
  """Returns the place of each of the model's classes among a classifier's."""
  ours, found = ([str(c) for c in each] for each in (classes.tolist(), theirs))
  if not set(ours) <= set(found):  # Then 1 and 1.0 are one label.
    ours, found = ([spelling.label(c) for c in each] for each in (ours, found))
  places = spelling.locate(ours, found)
  lacking = [name for name, place in zip(ours, places, strict=True) if place is None]
  extra = [name for place, name in enumerate(found) if place not in places]
  if lacking or (extra and not allow_extra):
    faults = [f"lack {messages.listed(lacking)}"] * bool(lacking)
    faults += [f"have {messages.listed(extra)}, which no row has"] * bool(extra)
    raise messages.InputError(
      f"The classes do not match: {holder} {', and '.join(faults)}."
    )
  return places  # type: ignore[return-value]


def column_names(prefix: str, table: Any, classes: np.ndarray) -> list[str]:
  """Returns the columns of a table that hold each class's probability."""
  option = messages.option("probabilities", prefix)
  if (frame := columns.as_frame(table)) is not None:
    table = frame
  if not hasattr(table, "keys"):
    raise messages.InputError(f"{option} names columns, so the rows must be a table.")
  names = [n for n in columns.names_of(table) if n.lower().startswith(prefix.lower())]
  if not names:
    wanted = messages.listed([f"{prefix}{c}" for c in classes.tolist()], 5)
    raise messages.InputError(f"The table lacks the columns of {option}: {wanted}.")
  theirs = [name[len(prefix) :] for name in names]
  holder = f"the columns of {option}"
  # Others may begin alike. If they are classes, the rest will not add up to 1.
  return [names[i] for i in _places(classes, theirs, holder, allow_extra=True)]


def _usual_places(classifier: Any, classes: np.ndarray) -> list[int]:
  """Returns where a classifier has each class: by name, or for XGBoost in order."""
  theirs = np.asarray(classifier.classes_).tolist()
  if _counts_from_zero(classifier) and len(theirs) == len(classes):
    return list(range(len(classes)))
  return _places(classes, theirs, "the classifier's classes_")


def _confirmed(usual: list[int], shares: np.ndarray, labels: np.ndarray) -> list[int]:
  """Returns what a classifier's codes stand for, as its answers on known rows show."""
  from scipy import optimize

  counts = np.zeros((len(usual), len(usual)))
  np.add.at(counts, (labels, shares.argmax(axis=1)), 1)
  classes, best = optimize.linear_sum_assignment(counts, maximize=True)
  gain = counts[classes, best].sum() - counts[classes, usual].sum()
  moved = best != usual
  if gain <= 2 * np.sqrt(counts[moved].sum()):  # No more than chance explains.
    return usual
  if np.all(counts[classes, best] > counts.sum(axis=1) / 2):
    return best.tolist()
  raise messages.InputError(
    "Your classifier's codes do not stand for the labels in sorted order, and the "
    "held-out rows do not show what they stand for. Pass y as the classifier's codes."
  )


class Guard(Frozen):
  """The user's classifier.

  Attributes:
    classifier: Trained; or None, if its answers come as columns.
    prefix: Of those columns.
    fingerprints: Of rows that it has probably trained on.
    form: In which it takes rows. Without one, it gets them as the user gives them.
    places: Its column of probabilities for each class, if the rows have confirmed it.
    decides: Whether its `predict` departs from its highest probability.
    probe: Made-up features, and its probabilities for them, by which to know it again.
  """

  classifier: Any
  prefix: str | None
  fingerprints: Fingerprints | None = None
  form: Form | None = None
  places: list[int] | None = None
  decides: bool = False
  probe: list[np.ndarray] | None = None

  def trained(self, x: Any, labels: np.ndarray, classes: np.ndarray) -> Self:
    """Returns it with a clone trained on those rows, unless it is frozen."""
    if self.classifier is None or is_frozen(self.classifier):
      return self
    assert self.form is not None
    y = labels if _counts_from_zero(self.classifier) else classes[labels]
    clone = _afresh(self.classifier)
    form, _ = self.form.tried(lambda rows: clone.fit(rows, y), x)
    return self.replace(classifier=clone, form=form)

  def confirmed(self, x: Any, labels: np.ndarray, classes: np.ndarray) -> Self:
    """Learns from known rows, which it has not trained on, how to read its answers."""
    if self.classifier is None or not len(labels):
      return self
    assert self.form is not None
    form, shares = self.form.tried(self.classifier.predict_proba, x)
    shares, theirs = np.asarray(shares), np.asarray(self.classifier.classes_)
    places = _usual_places(self.classifier, classes)
    if _counts_from_zero(self.classifier):
      places = _confirmed(places, shares, labels)
    names = "threshold", "best_threshold_"
    decides = any(hasattr(p, n) for p in _parts(self.classifier) for n in names)
    with contextlib.suppress(Exception):  # Nothing asks it to have a `predict`.
      said = np.ravel(self.classifier.predict(form(x)))
      own = shares[np.arange(len(said)), np.argmax(said[:, None] == theirs, axis=1)]
      decides |= bool(np.isin(said, theirs).all() and np.any(own < shares.max(axis=1)))
    return self.replace(form=form, places=places, decides=decides)

  def ask(self, x: Any, classes: np.ndarray) -> Opinion:
    """Returns its opinion of the user's rows, checked."""
    if self.prefix is not None:
      held = [Column(name, np.nan) for name in column_names(self.prefix, x, classes)]
      shares = columns.encode(held, x if hasattr(x, "keys") else columns.as_frame(x))
      return Opinion(_checked(shares), shares.argmax(axis=1))
    places = self.places or _usual_places(self.classifier, classes)
    rows = self.form(x) if self.form else x
    if getattr(rows, "shape", (1,))[0] == 0:  # Most classifiers refuse that.
      return Opinion(np.empty((0, len(places))), np.empty(0, int))
    shares = _checked(np.asarray(self.classifier.predict_proba(rows), float)[:, places])
    if not self.decides:
      return Opinion(shares, shares.argmax(axis=1))
    theirs = np.asarray(self.classifier.classes_)[places]
    said = np.ravel(self.classifier.predict(rows))
    return Opinion(shares, np.argmax(said[:, None] == theirs, axis=1))

  def probed(self, kind: Any, features: np.ndarray, classes: np.ndarray) -> Self:
    """Notes what it says of made-up rows, if it can take them."""
    with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
      shares = self.ask(kind.made_up(features), classes).shares
      return self.replace(probe=[features, shares])
    return self

  def given(self, classifier: Any, kind: Any, classes: np.ndarray) -> Self:
    """Returns it with the user's classifier, or refuses one that is another."""
    guard = self.replace(classifier=classifier)
    if self.probe is not None:
      found = guard.replace(probe=None).probed(kind, self.probe[0], classes)
      apart = np.abs(found.probe[1] - self.probe[1]).sum(axis=1) if found.probe else 1
      if np.mean(apart) > _SAME_WITHIN:
        raise messages.InputError(
          "That classifier answers otherwise than the one that this model guards, so "
          "the threshold would not hold. Pass that one, or fit a guard for this one."
        )
    return guard


def _checked(shares: np.ndarray) -> np.ndarray:
  slack = _ROUNDING * shares.shape[1]
  sound = (shares >= 0).all(axis=1) & (np.abs(shares.sum(axis=1) - 1) <= slack)
  if not sound.all():
    row = int(sound.argmin())
    raise messages.InputError(
      "Probabilities must be from 0 to 1 and add up to 1, but those at position "
      f"{row} are {messages.listed(shares[row].round(4), 8)}."
    )
  return shares


def check_fresh(theirs: np.ndarray, ours: np.ndarray) -> None:
  """Warns if a trained classifier's right answers on held-out rows look remembered."""
  if theirs.all() and np.sum(~ours) >= max(_TELLING_ERRORS, _TELLING_SHARE * len(ours)):
    warnings.warn(
      f"Your classifier names every calibration row rightly, and aosr's own only "
      f"{ours.mean():.0%}. If it has trained on them, far too much will be rejected.",
      stacklevel=2,
    )


def overrule(outputs: Outputs, opinion: Opinion) -> Outputs:
  """Lets the classifier name the class. The head keeps its odds of unknown."""
  (shares, best), xp = opinion, opinion.shares.__array_namespace__()
  is_best = xp.argmax(shares, axis=1)[:, None] == xp.arange(shares.shape[1])[None, :]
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
