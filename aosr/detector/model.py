"""`Model`: from features to logits and scores, with no labels or thresholds."""

import dataclasses
from collections.abc import Callable

import numpy as np

from aosr import messages
from aosr.detector.encoding import Encoding, Outputs
from aosr.detector.missing import Correction
from aosr.detector.scaling import Scaling
from aosr.detector.scoring import Detector

BLOCK_ROWS = 128  # Their distances to all references stay in the cache.


def in_blocks(function: Callable[[Encoding], tuple], rows: Encoding) -> list:
  """Joins the arrays that NumPy makes of a few rows at a time. None stays None."""
  starts = range(0, max(len(rows.features), 1), BLOCK_ROWS)
  parts = [function(rows.take(slice(i, i + BLOCK_ROWS))) for i in starts]
  return [p[0] if p[0] is None else np.concatenate(p) for p in zip(*parts, strict=True)]


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
  """A scaling, a detector, and for tables and text a correction for missing values."""

  scaling: Scaling
  detector: Detector
  correction: Correction | None = None

  def scale(self, rows: Encoding) -> Encoding:
    """Returns what the detector takes, given raw features."""
    if rows.features.shape[1] != self.scaling.width:
      raise messages.InputError(
        f"x must be numbers of shape [n, {self.scaling.width}]: the embeddings."
      )
    columns = self.scaling.columns(rows.features)
    return rows._replace(features=self.scaling.whiten(columns), columns=columns)

  def __call__(
    self, raw: Encoding, placed: Callable[[Encoding], Outputs] | None = None
  ) -> tuple[Encoding, Outputs]:
    """Returns the rows scaled, and their outputs. `placed` can run for the detector."""
    scaled = self.scale(raw)
    if not isinstance(raw.features, np.ndarray):
      outputs = self.detector(scaled)
    else:
      outputs = placed(scaled) if placed else Outputs(*in_blocks(self.detector, scaled))
      if not np.isfinite(outputs.class_scores).all():
        raise messages.InputError(
          "The model overflowed: some input is far out of range."
        )
    if self.correction is None:
      return scaled, outputs
    scores = self.correction(raw.features, outputs.class_scores)
    return scaled, outputs._replace(class_scores=scores)
