"""The monitor's tests, and the likely cause of an alarm.

A test gives the chance of what it sees, had nothing changed. New classes add rows and
leave the known ones as they were, while drift takes rows away from the known classes.
Ordinary rows are those with a p-value above 0.2.
"""

import functools
from typing import Any, Self

import numpy as np
from scipy import special, stats
from sklearn import metrics

from aosr import batching
from aosr.detector import calibration
from aosr.frozen import Frozen
from aosr.insight import grouping, scanning

Changed = dict[Any, tuple[float, float]]  # By name, a usual share and that now.
LEVEL = 0.01
# A few far rows stand out below the first thresholds, and a slight shift of all rows
# below the last. The first counts the rows that are beyond every calibration row.
_THRESHOLDS = (0.0, 0.015, 0.05, 0.35)
_CAUTION = 2.0  # Standard errors.
_MOST_COMPARED, _MOST_EARLIER = 2000, 20_000
_ROWS_PER_MEAN = 3
_SURE = 0.002  # The chance below which a cluster's rows count as unknown.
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


def least(chances: list[float]) -> float:
  """Joins several tests' p-values, by Bonferroni's bound."""
  return float(min(1.0, len(chances) * min(chances)))


class Ranks(Frozen):
  """A batch's p-values, to test whether too many of them are low.

  Attributes:
    p_values: One for each row of the batch.
    sizes: How many earlier rows they are ranks among. Per class, there are several.
    effective_share: The batch's effective sample size, as a share of its rows.
    earlier_effective_share: The same for the earlier rows.
  """

  p_values: np.ndarray
  sizes: list[int]
  effective_share: float = 1.0
  earlier_effective_share: float = 1.0

  @classmethod
  def of(cls, batch: scanning.Batch, before: scanning.Batch | None = None) -> Self:
    """Ranks a batch among the calibration rows, or among an earlier batch."""
    earlier = batch.fitted.calibration.effective_share
    own = min(earlier, batch.effective_share)
    if before is None:
      sizes = batch.fitted.calibration.sizes(batch.fitted.rule)
      return cls(batch.decisions.p_value, sizes, own, earlier)
    both = min(own, before.effective_share)
    scores = np.sort(before.decisions.unknown_score)
    p_values = calibration.p_values(scores, batch.decisions.unknown_score)
    return cls(p_values, [len(before)], both, both)

  def _counts(self) -> list[tuple[float, list]]:
    """Returns the share of rows within each threshold, and its laws by chance.

    The k-th greatest of n earlier scores is exceeded at a rate whose law is
    Beta(k, n + 1 - k), so the count is beta-binomial.
    """
    rows, found = int(np.ceil(self.effective_share * len(self.p_values))), []
    weight = self.earlier_effective_share
    for threshold in np.maximum(_THRESHOLDS, 1 / (min(self.sizes) + 1)):
      laws = []
      for size in self.sizes:
        if rank := np.sum(np.arange(1, size + 1) / (size + 1) <= threshold):
          k = (rank - 1) * weight + 1
          laws.append(stats.betabinom(rows, k, size * weight + 1 - k))
      found.append((np.mean(self.p_values <= threshold), laws))
    return found

  def chances(self) -> list[float]:
    """Returns the chance of so many rows within each threshold."""
    found = []
    for share, laws in self._counts():
      count = int(share * self.effective_share * len(self.p_values) + 1e-6)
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


class Shares(Frozen):
  """Named shares of an earlier sample and of a batch, and their effective sizes."""

  names: list[Any]
  usual: np.ndarray
  now: np.ndarray
  usual_rows: float
  rows: float

  @functools.cached_property
  def chances(self) -> np.ndarray:
    """Fisher's exact test on both sides, allowing for the number of shares tested.

    Those that are 0 in both samples, or whose usual share is NaN, are not tested.
    """
    usual_rows, rows = np.ceil([self.usual_rows, self.rows]).astype(int)
    tested, chances = self.usual + self.now > 0, np.ones(len(self.names))
    counts = np.round(self.now[tested] * rows)
    totals = counts + np.round(self.usual[tested] * usual_rows)
    law = stats.hypergeom(usual_rows + rows, totals, rows)
    tails = np.minimum(law.cdf(counts), law.sf(counts - 1))
    chances[tested] = np.minimum(2 * tested.sum() * tails, 1)
    return chances

  def changed(self, level: float) -> Changed:
    """Returns those whose chance is within `level`, with the greatest rise first."""
    order = np.argsort(self.usual - self.now, kind="stable")
    found = order[self.chances[order] <= level]
    return {self.names[i]: (float(self.usual[i]), float(self.now[i])) for i in found}


def densest_cluster(
  batch: scanning.Batch, before: scanning.Batch | None, effective_share: float
) -> tuple[float, float]:
  """Looks for rejected rows that lie together, where no earlier row does.

  Were both samples of one source, each next neighbour of a row would be of the batch
  with the batch's share q of all rows. So k of them in a row have the chance q^k.

  Returns:
    The chance of the largest such cluster, and the share of the batch that is in any.
  """
  fitted, rows = batch.fitted, batching.sample(batch.rejected, _MOST_COMPARED)
  # A network draws its own training rows together, so new rows lie apart from them.
  references = [] if fitted.has_trained_encoder else fitted.references
  if not len(rows) or (before is None and not references):
    return 1.0, 0.0
  spread = 0.0
  if before is None:
    earlier, mix = np.concatenate(references), fitted.class_shares
    counts = np.array([len(own) for own in references])
    if not fitted.holds_rows:
      counts = np.minimum(_ROWS_PER_MEAN * counts, fitted.reports["class_counts"])
      spread = grouping.spread_about(references)
  else:
    some = batching.sample(np.arange(len(before)), _MOST_EARLIER)
    earlier, mix = before.scaled[some], before.by_class() / len(before)
    counts = before.by_class(some)

  sampled = len(rows) / len(batch.rejected)
  points, first, copies = np.unique(
    batch.scaled[rows], axis=0, return_index=True, return_counts=True
  )
  reach = np.hypot(metrics.pairwise_distances_argmin_min(points, earlier)[1], spread)
  near = metrics.pairwise_distances(points) < reach[:, None]
  accepted = batch.by_class(~batch.decisions.is_unknown)
  own_counts = sampled * np.maximum(accepted, len(batch) * mix)
  shares = (own_counts + 1) / (own_counts + 1 + counts)
  neighbors = effective_share * (near.sum(axis=1) - 1)
  closest = batch.decisions.best_known[rows[first]]
  chances = sampled * len(batch) * shares[closest] ** neighbors
  clustered = copies[near[chances <= _SURE].any(axis=0)].sum() / sampled
  return float(min(1.0, chances.min())), float(clustered / len(batch))


class Change:
  """A batch beside the rows of the fit, or beside an earlier batch.

  Attributes:
    ranks: The batch's p-values, among the rows that it is compared with.
    expected: The share of rows that is usually rejected.
    excess: The share of all rows that is rejected beyond that.
  """

  def __init__(self, batch: scanning.Batch, before: scanning.Batch | None) -> None:
    self._batch, self.ranks = batch, Ranks.of(batch, before)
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
