"""The parts that a user can set: their names, and the values that each may take."""

import math
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

from aosr import messages
from aosr.detector import scaling, terms
from aosr.networks import registry

Part = str | Callable[..., Any]


IMAGE_SAMPLERS = "image", "image_no_rotation"
FEATURE_SAMPLERS = "mixture", "box"
KULSIF_WEIGHTINGS = "distance_kulsif", "kulsif"


def is_number(value: Any, kind: type = numbers.Real) -> bool:
  """Says whether `value` is a finite number of that kind, and no boolean."""
  numeric = isinstance(value, kind) and not isinstance(value, bool)
  return numeric and math.isfinite(value)


def _is_count(value: Any) -> bool:
  return is_number(value, numbers.Integral) and value > 0


def check(name: str, value: Any) -> None:
  """Refuses a value that the part cannot take."""
  choices = {
    "sampler": FEATURE_SAMPLERS + IMAGE_SAMPLERS,
    "weighting": (*KULSIF_WEIGHTINGS, "isolation_forest", "none"),
    "risk": ("proxy", "auxiliary"),
    "encoder": registry.names(),
    "scaling": scaling.KINDS,
    "scoring": ("fused", "confidence", *terms.TERMS),
  }
  if name in choices:
    several = name == "scoring" and isinstance(value, tuple | list) and len(value) > 0
    takes_callable = name != "scaling"
    valid = all(
      item in choices[name]
      if isinstance(item, str)
      else takes_callable and callable(item)
      for item in (value if several else [value])
    )
    others = messages.either(python=", or a callable" * takes_callable, command="")
    wanted = f"one of {', '.join(choices[name])}{others}"
  elif name in ("num_auxiliary", "batch_size", "max_references"):
    valid, wanted = _is_count(value), "a positive integer"
  elif name == "head_widths":
    valid = isinstance(value, tuple | list | np.ndarray) and all(map(_is_count, value))
    wanted = "a sequence of positive integers"
  elif name in ("mirror", "independent", "keep_rows"):
    valid, wanted = isinstance(value, bool | np.bool_), "True or False"
  elif name in ("drop_fraction", "label_smoothing", "calibration_fraction"):
    valid, wanted = is_number(value) and 0 <= value < 1, "at least 0 and below 1"
  elif name in ("tau", "mu", "encoder_epochs"):
    valid, wanted = is_number(value) and value >= 0, "a number of at least 0"
  else:
    valid, wanted = is_number(value) and value > 0, "a positive number"
  if not valid:
    raise messages.InputError(
      f"{messages.option(name)} must be {wanted}, not {value!r}."
    )
