"""What passes between a model's parts.

A part takes its functions from its input's own library, as the array API standard has
it. So the same code runs in JAX and in NumPy, and builds an ONNX graph.
"""

from typing import Any, NamedTuple

import numpy as np

from aosr.notices import messages

Array = Any


class Encoding(NamedTuple):
  """Some rows on their way to the scorer.

  Attributes:
    features: `[n, d]`.
    logits: `[n, C+1]`, if the encoder is also the classifier.
    columns: The scaled features before whitening, if the scorer codes them.
  """

  features: Array
  logits: Array | None = None
  columns: Array | None = None


class Outputs(NamedTuple):
  """Logits `[n, C+1]`, and the unknown score of each class `[n, C]`."""

  logits: Array
  class_scores: Array

  def checked(self) -> "Outputs":
    """Refuses scores on the host that are not finite."""
    if not np.isfinite(self.class_scores).all():
      raise messages.InputError("The model overflowed: some input is far out of range.")
    return self
