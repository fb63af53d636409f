"""A fitted model, from inputs to logits and scores, with no labels or thresholds."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import struct

from aosr import encoding, scaling
from aosr.core import scores
from aosr.learning import devices, networks, steps
from aosr.notices import progress

_CHUNK_ENTRIES = 2**22


class Outputs(NamedTuple):
  """Logits `[n, C+1]`, and the unknown score of each class `[n, C]`."""

  logits: np.ndarray
  class_scores: np.ndarray


@struct.dataclass
class Scorer:
  """The part of a model that runs on scaled features.

  Attributes:
    outputs: C+1.
    widths: The head's. None if the encoder gives the logits, as the leading columns.
    variables: The head's.
    references: For the fused score; without them the score is the head's alone.
    fusion: Likewise.
    unknowns: A pool's unknown rows, as one more class to measure distances to.
  """

  outputs: int = struct.field(pytree_node=False)
  widths: tuple[int, ...] | None = struct.field(pytree_node=False)
  variables: steps.Variables | None = None
  references: scores.References | None = None
  fusion: scores.Fusion | None = None
  unknowns: scores.References | None = None

  def parts(self, z: jax.Array) -> tuple[Any, Any]:
    """Returns the logits, and the log distances if there are references."""
    logits: Any
    if self.variables is None or self.widths is None:
      logits, z = z[:, : self.outputs], z[:, self.outputs :]
    else:
      logits = networks.Head(self.outputs, self.widths).apply(self.variables, z)
    distances = [r(z) for r in (self.references, self.unknowns) if r is not None]
    return logits, jax.numpy.concatenate(distances, axis=1) if distances else None

  def __call__(self, z: jax.Array) -> tuple[jax.Array, jax.Array]:
    logits, distances = self.parts(z)
    if self.fusion is None:
      return logits, scores.head_scores(logits)
    return logits, self.fusion(logits, distances)

  def calibrated_on(self, probes: np.ndarray) -> "Scorer":
    """Standardises the fused score's terms on scaled rows outside the references."""
    parts = devices.RowMap(jax.tree_util.Partial(Scorer.parts, self), 256)(probes)
    logits, distances = map(devices.gather, parts)
    fusion = scores.fit_fusion(logits, distances, logit_margin=self.widths is None)
    return dataclasses.replace(self, fusion=jax.device_get(fusion))


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
  """An optional image encoder, the scaling of its features, and the scorer."""

  encoder: encoding.Encoder | None
  scaling: scaling.Scaling
  scorer: Scorer

  def scaled(self, x: np.ndarray, description: str | None = None) -> np.ndarray:
    """Returns the scorer's inputs."""
    features = x if self.encoder is None else self.encoder(x, description)
    logits = self.scorer.outputs if self.scorer.widths is None else 0
    scaled = self.scaling(features[:, logits:])
    return np.concatenate([features[:, :logits], scaled], 1) if logits else scaled

  @functools.cached_property
  def _score(self) -> devices.RowMap:
    return devices.RowMap(self.scorer, 1024, blocks=16)

  def __getstate__(self) -> dict[str, Any]:
    return devices.picklable(self)

  def map(
    self,
    x: np.ndarray,
    reduce: Callable[[Outputs], Any],
    description: str | None = None,
  ) -> Any:
    """Returns `reduce` of the outputs, a chunk at a time to keep memory flat."""
    size = 256 * devices.local_count()
    if self.encoder is None:
      size *= 1 + _CHUNK_ENTRIES // (size * (x.shape[1] + 2 * self.scorer.outputs))
    results = []
    with progress.bar(description if len(x) > size else None, len(x)) as bar:
      for start in range(0, max(len(x), 1), size):
        outputs = Outputs(*self._score(self.scaled(x[start : start + size])))
        if not np.isfinite(outputs.class_scores).all():
          raise ValueError("The model overflowed: some input is far out of range.")
        results.append(reduce(outputs))
        bar.update(len(outputs.logits))
    return jax.tree.map(lambda *parts: np.concatenate(parts), *results)
