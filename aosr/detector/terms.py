"""The terms of the unknown score, and how they add up.

A term gives each row a value for each class, `[n, C]`. Higher is less like that class.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

from aosr.detector.encoding import STATIC, Array
from aosr.frozen import Frozen

NETWORK_SLACK, KERNEL_SLACK = 4.0, 2.0
_LEAST_RESIDUAL = 1e-3
_PATCH_POWER, LEAST_PATCH = 8, 1e-3  # The norm of this order is nearly the maximum.
# Few or identical rows have no spread.
_LEAST_SCALE, _LEAST_HEAD_SCALE = 0.02, 0.5


class Evidence(NamedTuple):
  """What a term may look at.

  Attributes:
    features: The scaled rows, `[n, d]`.
    logits: `[n, C+1]`; the last is unknown.
    distances: The log distance to each class's references, `[n, C]`.
    coded_distances: The same in the coded space; or `distances`, if there is none.
    hidden_distances: Likewise in the hidden space.
    unknown_distances: The log distance to rows that are unknown, `[n, 1]`, if any.
    columns: The scaled rows before whitening.
    outputs: The kernel regression's, `[n, C+1]`, if there is one.
    patches: As in `Encoding`, if the rows are photos.
  """

  features: Array
  logits: Array
  distances: Array
  coded_distances: Array
  hidden_distances: Array
  unknown_distances: Array = None
  columns: Array = None
  outputs: Array = None
  patches: Array = None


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


def _residual(rows: Evidence) -> Array:
  """The log squared distance from the head's outputs to the class's one-hot vector."""
  xp, outputs = rows.logits.__array_namespace__(), rows.outputs
  if outputs is None:
    odds = xp.exp(rows.logits - xp.max(rows.logits, axis=1, keepdims=True))
    outputs = odds / xp.sum(odds, axis=1, keepdims=True)
  squares = xp.sum(outputs * outputs, axis=1, keepdims=True) - 2 * outputs[:, :-1] + 1
  return xp.log(xp.maximum(squares, 0.0) + _LEAST_RESIDUAL)


def _rest(rows: Evidence) -> Array:
  """A wide matrix's last feature. Squared, it speaks only in its tail."""
  xp = rows.columns.__array_namespace__()
  oddness = rows.columns[:, rows.features.shape[1] - 1, None]
  return xp.maximum(oddness, 0.0) ** 2 + xp.zeros_like(rows.distances)


def _oddest_patches(rows: Evidence) -> Array:
  """The log distance of a photo's oddest patches. An embedding has none to be odd."""
  xp = rows.logits.__array_namespace__()
  every_class = xp.zeros_like(rows.distances)
  if rows.patches is None:
    return every_class - xp.inf
  powers = xp.sum(xp.maximum(rows.patches, LEAST_PATCH) ** _PATCH_POWER, axis=(1, 2))
  return every_class + xp.log(powers)[:, None] / _PATCH_POWER


TERMS: dict[str, Callable[[Evidence], Array]] = {
  "head": lambda rows: rows.logits[:, -1:] - rows.logits[:, :-1],
  "residual": _residual,
  "distance": lambda rows: rows.distances,
  "coded_distance": lambda rows: rows.coded_distances,
  "hidden_distance": lambda rows: rows.hidden_distances,
  "margin": _margin,
  "logit_margin": _logit_margin,
}
# A fit adds these by itself, if it has unknown rows, a wide matrix or photos.
_ADDED = dict.fromkeys(
  ("pool", "unknowns"), lambda rows: rows.distances - rows.unknown_distances
) | {"rest": _rest, "patches": _oddest_patches}
# A head can be sure of an input however distant, and must not outvote the distance.
_OVERRULED = ("head", "coded_distance", "hidden_distance", "logit_margin", "residual")
_UNKNOWNS_SHARE = 2 / 3  # Their term weighs this much of all the others.
# Labelled unknowns are of few kinds, so only lying very near them may count.
_UNKNOWNS_FLOORS = {"pool": None, "unknowns": 2.0}


class Term(Frozen):
  """One term of the score.

  Attributes:
    name: What `scoring=` calls it.
    weight: Multiplies the standardised term.
    slack: If given, the term is at most this far below the distance term.
    center: The term's mean on rows that stand in for new known ones.
    scale: Its standard deviation on them.
    floor: If given, the term counts only from so many deviations above its mean.
    own: The user's function, if it is not one of `TERMS`. A file holds no code.
  """

  name: str = dataclasses.field(metadata=STATIC)
  weight: float = dataclasses.field(default=1.0, metadata=STATIC)
  slack: float | None = dataclasses.field(default=None, metadata=STATIC)
  center: Array = 0.0
  scale: Array = 1.0
  floor: float | None = dataclasses.field(default=None, metadata=STATIC)
  own: Callable[..., Array] | None = dataclasses.field(default=None, metadata=STATIC)

  @classmethod
  def named(
    cls, name: str, weight: float, slack: float, floor: float | None = None
  ) -> "Term":
    """Returns one of `TERMS`, not yet standardised."""
    return cls(name, weight, slack if name in _OVERRULED else None, floor=floor)

  def _values(self, rows: Evidence) -> Array:
    if self.own is None:
      return (TERMS | _ADDED)[self.name](rows)
    values = self.own(rows)
    values = values[:, None] if values.ndim == 1 else values  # For every class.
    return rows.logits.__array_namespace__().broadcast_to(values, rows.distances.shape)

  def least(self, rows: Evidence) -> Array:
    """Returns each row's least value over the classes, before it is standardised."""
    xp = rows.logits.__array_namespace__()
    return xp.min(xp.asarray(self._values(rows)), axis=1)

  def fit(self, least: Array) -> "Term":
    """Standardises it by the least values of rows that stand in for new known ones."""
    xp = least.__array_namespace__()
    least_scale = _LEAST_HEAD_SCALE if self.name == "head" else _LEAST_SCALE
    scale = xp.maximum(xp.nanstd(least), least_scale)
    return self.replace(center=xp.nanmean(least), scale=scale)

  def __call__(self, rows: Evidence) -> Array:
    return (self._values(rows) - self.center) / self.scale


def with_unknowns(terms: Sequence[Term], name: str) -> list[Term]:
  """Adds the term for nearness to a "pool" of unknowns, or to labelled "unknowns"."""
  weight = _UNKNOWNS_SHARE * sum(term.weight for term in terms)
  return [*terms, Term(name, weight, floor=_UNKNOWNS_FLOORS[name])]


def with_patches(terms: Sequence[Term], num_classes: int) -> list[Term]:
  """Adds the term for a photo's oddest patches.

  With one class, an unknown is mostly a defect, so the term leads. Among several, it is
  mostly a new object, of which patches say little, so the term counts only if high.
  """
  weight, floor = (6.0, -1.0) if num_classes == 1 else (3.0, 2.0)
  return [*terms, Term("patches", weight, floor=floor)]


def fuse(terms: Sequence[Term], rows: Evidence) -> Array:
  """Returns each class's score: the weighted sum of the standardised terms."""
  xp, values = rows.logits.__array_namespace__(), [term(rows) for term in terms]
  by_name = {term.name: value for term, value in zip(terms, values, strict=True)}
  total = 0.0
  for term, value in zip(terms, values, strict=True):
    if term.slack is not None and "distance" in by_name:
      value = xp.maximum(value, by_name["distance"] - term.slack)
    if term.floor is not None:
      value = xp.maximum(value, term.floor)
    total = total + term.weight * value
  return total
