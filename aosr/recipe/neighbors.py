"""Choosing the training rows that distances are measured to."""

import dataclasses

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from aosr.core import scores
from aosr.model.distances import References
from aosr.notices import messages
from aosr.parallel import hosts

MAX_REFERENCES = 8192
_MAX_PROBES = 1000
_MAX_OTHERS = 20_000
_BLOCK_ROWS = 256
_PULL = 1 / 3
_LEAST_SHARE = 8
_RESOLUTION = 1e-5


def choose_references(
  x: ArrayLike, labels: ArrayLike, num_classes: int, *, limit: int = MAX_REFERENCES
) -> scores.References:
  """Keeps the first rows of each class, an equal share of `limit` each.

  Args:
    x: Scaled training rows in random order, `[n, d]`.
    labels: Their class indices, `[n]`. Each class needs a row.
    num_classes: C.
    limit: The cap on rows, which bounds the cost of a prediction. A class may always
      keep 8.
  """
  kept = keep(np.asarray(x, np.float32), np.asarray(labels), num_classes, limit)
  return scores.References(**vars(kept))


def keep(x: np.ndarray, labels: np.ndarray, num_classes: int, limit: int) -> References:
  """`choose_references`, in the form that a fitted model holds."""
  return from_rows(by_class(x, labels, num_classes, limit), _PULL)


def _share(num_classes: int, limit: int) -> int:
  return max(_LEAST_SHARE, limit // num_classes)


def leading(labels: np.ndarray, num_classes: int, limit: int) -> np.ndarray:
  """Returns the positions of each class's first rows, up to its share of `limit`."""
  rank = pd.Series(labels).groupby(labels).cumcount()
  return np.flatnonzero(rank < _share(num_classes, limit))


def by_class(
  x: np.ndarray, labels: np.ndarray, num_classes: int, limit: int
) -> np.ndarray:
  """Returns the first r entries of each class, from all processes, as `[C, r, ...]`."""
  share, kept = _share(num_classes, limit), leading(labels, num_classes, limit)
  x, labels = hosts.gather(x[kept]), hosts.gather(labels[kept])
  counts = np.bincount(labels, minlength=num_classes)
  if counts.min() == 0:
    raise messages.InputError(
      f"Class {counts.argmin()} has no row to keep as a reference."
    )
  # A power of two lets similar data sets share one compilation.
  each = min(share, max(32, 1 << int(counts.max() - 1).bit_length()))
  index = [np.resize(np.flatnonzero(labels == c), each) for c in range(num_classes)]
  return x[np.array(index)]


def from_rows(rows: np.ndarray, pull: float) -> References:
  """Returns the references that hold `[C, r, d]` rows."""
  lengths = np.sum(rows**2, axis=2, keepdims=True)
  floor = 1e-4 * np.median(lengths) + 1e-6 * (np.median(lengths) == 0)
  fields = (
    np.concatenate([rows, lengths], axis=2),
    rows.mean(axis=1),
    floor,
    pull,
    _RESOLUTION,
  )
  return References(*(np.asarray(x, np.float32) for x in fields))


def probe_mask(labels: np.ndarray, groups: np.ndarray | None = None) -> np.ndarray:
  """Marks about a fifth of shuffled rows, up to 1,000, and never a class's first.

  Probes stand in for new known rows, so they are measured against the other rows only,
  and whole groups are taken.
  """
  units = np.arange(len(labels)) if groups is None else pd.factorize(groups)[0]
  sizes = np.bincount(units)
  sizes[units[np.unique(labels, return_index=True)[1]]] = 0
  count = min(_MAX_PROBES // hosts.count(), -(-len(labels) // 5))
  return ((sizes > 0) & (np.cumsum(sizes) - sizes < count))[units]


@dataclasses.dataclass(frozen=True, eq=False)
class Neighborhood:
  """Scaled training rows, and what distances to them look like for new known rows.

  Attributes:
    known: The rows, `[n, d]`, in random order.
    labels: Their class indices.
    probes: Marks the rows that stand in for new ones.
    references: Chosen from the other rows, unless there are none.
  """

  known: np.ndarray
  labels: np.ndarray
  probes: np.ndarray
  references: References

  @classmethod
  def of(
    cls,
    known: np.ndarray,
    labels: np.ndarray,
    num_classes: int,
    limit: int,
    groups: np.ndarray | None,
  ) -> "Neighborhood":
    """Splits the rows into probes and references."""
    probes = probe_mask(labels, groups)
    references = keep(known[~probes], labels[~probes], num_classes, limit)
    return cls(known, labels, probes if probes.any() else ~probes, references)

  def others(self) -> tuple[np.ndarray, np.ndarray]:
    """Returns rows of all processes that are no probes, and their class indices."""
    kept = ~self.probes | self.probes.all()
    known, labels = (
      hosts.sample(a[kept], _MAX_OTHERS) for a in (self.known, self.labels)
    )
    return known, labels


def nearest(references: References, x: np.ndarray) -> np.ndarray:
  """Returns each row's log distance to the nearest reference row."""
  starts = range(0, len(x), _BLOCK_ROWS)
  blocks = (np.asarray(x[start : start + _BLOCK_ROWS]) for start in starts)
  return np.concatenate([references.to_rows(block).min(axis=1) for block in blocks])
