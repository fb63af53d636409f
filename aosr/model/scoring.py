"""From inputs to logits and scores, with no labels or thresholds."""

import dataclasses
from typing import Any, Protocol

from aosr.model import distances, terms
from aosr.model.arrays import Array, Encoding, Outputs
from aosr.model.scaling import Scaling
from aosr.model.terms import Evidence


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

  def describe(self, x: Array) -> tuple[Array, Array]:
    """Returns the logits, and the last hidden layer scaled to length 1."""
    xp, hidden = x.__array_namespace__(), x
    for depth, (kernel, bias) in enumerate(self.layers):
      hidden = xp.maximum(x, 0.0) if depth else x
      x = hidden @ xp.asarray(kernel) + xp.asarray(bias)[None, :]
    length = xp.sqrt(xp.sum(hidden * hidden, axis=1, keepdims=True))
    return x, hidden / xp.maximum(length, 1e-6)


@dataclasses.dataclass(frozen=True, eq=False)
class Coding:
  """Maps columns to codes. Each code is one column, clipped, centred and weighted.

  Attributes:
    column: Each code's column.
    low: Its least value before centring.
    high: Its greatest.
    mean: Then subtracted.
    gain: Then multiplies it.
  """

  column: Array
  low: Array
  high: Array
  mean: Array
  gain: Array

  def __call__(self, columns: Array) -> Array:
    xp = columns.__array_namespace__()
    low, high, mean, gain = (
      xp.asarray(field)[None, :]
      for field in (self.low, self.high, self.mean, self.gain)
    )
    values = xp.take(columns, xp.asarray(self.column), axis=1)
    return (xp.minimum(xp.maximum(values, low), high) - mean) * gain


@dataclasses.dataclass(frozen=True, eq=False)
class Space:
  """A few directions of some wider vectors, and training rows along them."""

  projection: Array
  references: distances.References

  def points(self, vectors: Array) -> Array:
    """Returns the vectors' places in the space."""
    return vectors @ vectors.__array_namespace__().asarray(self.projection)


@dataclasses.dataclass(frozen=True, eq=False)
class Scorer:
  """The part of a model that runs on scaled features.

  Attributes:
    head: Gives the logits, unless the encoder does.
    references: None if the score is the head's alone.
    terms: Of the score.
    coding: Gives the head its inputs, unless those are the scaled features.
    coded: The space of the codes.
    hidden: The space of the head's last hidden layer.
    means_weight: How much the coded space's class means count in naming the class.
  """

  head: Head | None
  references: distances.References | None
  terms: tuple[terms.Term, ...]
  coding: Coding | None = None
  coded: Space | None = None
  hidden: Space | None = None
  means_weight: Array = 1.0

  def _evidence(self, rows: Encoding) -> tuple[Evidence, Array]:
    """Returns all that the terms may look at, and the logits that name the class."""
    inputs = self.coding(rows.columns) if self.coding else rows.features
    logits: Array = rows.logits
    if self.head:
      logits, layer = self.head.describe(inputs)
    near = self.references(rows.features) if self.references else None
    if not (self.coded and self.hidden):
      return Evidence(rows.features, logits, near, near, near), logits
    xp, points = inputs.__array_namespace__(), self.coded.points(inputs)
    coded = self.coded.references(points)
    hidden = self.hidden.references(self.hidden.points(layer))
    evidence = Evidence(rows.features, logits, near, coded, hidden)
    # The class means, which wrong labels barely move, help to name the class.
    to_means = self.means_weight * self.coded.references.to_means(points)
    known = logits[:, :-1] - to_means + xp.min(to_means, axis=1, keepdims=True)
    return evidence, xp.concat([known, logits[:, -1:]], axis=1)

  def evidence(self, rows: Encoding) -> Evidence:
    """Returns all that the terms may look at."""
    return self._evidence(rows)[0]

  def __call__(self, rows: Encoding) -> Outputs:
    evidence, logits = self._evidence(rows)
    values = [term.function(evidence, **term.state) for term in self.terms]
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
    columns = self.scaling.columns(rows.features)
    features = self.scaling.whiten(columns)
    return Encoding(features, rows.logits, columns if self.scorer.coding else None)
