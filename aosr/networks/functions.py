"""A user's frozen function as an encoder."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from aosr import messages
from aosr.detector.encoding import Encoding
from aosr.networks import pixels

_BATCH = 256


@dataclasses.dataclass(frozen=True, eq=False)
class FunctionEncoder:
  """Holds a function from a batch of float images to features."""

  function: Callable[[np.ndarray], Any]

  def encode(self, x: np.ndarray, description: str | None = None) -> Encoding:
    """Calls the function a batch at a time, and checks what it returns."""
    starts = range(0, max(len(x), 1), _BATCH)
    batches = (np.asarray(x[start : start + _BATCH]) for start in starts)
    features = np.concatenate([self.function(pixels.unit_range(b)) for b in batches])
    if features.ndim != 2 or len(features) != len(x) or not np.isfinite(features).all():
      raise messages.InputError(
        "encoder must return one row of finite features for each input."
      )
    return Encoding(features)

  def state(self) -> dict[str, Any]:
    """Returns the function's name; its code is not saved."""
    return {"kind": "function", "network": messages.described(self.function)}
