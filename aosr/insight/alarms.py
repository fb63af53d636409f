"""The monitor's tests. Each gives the chance of what it sees, had nothing changed."""

import dataclasses
from typing import Self

import numpy as np
from scipy import stats
from sklearn import metrics

from aosr.detector import calibration
from aosr.insight import grouping, known, scanning

LEVEL = 0.01
# A few far rows stand out below the first thresholds, and a slight shift of all rows
# below the last. The first counts the rows that are beyond every calibration row.
_THRESHOLDS = (0.0, 0.015, 0.05, 0.35)
_CAUTION = 2.0  # Standard errors.
_MOST_COMPARED = 2000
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
    held_effective_share = batch.fitted.calibration.effective_share
    effective_share = min(held_effective_share, batch.effective_share)
    if before is None:
      sizes = known.calibration_sizes(batch.fitted)
      return cls(batch.decisions.p_value, sizes, effective_share, held_effective_share)
    effective_share, earlier = (
      min(effective_share, before.effective_share),
      np.sort(before.decisions.unknown_score),
    )
    ranks = calibration.p_values(earlier, batch.decisions.unknown_score)
    return cls(ranks, [len(before)], effective_share, effective_share)

  def _counts(self) -> list[tuple[float, list]]:
    """Returns the share of rows within each threshold, and its laws by chance.

    The k-th greatest of n earlier scores is exceeded at a rate whose law is
    Beta(k, n + 1 - k), so the count is beta-binomial.
    """
    rows, found = int(np.ceil(self.effective_share * len(self.p_values))), []
    for threshold in np.maximum(_THRESHOLDS, 1 / (min(self.sizes) + 1)):
      laws = []
      for size in self.sizes:
        if rank := np.sum(np.arange(1, size + 1) / (size + 1) <= threshold):
          k, n = (
            (rank - 1) * self.earlier_effective_share + 1,
            size * self.earlier_effective_share,
          )
          laws.append(stats.betabinom(rows, k, n + 1 - k))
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


def share_chances(
  usual: np.ndarray, usual_rows: float, now: np.ndarray, rows: float
) -> np.ndarray:
  """Compares each share with its usual one, by Fisher's exact test on both sides.

  The rows are effective sample sizes. The chances allow for the number of shares that
  are tested, which leaves out those that are 0 in both samples or whose usual is NaN.
  """
  usual_rows, rows = int(np.ceil(usual_rows)), int(np.ceil(rows))
  tested = (usual + now > 0) & (rows > 0) & (usual_rows > 0)
  counts = np.round(now[tested] * rows)
  totals = counts + np.round(usual[tested] * usual_rows)
  fewer = stats.hypergeom.cdf(counts, usual_rows + rows, totals, rows)
  more = stats.hypergeom.sf(counts - 1, usual_rows + rows, totals, rows)
  chances = np.ones(len(now))
  chances[tested] = np.minimum(2 * tested.sum() * np.minimum(fewer, more), 1)
  return chances


def densest_cluster(
  batch: scanning.Batch, before: scanning.Batch | None, effective_share: float
) -> tuple[float, float]:
  """Looks for rejected rows that lie together, where no earlier row does.

  Were both samples of one source, each next neighbour of a row would be of the batch
  with the batch's share q of all rows. So k of them in a row have the chance q^k.

  Returns:
    The chance of the largest such cluster, and the share of the batch that is in any.
  """
  fitted, rows = batch.fitted, scanning.some(batch.rejected, _MOST_COMPARED)
  # A network draws its own training rows together, so new rows lie apart from them.
  references = [] if fitted.has_trained_encoder else known.references(fitted)
  if not len(rows) or (before is None and not references):
    return 1.0, 0.0
  spread = 0.0
  if before is None:
    earlier, mix = np.concatenate(references), known.class_shares(fitted)
    counts = np.array([len(own) for own in references])
    if known.has_means(fitted):
      counts = np.minimum(_ROWS_PER_MEAN * counts, fitted.reports["class_counts"])
      spread = grouping.lost_spread(references)
  else:
    odd = scanning.some(before.scaled, round(len(before.scaled) * before.sampled_share))
    earlier, mix = np.r_[before.accepted, odd], before.by_class() / len(before)
    counts = before.by_class() * before.sampled_share

  sampled = len(rows) / len(batch.rejected)
  points, first, copies = np.unique(
    batch.scaled_of(rows), axis=0, return_index=True, return_counts=True
  )
  reach = np.hypot(metrics.pairwise_distances_argmin_min(points, earlier)[1], spread)
  near = metrics.pairwise_distances(points) < reach[:, None]
  own_counts = sampled * np.maximum(batch.by_class(accepted=True), len(batch) * mix)
  shares = (own_counts + 1) / (own_counts + 1 + counts)
  neighbors = effective_share * (near.sum(axis=1) - 1)
  closest = batch.decisions.best_known[rows[first]]
  chances = sampled * len(batch) * shares[closest] ** neighbors
  clustered = copies[near[chances <= _SURE].any(axis=0)].sum() / sampled
  return float(min(1.0, chances.min())), float(clustered / len(batch))
