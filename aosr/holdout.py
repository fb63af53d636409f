"""Calibration rows: choosing them, and what their scores promise."""

import dataclasses
import math
import warnings
from typing import Any

import numpy as np
from scipy import stats

from aosr import model, recipes
from aosr.learning import devices
from aosr.notices import messages


@dataclasses.dataclass(frozen=True)
class Rule:
  """The promised rate of known rejection, if any, and whether it is per class."""

  rate: float | None
  per_class: bool

  @classmethod
  def of(cls, known_rejection: Any, calibration: Any) -> "Rule":
    """Checks the estimator's two arguments."""
    rate = known_rejection
    if rate is not None and not (recipes.is_number(rate) and 0 < rate < 1):
      raise ValueError(
        f"known_rejection must be above 0 and below 1, or None, not {rate!r}."
      )
    if calibration not in ("overall", "per_class"):
      raise ValueError(
        f"calibration must be 'overall' or 'per_class', not {calibration!r}."
      )
    return cls(rate, calibration == "per_class")

  @property
  def rows_needed(self) -> int:
    """The fewest calibration rows whose least p-value is within the rate."""
    if self.rate is None:
      return 0
    count = math.ceil(1 / self.rate) - 1
    return count - 1 if 1 / count <= self.rate else count  # 1 / rate may round up.

  def check(self, classes: np.ndarray, counts: np.ndarray) -> None:
    """Warns if there are too few calibration rows to reject; per class, raises."""
    need = (
      f"known_rejection={self.rate} needs at least {self.rows_needed} calibration rows"
    )
    if self.per_class and (short := counts < self.rows_needed).any():
      raise ValueError(
        f"Per class, {need} of every class, so about {2 * self.rows_needed} rows to "
        f"fit on. These have too few: {messages.listed(classes[short])}. Add rows, "
        "raise known_rejection, or calibrate overall."
      )
    if counts.sum() < self.rows_needed:
      warnings.warn(
        f"{need}, and there are {counts.sum()}, so nothing will be rejected. Add rows, "
        "raise known_rejection, or calibrate on more rows.",
        stacklevel=4,
      )

  def interval(self, counts: np.ndarray, confidence: float) -> tuple[float, float]:
    """Returns the central interval of one model's own rejection rate."""
    if self.rate is None:
      raise ValueError("With known_rejection=None there is no promised rate.")
    if not 0 < confidence < 1:
      raise ValueError(f"confidence must be above 0 and below 1, not {confidence!r}.")
    if self.per_class:
      # Another class may accept a row, so only the upper end is known.
      return 0.0, max(_interval(rows, self.rate, confidence)[1] for rows in set(counts))
    return _interval(counts.sum(), self.rate, confidence)


def _interval(rows: int, rate: float, confidence: float) -> tuple[float, float]:
  """The rate is the k-th least of `rows` uniform values, so it has a Beta law."""
  k = np.sum(np.arange(1, rows + 1) / (rows + 1) <= rate)
  if k == 0:
    return 0.0, 0.0
  low, high = stats.beta.interval(confidence, k, rows + 1 - k)
  return float(low), float(high)


def _size(rows: int, fraction: float | None, needed: int) -> int:
  if fraction is not None:
    return round(fraction * rows)
  usual = int(np.clip(rows // 10, min(rows // 5, 200), 2500))
  return max(usual, needed) if needed <= rows // 2 else usual


def split(
  rng: np.random.Generator,
  labels: np.ndarray,
  groups: np.ndarray | None,
  fraction: float | None,
  rule: Rule,
) -> tuple[np.ndarray, np.ndarray]:
  """Returns the indices of the training rows, shuffled, and of the calibration rows.

  Whole groups are held out at random. One group of each class always stays to train.
  """
  order = rng.permutation(len(labels))
  units = np.arange(len(labels)) if groups is None else groups
  units = rng.permutation(units.max() + 1)[units]
  last = np.full(labels.max() + 1, -1)
  np.maximum.at(last, labels, units)
  free = ~np.isin(units, last)
  strata = (labels == c for c in np.unique(labels)) if rule.per_class else [labels >= 0]
  held = [
    np.sort(units[stratum & free])[: _size(stratum.sum(), fraction, rule.rows_needed)]
    for stratum in strata
  ]
  calibrates = np.isin(units, np.concatenate(held))[order]
  return order[~calibrates], order[calibrates]


@dataclasses.dataclass(frozen=True, eq=False)
class Calibration:
  """The scores of held-out known rows, each array in ascending order.

  Attributes:
    overall: Every row's unknown score.
    by_class: For each class c, the class-c scores of its own rows.
    accuracy: The rows' closed-set accuracy, or None if there are none.
  """

  overall: np.ndarray
  by_class: list[np.ndarray]
  accuracy: float | None

  def p_values(self, class_scores: np.ndarray, per_class: bool) -> np.ndarray:
    """Maps `[n, C]` scores to `[n]` p-values."""
    if not per_class:
      return p_values(self.overall, class_scores.min(axis=1))
    each = [p_values(*pair) for pair in zip(self.by_class, class_scores.T, strict=True)]
    return np.max(each, axis=0)


def measure(fitted: model.Model, x: np.ndarray, labels: np.ndarray) -> Calibration:
  """Scores the calibration rows of all processes."""
  logits, scores = fitted.map(x, tuple, "Calibrating")
  correct = logits[:, :-1].argmax(axis=1) == labels
  own = scores[np.arange(len(labels)), labels]
  least, own, labels, correct = map(
    devices.gather, (scores.min(axis=1), own, labels, correct)
  )
  by_class = [np.sort(own[labels == c]) for c in range(scores.shape[1])]
  return Calibration(
    np.sort(least), by_class, float(correct.mean()) if len(own) else None
  )


def p_values(ascending: np.ndarray, scores: np.ndarray) -> np.ndarray:
  """`conformal_p_values` on the host: float64, and nothing to compile."""
  return (len(ascending) + 1 - np.searchsorted(ascending, scores)) / (
    len(ascending) + 1
  )
