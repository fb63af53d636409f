"""What passes from a classifier to the detector, and from there to a decision."""

from typing import Any, NamedTuple

Array = Any  # Of NumPy, JAX or ndonnx.
STATIC = {"static": True}  # Marks a field that JAX compiles in, rather than traces.


class Encoding(NamedTuple):
  """Some rows as features. Scaling them fills in more.

  Attributes:
    features: `[n, d]`: an encoder's, and then the scaled rows.
    logits: `[n, C+1]`; the last is unknown. Only a network that is trained whole
      gives them.
    columns: The scaled features before whitening.
    patches: A photo's patches' distances from the usual ones, `[n, rows, columns]`.
  """

  features: Array
  logits: Array = None
  columns: Array = None
  patches: Array = None


class Outputs(NamedTuple):
  """What a model makes of some rows, before calibration.

  Attributes:
    logits: `[n, C+1]`.
    class_scores: Each class's unknown score, `[n, C]`.
    best_known: The index of the best class.
    doubt: The log odds against each class, `[n, C]`, if the classifier is the user's.
  """

  logits: Array
  class_scores: Array
  best_known: Array
  doubt: Array = None
