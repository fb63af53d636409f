"""What a fitted model remembers of its training rows. It needs NumPy alone."""

from typing import Any, NamedTuple

import numpy as np

from aosr.fitted import Fitted
from aosr.inputs.kind import REST

_OTHER_SCALE = 3  # Times larger or smaller than in training.
_HIGH = 0.95  # The quantile that stands for a column's large values.


class Field(NamedTuple):
  """One of the user's columns, and the features that it became.

  Free text and lists of numbers are opaque: they have no value worth quoting.
  """

  name: Any
  features: slice
  categories: list[str] | None = None
  opaque: bool = False


def fields(fitted: Fitted) -> list[Field]:
  """Returns the columns that can be named. Images, embeddings and text have none."""
  found, start = [], 0
  for column in fitted.kind.columns:
    features = slice(start, start + column.size)
    found.append(Field(column.name, features, column.categories, bool(column.width)))
    start = features.stop
  if found and (other := fitted.kind.other_field()):
    found.append(Field(other, slice(start, fitted.model.scaling.width), opaque=True))
  return found


def references(fitted: Fitted) -> list[np.ndarray]:
  """Returns each class's references as scaled rows, or an empty list."""
  kept = fitted.model.detector.references
  return [kept.rows(c) for c in range(len(fitted.classes))] if kept else []


def has_means(fitted: Fitted) -> bool:
  """Says whether the references are means of several rows."""
  return bool(fitted.model.detector.references) and not fitted.holds_rows


def class_shares(fitted: Fitted) -> np.ndarray:
  """Returns each class's share of the training rows."""
  return fitted.reports["class_counts"] / fitted.reports["class_counts"].sum()


def missing_shares(fitted: Fitted) -> np.ndarray:
  """Returns each feature's share of missing values in training, or NaN if unknown."""
  if (stored := fitted.reports.get("missing_shares")) is not None:
    return np.asarray(stored, float)
  # Older files say only which features had any.
  shares, gaps = np.zeros(fitted.model.scaling.width), fitted.model.scaling.imputer
  shares[gaps.flagged if gaps else slice(None)] = np.nan
  return shares


def calibration_sizes(fitted: Fitted) -> list[int]:
  """Returns how many calibration rows a p-value is a rank among; per class, several."""
  return sorted(set(map(len, fitted.calibration.strata(fitted.rule))))


def scale_warning(model: Any, x: Any, rejected_share: float) -> str | None:
  """Explains it if most rows are rejected, and some, `x`, are on another scale."""
  fitted = model._state
  if rejected_share <= 0.5 or fitted.kind.encoder or not references(fitted):
    return None
  trained = fitted.model.scaling.invert(np.concatenate(references(fitted)))
  given = fitted.kind.encode(fitted.kind.check(x), in_numpy=True).features
  own = slice(-1 if any(c.name is REST for c in fitted.kind.columns) else None)
  usual, found = (_magnitude(features[:, own]) for features in (trained, given))
  if not (usual and found) or 1 / _OTHER_SCALE < found / usual < _OTHER_SCALE:
    return None
  return (
    "Most rows were rejected, and they are on another scale than the training rows: "
    f"their values reach about {found:.3g}, and training's reached {usual:.3g}. "
    "Prepare both alike. For example, a model of log counts needs log counts."
  )


def _magnitude(features: np.ndarray) -> float:
  """Returns the size of the large values in the column where they are largest."""
  sizes = np.abs(np.nan_to_num(features.astype(float)))
  return float(np.quantile(sizes, _HIGH, axis=0).max()) if sizes.size else 0.0
