"""One pass over a user's rows, which keeps what the rest of this folder looks at."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from aosr.detector import promise
from aosr.detector.calibration import Decisions
from aosr.inputs import conforming
from aosr.model import running
from aosr.model.fitted import Fitted
from aosr.tables import columns

_ACCEPTED_SAMPLE = 20_000


def conform(fitted: Fitted, x: Any) -> tuple[Any, np.ndarray]:
  """Returns `x`, as a DataFrame if it is any library's table, and the model inputs."""
  frame = columns.as_frame(x)
  x = x if frame is None else frame
  return x, conforming.conform(fitted.schema, x)


def scan(
  fitted: Fitted, x: Any, inputs: Any
) -> Iterator[tuple[slice, np.ndarray, Decisions]]:
  """Yields the place, scaled rows and decisions of each chunk, and at least one."""
  promise.check_counts(fitted.rule, fitted.classes, fitted.calibration.counts)
  for place, scaled, outputs in running.scan(
    fitted.model, inputs, fitted.probabilities(x)
  ):
    yield place, scaled.features, fitted.calibration.decide(outputs, fitted.rule)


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
    for place, scaled, found in scan(fitted, x, inputs):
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
    if references := self.fitted.model.detector.references:
      classes = [references.rows(c) for c in range(len(self.fitted.classes))]
      shape = max(map(len, classes)), self.scaled.shape[1]
      return np.stack([np.resize(rows, shape) for rows in classes])
    rejected = some(self.scaled, _ACCEPTED_SAMPLE)
    return np.concatenate([self.accepted, rejected])[None]


def sample(count: int, most: int) -> np.ndarray:
  """Returns at most `most` positions below `count`, ascending; always the same ones."""
  rng = np.random.default_rng(0)
  return np.sort(rng.choice(count, min(count, most), replace=False))


def some(rows: np.ndarray, most: int) -> np.ndarray:
  """Returns at most `most` of the rows, in their order."""
  return rows[sample(len(rows), most)]
