"""The training rows that a detector is fitted on."""

import dataclasses

import numpy as np

from aosr.detector import blending, references, scaling
from aosr.detector.encoding import Encoding

_ROWS_PER_LIMIT = 1.5  # Means of so many rows are half the limit, and about as good.


def rows_for(limit: int, keeps_rows: bool) -> int:
  """Returns how many rows the references are made of."""
  return limit if keeps_rows else int(_ROWS_PER_LIMIT * limit)


@dataclasses.dataclass(frozen=True, eq=False)
class Sample:
  """Training rows in random order, as a classifier sees them. All hosts have the same.

  Attributes:
    rows: What the classifier makes of them.
    labels: Their class indices.
    units: Rows of one unit are related.
    probes: Marks the rows that stand in for new ones. If none can be spared, all do.
    positions: Their places among the user's rows.
    num_classes: C.
    limit: The cap on references.
    keeps_rows: Whether references are rows. If not, they are means of three or more.
  """

  rows: Encoding
  labels: np.ndarray
  units: np.ndarray
  probes: np.ndarray
  positions: np.ndarray
  num_classes: int
  limit: int
  keeps_rows: bool = True

  def others(self, most: int | None = scaling.MAX_SAMPLE) -> np.ndarray:
    """Returns the places of the rows that probes are measured against."""
    return np.flatnonzero(~self.probes | self.probes.all())[:most]

  def chosen(self, *, with_probes: bool) -> np.ndarray:
    """Returns the places of the rows that references are made of, class by class."""
    among = np.arange(len(self.labels)) if with_probes else self.others(None)
    most = rows_for(self.limit, self.keeps_rows)
    return among[references.leading(self.labels[among], self.num_classes, most)]

  def kept(self, x: np.ndarray, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns what a model may keep of the `chosen` rows' vectors `x`, with labels."""
    if self.keeps_rows:
      return x, self.labels[chosen]
    return blending.blends(x, self.labels[chosen], self.units[chosen])
