"""The monitor's tests. Each gives the chance of what it sees, had nothing changed."""

import dataclasses
import functools
from typing import Any, Self

import numpy as np
from scipy import stats
from sklearn import metrics

from aosr import batching
from aosr.detector import calibration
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


def least(chances: list[float]) -> float:
  """Joins several tests' p-values, by Bonferroni's bound."""
  return float(min(1.0, len(chances) * min(chances)))


@dataclasses.dataclass(frozen=True, eq=False)
class Ranks:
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


@dataclasses.dataclass(frozen=True, eq=False)
class Shares:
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
