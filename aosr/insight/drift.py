"""Whether the known classes have moved, or new ones have come.

New classes add rows and leave the known ones as they were. Drift takes rows away from
where the known classes were. Ordinary rows are those with a p-value above 0.2.
"""

import numpy as np
from scipy import special, stats

from aosr.insight import alarms, scanning

DRIFT, NEW_CLASSES, UNCLEAR = "drift", "new classes", "unclear"
_ORDINARY, _TYPICAL = 0.2, 0.6  # Known rows' p-values are as often between as above.
_LEAST_ORDINARY = 0.1  # The share of ordinary rows that their p-values need to speak.
_PARTLY_ORDINARY = 0.4  # Half of the usual share.
_SAME_MIX = 0.75  # The share of rows that would not have to change class.
_SOME_SHIFT, _CLEAR_SHIFT = 2.0, 2.6  # Standard errors.
_SHARES_WORSE, _SHARES_RESTORED = -1.2, 3.5
_LOSS_LEVEL = 0.05
_SHRUNK_TO, _GONE_AT = 0.6, 1 / 3  # Of a class's usual accepted rows.
_MOST_LOST = 1 / 3  # With more of the known rows gone, it is other traffic altogether.


class Change:
  """A batch beside the rows of the fit, or beside an earlier batch.

  Attributes:
    ranks: The batch's p-values, among the rows that it is compared with.
    expected: The share of rows that is usually rejected.
    excess: The share of all rows that is rejected beyond that.
  """

  def __init__(self, batch: scanning.Batch, before: scanning.Batch | None) -> None:
    self._batch, self.ranks = batch, alarms.Ranks.of(batch, before)
    self._mix = batch.fitted.class_shares  # Of the accepted rows, usually.
    self.expected = batch.fitted.rule.rate or 0
    if before is not None:
      counts = before.by_class(~before.decisions.is_unknown) + self._mix  # Never all 0.
      self._mix, self.expected = counts / counts.sum(), before.rejected_share
    self.excess = batch.rejected_share - self.expected
    self._ordinary = self.ranks.p_values > _ORDINARY

  def _lost(self) -> np.ndarray:
    """Returns the share of its usual accepted rows that each class surely lacks."""
    accepted = self._batch.by_class(~self._batch.decisions.is_unknown)
    usual, weight = accepted.sum() * self._mix, self.ranks.effective_share
    chances = stats.poisson.cdf(weight * accepted, weight * _SHRUNK_TO * usual)
    is_sure = chances <= _LOSS_LEVEL / len(usual)
    return np.where(is_sure, 1 - accepted / np.maximum(usual, 1), 0.0)

  def _shift(self) -> float:
    """Returns how far the ordinary rows' p-values have fallen, in standard errors."""
    ranks, ordinary = self.ranks, self.ranks.p_values[self._ordinary]
    counts = np.bincount(ordinary > _TYPICAL, minlength=2)
    low, high = ranks.effective_share * counts + 0.5
    earlier = ranks.earlier_effective_share * max(ranks.sizes) * (1 - _TYPICAL) + 0.5
    return np.log(low / high) / np.sqrt(1 / low + 1 / high + 2 / earlier)

  def _divergence(self, rows: np.ndarray | slice) -> float:
    """Returns how far some rows' class shares are from the usual, beyond chance."""
    counts = self._batch.by_class(rows)
    by_chance = (len(counts) - 1) / (2 * counts.sum())
    return special.rel_entr(counts / counts.sum(), self._mix).sum() - by_chance

  def cause(self) -> str:
    """Returns the likely cause of an excess of odd rows."""
    if self._ordinary.mean() < _LEAST_ORDINARY:
      # Known classes that have all moved still come in their usual shares.
      shares = self._batch.by_class() / len(self._batch)
      return DRIFT if np.minimum(shares, self._mix).sum() >= _SAME_MIX else UNCLEAR
    # Moved rows fill in what their classes lack, and new ones pile up beside some.
    ordinary, whole = self._divergence(self._ordinary), self._divergence(slice(None))
    gain = (ordinary - whole) * self._ordinary.sum() / np.sqrt(len(self._mix))
    kept = self._batch.by_class(self._ordinary) / (self._ordinary.sum() * self._mix)
    # A gain says little if the shares stay far off, or each class kept most rows.
    is_telling = whole < ordinary / 2 and kept.min() < _SHRUNK_TO
    lost, shift = self._lost() @ self._mix, self._shift()
    if (
      is_telling and gain > _SHARES_RESTORED
    ) or self.excess / 2 < lost < 2 * self.excess:
      return DRIFT
    if gain < _SHARES_WORSE or shift < _SOME_SHIFT:
      return NEW_CLASSES if lost < _MOST_LOST else UNCLEAR
    return DRIFT if shift >= _CLEAR_SHIFT else UNCLEAR

  def have_moved(self, closest: np.ndarray) -> np.ndarray:
    """Says if groups of rejected rows are probably the classes `closest` to them."""
    moved = self._lost()[closest] > 1 - _GONE_AT
    # Groups beside the classes that have gone account for a drift of only those.
    is_partial = moved.any() and self._ordinary.mean() > _PARTLY_ORDINARY
    return moved | (self.cause() == DRIFT and not is_partial)
