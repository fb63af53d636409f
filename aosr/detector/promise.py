"""What a calibration promises, and warnings where the promise is weak or void."""

import warnings

import numpy as np

from aosr import messages
from aosr.detector.calibration import Calibration, Rule

_FAR_MIX = 0.25  # The share of rows that would have to change class.
_LEVEL = 0.005


def _warn(message: str) -> None:
  warnings.warn(message, stacklevel=4)


def check_counts(rule: Rule, classes: np.ndarray, counts: np.ndarray) -> None:
  """Warns if the calibration rows, `counts` of each class, are too few for the rule."""
  rate = messages.option("known_rejection", rule.rate)
  need = f"{rate} needs at least {rule.rows_needed} calibration rows"
  rare = counts < rule.rows_needed
  if counts.sum() < rule.rows_needed:
    _warn(
      f"{need}, and there are {counts.sum()}, so nothing will be rejected. Add rows, "
      "raise the rate, or calibrate on more rows."
    )
  elif rule.per_class and rare.any():
    outcome = "They share one threshold, which keeps the promise for them together."
    if counts[rare].sum() < rule.rows_needed:
      outcome = (
        "They take a threshold from all the rows, and nothing is promised of them."
      )
    _warn(
      f"Per class, {need} of a class. These have too few: "
      f"{messages.listed(classes[rare])}. {outcome}"
    )


def check_resolution(rule: Rule, calibration: Calibration) -> None:
  """Warns if the calibration rows are too alike to resolve the rate."""
  scores, groups = calibration.overall, calibration.groups
  effective = calibration.effective_share * len(scores)
  if max(groups or 0, effective) < rule.rows_needed <= len(scores):
    origin = f"come from only {groups} group(s)" if groups else "are in few runs"
    _warn(
      f"The calibration rows {origin}. They say as much as {effective:.0f} "
      f"independent ones, and a rate of {rule.rate} needs {rule.rows_needed}. New rows "
      "may be rejected far more often. Add rows of other groups or runs."
    )
  if rule.rate and np.sum(scores == scores[-1:]) > max(1, 2 * rule.rate * len(scores)):
    _warn(
      f"{np.mean(scores == scores[-1]):.0%} of the calibration rows tie for the "
      "highest score, and a tie is never rejected. If that is a classifier's "
      "confidence, its probabilities take too few values, as a single tree's do."
    )


def as_related_as(earlier: Calibration, new: Calibration) -> Calibration:
  """Takes rows without groups to be related as an earlier calibration's groups were."""
  if earlier.groups is None or new.groups is not None:
    return new
  _warn(
    f"This model was calibrated on groups, so pass {messages.option('groups')}. Until "
    "then, these rows are taken to come in such groups."
  )
  groups = max(1, round(earlier.groups * len(new.overall) / len(earlier.overall)))
  share = min(earlier.effective_share, new.effective_share)
  return new.replace(effective_share=share, groups=groups)


def check_mix(
  rule: Rule, classes: np.ndarray, counts: np.ndarray, trained: np.ndarray
) -> None:
  """Warns if the calibration rows mix the classes far otherwise than training did."""
  usual = trained / trained.sum()
  excess = counts / counts.sum() - usual
  by_chance = np.sqrt(usual * (1 - usual) / counts.sum()).sum() / 2
  if not rule.per_class and np.abs(excess).sum() / 2 > _FAR_MIX + by_chance:
    most = excess.argmax()
    _warn(
      "The calibration rows' class mix is far from training's: "
      f"{messages.listed(classes[[most]])} is {counts[most] / counts.sum():.0%} of "
      f"them, and was {usual[most]:.0%}. The promise holds only for rows of this mix."
    )


def check_accuracy(calibration: Calibration) -> None:
  """Warns if the model is no better than always naming the commonest class."""
  counts, accuracy = calibration.counts, calibration.accuracy
  if accuracy is None or np.count_nonzero(counts) < 2:
    return
  share = counts.max() / counts.sum()
  by_chance = 2 * np.sqrt(share * (1 - share) / counts.sum())
  if accuracy <= share + min(by_chance, (1 - share) / 2):
    _warn(
      f"The held-out accuracy, {accuracy:.1%}, is no better than the commonest class's "
      f"share, {share:.1%}. Check the labels, and that the inputs can predict them."
    )


def interval(
  rule: Rule, calibration: Calibration, confidence: float
) -> tuple[float, float]:
  """Returns the central interval of one model's own rejection rate."""
  if rule.rate is None:
    raise messages.InputError("With known_rejection=None there is no promised rate.")
  if not 0 < confidence < 1:
    raise messages.InputError(
      f"confidence must be above 0 and below 1, not {confidence!r}."
    )
  from scipy import special  # Predicting needs only NumPy.

  tail, ends = (1 - confidence) / 2, [(0.0, 0.0)]
  for least, most, total in calibration.laws(rule, rule.rate):
    low = special.betaincinv(least, total - least, tail)
    ends.append((low, special.betaincinv(most, total - most, 1 - tail)))
  low, high = np.max(ends, axis=0).tolist()
  # Per class, another class may accept a row, and a model knows more than its folds.
  return 0.0 if rule.per_class or calibration.out_of_fold else low, high


def described(rule: Rule, calibration: Calibration) -> str:
  """Describes the requested rate, and the interval for this model's own."""
  if rule.rate is None:
    return "no promise (the argmax rule)"
  low, high = interval(rule, calibration, 0.95)
  return (
    f"{100 * rule.rate:g}% requested{' in each class' * rule.per_class}; this model's "
    f"is {low:.1%} to {high:.1%} (95% interval)"
  )


def is_exceeded(rule: Rule, calibration: Calibration, rows: int, rejected: int) -> bool:
  """Says whether a model rejected more of some rows than chance allows."""
  from scipy import special

  # Both this model's own rate and the count scatter; allow for each.
  highest = interval(rule, calibration, 1 - 2 * _LEVEL)[1]
  return rows > 0 and special.bdtrc(rejected - 1, rows, highest) < _LEVEL
