"""Evidence that the known classes have moved, rather than that new ones have come.

New classes add rows and leave the known ones as they were. Drift takes rows away from
where the known classes were. Ordinary rows are those with a p-value above 0.2.
"""

import dataclasses
import functools
from typing import Self

import numpy as np
from scipy import special, stats

from aosr.insight import alarms, known, scanning

_ORDINARY, _TYPICAL = 0.2, 0.6  # Known rows' p-values are as often between as above.
_LEAST_ORDINARY = 0.1  # The share of ordinary rows that their p-values need to speak.
_PARTLY_ORDINARY = 0.4  # Half of the usual share.
_SAME_MIX = 0.75  # The share of rows that would not have to change class.
_SOME_SHIFT, _CLEAR_SHIFT = 2.0, 2.6  # Standard errors.
_SHARES_WORSE, _SHARES_RESTORED = -1.2, 3.5
_LOSS_LEVEL = 0.05
_LEFT_IF_UNDER, _GONE_IF_UNDER = 0.6, 1 / 3  # Of a class's usual accepted rows.


@dataclasses.dataclass(frozen=True, eq=False)
class Movement:
  """What has become of the known classes in a batch.

  Attributes:
    batch: The scored rows.
    ranks: Their p-values, among the rows that they are compared with.
    mix: Each class's usual share of the accepted rows.
    expected: The share of rows that is usually rejected.
  """

  batch: scanning.Batch
  ranks: alarms.Ranks
  mix: np.ndarray
  expected: float

  @classmethod
  def of(cls, batch: scanning.Batch, before: scanning.Batch | None = None) -> Self:
    """Compares a batch with the training rows, or with an earlier batch."""
    mix, expected = known.class_shares(batch.fitted), batch.fitted.rule.rate or 0
    if before is not None:
      counts = before.by_class(accepted=True) + mix  # It may accept none.
      mix, expected = counts / counts.sum(), len(before.rejected) / len(before)
    return cls(batch, alarms.Ranks.of(batch, before), mix, expected)

  @property
  def more(self) -> float:
    """The share of all rows that is rejected beyond what is expected."""
    return len(self.batch.rejected) / len(self.batch) - self.expected

  @functools.cached_property
  def _lost(self) -> np.ndarray:
    """The share of its usual accepted rows that each class surely lacks, or 0."""
    accepted = self.batch.by_class(accepted=True)
    usual, effective_share = accepted.sum() * self.mix, self.ranks.effective_share
    chances = stats.poisson.cdf(
      effective_share * accepted, effective_share * _LEFT_IF_UNDER * usual
    )
    is_sure = chances <= _LOSS_LEVEL / len(usual)
    return np.where(is_sure, 1 - accepted / np.maximum(usual, 1), 0.0)

  @property
  def lost_share(self) -> float:
    """The share of the usual accepted rows that shrunken classes lack."""
    return float(self._lost @ self.mix)

  def _shift(self) -> tuple[float, float]:
    """Returns how far the ordinary rows' p-values have fallen, in standard errors.

    Beside it is how far they would have, if a shift of all scores had made the excess.
    """
    p_values, held = self.ranks.p_values, max(self.ranks.sizes)
    low, middle, high = np.bincount(
      np.searchsorted([_ORDINARY, _TYPICAL], p_values), minlength=3
    )
    rows = self.ranks.effective_share * np.array([middle, high]) + 0.5
    held_rows = self.ranks.earlier_effective_share * held * (_TYPICAL - _ORDINARY) + 0.5
    error = np.sqrt(np.sum(1 / rows) + 2 / held_rows)
    cuts = stats.norm.ppf([_ORDINARY, _TYPICAL])
    shift = stats.norm.ppf((low + 0.5) / (len(p_values) + 1)) - cuts[0]
    above = stats.norm.sf(cuts + shift)
    return np.log(rows[0] / rows[1]) / error, np.log(above[0] / above[1] - 1) / error

  def _deviance_drop(self) -> float:
    """Returns how much the odd rows bring the classes' shares back to the usual ones.

    Moved rows fill in what their classes lack, and new ones pile up beside some class.
    It is in rough standard errors.
    """
    best, classes = self.batch.decisions.best_known, len(self.mix)
    ordinary = best[self.ranks.p_values > _ORDINARY]

    def divergence(rows: np.ndarray) -> float:
      shares = np.bincount(rows, minlength=classes) / len(rows)
      by_chance = (classes - 1) / (2 * len(rows))
      return special.rel_entr(shares, self.mix).sum() - by_chance

    without, whole = divergence(ordinary), divergence(best)
    drop = (without - whole) * len(ordinary) / np.sqrt(classes)
    # A fall says little if the shares stay far off, or each class kept most rows.
    kept = np.bincount(ordinary, minlength=classes) / (len(ordinary) * self.mix)
    is_telling = whole < without / 2 and kept.min() < _LEFT_IF_UNDER
    return drop if is_telling else min(drop, 0.0)

  @functools.cached_property
  def is_drift(self) -> bool | None:
    """Whether the known classes have moved, or None if the batch does not show it."""
    if np.mean(self.ranks.p_values > _ORDINARY) < _LEAST_ORDINARY:
      # Known classes that have all moved still come in their usual shares.
      shares = self.batch.by_class() / len(self.batch)
      return True if np.minimum(shares, self.mix).sum() >= _SAME_MIX else None
    drop = self._deviance_drop()
    # As many rows may have left some classes as are rejected.
    if drop > _SHARES_RESTORED or self.more / 2 < self.lost_share < 2 * self.more:
      return True
    shift, if_drifted = self._shift()
    if drop < _SHARES_WORSE or shift < max(_SOME_SHIFT, if_drifted / 2):
      return False
    return True if shift >= _CLEAR_SHIFT else None

  def have_moved(self, groups: list[np.ndarray]) -> np.ndarray:
    """Says of each group of rejected rows whether it is probably a known class."""
    found = self.batch.decisions
    closest = [np.bincount(found.best_known[rows]).argmax() for rows in groups]
    moved = self._lost[closest] > 1 - _GONE_IF_UNDER
    # Groups beside the classes that have gone account for a drift of only those.
    is_partial = moved.any() and np.mean(found.p_value > _ORDINARY) > _PARTLY_ORDINARY
    if self.is_drift and not is_partial:
      return np.ones_like(moved)
    return moved
