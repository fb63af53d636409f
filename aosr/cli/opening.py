"""Opening --model."""

import math
import os
from typing import TYPE_CHECKING, Any

from absl import flags

import aosr
from aosr import answers, predictor
from aosr.networks import registry
from aosr.storage import models

if TYPE_CHECKING:
  from aosr import estimator

# By the kind of input: about where JAX's speed repays its start.
_SMALL_FILE_BYTES = {"table": 2**21, "features": 2**21, "text": 2**16}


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
  size = os.path.getsize(values.data) if os.path.isfile(values.data) else math.inf
  if size <= max(_SMALL_FILE_BYTES.values()):
    fitted = models.load(values.model, registry.restore_without_jax)
    if size <= _SMALL_FILE_BYTES.get(fitted.schema.kind, -1):
      quick = predictor.Predictor(models.with_classifier(fitted, None))
      return _as_asked(quick, values)
  return open_model(values)
