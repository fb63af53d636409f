"""From scores to p-values and decisions."""

import dataclasses
import math
import numbers
from typing import Any, NamedTuple

import numpy as np

from aosr.model.arrays import Array, Outputs
from aosr.notices import messages

# Calibration scores are raised by this. A row that ties with some of them then stays
# below them, however another machine rounds its score.
TIE_MARGIN = 0.01


def p_values(ascending: Array, scores: Array, own_rows: float = 1) -> Array:
  """Returns `(own_rows + #{ascending >= score}) / (own_rows + n)` for each score."""
  xp = scores.__array_namespace__()
  above = len(ascending) - xp.searchsorted(xp.asarray(ascending), scores)
  widest_float = xp.asarray(1.0).dtype
  return (xp.astype(above, widest_float) + own_rows) / (len(ascending) + own_rows)


@dataclasses.dataclass(frozen=True)
class Rule:
  """The promised rate of known rejection, if any, and whether it is per class."""

  rate: float | None
  per_class: bool

  @classmethod
  def of(cls, known_rejection: Any, calibration: Any) -> "Rule":
    """Checks the estimator's two arguments."""
    rate = known_rejection
    if rate is not None and not (
      isinstance(rate, numbers.Real) and 0 < float(rate) < 1
    ):
      raise messages.InputError(
        f"{messages.option('known_rejection')} must be above 0 and below 1, not "
        f"{rate!r}."
      )
    if calibration not in ("overall", "per_class"):
      raise messages.InputError(
        f"{messages.option('calibration')} must be 'overall' or 'per_class', not "
        f"{calibration!r}."
      )
    return cls(None if rate is None else float(rate), calibration == "per_class")

  @property
  def rows_needed(self) -> int:
    """The fewest calibration rows whose least p-value is within the rate."""
    if self.rate is None:
      return 0
    count = math.ceil(1 / self.rate) - 1
    return count - 1 if 1 / count <= self.rate else count  # 1 / rate may round up.


class Decisions(NamedTuple):
  """A model's answer for each row. `best_known` is an index into the classes."""

  best_known: Array
  unknown_score: Array
  p_value: Array
  is_unknown: Array


@dataclasses.dataclass(frozen=True, eq=False)
class Calibration:
  """The scores of held-out known rows, each array in ascending order.

  Attributes:
    overall: Every row's unknown score.
    by_class: For each class c, the class-c scores of its own rows.
    accuracy: The rows' closed-set accuracy, or None if there are none.
    groups: How many groups the rows form; None if they are independent.
  """

  overall: np.ndarray
  by_class: list[np.ndarray]
  accuracy: float | None
  groups: int | None = None

  @property
  def counts(self) -> np.ndarray:
    """The number of rows of each class."""
    return np.array([len(scores) for scores in self.by_class])

  def own_rows(self, rule: Rule) -> float:
    """Returns what a new row counts as: a whole group, if there are enough of them."""
    if rule.per_class or not self.groups or self.groups < rule.rows_needed:
      return 1
    return len(self.overall) / self.groups

  def strata(self, rule: Rule) -> list[np.ndarray]:
    """Returns the scores that calibrate each class. Rare classes share theirs."""
    rare = self.counts < rule.rows_needed
    if not rare.any():
      return self.by_class
    enough = self.counts[rare].sum() >= rule.rows_needed
    lenders = np.flatnonzero(rare) if enough else range(len(rare))
    shared = np.sort(np.concatenate([self.by_class[c] for c in lenders]))
    return [shared if rare[c] else own for c, own in enumerate(self.by_class)]

  def decide(self, outputs: Outputs, rule: Rule) -> Decisions:
    """Rejects the rows whose p-value is within the rate; with no rate, by argmax."""
    logits, class_scores = outputs
    xp = logits.__array_namespace__()
    best = xp.argmax(logits[:, :-1], axis=1)
    score = xp.min(class_scores, axis=1)
    if rule.per_class:
      each = [
        p_values(own, class_scores[:, c]) for c, own in enumerate(self.strata(rule))
      ]
      p_value = xp.max(xp.stack(each), axis=0)
    else:
      p_value = p_values(self.overall, score, self.own_rows(rule))
    if rule.rate is None:
      return Decisions(best, score, p_value, xp.argmax(logits, axis=1) != best)
    return Decisions(best, score, p_value, p_value <= rule.rate)
