"""The training rows that a detector is fitted on."""

import dataclasses

import numpy as np

from aosr.detector import references, scaling
from aosr.detector.encoding import Encoding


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
  """

  rows: Encoding
  labels: np.ndarray
  units: np.ndarray
  probes: np.ndarray
  positions: np.ndarray
  num_classes: int
  limit: int

  def others(self, most: int | None = scaling.MAX_SAMPLE) -> np.ndarray:
    """Returns the places of the rows that probes are measured against."""
    return np.flatnonzero(~self.probes | self.probes.all())[:most]

  def chosen(self, *, with_probes: bool) -> np.ndarray:
    """Returns the places of the references, class by class."""
    among = np.arange(len(self.labels)) if with_probes else self.others(None)
    return among[references.leading(self.labels[among], self.num_classes, self.limit)]
