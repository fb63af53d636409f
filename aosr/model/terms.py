"""The terms of the unknown score, and how they add up.

A term gives each row a value for each class, `[n, C]`. Higher is less like that class.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from aosr.model import distances
from aosr.model.arrays import Array

STATIC = {"static": True}  # Marks a field that JAX compiles in, rather than traces.
_TRUST = 4.0


class Evidence(NamedTuple):
  """What a term may look at.

  Attributes:
    features: The scaled rows, `[n, d]`.
    logits: `[n, C+1]`; the last is unknown.
    distances: The log distance to each class's references, `[n, C]`.
    coded_distances: The same in the coded space; or `distances`, if there is none.
    hidden_distances: Likewise in the hidden space.
  """

  features: Array
  logits: Array
  distances: Array
  coded_distances: Array
  hidden_distances: Array


@dataclasses.dataclass(frozen=True, eq=False)
class Term:
  """One term of the score.

  Attributes:
    name: What `scoring=` and a saved file call it.
    function: Maps `Evidence`, and `state` as keywords, to `[n, C]`.
    fit: Maps scaled training rows and their class indices to `state`, if it has any.
    weight: Multiplies the standardised term.
    trust: If given, the term is at most this far below the distance term. A network
      can be sure of an input however distant, and must not outvote the distance.
    least_scale: The floor of `scale`, since few or identical rows have no spread.
    state: Arrays by name, which are saved with the model.
    center: The term's mean on rows that stand in for new known ones.
    scale: Its standard deviation on them.
  """

  name: str = dataclasses.field(metadata=STATIC)
  function: Callable[..., Array] = dataclasses.field(metadata=STATIC)
  fit: Callable[..., Any] | None = dataclasses.field(default=None, metadata=STATIC)
  weight: float = dataclasses.field(default=1.0, metadata=STATIC)
  trust: float | None = dataclasses.field(default=None, metadata=STATIC)
  least_scale: float = dataclasses.field(default=0.02, metadata=STATIC)
  state: dict[str, Array] = dataclasses.field(default_factory=dict)
  center: Array = 0.0
  scale: Array = 1.0

  def standardized(self, values: Array) -> "Term":
    """Sets the centre and scale, from the term's `[n, C]` values on known rows."""
    xp = values.__array_namespace__()
    least = xp.min(values, axis=1)
    scale = xp.maximum(xp.std(least), self.least_scale)
    return dataclasses.replace(self, center=xp.mean(least), scale=scale)


def fuse(terms: Sequence[Term], values: Sequence[Array]) -> Array:
  """Returns each class's score: the weighted sum of the standardised terms."""
  xp = values[0].__array_namespace__()
  standard = [(v - t.center) / t.scale for t, v in zip(terms, values, strict=True)]
  by_name = {term.name: value for term, value in zip(terms, standard, strict=True)}
  total = 0.0
  for term, value in zip(terms, standard, strict=True):
    if term.trust is not None and "distance" in by_name:
      value = xp.maximum(value, by_name["distance"] - term.trust)
    total = total + term.weight * value
  return total


def _head(rows: Evidence) -> Array:
  """The log odds of unknown against the class."""
  return rows.logits[:, -1:] - rows.logits[:, :-1]


def _distance(rows: Evidence) -> Array:
  """The log distance to the class."""
  return rows.distances


def _coded_distance(rows: Evidence) -> Array:
  """The log distance to the class in the coded space."""
  return rows.coded_distances


def _hidden_distance(rows: Evidence) -> Array:
  """The log distance to the class in the hidden space."""
  return rows.hidden_distances


def _margin(rows: Evidence) -> Array:
  """The log distance to the class, minus that to the nearest other class."""
  own = rows.distances
  xp = own.__array_namespace__()
  if own.shape[1] == 1:
    return xp.zeros_like(own)
  is_nearest = xp.argmin(own, axis=1, keepdims=True) == xp.arange(own.shape[1])[None, :]
  first = xp.min(own, axis=1, keepdims=True)
  second = xp.min(xp.where(is_nearest, xp.inf, own), axis=1, keepdims=True)
  return own - xp.where(is_nearest, second, first)


def _logit_margin(rows: Evidence) -> Array:
  """The mean logit minus the class's. It suits a network trained end to end."""
  xp = rows.logits.__array_namespace__()
  return xp.mean(rows.logits, axis=1, keepdims=True) - rows.logits[:, :-1]


def _pool(known: Evidence, **unknown: Array) -> Array:
  """The log distance to the class, minus that to a pool's unknown rows."""
  return known.distances - distances.References(**unknown)(known.features)


POOL = Term("pool", _pool, weight=2.0)
TERMS = {
  term.name: term
  for term in (
    Term("head", _head, trust=_TRUST, least_scale=0.5),
    Term("distance", _distance),
    Term("coded_distance", _coded_distance, trust=_TRUST),
    Term("hidden_distance", _hidden_distance, trust=_TRUST),
    Term("margin", _margin),
    Term("logit_margin", _logit_margin, trust=_TRUST),
  )
}


@dataclasses.dataclass(frozen=True)
class Own:
  """A user's function as a term's. One value a row counts for every class."""

  function: Callable[[Evidence], Array]

  def __call__(self, rows: Evidence) -> Array:
    values = self.function(rows)
    values = values[:, None] if values.ndim == 1 else values
    return rows.logits.__array_namespace__().broadcast_to(values, rows.distances.shape)
