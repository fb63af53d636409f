"""A model's promised rate in words, and whether some rows' rejections break it."""

import numpy as np
from scipy import special

from aosr import answers, messages

_LEVEL = 0.005


def described(model: answers.Answers) -> str:
  """Describes the requested rate, and the interval for this model's own."""
  if model.known_rejection is None:
    return "no promise (the argmax rule)"
  low, high = model.rejection_interval()
  scope = " in each class" * (model.calibration == "per_class")
  return (
    f"{100 * model.known_rejection:g}% requested{scope}; this model's is {low:.1%} to "
    f"{high:.1%} (95% interval)"
  )


def is_exceeded(model: answers.Answers, rows: int, rejected_rows: int) -> bool:
  """Says whether a model rejected more of some rows than chance allows."""
  if model.known_rejection is None or not rows:
    return False
  # Both this model's own rate and the count scatter; allow for each.
  highest = model.rejection_interval(1 - 2 * _LEVEL)[1]
  return special.bdtrc(rejected_rows - 1, rows, highest) < _LEVEL


def broken(model: answers.Answers, p_values: np.ndarray) -> str | None:
  """Explains it if known rows break the promise, and chance cannot be the reason."""
  from aosr.insight import alarms  # Slow to import, and a prediction does without.

  rate, effective_share = (
    model.known_rejection,
    model._state.calibration.effective_share,
  )
  if rate is None or not len(p_values):
    return None
  sizes = sorted(set(map(len, model._state.calibration.strata(model._fitted().rule))))
  chance = alarms.least(
    alarms.Ranks(p_values, sizes, effective_share, effective_share).chances()
  )
  rejected = np.mean(p_values <= rate)
  if rejected <= rate or chance > alarms.LEVEL:
    return None
  command = "aosr calibrate --model=... --data=... --output=..."
  return (
    f"{rejected:.1%} of the known rows were rejected, which exceeds "
    f"the promised {100 * rate:g}%. The promise covers rows drawn "
    "like the calibration rows; these have drifted, or mix the classes otherwise. To "
    "restore it, label a few hundred such rows, chosen at random, and run "
    f"{messages.either(python='model.calibrate(x, y)', command=command)}."
  )
