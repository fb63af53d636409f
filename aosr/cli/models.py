"""Opening --model."""

from typing import TYPE_CHECKING

from absl import flags

import aosr

if TYPE_CHECKING:
  from aosr import estimator


def open_model(values: flags.FlagValues) -> "estimator.OpenSetClassifier":
  """Loads --model, with --known_rejection and --calibration where they are given."""
  asked = {n: getattr(values, n, None) for n in ("known_rejection", "calibration")}
  given = {name: value for name, value in asked.items() if value is not None}
  return aosr.load(values.model).set_params(**given)
