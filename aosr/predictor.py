"""`Predictor`: all the ways in which a fitted model answers."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from aosr import atomic, progress
from aosr.detector import maps, promise
from aosr.detector.calibration import Decisions, Rule
from aosr.detector.encoding import Outputs
from aosr.fitted import Fitted
from aosr.inputs import columns
from aosr.storage import models

if TYPE_CHECKING:
  import pandas as pd

_RATES_TO_TRY = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3)


def _with_unknown(classes: np.ndarray, label: Any) -> np.ndarray:
  """Returns the classes and then `label`, in a dtype that changes none of them."""
  values = [*classes.tolist(), label]
  if classes.dtype != object and isinstance(label, str) == isinstance(values[0], str):
    needs = (
      np.min_scalar_type(label) if isinstance(label, int) else np.array(label).dtype
    )
    widened = np.array(values, np.promote_types(classes.dtype, needs))
    if widened.tolist()[:-1] == values[:-1]:
      return widened
  return np.array(values, object)


class Predictor:
  """A fitted model's answers, without JAX. Threads and forks may share one.

  The estimator answers in the same ways. A table may also be a mapping from column
  names to sequences or single values, and a frozen encoder's embeddings, `[n, d]`, may
  stand for texts or images. For a log, `groups` gives each row's recording, and no
  window crosses into another.
  """

  known_rejection: float | None
  calibration: str
  settings_: dict[str, Any]
  metadata_: dict[str, Any]
  copies_: int
  related_: str | None
  class_counts_: np.ndarray
  pool_unknown_share_: float | None

  verbose, _in_numpy = False, True

  def __init__(self, fitted: Fitted) -> None:
    self._adopt(fitted)
    self.known_rejection = fitted.params["known_rejection"]
    self.calibration = fitted.params["calibration"]

  def _adopt(self, fitted: Fitted) -> Self:
    self._state = fitted
    self.classes_, self.unknown_label_ = fitted.classes, fitted.unknown_label
    vars(self).update({f"{name}_": value for name, value in fitted.reports.items()})
    return self

  def _fitted(self) -> Fitted:
    """Returns the state, with the arguments that may have been set since the fit."""
    rule = {"known_rejection": self.known_rejection, "calibration": self.calibration}
    return self._state.replace(params=self._state.params | rule)

  def _map(self, x: Any, groups: Any, reduce: Callable[[Outputs], Any]) -> Any:
    """Returns what `reduce` makes of the outputs for `x`."""
    fitted = self._fitted()
    rows = fitted.kind.check(fitted.kind.grouped(x, groups))
    with progress.shown(self.verbose):
      return fitted.collect(x, lambda _, out: reduce(out), rows, self._in_numpy)

  def _decisions(self, x: Any, groups: Any) -> Decisions:
    return self._map(x, groups, self._fitted().decide)

  def _by_rate(self, x: Any, groups: Any = None) -> dict[float | None, Decisions]:
    """Decides at its own rate, and at each that the calibration rows suffice for."""
    own, held = self._fitted().rule, self._state.calibration
    others = (Rule(rate, own.per_class) for rate in _RATES_TO_TRY if rate != own.rate)
    rules = [own, *(rule for rule in others if rule.rows_needed <= len(held.overall))]
    found = self._map(x, groups, lambda out: tuple(held.decide(out, r) for r in rules))
    return {rule.rate: each for rule, each in zip(rules, found, strict=True)}

  def _decide(self, x: Any, groups: Any = None) -> dict[str, np.ndarray]:
    return self._named(self._decisions(x, groups))

  def _named(self, found: Decisions) -> dict[str, np.ndarray]:
    best, score, p_value, rejected = found
    self._fitted().check_counts()
    choices = _with_unknown(self.classes_, self.unknown_label_)
    return {
      "prediction": choices[np.where(rejected, -1, best)],
      "best_known": self.classes_[best],
      "unknown_score": score,
      "p_value": p_value,
      "is_unknown": rejected,
    }

  def predict(self, x: Any, *, groups: Any = None) -> np.ndarray:
    """Returns a label of `classes_`, or `unknown_label_` where `is_unknown`."""
    return self._decide(x, groups)["prediction"]

  def is_unknown(self, x: Any, *, groups: Any = None) -> np.ndarray:
    """Returns `p_value <= known_rejection`. It can gate a classifier of your own."""
    return self._decide(x, groups)["is_unknown"]

  def predict_frame(self, x: Any, *, groups: Any = None) -> "pd.DataFrame":
    """Returns prediction, best_known, unknown_score, p_value and is_unknown at once."""
    import pandas as pd  # The other methods do without.

    return pd.DataFrame(self._decide(x, groups), index=columns.index_of(x))

  def events(self, x: Any, *, groups: Any = None, normal: Any = None) -> "pd.DataFrame":
    """Returns the stretches of rows in time order that stay unknown.

    The columns are: start and end, as inclusive positions; raised, where an alarm would
    have sounded; score, the highest; columns, up to three to blame, compared with the
    class `normal` or else with the closest; and that closest class, best_known.
    """
    from aosr.insight import events  # It needs pandas.

    state = self._fitted()
    x = state.kind.grouped(x, groups)
    return events.find(state, x, self.predict_frame(x), groups, normal)

  def predict_set(self, x: Any, *, groups: Any = None) -> np.ndarray:
    """Returns `[n, C]` booleans: the classes that cannot be ruled out.

    A known row's set lacks its class with probability at most `known_rejection`. One
    class is an answer, several are a question to ask, and none is unknown.
    """
    fitted = self._fitted()
    fitted.check_counts()
    return self._map(x, groups, lambda out: fitted.calibration.sets(out, fitted.rule))

  def operating_points(
    self, x: Any, y: Any, *, normal: Any = None, groups: Any = None
  ) -> "pd.DataFrame":
    """Returns what each `known_rejection` worth trying gives on labelled rows.

    The other columns are shares: measured_known_rejection, unknown_recall and
    accepted_accuracy. If a class is `normal`, false_alarms are its rows that are called
    anything else, and passed_as_normal the other rows that are called it.
    """
    from aosr.insight import operating  # It needs pandas.

    return operating.points(self._by_rate(x, groups), self.classes_, y, normal)

  def p_value(self, x: Any, *, groups: Any = None) -> np.ndarray:
    """Returns conformal p-values: small for inputs unlike the calibration rows."""
    return self._decisions(x, groups).p_value

  def unknown_score(self, x: Any, *, groups: Any = None) -> np.ndarray:
    """Returns one score for each input; higher is more unknown."""
    return self._decisions(x, groups).unknown_score

  def unknown_map(self, images: Any) -> np.ndarray:
    """Returns how odd each place of each photo is, `[n, h, w]`.

    A place with the value 2 is enough to make its photo's patches two standard
    deviations odder than those of a usual photo. Sound places are mostly below 0.
    """
    state = self._fitted()
    rows = state.kind.check(images)
    term = maps.require(state.model.detector.terms, rows)
    grid = state.collect(images, lambda scaled, _: scaled.patches, rows, self._in_numpy)
    return maps.draw(term, grid, *rows.shape[1:3])

  def predict_proba(self, x: Any, *, groups: Any = None) -> np.ndarray:
    """Returns the softmax of the known classes' logits, `[n, C]`."""
    known = self.logits(x, groups=groups)[:, :-1].astype(float)
    odds = np.exp(known - known.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)

  def logits(self, x: Any, *, groups: Any = None) -> np.ndarray:
    """Returns `[n, C+1]` logits. The last column is unknown."""
    return self._map(x, groups, lambda outputs: outputs.logits)

  def rejection_interval(self, confidence: float = 0.95) -> tuple[float, float]:
    """Returns the interval in which this model's own rejection rate lies.

    The promise holds on average over calibration sets; one model's rate scatters
    around it, and more so if those rows are related. It is the rate on new, unrelated
    rows. Ties lower it. Per class, it is the widest of the intervals, and starts at 0.
    So it does if folds calibrated, since they are cautious by an unknown amount.
    """
    return promise.interval(self._fitted().rule, self._state.calibration, confidence)

  @property
  def classifier_(self) -> Any:
    """The user's own classifier, trained; or None."""
    return self._state.guard and self._state.guard.classifier

  @property
  def calibration_counts_(self) -> np.ndarray:
    """The number of calibration rows of each class."""
    return self._state.calibration.counts

  @property
  def held_out_accuracy_(self) -> float | None:
    """Closed-set accuracy on new, unrelated rows; None with no calibration rows."""
    return self._state.calibration.accuracy

  @property
  def rows_per_false_event_(self) -> float:
    """How many rows of known classes to expect for each false event."""
    from aosr.insight import events  # It needs pandas.

    return events.level_of(self._fitted())[1]

  @property
  def input_shape_(self) -> tuple[int, ...]:
    """The shape of one training input: `(d,)` or `(h, w, c)`."""
    return self._state.kind.shape

  @property
  def n_features_in_(self) -> int:
    """The number of columns, or of values in an image."""
    return int(np.prod(self.input_shape_))

  @property
  def feature_names_in_(self) -> np.ndarray:
    """The column names, if it was fitted on a DataFrame."""
    if self._state.kind.names is None:
      raise AttributeError("feature_names_in_: the model was fitted on no DataFrame.")
    return np.array(self._state.kind.names, object)

  @property
  def categories_(self) -> dict[str, list[str]]:
    """The values of each DataFrame column read as categories."""
    return {c.name: c.categories for c in self._state.kind.columns if c.categories}


def load_predictor(
  path: atomic.Path, *, classifier: Any = None, probabilities: str | None = None
) -> Predictor:
  """Opens a saved model to predict with. It needs no JAX, and runs no saved code."""
  fitted = models.load_without_jax(path)
  return Predictor(models.with_classifier(fitted, classifier, probabilities))
