"""All that a fit produces."""

import dataclasses
from typing import Any

import numpy as np

from aosr.model.calibration import Calibration, Rule
from aosr.model.schema import Schema
from aosr.model.scoring import Model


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
    reports: The estimator's attributes that only inform, such as its settings.
  """

  params: dict[str, Any]
  schema: Schema
  model: Model
  calibration: Calibration
  classes: np.ndarray
  unknown_label: Any
  reports: dict[str, Any]

  @property
  def rule(self) -> Rule:
    """The promise that the arguments ask for."""
    return Rule.of(self.params["known_rejection"], self.params["calibration"])
