"""A trained classifier, which runs without JAX from its encoder on."""

import dataclasses
from typing import Any

from aosr.detector.coding import Coding
from aosr.detector.encoding import Array, Encoder, Encoding
from aosr.detector.scaling import Scaling


@dataclasses.dataclass(frozen=True, eq=False)
class DenseHead:
  """A trained `Head`.

  Attributes:
    layers: A `kernel` and a `bias` for each layer, with ReLU between them.
    coding: Gives it its inputs, unless those are the scaled features.
  """

  layers: list[dict[str, Array]]
  coding: Coding | None

  def __call__(self, rows: Encoding) -> Encoding:
    xp = rows.features.__array_namespace__()
    x = hidden = codes = self.coding(rows.columns) if self.coding else rows.features
    for depth, layer in enumerate(self.layers):
      hidden = xp.maximum(x, 0.0) if depth else x
      x = hidden @ xp.asarray(layer["kernel"]) + xp.asarray(layer["bias"])[None, :]
    if self.coding is None:
      return rows._replace(logits=x)
    length = xp.sqrt(xp.sum(hidden * hidden, axis=1, keepdims=True))
    return rows._replace(
      logits=x, codes=codes, hidden=hidden / xp.maximum(length, 1e-6)
    )


@dataclasses.dataclass(frozen=True, eq=False)
class Classifier:
  """Gives scaled features and C+1 logits, in three steps.

  Attributes:
    encoder: If the inputs are not yet features.
    scaling: Of the features.
    head: Gives the logits, unless the encoder does.
  """

  encoder: Encoder | None
  scaling: Scaling
  head: DenseHead | None = None

  def encode(self, x: Any, description: str | None = None) -> Encoding:
    """Returns the inputs' raw features."""
    return Encoding(x) if self.encoder is None else self.encoder.encode(x, description)

  def scale(self, rows: Encoding) -> Encoding:
    """Returns what the head takes, given raw features."""
    columns = self.scaling.columns(rows.features)
    return rows._replace(features=self.scaling.whiten(columns), columns=columns)
