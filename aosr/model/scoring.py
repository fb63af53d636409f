"""From inputs to logits and scores, with no labels or thresholds."""

import dataclasses
from typing import Any, Protocol

from aosr.model import distances, terms
from aosr.model.arrays import Array, Encoding, Outputs
from aosr.model.scaling import Scaling


class Encoder(Protocol):
  """Turns inputs that are not yet features into features."""

  def encode(self, x: Any, description: str | None = None) -> Encoding:
    """Returns a row for each input. A description shows progress."""

  def state(self) -> dict[str, Any]:
    """Returns JSON values and arrays, with the `kind` that restores them."""


@dataclasses.dataclass(frozen=True, eq=False)
class Head:
  """A trained dense network: a kernel and a bias for each layer, with ReLU between."""

  layers: list[tuple[Array, Array]]

  def __call__(self, x: Array) -> Array:
    xp = x.__array_namespace__()
    for depth, (kernel, bias) in enumerate(self.layers):
      x = xp.maximum(x, 0.0) if depth else x
      x = x @ xp.asarray(kernel) + xp.asarray(bias)[None, :]
    return x


@dataclasses.dataclass(frozen=True, eq=False)
class Scorer:
  """The part of a model that runs on scaled features.

  Attributes:
    head: Gives the logits, unless the encoder does.
    references: None if the score is the head's alone.
    terms: Of the score.
  """

  head: Head | None
  references: distances.References | None
  terms: tuple[terms.Term, ...]

  def values(self, rows: Encoding) -> tuple[Array, list[Array]]:
    """Returns the logits, and the values of each term."""
    logits = rows.logits if self.head is None else self.head(rows.features)
    near = None if self.references is None else self.references(rows.features)
    evidence = terms.Evidence(rows.features, logits, near)
    return logits, [term.function(evidence, **term.state) for term in self.terms]

  def __call__(self, rows: Encoding) -> Outputs:
    logits, values = self.values(rows)
    return Outputs(logits, terms.fuse(self.terms, values))


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
  """An encoder if the inputs need one, the scaling of its features, and the scorer."""

  encoder: Encoder | None
  scaling: Scaling
  scorer: Scorer

  def scaled(self, x: Any, description: str | None = None) -> Encoding:
    """Returns the scorer's inputs."""
    rows = Encoding(x) if self.encoder is None else self.encoder.encode(x, description)
    return Encoding(self.scaling(rows.features), rows.logits)

  def scale(self, features: Array) -> Encoding:
    """Returns the scorer's inputs for float64 features of any array library."""
    return Encoding(self.scaling.apply(features))
