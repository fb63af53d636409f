"""References: what a model keeps of its training rows, to measure distances to."""

import dataclasses
from typing import Self

import numpy as np

from aosr import messages
from aosr.detector.encoding import Array

MAX_REFERENCES = 8192
_LEAST_SHARE = 8
_BLOCK_ROWS = 32
_BLOCKS_STEP = 16
_QUERY_ROWS = 256
_PADDING = 1e30  # The squared length of a row that only fills its block.
ROW_PULL, BLEND_PULL = 1 / 3, 1 / 4  # A mean of near rows is steadier itself.
_RESOLUTION = 1e-5


def leading(labels: np.ndarray, num_classes: int, limit: int) -> np.ndarray:
  """Returns the positions of each class's first rows, up to its share of `limit`."""
  order = np.argsort(labels, kind="stable")
  rank = np.arange(len(order)) - np.searchsorted(labels[order], labels[order])
  return order[rank < max(_LEAST_SHARE, limit // num_classes)]


def _power_of_two(count: int) -> int:
  """Rounds up, so that similar data sets share one compilation."""
  return 1 << int(count - 1).bit_length()


@dataclasses.dataclass(frozen=True, eq=False)
class References:
  """Training rows by class. Call it on `[k, d]` rows to get `[k, C]`.

  The result is the log distance to each class: to its nearest row, which follows its
  shape, blended with that to its mean, which is steadier where the class is one blob.

  Attributes:
    blocks: `[B, b, d + 1]`: rows that lie about the origin, each followed by its
      squared length, so that one product gives the distances. A block has one class.
    members: `[C, m]`: the blocks of each class, with repeats.
    means: `[C, d]`.
    floor: Added to squared distances, so that duplicates have a finite logarithm.
    pull: The mean's share in the blend.
    resolution: A squared distance below this share of the squared length is rounding
      error, which differs between machines, and counts as 0.
  """

  blocks: Array
  members: Array
  means: Array
  floor: Array
  pull: Array
  resolution: Array

  @classmethod
  def fit(
    cls, x: np.ndarray, labels: np.ndarray, num_classes: int, pull: float = ROW_PULL
  ) -> Self:
    """Keeps all the points `x`, given their class indices."""
    counts = np.bincount(labels, minlength=num_classes)
    if counts.min() == 0:
      raise messages.InputError(
        f"Class {counts.argmin()} has no row to keep as a reference."
      )
    size = min(_BLOCK_ROWS, _power_of_two(counts.max()))
    spans = -(-counts // size)
    firsts, total = np.cumsum(spans) - spans, spans.sum()
    total = min(_power_of_two(total), total + -total % _BLOCKS_STEP)
    rows = np.zeros((total * size, x.shape[1] + 1), np.float32)
    rows[:, -1] = _PADDING
    lengths, means = np.sum(x**2, axis=1), []
    for label, start in enumerate(firsts * size):
      own = labels == label
      rows[start : start + counts[label]] = np.c_[x[own], lengths[own]]
      means.append(x[own].mean(axis=0))
    members = firsts[:, None] + np.arange(_power_of_two(spans.max())) % spans[:, None]
    floor = 1e-4 * np.median(lengths) or 1e-6
    rest = (
      np.asarray(value, np.float32) for value in (means, floor, pull, _RESOLUTION)
    )
    return cls(rows.reshape(total, size, -1), members, *rest)

  def rows(self, label: int | None = None) -> np.ndarray:
    """Returns the rows of one class, or of each class in turn."""
    blocks = (
      self.blocks if label is None else self.blocks[np.unique(self.members[label])]
    )
    return blocks[blocks[..., -1] < _PADDING][:, :-1]

  def _log(self, x: Array, shortfall: Array) -> Array:
    """Returns log distances, given their squares less the squared lengths of `x`."""
    xp = x.__array_namespace__()
    length = xp.sum(x * x, axis=1, keepdims=True)
    squared = shortfall + length
    squared = xp.where(squared <= length * self.resolution, 0.0, squared)
    return xp.log(squared + self.floor) / 2

  def to_rows(self, x: Array) -> Array:
    """Returns the log distance to each class's nearest row."""
    xp = x.__array_namespace__()
    # Queries come last, so that the minimum runs across vector lanes.
    queries = xp.concat([-2 * x, xp.ones_like(x[:, :1])], axis=1).T
    count, size, width = self.blocks.shape
    products = xp.asarray(self.blocks.reshape(-1, width)) @ queries
    by_block = xp.min(xp.reshape(products, (count, size, -1)), axis=1)
    by_class = xp.take(by_block, xp.asarray(self.members.reshape(-1)), axis=0)
    return self._log(
      x, xp.min(xp.reshape(by_class, (*self.members.shape, -1)), axis=1).T
    )

  def to_means(self, x: Array) -> Array:
    """Returns the log distance to each class's mean."""
    xp = x.__array_namespace__()
    means = xp.asarray(self.means)
    return self._log(x, xp.sum(means * means, axis=1)[None, :] - 2 * (x @ means.T))

  def __call__(self, x: Array) -> Array:
    near = self.to_rows(x)
    return near + (self.to_means(x) - near) * self.pull

  def to_nearest(self, x: np.ndarray) -> np.ndarray:
    """Returns the log distance to the nearest row of all, for any number of rows."""
    starts = range(0, len(x), _QUERY_ROWS)
    parts = (np.asarray(x[start : start + _QUERY_ROWS]) for start in starts)
    return np.concatenate([self.to_rows(part).min(axis=1) for part in parts])
