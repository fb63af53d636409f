"""The detector in JAX: on the devices, and as jitted parts for your own loops."""

import copy
import functools
import weakref

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from aosr import batching, devices, messages
from aosr.core import reductions
from aosr.detector import calibration, references, scoring, terms
from aosr.detector.coding import Coding
from aosr.detector.encoding import Encoding, Outputs
from aosr.detector.scaling import Scaling
from aosr.detector.whitening import Whitening

_BLOCK_ENTRIES = 2**22
_NUMPY_WORK = 2**26  # Rows times references, which take about as long as a compilation.
_BATCH_ROWS, _BATCH_BLOCKS = 1024, 16

_PARTS = references.References, terms.Term, Coding, Whitening, Scaling
for _part in (*_PARTS, scoring.Kernel, scoring.Space, scoring.Detector):
  jax.tree_util.register_dataclass(_part)


# A value holds a copy of its key, so that it goes when the key does.
_placed = weakref.WeakKeyDictionary[scoring.Detector, devices.RowMap]()


def run(detector: scoring.Detector, rows: Encoding, among: int = 0) -> Outputs:
  """Runs the detector on all local devices, or a closed form in NumPy if quicker.

  The rows may be one chunk `among` more, which would all share the compilation.
  """
  work = max(among, len(rows.features)) * detector.size
  is_plain = detector.kernel and not any(term.own for term in detector.terms)
  if work > _NUMPY_WORK or not is_plain:
    if detector not in _placed:
      function = jax.tree_util.Partial(scoring.Detector.__call__, copy.copy(detector))
      _placed[detector] = devices.RowMap(function, _BATCH_ROWS, blocks=_BATCH_BLOCKS)
    return _placed[detector](rows)
  # In float32, BLAS would round a row by its place in the batch.
  wide = jax.tree.map(lambda x: x.astype(float), rows)
  logits, class_scores, *rest = batching.mapped(detector, wide, scoring.BLOCK_ROWS)
  return Outputs(logits.astype(np.float32), class_scores.astype(np.float32), *rest)


@jax.jit
def _distances(kept: references.References, x: ArrayLike) -> jax.Array:
  count, size, width = kept.blocks.shape
  x = reductions.as_float(x)
  chex.assert_shape(x, (None, width - 1))
  with jax.default_matmul_precision("highest"):
    return reductions.map_blocks(kept, x, max(256, _BLOCK_ENTRIES // (count * size)))


def choose_references(
  x: ArrayLike,
  labels: ArrayLike,
  num_classes: int,
  *,
  limit: int = references.MAX_REFERENCES,
) -> jax.tree_util.Partial:
  """Keeps the first rows of each class, an equal share of `limit` each.

  Args:
    x: Scaled training rows in random order, `[n, d]`.
    labels: Their class indices, `[n]`. Each class needs a row.
    num_classes: C.
    limit: The cap on rows, which bounds the cost of a prediction. A class may always
      keep 8.

  Returns:
    A pytree that maps `[k, d]` rows to their log distances to each class, `[k, C]`.
  """
  rows, index = jax.device_get((jnp.asarray(x, jnp.float32), jnp.asarray(labels)))
  first = references.leading(index, num_classes, limit)
  if (counts := np.bincount(index, minlength=num_classes)).min() == 0:
    raise messages.InputError(f"Class {counts.argmin()} has no row to be a reference.")
  kept = references.References.fit(rows[first], index[first], num_classes)
  return jax.tree_util.Partial(_distances, kept)


def _evidence(logits: jax.Array, distances: jax.Array) -> terms.Evidence:
  return terms.Evidence(None, jnp.asarray(logits), *[jnp.asarray(distances)] * 3)


@jax.jit
def _fuse(
  fitted: list[terms.Term], logits: jax.Array, distances: jax.Array
) -> jax.Array:
  return terms.fuse(fitted, _evidence(logits, distances))


@functools.partial(jax.jit, static_argnames="logit_margin")
def fit_fusion(
  logits: jax.Array, distances: jax.Array, *, logit_margin: bool = False
) -> jax.tree_util.Partial:
  """Standardises the terms `head`, `distance` and `margin`, to add them up.

  Args:
    logits: Of known rows that are not among the references, `[n, C+1]`.
    distances: Their log distances to each class, `[n, C]`.
    logit_margin: Whether `logit_margin` takes the place of `margin`.

  Returns:
    A pytree that maps such logits and distances to each class's unknown score.
  """
  names = "head", "distance", "logit_margin" if logit_margin else "margin"
  known = _evidence(logits, distances)
  chosen = (terms.Term.named(name, 1.0, terms.NETWORK_SLACK) for name in names)
  return jax.tree_util.Partial(_fuse, [term.fit(term.least(known)) for term in chosen])


@jax.jit
def conformal_p_values(calibration_scores: ArrayLike, scores: ArrayLike) -> jax.Array:
  """Returns `(1 + #{calibration_scores >= score}) / (n + 1)` for each score.

  If a row is exchangeable with the calibration rows, its p-value is at most `a` with
  probability at most `a`. Ties count against rejection, which keeps that true.

  Args:
    calibration_scores: Scores of held-out known rows, `[n]`; higher is more unknown.
    scores: Any shape.

  Returns:
    P-values in `(0, 1]`, shaped like `scores`.
  """
  reference = reductions.as_float(calibration_scores)
  chex.assert_rank(reference, 1)
  p_values = calibration.p_values(jnp.sort(reference), reductions.as_float(scores))
  return p_values.astype(reference.dtype)
