"""Runs a fitted model's arithmetic in JAX, on every local device."""

import weakref
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from aosr.model import distances, scoring, terms
from aosr.model.arrays import Encoding, Outputs
from aosr.notices import progress
from aosr.parallel import devices, streaming

_BATCH_ROWS = 1024
_CHUNK_ENTRIES = 2**22

for _part in (
  distances.References,
  terms.Term,
  scoring.Head,
  scoring.Coding,
  scoring.Space,
  scoring.Scorer,
):
  jax.tree_util.register_dataclass(_part)

_placed = weakref.WeakKeyDictionary[scoring.Scorer, streaming.RowMap]()


def outputs(scorer: scoring.Scorer, scaled: Encoding) -> Outputs:
  """Scores scaled rows. The scorer stays on the devices for as long as it lives."""
  if scorer not in _placed:
    _placed[scorer] = streaming.RowMap(scorer, _BATCH_ROWS, blocks=16)
  return _placed[scorer](scaled).checked()


def stream(
  model: scoring.Model,
  x: Any,
  reduce: Callable[[Outputs], Any],
  description: str | None = None,
) -> Any:
  """Returns `reduce` of the outputs, a chunk at a time to keep memory flat."""
  head = model.scorer.head
  row_entries = model.scaling.width + (2 * len(head.layers[-1][1]) if head else 0)
  batch = _BATCH_ROWS * devices.count()
  size = batch * max(1, _CHUNK_ENTRIES // (batch * row_entries))
  results = []
  with progress.bar(description if len(x) > size else None, len(x)) as bar:
    for start in range(0, max(len(x), 1), size):
      found = outputs(model.scorer, model.scaled(x[start : start + size]))
      results.append(reduce(found))
      bar.update(len(found.logits))
  return jax.tree.map(lambda *parts: np.concatenate(parts), *results)
