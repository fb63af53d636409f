"""One pass over a user's rows, which keeps what the rest of this folder looks at."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from aosr.inputs import conforming
from aosr.model import promise
from aosr.model.calibration import Decisions
from aosr.model.fitted import Fitted
from aosr.notices import progress
from aosr.parallel import scoring as on_devices
from aosr.tables import columns

_CHUNK_ENTRIES = 2**22
_CHUNK_ROWS = 1024
_ACCEPTED_SAMPLE = 20_000


def conform(fitted: Fitted, x: Any) -> tuple[Any, np.ndarray]:
  """Returns `x`, as a DataFrame if it is any library's table, and the model inputs."""
  frame = columns.as_frame(x)
  x = x if frame is None else frame
  return x, conforming.conform(fitted.schema, x)


def scan(fitted: Fitted, inputs: Any) -> Iterator[tuple[slice, np.ndarray, Decisions]]:
  """Yields the place, scaled rows and decisions of each chunk, and at least one."""
  model, rule = fitted.model, fitted.rule
  promise.check_counts(rule, fitted.classes, fitted.calibration.counts)
  width = model.scaling.width + 2 * len(fitted.classes)
  size = _CHUNK_ROWS * max(1, _CHUNK_ENTRIES // (_CHUNK_ROWS * width))
  with progress.shown(fitted.params["verbose"]):
    bar = progress.bar("Scoring" if len(inputs) > size else None, len(inputs))
  with bar:
    for start in range(0, max(len(inputs), 1), size):
      place = slice(start, start + size)
      scaled = model.scaled(inputs[place])
      outputs = on_devices.outputs(model.scorer, scaled)
      yield place, scaled.features, fitted.calibration.decide(outputs, rule)
      bar.update(len(scaled.features))


@dataclasses.dataclass(frozen=True, eq=False)
class Batch:
  """Rows, and a model's decisions on them.

  Attributes:
    fitted: The model.
    x: The rows as the user gave them.
    inputs: The rows as the model takes them.
    decisions: One for each row.
    rejected: The positions of the rejected rows, ascending.
    scaled: Those rows in the model's space.
    accepted: Those of the other rows, in that space too, that fell in a random sample.
    sampled_share: The share of all rows that is in that sample.
  """

  fitted: Fitted
  x: Any
  inputs: Any
  decisions: Decisions
  rejected: np.ndarray
  scaled: np.ndarray
  accepted: np.ndarray
  sampled_share: float

  @classmethod
  def of(cls, fitted: Fitted, x: Any) -> "Batch":
    """Scores `x`, and encodes no image or text twice."""
    x, inputs = conform(fitted, x)
    sampled = np.zeros(len(inputs), bool)
    sampled[sample(len(inputs), _ACCEPTED_SAMPLE)] = True
    # Pages that are never written take no memory, and no second copy is needed.
    rejected = np.empty((len(inputs), fitted.model.scaling.width), np.float32)
    count, accepted, parts = 0, [], []
    for place, scaled, found in scan(fitted, inputs):
      odd = scaled[found.is_unknown]
      rejected[count : count + len(odd)] = odd
      count += len(odd)
      accepted.append(scaled[sampled[place] & ~found.is_unknown])
      parts.append(found)
    decisions = Decisions(*map(np.concatenate, zip(*parts, strict=True)))
    positions = np.flatnonzero(decisions.is_unknown)
    rows = positions, rejected[:count], np.concatenate(accepted)
    share = sampled.sum() / max(len(inputs), 1)
    return cls(fitted, x, inputs, decisions, *rows, share)

  def __len__(self) -> int:
    return len(self.inputs)

  def scaled_of(self, rows: np.ndarray) -> np.ndarray:
    """Returns rejected rows in the model's space, given their positions in `x`."""
    return self.scaled[np.searchsorted(self.rejected, rows)]

  def known(self) -> np.ndarray:
    """Returns `[C, r, d]` references; without any, the batch stands in as one class."""
    references = self.fitted.model.scorer.references
    if references is not None:
      return np.asarray(references.rows)[..., :-1]
    rejected = some(self.scaled, _ACCEPTED_SAMPLE)
    return np.concatenate([self.accepted, rejected])[None]


def sample(count: int, most: int) -> np.ndarray:
  """Returns at most `most` positions below `count`, ascending; always the same ones."""
  rng = np.random.default_rng(0)
  return np.sort(rng.choice(count, min(count, most), replace=False))


def some(rows: np.ndarray, most: int) -> np.ndarray:
  """Returns at most `most` of the rows, in their order."""
  return rows[sample(len(rows), most)]
