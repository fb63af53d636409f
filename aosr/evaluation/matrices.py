"""A table as a matrix of numbers, prepared as a scikit-learn user would."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn import impute, pipeline, preprocessing

_MAX_CATEGORIES = 1000


class Columns:
  """Numeric columns, then a 0/1 column for each category. A gap is a category too."""

  def __init__(self, train: Any) -> None:
    frame = pd.DataFrame(train)
    self._numeric = frame.select_dtypes(["number", "bool"]).columns
    self._text = frame.columns.difference(self._numeric, sort=False)
    self._scale = pipeline.make_pipeline(
      impute.SimpleImputer(strategy="median", keep_empty_features=True),
      preprocessing.StandardScaler(),
    )
    self._one_hot = preprocessing.OneHotEncoder(
      handle_unknown="ignore", sparse_output=False, max_categories=_MAX_CATEGORIES
    )
    if len(self._numeric):
      self._scale.fit(self._numbers(frame))
    if len(self._text):
      self._one_hot.fit(self._categories(frame))

  def _numbers(self, frame: pd.DataFrame) -> np.ndarray:
    return frame[self._numeric].to_numpy(float, na_value=np.nan)

  def _categories(self, frame: pd.DataFrame) -> np.ndarray:
    return frame[self._text].astype("string").to_numpy(object, na_value="")

  def __call__(self, x: Any, *, gaps: bool = False) -> np.ndarray:
    """Returns float32 `[n, d]`. Numbers are standardised, and their gaps filled.

    Args:
      x: Rows like the training rows.
      gaps: Whether to leave a gap among numbers as NaN, for methods that take it.
    """
    frame, parts = pd.DataFrame(x), []
    if len(self._numeric):
      scale = self._scale[-1] if gaps else self._scale
      parts.append(scale.transform(self._numbers(frame)))
    if len(self._text):
      parts.append(self._one_hot.transform(self._categories(frame)))
    return np.concatenate(parts, axis=1, dtype=np.float32)
