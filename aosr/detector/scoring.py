"""From scaled rows (`Detector`), or from features (`Model`), to logits and scores."""

import dataclasses
import math
from collections.abc import Callable, Sequence

import numpy as np

from aosr import batching, messages
from aosr.detector import terms
from aosr.detector.coding import Coding
from aosr.detector.encoding import Array, Encoding, Outputs
from aosr.detector.missing import Correction
from aosr.detector.references import References
from aosr.detector.scaling import Scaling
from aosr.detector.terms import Evidence, Term
from aosr.frozen import Frozen

# Of the squared bandwidth. It rounds the kernel's peak, which would magnify rounding.
_PEAK = 1e-3
BLOCK_ROWS = 128  # Their distances to all references stay in the cache.


def laplace(squares: Array, bandwidth: Array) -> Array:
  """Returns `exp(-distance / bandwidth)`, given squared distances."""
  xp = squares.__array_namespace__()
  return xp.exp(-xp.sqrt(xp.maximum(squares * bandwidth**-2, 0.0) + _PEAK))


class Kernel(Frozen):
  """A kernel regression of one-hot labels. What its C outputs lack of 1 is unknown.

  Attributes:
    coefficients: `[B b, C]`, for the references of the coded space.
    auxiliary: Rows of T in that space, `[t, k]`.
    auxiliary_coefficients: `[t, C]`.
    bandwidth: Of the Laplace kernel.
  """

  coefficients: Array
  auxiliary: Array
  auxiliary_coefficients: Array
  bandwidth: Array

  def __call__(self, x: Array, shortfalls: Array) -> Array:
    """Returns `[n, C+1]`, given points and their `References.shortfalls`."""
    xp = x.__array_namespace__()
    auxiliary, lengths = xp.asarray(self.auxiliary), xp.sum(x * x, axis=1)[None, :]
    own_lengths = xp.sum(auxiliary * auxiliary, axis=1, keepdims=True)
    to_auxiliary = own_lengths - 2 * (auxiliary @ x.T)
    from_known, from_auxiliary = (
      xp.asarray(coefficients).T @ laplace(apart + lengths, self.bandwidth)
      for coefficients, apart in (
        (self.coefficients, shortfalls),
        (self.auxiliary_coefficients, to_auxiliary),
      )
    )
    known = (from_known + from_auxiliary).T
    return xp.concat([known, 1 - xp.sum(known, axis=1, keepdims=True)], axis=1)


class Space(Frozen):
  """References among some vectors, or along a `projection` of them."""

  projection: Array
  references: References

  def points(self, vectors: Array) -> Array:
    """Returns the vectors' places in the space."""
    if self.projection is None:
      return vectors
    return vectors @ vectors.__array_namespace__().asarray(self.projection)


def dense(layers: Sequence[dict[str, Array]], x: Array) -> tuple[Array, Array]:
  """Returns a trained `Head`'s logits, and its last hidden layer at length 1."""
  xp, hidden = x.__array_namespace__(), x
  for depth, layer in enumerate(layers):
    hidden = xp.maximum(x, 0.0) if depth else x
    x = hidden @ xp.asarray(layer["kernel"]) + xp.asarray(layer["bias"])[None, :]
  length = xp.sqrt(xp.sum(hidden * hidden, axis=1, keepdims=True))
  return x, hidden / xp.maximum(length, 1e-6)


class Detector(Frozen):
  """Its head is a kernel regression or a dense network, unless an encoder has logits.

  Attributes:
    terms: Of the score.
    spaces: Those of "features", "codes" and "hidden" in which it measures distances.
    coding: Gives the head its inputs, unless those are the scaled features.
    kernel: The closed-form head.
    layers: The dense head: a `kernel` and a `bias` for each layer.
    unknowns: Scaled rows that are known to be unknown, as one class.
    means_weight: How much the coded space's class means count, beside a dense head, in
      naming the class.
    sharpness: The factor that makes logits of a kernel's outputs.
  """

  terms: Sequence[Term] = ()
  spaces: dict[str, Space] = dataclasses.field(default_factory=dict)
  coding: Coding | None = None
  kernel: Kernel | None = None
  layers: list[dict[str, Array]] | None = None
  unknowns: References | None = None
  means_weight: Array = 1.0
  sharpness: Array = 1.0

  @property
  def references(self) -> References | None:
    """The scaled training rows that it keeps, if any."""
    return self.spaces["features"].references if self.spaces else None

  @property
  def size(self) -> int:
    """About how many points each row is compared with."""
    return 1 + sum(
      math.prod(s.references.blocks.shape[:2]) for s in self.spaces.values()
    )

  def codes(self, rows: Encoding) -> Array:
    """Returns what the head and the coded space are given."""
    return self.coding(rows.columns) if self.coding else rows.features

  def _vectors(self, rows: Encoding) -> tuple[Array, dict[str, Array]]:
    """Returns any network's logits, and the rows' points in each space."""
    codes = self.codes(rows)
    logits, hidden = dense(self.layers, codes) if self.layers else (rows.logits, None)
    vectors = {"features": rows.features, "codes": codes, "hidden": hidden}
    return logits, {name: s.points(vectors[name]) for name, s in self.spaces.items()}

  def evidence(self, rows: Encoding) -> tuple[Evidence, Array]:
    """Returns all that the terms may look at, and the votes that name the class."""
    (logits, points), found, outputs = self._vectors(rows), {}, None
    for name, space in self.spaces.items():
      shortfalls = space.references.shortfalls(points[name])
      found[name] = space.references(points[name], shortfalls)
      if name == "codes" and self.kernel:
        outputs = self.kernel(points[name], shortfalls)
        logits = outputs * self.sharpness
    votes = logits[:, :-1]
    if self.layers and "codes" in points:  # Wrong labels barely move the class means.
      to_means = self.spaces["codes"].references.to_means(points["codes"])
      votes = votes - self.means_weight * to_means
    near = found.get("features")
    coded = found.get("codes", near)
    distances = near, coded, found.get("hidden", coded if self.kernel else near)
    pooled = self.unknowns and self.unknowns(rows.features)
    evidence = Evidence(
      rows.features, logits, *distances, pooled, rows.columns, outputs, rows.patches
    )
    return evidence, votes

  def __call__(self, rows: Encoding) -> Outputs:
    evidence, votes = self.evidence(rows)
    best = votes.__array_namespace__().argmax(votes, axis=1)
    return Outputs(evidence.logits, terms.fuse(self.terms, evidence), best)


def _in_numpy(detector: Detector, rows: Encoding) -> Outputs:
  return batching.mapped(detector, rows, BLOCK_ROWS)


class Model(Frozen):
  """A scaling, a detector, and for tables and text a correction for missing values."""

  scaling: Scaling
  detector: Detector
  correction: Correction | None = None

  def __call__(
    self, raw: Encoding, run: Callable[[Detector, Encoding], Outputs] = _in_numpy
  ) -> tuple[Encoding, Outputs]:
    """Returns the rows scaled, and their outputs. `run` applies the detector."""
    scaled = self.scaling.scaled(raw)
    if not isinstance(raw.features, np.ndarray):
      outputs = self.detector(scaled)
    else:
      outputs = run(self.detector, scaled)
      if not np.isfinite(outputs.class_scores).all():
        raise messages.InputError(
          "The model overflowed: some input is far out of range."
        )
    if self.correction is None:
      return scaled, outputs
    scores = self.correction(raw.features, outputs.class_scores)
    return scaled, outputs._replace(class_scores=scores)
