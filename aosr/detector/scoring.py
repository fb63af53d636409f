"""`Detector`: from a classifier's features and logits to each class's unknown score."""

import dataclasses
from collections.abc import Sequence
from typing import Self

import numpy as np

from aosr.detector import blending, terms, whitening
from aosr.detector.encoding import Array, Encoding, Outputs
from aosr.detector.references import BLEND_PULL, ROW_PULL, References
from aosr.detector.sample import Sample
from aosr.detector.terms import Evidence, Term

_CODED_WIDTH, _HIDDEN_WIDTH = 32, 16
_UNKNOWNS_SHARE = 2 / 3  # Their term weighs this much of all the others.
# Labelled unknowns are of few kinds, so only lying very near them may count.
_UNKNOWNS_FLOORS = {"pool": None, "unknowns": 2.0}
_CLEAR_LEAD, _MEANS_WEIGHT_IF_LEADING = 0.1, 10.0


@dataclasses.dataclass(frozen=True, eq=False)
class Space:
  """References among some vectors, or along a `projection` of them."""

  projection: Array
  references: References

  @classmethod
  def fit(cls, sample: Sample, field: str, projection: Array, chosen: Array) -> Self:
    """Keeps the `chosen` rows of one field of the sample's encoding."""
    points = getattr(sample.rows, field)[chosen]
    points = points if projection is None else points @ projection
    pull = ROW_PULL if sample.keeps_rows else BLEND_PULL
    kept = References.fit(*sample.kept(points, chosen), sample.num_classes, pull)
    return cls(projection, kept)

  def points(self, vectors: Array) -> Array:
    """Returns the vectors' places in the space."""
    if self.projection is None:
      return vectors
    return vectors @ vectors.__array_namespace__().asarray(self.projection)


def _projections(sample: Sample) -> dict[str, Array]:
  """Returns the spaces that the classifier offers, by their field of `Encoding`."""
  rows, others = sample.rows, sample.others()
  if rows.codes is None:
    return {"features": None}
  codes = rows.codes[others]
  even = whitening.Whitening.fit(codes, sample.labels[others], sample.units[others])
  _, widest = whitening.principal(even(codes), _CODED_WIDTH)
  layer = rows.hidden[sample.chosen(with_probes=False)]
  return {
    "features": None,
    "codes": even(widest.T).T.copy(),
    "hidden": whitening.principal(layer, _HIDDEN_WIDTH)[1],
  }


def _means_weight(coded: Space, sample: Sample) -> float:
  """Trusts the class means if they name the probes far better than single rows do.

  That is a sign of wrong labels, which the head will have learnt by heart.
  """
  points = coded.points(sample.rows.codes[sample.probes])
  by_means, by_rows = (
    np.mean(distances(points).argmin(axis=1) == sample.labels[sample.probes])
    for distances in (coded.references.to_means, coded.references.to_rows)
  )
  return _MEANS_WEIGHT_IF_LEADING if by_means > by_rows + _CLEAR_LEAD else 1.0


@dataclasses.dataclass(frozen=True, eq=False)
class Detector:
  """Scores what a classifier makes of some rows.

  Attributes:
    terms: Of the score.
    spaces: By the field of `Encoding` that each measures. The head alone needs none.
    unknowns: Scaled rows that are known to be unknown, as one class.
    means_weight: How much the coded space's class means count in naming the class.
  """

  terms: Sequence[Term]
  spaces: dict[str, Space] = dataclasses.field(default_factory=dict)
  unknowns: References | None = None
  means_weight: Array = 1.0

  @classmethod
  def fit(
    cls,
    sample: Sample,
    chosen: Sequence[Term],
    unknowns: np.ndarray | None = None,
    name: str = "pool",
  ) -> Self:
    """Takes references from the rows that are no probes, and standardises on those.

    Scaled rows that are `unknowns` add the term of that `name`.
    """
    kept = sample.chosen(with_probes=False)
    spaces = {
      field: Space.fit(sample, field, projection, kept)
      for field, projection in _projections(sample).items()
    }
    pooled = None
    if unknowns is not None:
      points = unknowns, np.zeros(len(unknowns), int)
      if not sample.keeps_rows:
        points = blending.blends(*points, np.arange(len(unknowns)))
      pooled = References.fit(*points, 1, pull=0)
      weight = _UNKNOWNS_SHARE * sum(term.weight for term in chosen)
      chosen = [*chosen, Term(name, weight, floor=_UNKNOWNS_FLOORS[name])]
    known = cls(chosen, spaces, pooled).evidence(sample.rows.take(sample.probes))
    weight = _means_weight(spaces["codes"], sample) if "codes" in spaces else 1.0
    return cls([term.fit(known) for term in chosen], spaces, pooled, weight)

  def with_probes(self, sample: Sample) -> Self:
    """Once the probes have done their job, they may be references too."""
    kept = sample.chosen(with_probes=True)
    spaces = {
      field: Space.fit(sample, field, space.projection, kept)
      for field, space in self.spaces.items()
    }
    return dataclasses.replace(self, spaces=spaces)

  @property
  def references(self) -> References | None:
    """The scaled training rows that it keeps, if any."""
    return self.spaces["features"].references if self.spaces else None

  def evidence(self, rows: Encoding) -> Evidence:
    """Returns all that the terms may look at."""
    found = {
      field: space.references(space.points(getattr(rows, field)))
      for field, space in self.spaces.items()
    }
    near = found.get("features")
    coded, hidden = found.get("codes", near), found.get("hidden", near)
    pooled = self.unknowns and self.unknowns(rows.features)
    return Evidence(
      rows.features, rows.logits, near, coded, hidden, pooled, rows.columns
    )

  def __call__(self, rows: Encoding) -> Outputs:
    xp, votes = rows.logits.__array_namespace__(), rows.logits[:, :-1]
    if coded := self.spaces.get("codes"):  # Wrong labels barely move the class means.
      to_means = coded.references.to_means(coded.points(rows.codes))
      votes = votes - self.means_weight * to_means
    scores = terms.fuse(self.terms, self.evidence(rows))
    return Outputs(rows.logits, scores, xp.argmax(votes, axis=1))
