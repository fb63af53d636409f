"""A model's promised rate in words, and whether some rows' rejections break it."""

from scipy import special

from aosr.model import answers
from aosr.notices import messages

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


def broken(model: answers.Answers, known_rows: int, rejected_rows: int) -> str | None:
  """Explains it if a model rejected more of some known rows than chance allows."""
  if model.known_rejection is None or not known_rows:
    return None
  # Both this model's own rate and the count scatter; allow for each.
  highest = model.rejection_interval(1 - 2 * _LEVEL)[1]
  if special.bdtrc(rejected_rows - 1, known_rows, highest) >= _LEVEL:
    return None
  command = "aosr calibrate --model=... --data=... --output=..."
  return (
    f"{rejected_rows / known_rows:.1%} of the known rows were rejected, which exceeds "
    f"the promised {100 * model.known_rejection:g}%. The promise covers rows drawn "
    "like the calibration rows; these have drifted, or mix the classes otherwise. To "
    "restore it, label a few hundred such rows, chosen at random, and run "
    f"{messages.either(python='model.calibrate(x, y)', command=command)}."
  )
