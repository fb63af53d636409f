"""One pass over a user's rows, which keeps what the rest of this folder looks at."""

import dataclasses
import functools
from typing import Any, Self

import numpy as np

from aosr.detector import calibration, maps, promise
from aosr.detector.calibration import Decisions
from aosr.fitted import Fitted
from aosr.inputs import columns, duplicates, finding

_MOST_RELATED = 3000


@dataclasses.dataclass(frozen=True, eq=False)
class Batch:
  """Rows, and a model's decisions on them.

  Attributes:
    fitted: The model.
    x: The rows as the user gave them, but any library's table is a DataFrame.
    inputs: The rows as the model takes them.
    scaled: The rows in the model's space.
    decisions: One for each row.
    regions: Where each photo is oddest, in words, if the model scores patches.
  """

  fitted: Fitted
  x: Any
  inputs: Any
  scaled: np.ndarray
  decisions: Decisions
  regions: list[str]

  @classmethod
  def of(cls, fitted: Fitted, x: Any) -> Self:
    """Scores `x`, and encodes no image or text twice."""
    promise.check_counts(fitted.rule, fitted.classes, fitted.calibration.counts)
    x = x if (frame := columns.as_frame(x)) is None else frame
    inputs, parts, regions = fitted.kind.check(x), [], []
    scaled = np.empty((len(inputs), fitted.model.scaling.width), np.float32)
    for chunk in fitted.scan(x, inputs):
      scaled[chunk.place] = chunk.scaled.features
      parts.append(fitted.calibration.decide(chunk.outputs, fitted.rule))
      if chunk.scaled.patches is not None:
        regions += maps.places(chunk.scaled.patches)
    decisions = Decisions(*map(np.concatenate, zip(*parts, strict=True)))
    return cls(fitted, x, inputs, scaled, decisions, regions)

  def __len__(self) -> int:
    return len(self.inputs)

  @functools.cached_property
  def rejected(self) -> np.ndarray:
    """The positions of the rejected rows."""
    return np.flatnonzero(self.decisions.is_unknown)

  @property
  def rejected_share(self) -> float:
    """Their share of all rows."""
    return len(self.rejected) / len(self)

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

  def by_class(self, rows: Any = slice(None)) -> np.ndarray:
    """Counts the rows, or some of them, that are closest to each class."""
    best = self.decisions.best_known[rows]
    return np.bincount(best, minlength=len(self.fitted.classes))

  @functools.cached_property
  def effective_share(self) -> float:
    """The effective sample size as a share of the rows: under 1 with copies or runs.

    Only accepted rows are asked, since a new class would look like a run.
    """
    best, scores, _, is_unknown = self.decisions
    rows = np.flatnonzero(~is_unknown)[:_MOST_RELATED]
    if len(rows) < 2 or self.fitted.params["independent"]:
      return 1.0
    x = self.table if self.table.shape == self.scaled.shape else self.scaled
    once = rows[~duplicates.copies(np.random.default_rng(0), x[rows], best[rows])]
    units = finding.find(x[once], best[once]).units
    return len(once) / len(rows) / calibration.design_effect(scores[once], units)


def sample(rows: np.ndarray, most: int) -> np.ndarray:
  """Returns at most `most` of the rows, in their order; always the same ones."""
  rng = np.random.default_rng(0)
  return rows[np.sort(rng.choice(len(rows), min(len(rows), most), replace=False))]
