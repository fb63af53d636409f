"""All that a fit produces."""

import dataclasses
from typing import Any

import numpy as np

from aosr.detector.calibration import Calibration, Rule
from aosr.detector.scorer import Model
from aosr.inputs import own
from aosr.inputs.schema import Schema


@dataclasses.dataclass(frozen=True, eq=False)
class Examples:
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


@dataclasses.dataclass(frozen=True, eq=False)
class Fitted:
  """A fitted estimator's state, which is also what a file holds.

  Attributes:
    params: The estimator's arguments, by name.
    schema: Of the inputs.
    model: Maps them to scores.
    calibration: Maps those to decisions.
    classes: The known labels, sorted.
    unknown_label: The label of rejected inputs.
    examples: None if the model has no references, or is from format version 1.
    reports: The estimator's other attributes, such as its settings.
    guarded: The user's own classifier, if any.
  """

  params: dict[str, Any]
  schema: Schema
  model: Model
  calibration: Calibration
  classes: np.ndarray
  unknown_label: Any
  examples: Examples | None
  reports: dict[str, Any]
  guarded: own.Guarded | None = None

  @property
  def rule(self) -> Rule:
    """The promise that the arguments ask for."""
    return Rule.of(self.params["known_rejection"], self.params["calibration"])

  @property
  def has_trained_encoder(self) -> bool:
    """Says whether the fit trained or tuned its encoder."""
    return bool(self.reports["settings"]["encoder_epochs"])

  def probabilities(self, x: Any) -> np.ndarray | None:
    """Returns what the user's own classifier, if there is one, says of their rows."""
    return self.guarded.probabilities(x, self.classes) if self.guarded else None
