"""`Model`: from features to logits and scores, with no labels or thresholds."""

import dataclasses
from collections.abc import Callable

import numpy as np

from aosr import batching, messages
from aosr.detector.encoding import Encoding, Outputs
from aosr.detector.missing import Correction
from aosr.detector.scaling import Scaling
from aosr.detector.scoring import Detector

BLOCK_ROWS = 128  # Their distances to all references stay in the cache.


def _in_numpy(detector: Detector, rows: Encoding) -> Outputs:
  return batching.mapped(detector, rows, BLOCK_ROWS)


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
  """A scaling, a detector, and for tables and text a correction for missing values."""

  scaling: Scaling
  detector: Detector
  correction: Correction | None = None

  def __call__(
    self, raw: Encoding, run: Callable[[Detector, Encoding], Outputs] = _in_numpy
  ) -> tuple[Encoding, Outputs]:
    """Returns the rows scaled, and their outputs. `run` applies the detector."""
    scaled = self.scaling.scaled(raw)
    if not isinstance(raw.features, np.ndarray):
      outputs = self.detector(scaled)
    else:
      outputs = run(self.detector, scaled)
      if not np.isfinite(outputs.class_scores).all():
        raise messages.InputError(
          "The model overflowed: some input is far out of range."
        )
    if self.correction is None:
      return scaled, outputs
    scores = self.correction(raw.features, outputs.class_scores)
    return scaled, outputs._replace(class_scores=scores)
