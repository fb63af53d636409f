"""One pass over a user's rows, which keeps what the rest of this folder looks at."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from aosr.detector import calibration, promise
from aosr.detector.calibration import Decisions
from aosr.detector.encoding import Encoding
from aosr.fitted import Fitted
from aosr.inputs import columns, finding, twins

_ACCEPTED_SAMPLE = 20_000
_MOST_RELATED = 3000


def conform(fitted: Fitted, x: Any) -> tuple[Any, np.ndarray]:
  """Returns `x`, as a DataFrame if it is any library's table, and the model inputs."""
  frame = columns.as_frame(x)
  x = x if frame is None else frame
  return x, fitted.kind.check(x)


def scan(
  fitted: Fitted, x: Any, inputs: Any
) -> Iterator[tuple[slice, Encoding, Decisions]]:
  """Yields the place, scaled rows and decisions of each chunk, and at least one."""
  promise.check_counts(fitted.rule, fitted.classes, fitted.calibration.counts)
  for place, scaled, outputs in fitted.scan(x, inputs):
    yield place, scaled, fitted.calibration.decide(outputs, fitted.rule)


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
    sampled: Whether each row is in that sample.
  """

  fitted: Fitted
  x: Any
  inputs: Any
  decisions: Decisions
  rejected: np.ndarray
  scaled: np.ndarray
  accepted: np.ndarray
  sampled: np.ndarray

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
      odd = scaled.features[found.is_unknown]
      rejected[count : count + len(odd)] = odd
      count += len(odd)
      accepted.append(scaled.features[sampled[place] & ~found.is_unknown])
      parts.append(found)
    decisions = Decisions(*map(np.concatenate, zip(*parts, strict=True)))
    positions = np.flatnonzero(decisions.is_unknown)
    kept = positions, rejected[:count], np.concatenate(accepted), sampled
    return cls(fitted, x, inputs, decisions, *kept)

  def __len__(self) -> int:
    return len(self.inputs)

  @property
  def sampled_share(self) -> float:
    """The share of all rows that is in the sample."""
    return self.sampled.sum() / max(len(self), 1)

  @property
  def texts(self) -> np.ndarray | None:
    """Each row's text, if the model reads any."""
    return self.fitted.kind.texts(self.inputs)

  @property
  def images(self) -> Any:
    """The rows, if they are images; otherwise None."""
    return self.fitted.kind.pictures(self.inputs)

  @functools.cached_property
  def table(self) -> np.ndarray:
    """The features that are a table's own columns, with NaN for missing values."""
    return self.fitted.kind.cells(self.inputs)

  def by_class(self, *, accepted: bool = False) -> np.ndarray:
    """Counts the rows, or only the accepted ones, that are closest to each class."""
    best, _, _, is_unknown = self.decisions
    counted = best[~is_unknown] if accepted else best
    return np.bincount(counted, minlength=len(self.fitted.classes))

  @functools.cached_property
  def effective_share(self) -> float:
    """The effective sample size as a share of the rows: under 1 with copies or runs.

    Only accepted rows are asked, since a new class would look like a run.
    """
    best, scores, _, is_unknown = self.decisions
    rows = np.flatnonzero(self.sampled & ~is_unknown)[:_MOST_RELATED]
    if len(rows) < 2 or self.fitted.params["independent"]:
      return 1.0
    is_all_columns = self.table.shape[1] == self.accepted.shape[1]
    x = self.table[rows] if is_all_columns else self.accepted[: len(rows)]
    once = ~twins.copies(np.random.default_rng(0), x, best[rows])
    units = finding.find(x[once], best[rows][once]).units
    return once.mean() / calibration.design_effect(scores[rows][once], units)

  def scaled_of(self, rows: np.ndarray) -> np.ndarray:
    """Returns rejected rows in the model's space, given their positions in `x`."""
    return self.scaled[np.searchsorted(self.rejected, rows)]


def sample(count: int, most: int) -> np.ndarray:
  """Returns at most `most` positions below `count`, ascending; always the same ones."""
  rng = np.random.default_rng(0)
  return np.sort(rng.choice(count, min(count, most), replace=False))


def some(rows: np.ndarray, most: int) -> np.ndarray:
  """Returns at most `most` of the rows, in their order."""
  return rows[sample(len(rows), most)]
