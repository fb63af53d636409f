"""What passes from a classifier to the detector, and from there to a decision."""

from typing import Any, NamedTuple, Protocol

Array = Any  # Of NumPy, JAX or ndonnx.


class Encoding(NamedTuple):
  """What a classifier makes of some rows. Each of its steps fills in more.

  Attributes:
    features: `[n, d]`: an encoder's, and then the scaled rows.
    logits: `[n, C+1]`; the last is unknown.
    columns: The scaled features before whitening.
    codes: What the head sees of the columns, if they are coded.
    hidden: That head's last hidden layer, scaled to length 1.
  """

  features: Array
  logits: Array = None
  columns: Array = None
  codes: Array = None
  hidden: Array = None

  def take(self, rows: Any) -> "Encoding":
    """Returns some of the rows."""
    return Encoding(*(field if field is None else field[rows] for field in self))


class Encoder(Protocol):
  """Turns inputs that are not yet features into features."""

  def encode(self, x: Any, description: str | None = None) -> Encoding:
    """Returns a row for each input. A description shows progress."""

  def state(self) -> dict[str, Any]:
    """Returns JSON values and arrays, with the `kind` that restores them."""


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
