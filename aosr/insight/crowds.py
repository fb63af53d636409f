"""Whether some rejected rows lie together, where no earlier row does."""

from typing import NamedTuple

import numpy as np
from sklearn import metrics

from aosr.insight import scanning, space

_MOST_ROWS = 2000
_ROWS_PER_MEAN = 3
_SURE = 0.002  # The chance below which a crowd's rows count as unknown.


class Crowds(NamedTuple):
  """The chance of a batch's largest crowd, and the share of its rows in any."""

  chance: float = 1.0
  share: float = 0.0


def among_references(batch: scanning.Batch, worth: float) -> Crowds:
  """Looks for crowds that no training row lies in."""
  fitted = batch.fitted
  # A network draws its own training rows together, so new rows lie apart from them.
  if not fitted.model.detector.references or fitted.has_trained_encoder:
    return Crowds()
  known, spread = batch.known(), 0.0
  rows = np.array([len(references) for references in known])
  if batch.has_means:
    rows = np.minimum(_ROWS_PER_MEAN * rows, fitted.reports["class_counts"])
    spread = space.lost_spread(known)
  return _find(batch, np.concatenate(known), spread, rows, batch.usual_mix, worth)


def among_baseline(
  batch: scanning.Batch, before: scanning.Batch, worth: float
) -> Crowds:
  """Looks for crowds that no row of an earlier batch lies in."""
  odd = scanning.some(before.scaled, round(len(before.scaled) * before.sampled_share))
  others, rows = np.concatenate([before.accepted, odd]), before.by_class()
  mix = rows / len(before)
  return _find(batch, others, 0.0, rows * before.sampled_share, mix, worth)


def _find(
  batch: scanning.Batch,
  others: np.ndarray,
  spread: float,
  other_rows: np.ndarray,
  mix: np.ndarray,
  worth: float,
) -> Crowds:
  """Counts the rejected rows that are nearer to each one than any of the `others` is.

  Were both of one source, each next neighbour would be of the batch with the batch's
  share q of their rows. So k of them in a row have the chance q^k, around each row.

  Args:
    batch: The scored rows.
    others: Earlier rows, in the model's space.
    spread: How far from those points the rows lie that they stand for.
    other_rows: How many rows of each class they stand for.
    mix: Each class's usual share of a batch.
    worth: What a row of the batch is worth in independent ones.
  """
  rows = scanning.some(batch.rejected, _MOST_ROWS)
  if not len(rows):
    return Crowds()
  sampled = len(rows) / len(batch.rejected)
  points, first, copies = np.unique(
    batch.scaled_of(rows), axis=0, return_index=True, return_counts=True
  )
  reach = np.hypot(metrics.pairwise_distances_argmin_min(points, others)[1], spread)
  near = metrics.pairwise_distances(points) < reach[:, None]
  own_rows = sampled * np.maximum(batch.by_class(accepted=True), len(batch) * mix)
  shares = (own_rows + 1) / (own_rows + 1 + other_rows)
  neighbors = worth * (near.sum(axis=1) - 1)
  closest = batch.decisions.best_known[rows[first]]
  chances = sampled * len(batch) * shares[closest] ** neighbors
  crowded = copies[near[chances <= _SURE].any(axis=0)].sum() / sampled
  return Crowds(float(min(1.0, chances.min())), float(crowded / len(batch)))
