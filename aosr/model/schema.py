"""The form of a model's inputs."""

import dataclasses
from typing import Any

from aosr.notices import messages


@dataclasses.dataclass(frozen=True)
class Schema:
  """What the training inputs were, and so what new ones must be.

  Attributes:
    kind: "features" for an array of them, "table", "text" or "images".
    shape: Of one input: `(d,)` or `(h, w, c)`.
    names: A table's column names.
    columns: How those columns become features.
    any_size: Whether images of other sizes are accepted.
    unit_pixels: Whether the training images were uint8, or floats within [0, 1].
    text: The column of free text. A list of texts is a table of one such column.
  """

  kind: str
  shape: tuple[int, ...]
  names: list[str] | None = None
  columns: list[Any] | None = None
  any_size: bool = False
  unit_pixels: bool = False
  text: str | None = None

  def check_shape(self, shape: tuple[int, ...]) -> None:
    """Refuses a batch of inputs of another shape."""
    if shape[1:] == self.shape or (self.any_size and len(shape) == 4):
      return
    if len(shape) == 2 and len(self.shape) == 1:
      raise messages.InputError(
        f"X has {shape[1]} features, but OpenSetClassifier is expecting "
        f"{self.shape[0]} features as input."
      )
    raise messages.InputError(
      f"Inputs must have shape {('n', *self.shape)}, not {shape}."
    )
