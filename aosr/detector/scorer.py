"""`Model`: from inputs to logits and scores, with no labels or thresholds."""

import dataclasses
from collections.abc import Callable

import numpy as np

from aosr import messages
from aosr.detector.classifier import Classifier, DenseHead
from aosr.detector.encoding import Encoding, Outputs
from aosr.detector.gaps import Hollows
from aosr.detector.scaling import Scaling
from aosr.detector.scoring import Detector


def judge(head: DenseHead | None, detector: Detector, scaled: Encoding) -> Outputs:
  """The part of a model that is worth running on a device."""
  return detector(scaled if head is None else head(scaled))


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
  """A classifier, its detector, and for a table or text the correction for gaps."""

  classifier: Classifier
  detector: Detector
  hollows: Hollows | None = None

  @property
  def scaling(self) -> Scaling:
    """The space in which rows are compared."""
    return self.classifier.scaling

  def __call__(
    self, raw: Encoding, placed: Callable[[Encoding], Outputs] | None = None
  ) -> tuple[Encoding, Outputs]:
    """Returns encoded rows scaled, and their outputs. `placed` can run for `judge`."""
    scaled, head = self.classifier.scale(raw), self.classifier.head
    outputs = placed(scaled) if placed else judge(head, self.detector, scaled)
    scores = outputs.class_scores
    if isinstance(scores, np.ndarray) and not np.isfinite(scores).all():
      raise messages.InputError("The model overflowed: some input is far out of range.")
    if self.hollows is not None:
      scores = self.hollows(raw.features, scores)
    return scaled, outputs._replace(class_scores=scores)
