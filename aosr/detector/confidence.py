"""Joining a user's classifier's confidence to the detector's score."""

from typing import Self

import numpy as np

from aosr.detector.encoding import Array, Outputs
from aosr.frozen import Frozen

_WEIGHT = 0.75  # The other terms together have 1.
# Their rank counts only up to this, so that at a low rate the classifier has a say too.
_MOST_RARITY = 4.0
_LEAST_SPREAD = 1.0


class Confidence(Frozen):
  """Adds up how rare a row's score and its classifier's doubt are, as Fisher did.

  Ranks suit any classifier, whether its doubt runs to 1e-12 or stops at one vote.

  Attributes:
    scores: The detector's scores of the calibration rows, ascending. With none, the
      doubt alone is the score.
    doubts: Likewise, the classifier's log odds against its own answer.
  """

  scores: np.ndarray | None
  doubts: np.ndarray

  @classmethod
  def fit(cls, held: Outputs, alone: bool, margin: float) -> Self:
    """Takes rows that neither trained on. The `margin` guards ties from rounding."""
    scores, doubts = (
      np.sort(values.min(axis=1)) + np.float32(margin)
      for values in (held.class_scores, held.doubt)
    )
    return cls(None if alone else scores, doubts)

  def __call__(self, rows: Outputs, are_held: bool = False) -> Array:
    """Returns the class scores. Rows that `are_held` are among the ranked already."""
    if self.scores is None:
      return rows.doubt
    xp = rows.doubt.__array_namespace__()

    def rarity(ascending: np.ndarray, values: Array) -> Array:
      below = xp.searchsorted(xp.asarray(ascending), xp.reshape(values, (-1,)))
      rank = xp.astype(len(ascending) - below, xp.float32) + (0.0 if are_held else 1.0)
      by_class = xp.reshape(xp.maximum(rank, 1.0), (-1, values.shape[1]))
      return -xp.log(by_class / (len(ascending) + 1))

    # Past the last rank, a far row must still stand out.
    spread = max(float(self.scores.std()), _LEAST_SPREAD)
    beyond = xp.maximum(rows.class_scores - float(self.scores[-1]), 0.0) / spread
    own = xp.minimum(rarity(self.scores, rows.class_scores), _MOST_RARITY) + beyond
    return own + _WEIGHT * rarity(self.doubts, rows.doubt)
