"""Opening --model."""

import os
from typing import TYPE_CHECKING, Any

from absl import flags

import aosr
from aosr import predictor
from aosr.model import answers
from aosr.storage import models

if TYPE_CHECKING:
  from aosr import estimator

_SMALL_FILE_BYTES = 2**21  # About where JAX's speed repays its start.


def _as_asked(model: Any, values: flags.FlagValues) -> Any:
  for name in ("known_rejection", "calibration"):
    if (value := getattr(values, name, None)) is not None:
      setattr(model, name, value)
  return model


def open_model(values: flags.FlagValues) -> "estimator.OpenSetClassifier":
  """Loads --model, with --known_rejection and --calibration where they are given."""
  return _as_asked(aosr.load(values.model), values)


def open_quickly(values: flags.FlagValues) -> answers.Answers:
  """Loads --model to answer for --data: without JAX, wherever that is faster."""
  data = values.data
  if os.path.isfile(data) and os.path.getsize(data) <= _SMALL_FILE_BYTES:
    fitted = models.load(values.model)
    if fitted.schema.kind in ("table", "features"):
      return _as_asked(
        predictor.Predictor(models.with_classifier(fitted, None)), values
      )
  return open_model(values)
