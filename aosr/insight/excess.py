"""Whether a batch has more low p-values than chance allows, and how many more."""

import dataclasses
from typing import Self

import numpy as np
from scipy import stats

from aosr.detector.calibration import Calibration, Decisions, Rule, p_values

LEVEL = 0.01
# A few far rows stand out below the first thresholds, and a slight shift of all rows
# below the last. The first counts the rows that are beyond every calibration row.
_THRESHOLDS = (0.0, 0.015, 0.05, 0.35)
_CAUTION = 2.0  # Standard errors.


def least(chances: list[float]) -> float:
  """Joins several tests' p-values, by Bonferroni's bound."""
  return float(min(1.0, len(chances) * min(chances)))


@dataclasses.dataclass(frozen=True, eq=False)
class Ranks:
  """A batch's p-values, and the rows that they are ranks among.

  Attributes:
    p_values: One for each row of the batch.
    calibration: Of the rows that it is compared with.
    rule: By which the p-values were made.
    worth: What a row of the batch is worth in independent ones.
  """

  p_values: np.ndarray
  calibration: Calibration
  rule: Rule
  worth: float

  @classmethod
  def among(cls, found: Decisions, baseline: Decisions, worth: float) -> Self:
    """Lets earlier rows stand in for the calibration rows."""
    earlier = Calibration(np.sort(baseline.unknown_score), [], None, worth)
    ranks = p_values(earlier.overall, found.unknown_score)
    return cls(ranks, earlier, Rule(None, per_class=False), worth)

  @property
  def lowest(self) -> float:
    """The p-value of a row that is beyond all those that it is compared with."""
    sizes = map(len, self.calibration.strata(self.rule))
    own = [(self.calibration.counted_as(self.rule, rows), rows) for rows in sizes]
    return max(counted / (counted + rows) for counted, rows in own)

  def _counts(self) -> list[tuple[float, list]]:
    """Returns the share of rows within each threshold, and its laws by chance.

    A model's own rate has a Beta law, so the count is beta-binomial. Per class, each
    class has its own law.
    """
    rows, found = int(np.ceil(self.worth * len(self.p_values))), []
    for threshold in np.maximum(_THRESHOLDS, self.lowest):
      laws = self.calibration.laws(self.rule, threshold)
      laws = [stats.betabinom(rows, k, total - k) for _, k, total in laws]
      found.append((np.mean(self.p_values <= threshold), laws))
    return found

  def chances(self) -> list[float]:
    """Returns the chance of so many rows within each threshold, had nothing changed."""
    found = []
    for share, laws in self._counts():
      count = int(share * self.worth * len(self.p_values) + 1e-6)
      tails = (law.pmf(np.arange(count, law.support()[1] + 1)).sum() for law in laws)
      found.append(max(tails, default=1.0))
    return found

  def unknown_share(self, sure: float) -> float:
    """Estimates the share of unknowns, from the threshold that shows the most for sure.

    A low threshold misses some unknowns, and a high one is noisy. If none shows more
    than a share that is `sure` already, that is the estimate.
    """
    estimates = [(sure, sure)]
    for share, laws in self._counts():
      if laws:
        law = max(laws, key=lambda law: law.mean())
        usual, error = np.array([law.mean(), law.std()]) / law.support()[1]
        more = (share - usual) / (1 - usual)
        estimates.append((more - _CAUTION * error / (1 - usual), more))
    return float(max(estimates)[1])
