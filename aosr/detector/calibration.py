"""From scores to p-values and decisions."""

import math
import numbers
from typing import Any, NamedTuple, Self

import numpy as np

from aosr import messages
from aosr.detector.confidence import Confidence
from aosr.detector.encoding import Array, Outputs
from aosr.frozen import Frozen

# Calibration scores are raised by this. A row that ties with some of them then stays
# below them, however another machine rounds its score.
TIE_MARGIN = 0.01
FOLDS = 5
_HIGH = 0.8  # Above this quantile, scores cluster in units as those at a threshold do.


def p_values(ascending: Array, scores: Array, new_row: float = 1) -> Array:
  """Returns `(new_row + #{ascending >= score}) / (new_row + n)` for each score."""
  xp = scores.__array_namespace__()
  above = len(ascending) - xp.searchsorted(xp.asarray(ascending), scores)
  widest_float = xp.asarray(1.0).dtype
  return (xp.astype(above, widest_float) + new_row) / (len(ascending) + new_row)


class Rule(Frozen, eq=True):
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


def design_effect(scores: np.ndarray, units: np.ndarray) -> float:
  """Returns how many related rows say as much of the high scores as one other row.

  That is Kish's design effect: the variance of the count of high scores, estimated from
  the units, over what it would be among independent rows.
  """
  units = np.unique(units, return_inverse=True)[1]
  high = scores > np.quantile(scores, _HIGH)
  totals, sizes = np.bincount(units, high - high.mean()), np.bincount(units)
  if len(sizes) == 1 or not high.any():
    return float(sizes.max())
  variance = np.sum(totals**2) * len(sizes) / (len(sizes) - 1)
  return float(np.clip(variance / len(scores) / high.var(), 1, sizes.max()))


def odd_block(blocks: list[np.ndarray]) -> int | None:
  """Returns the block of a file, if any, whose scores would set the threshold alone.

  A quarter of it lies beyond nearly all other rows, as another site's rows would.
  """
  for number, own in enumerate(blocks):
    others = [*blocks[:number], *blocks[number + 1 :]]
    if others and np.quantile(own, 0.75) > np.quantile(np.concatenate(others), 0.99):
      return number
  return None


class Calibration(Frozen):
  """The scores of held-out known rows, each array in ascending order.

  Attributes:
    overall: Every row's unknown score.
    by_class: For each class c, the class-c scores of its own rows.
    accuracy: The rows' closed-set accuracy, or None if there are none.
    effective_share: Their effective sample size over their number: 1, or less if they
      are related. It widens intervals, and never moves the threshold.
    new_row: How many of these rows a new one counts as in its p-value. It is above 1
      only in models of formats 2 and 3.
    groups: How many groups the user said that they form, if any.
    confidence: Adds a user's classifier's opinion to the score.
    rare_below: Per class, those with fewer rows share theirs. None is as few as the
      rate needs.
    time_order: The places in `overall` of the rows, in the order of the file.
    spacing: For how many of the file's rows each one stands in that order.
    out_of_fold: Whether the scores are from fits on fewer rows than the model's own.
  """

  overall: np.ndarray
  by_class: list[np.ndarray]
  accuracy: float | None
  effective_share: float = 1.0
  new_row: float = 1.0
  groups: int | None = None
  confidence: Confidence | None = None
  rare_below: int | None = None
  time_order: np.ndarray | None = None
  spacing: float = 1.0
  out_of_fold: bool = False

  @classmethod
  def fit(
    cls,
    outputs: Outputs,
    labels: np.ndarray,
    units: np.ndarray,
    *,
    positions: np.ndarray | None = None,
    window: int = 1,
    **fields: Any,
  ) -> Self:
    """Takes held-out rows' outputs, class indices, and units of related rows.

    Rows whose `positions` in the file are less than a `window` apart are alike.
    """
    confidence = fields.get("confidence")
    scores = confidence(outputs, are_held=True) if confidence else outputs.class_scores
    scores = scores + np.float32(TIE_MARGIN)
    least, own = scores.min(axis=1), scores[np.arange(len(labels)), labels]
    if not len(labels):
      return cls(least, [own] * scores.shape[1], None)
    overall = np.sort(least)
    by_class = [np.sort(own[labels == c]) for c in range(scores.shape[1])]
    accuracy = float(np.mean(outputs.best_known == labels))
    effect, ranks = design_effect(least, units), np.argsort(np.argsort(least))
    positions = np.arange(len(units)) if positions is None else positions
    by_unit = np.lexsort([positions, units * (fields.get("groups") is not None)])
    steps = np.diff(np.sort(positions), prepend=-1).clip(1, window * effect)
    fields |= {"time_order": ranks[by_unit], "spacing": float(steps.mean())}
    return cls(overall, by_class, accuracy, 1 / effect, **fields)

  @property
  def counts(self) -> np.ndarray:
    """The number of rows of each class."""
    return np.array([len(scores) for scores in self.by_class])

  def strata(self, rule: Rule) -> list[np.ndarray]:
    """Returns the scores that calibrate each class, or all. Rare classes share."""
    least = rule.rows_needed if self.rare_below is None else self.rare_below
    rare = self.counts < least
    if not (rule.per_class and rare.any()):
      return self.by_class if rule.per_class else [self.overall]
    enough = self.counts[rare].sum() >= least
    lenders = np.flatnonzero(rare) if enough else range(len(rare))
    shared = np.sort(np.concatenate([self.by_class[c] for c in lenders]))
    return [shared if rare[c] else own for c, own in enumerate(self.by_class)]

  def sizes(self, rule: Rule) -> list[int]:
    """Returns how many rows a p-value is a rank among; per class, several numbers."""
    return sorted(set(map(len, self.strata(rule))))

  def counted_as(self, rule: Rule, rows: int) -> float:
    """Returns `new_row`, but so few that a row beyond all `rows` is rejected."""
    most = (1 - 1e-6) * rows / rule.rows_needed if rule.rows_needed else np.inf
    return max(1.0, min(self.new_row, most))

  def laws(self, rule: Rule, rate: float) -> list[tuple[float, float, float]]:
    """Returns the Beta law of each stratum's own rate of p-values within `rate`.

    The threshold is the k-th greatest of n independent scores, so the law is
    Beta(k, n + 1 - k). Among related rows, k is known only to within one unit. So each
    law is the least k, the greatest, and n + 1. A stratum that rejects none has none.
    """
    found = []
    for rows in self.sizes(rule):
      own = self.counted_as(rule, rows)
      if rank := int(np.sum((np.arange(rows) + own) / (rows + own) <= rate)):
        share = self.effective_share
        found.append((rank * share, (rank - 1) * share + 1, rows * share + 1))
    return found

  def _class_scores(self, outputs: Outputs) -> Array:
    return self.confidence(outputs) if self.confidence else outputs.class_scores

  def _p_values(self, ascending: np.ndarray, scores: Array, rule: Rule) -> Array:
    return p_values(ascending, scores, self.counted_as(rule, len(ascending)))

  def sets(self, outputs: Outputs, rule: Rule) -> np.ndarray:
    """Returns `[n, C]` flags: the classes whose own p-value is above the rate."""
    if rule.rate is None:
      raise messages.InputError("Sets need a rate, and known_rejection is None.")
    scores = self._class_scores(outputs)
    if rule.per_class:
      pairs = zip(self.strata(rule), scores.T, strict=True)
      found = np.stack([self._p_values(*pair, rule) for pair in pairs], axis=1)
    else:  # A row's score for its true class may be higher than its least.
      found = self._p_values(np.sort(np.concatenate(self.by_class)), scores, rule)
    sets = found > rule.rate
    # Or a set of one could contradict `predict`.
    sets[np.arange(len(sets)), outputs.best_known] = sets.any(axis=1)
    return sets

  def decide(self, outputs: Outputs, rule: Rule) -> Decisions:
    """Rejects the rows whose p-value is within the rate; with no rate, by argmax."""
    logits, best = outputs.logits, outputs.best_known
    xp, class_scores = logits.__array_namespace__(), self._class_scores(outputs)
    score = xp.min(class_scores, axis=1)
    tested = class_scores if rule.per_class else score[:, None]
    each = [
      self._p_values(own, tested[:, c], rule) for c, own in enumerate(self.strata(rule))
    ]
    p_value = xp.max(xp.stack(each), axis=0)
    if rule.rate is not None:
      return Decisions(best, score, p_value, p_value <= rule.rate)
    best = xp.argmax(logits[:, :-1], axis=1)
    return Decisions(best, score, p_value, xp.argmax(logits, axis=1) != best)
