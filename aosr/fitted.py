"""All that a fit produces, and the one loop that runs it on rows."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from aosr import batching, progress
from aosr.detector import promise
from aosr.detector.calibration import Calibration, Decisions, Rule
from aosr.detector.encoding import Encoding, Outputs
from aosr.detector.scoring import Model
from aosr.frozen import Frozen
from aosr.inputs import guard as guard_lib
from aosr.inputs.kind import Kind, Rows

_CHUNK_ENTRIES, _CHUNK_STEP = 2**22, 1024


class Examples(Frozen):
  """The training row that each reference is, or is nearest to.

  Attributes:
    positions: Each one's position in the `x` given to `fit`, class by class.
    names: Each one's id, file name or text, if rows have any. A file holds them only
      with `keep_rows`.
    ranges: `[C, 2, d]`: each feature's central 90% in each class, if references are
      means, which vary less than rows do.
  """

  positions: np.ndarray
  names: list[str] | None = None
  ranges: np.ndarray | None = None


class Fitted(Frozen):
  """A fitted estimator's state, which is also what a file holds.

  Attributes:
    params: The estimator's arguments, by name.
    kind: Maps inputs to features.
    model: Maps those to scores.
    calibration: Maps those to decisions.
    classes: The known labels, sorted.
    unknown_label: The label of rejected inputs.
    examples: None if the model has no references, or is from format version 1.
    reports: The estimator's other attributes, such as its settings.
    guard: The user's own classifier, if any.
    holds_rows: Whether the references are single rows. It is what the fit was told.
  """

  params: dict[str, Any]
  kind: Kind
  model: Model
  calibration: Calibration
  classes: np.ndarray
  unknown_label: Any
  examples: Examples | None
  reports: dict[str, Any]
  guard: guard_lib.Guard | None = None
  holds_rows: bool = False

  @property
  def rule(self) -> Rule:
    """The promise that the arguments ask for."""
    return Rule.of(self.params["known_rejection"], self.params["calibration"])

  @property
  def has_trained_encoder(self) -> bool:
    """Says whether the fit trained or tuned its encoder."""
    return bool(self.reports["settings"]["encoder_epochs"])

  @functools.cached_property
  def references(self) -> list[np.ndarray]:
    """Each class's references as scaled rows, or an empty list."""
    kept = self.model.detector.references
    return [kept.rows(c) for c in range(len(self.classes))] if kept else []

  @property
  def class_shares(self) -> np.ndarray:
    """Each class's share of the training rows."""
    return self.reports["class_counts"] / self.reports["class_counts"].sum()

  def check_counts(self) -> None:
    """Warns if there are too few calibration rows for the rule."""
    promise.check_counts(self.rule, self.classes, self.calibration.counts)

  def decide(self, outputs: Outputs) -> Decisions:
    """Applies the calibration at the model's own rate."""
    return self.calibration.decide(outputs, self.rule)

  def run(self, raw: Encoding, among: int = 0) -> tuple[Encoding, Outputs]:
    """Returns features scaled, and the model's own outputs, from the devices."""
    from aosr.training import scores  # It needs JAX.

    return self.model(raw, functools.partial(scores.run, among=among))

  def collect(
    self,
    x: Any,
    reduce: Callable[[Encoding, Outputs], Any] = lambda _, outputs: outputs,
    rows: Rows = None,
    in_numpy: bool = False,
  ) -> Any:
    """Scores the user's inputs, a chunk at a time, and joins what `reduce` keeps.

    That gets a chunk's scaled rows and outputs. `rows` are `x`, if checked already.
    """
    rows = self.kind.check(x) if rows is None else rows
    opinion = self.guard and self.guard.ask(x, self.classes)
    entries = self.model.scaling.width + 2 * len(self.classes)
    size = _CHUNK_STEP * max(1, _CHUNK_ENTRIES // (_CHUNK_STEP * entries))

    def one(place: slice) -> Any:
      raw = self.kind.encode(rows[place], in_numpy)
      scaled, outputs = self.model(raw) if in_numpy else self.run(raw, len(rows))
      if opinion:
        outputs = guard_lib.overrule(outputs, batching.take(opinion, place))
      return reduce(scaled, outputs)

    description = "Scoring" if len(rows) > size and not in_numpy else None
    places = progress.each(description, batching.slices(len(rows), size))
    return batching.joined(map(one, places))
