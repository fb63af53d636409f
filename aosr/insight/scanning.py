"""One pass over a user's rows, which keeps what the rest of this folder looks at."""

import functools
import warnings
from typing import Any, Self

import numpy as np

from aosr.detector import calibration
from aosr.detector.calibration import Decisions
from aosr.fitted import Fitted
from aosr.frozen import Frozen
from aosr.inputs import columns, duplicates, finding
from aosr.inputs.kind import REST

_MOST_RELATED = 3000
_OTHER_SCALE = 3  # Times larger or smaller than in training.
_HIGH = 0.95  # The quantile that stands for a column's large values.


class Batch(Frozen):
  """Rows, and a model's decisions on them.

  Attributes:
    fitted: The model.
    x: The rows as the user gave them, but any library's table is a DataFrame.
    inputs: The rows as the model takes them.
    scaled: The rows in the model's space.
    decisions: One for each row.
    patches: As in `Encoding`, if the model scores a photo's patches.
  """

  fitted: Fitted
  x: Any
  inputs: Any
  scaled: np.ndarray
  decisions: Decisions
  patches: Any

  @classmethod
  def of(cls, fitted: Fitted, x: Any, in_numpy: bool = False) -> Self:
    """Scores `x`, and encodes no image or text twice."""
    fitted.check_counts()
    x = x if (frame := columns.as_frame(x)) is None else frame
    rows = fitted.kind.check(x)
    found = fitted.collect(
      x, lambda z, out: (z.features, fitted.decide(out), z.patches), rows, in_numpy
    )
    return cls(fitted, x, rows, *found)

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
    return self.inputs if self.inputs.ndim == 4 else None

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


def check_scale(fitted: Fitted, x: Any) -> None:
  """Warns if rows, most of which were rejected, are on another scale than training."""
  if fitted.kind.encoder or not fitted.references:
    return
  trained = fitted.model.scaling.invert(np.concatenate(fitted.references))
  given = fitted.kind.encode(fitted.kind.check(x), in_numpy=True).features
  own = slice(-1 if any(c.name is REST for c in fitted.kind.columns) else None)
  usual, found = (
    np.quantile(np.abs(np.nan_to_num(rows[:, own].astype(float))), _HIGH, axis=0).max()
    for rows in (trained, given)
  )
  if usual and found and not 1 / _OTHER_SCALE < found / usual < _OTHER_SCALE:
    warnings.warn(
      "Most rows were rejected, and they are on another scale than the training rows: "
      f"their values reach about {found:.3g}, and training's reached {usual:.3g}. "
      "Prepare both alike. For example, a model of log counts needs log counts.",
      stacklevel=1,
    )
