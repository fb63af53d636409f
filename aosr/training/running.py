"""Runs a model in JAX, on every local device."""

import weakref
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from aosr import devices, progress, streaming
from aosr.detector import classifier, coding, scoring
from aosr.detector.encoding import Encoding, Outputs
from aosr.detector.scorer import Model, judge
from aosr.inputs import own
from aosr.training import scores  # noqa: F401  It makes references and terms pytrees.

_BATCH_ROWS, _BATCH_BLOCKS = 1024, 16
_CHUNK_ENTRIES = 2**22

for _part in (coding.Coding, classifier.DenseHead, scoring.Space, scoring.Detector):
  jax.tree_util.register_dataclass(_part)

# A value holds the model's parts and not the model, so it goes when the model does.
_placed = weakref.WeakKeyDictionary[Model, streaming.RowMap]()


def run(model: Model, raw: Encoding) -> tuple[Encoding, Outputs]:
  """Calls the model, which stays on the devices for as long as it lives."""
  if model not in _placed:
    judged = jax.tree_util.Partial(judge, model.classifier.head, model.detector)
    _placed[model] = streaming.RowMap(judged, _BATCH_ROWS, blocks=_BATCH_BLOCKS)
  return model(raw, _placed[model])


def scan(
  model: Model, x: Any, probabilities: np.ndarray | None = None
) -> Iterator[tuple[slice, Encoding, Outputs]]:
  """Yields the place, scaled rows and outputs of each chunk, and at least one."""
  head = model.classifier.head
  row_entries = model.scaling.width + (2 * len(head.layers[-1]["bias"]) if head else 0)
  batch = _BATCH_ROWS * devices.count()
  size = batch * max(1, _CHUNK_ENTRIES // (batch * row_entries))
  with progress.bar("Scoring" if len(x) > size else None, len(x)) as bar:
    for start in range(0, max(len(x), 1), size):
      place = slice(start, start + size)
      scaled, outputs = run(model, model.classifier.encode(x[place]))
      if probabilities is not None:
        outputs = own.overrule(outputs, probabilities[place])
      yield place, scaled, outputs
      bar.update(len(scaled.features))


def collect(
  model: Model,
  x: Any,
  reduce: Callable[[Encoding, Outputs], Any],
  probabilities: np.ndarray | None = None,
) -> Any:
  """Returns the arrays that `reduce` makes of each chunk, joined."""
  parts = [reduce(scaled, out) for _, scaled, out in scan(model, x, probabilities)]
  return jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)
