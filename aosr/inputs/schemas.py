"""Checking inputs, and holding new ones to what the model was fitted on."""

import dataclasses
import warnings
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import validation

from aosr.inputs import columns as columns_lib


def check(x: Any, name: str = "x", least: int = 1) -> np.ndarray | pd.DataFrame:
  """Returns a DataFrame as it is, and anything else as finite features or images."""
  if isinstance(x, pd.DataFrame):
    if len(x) < least:
      raise ValueError(f"{name} has no rows.")
    return x
  if hasattr(x, "dtype") and "float" in str(x.dtype) and x.dtype.itemsize < 4:
    x = np.asarray(x).astype(np.float32)  # NumPy cannot compute in bfloat16.
  with np.errstate(over="ignore"):
    x = validation.check_array(
      x, allow_nd=True, ensure_min_samples=least, input_name=name
    )
  if x.ndim not in (2, 4) or 0 in x.shape[1:]:
    raise ValueError(
      f"{name} must be features [n, d] or images [n, h, w, c], not shape {x.shape}. "
      "For grey images, add the channel axis: x[..., None]."
    )
  return x


def take(x: np.ndarray | pd.DataFrame, rows: np.ndarray) -> np.ndarray | pd.DataFrame:
  """Returns rows by position."""
  return x.iloc[rows] if isinstance(x, pd.DataFrame) else np.asarray(x[rows])


@dataclasses.dataclass(frozen=True)
class Schema:
  """The form of a model's inputs.

  Attributes:
    shape: Of one input: `(d,)` or `(h, w, c)`.
    names: The column names, if it was fitted on a DataFrame.
    columns: How those columns become features.
    any_size: Whether images of other sizes are accepted.
    unit_pixels: Whether the training images were uint8, or floats within [0, 1].
  """

  shape: tuple[int, ...]
  names: list[str] | None = None
  columns: list[columns_lib.Column] | None = None
  any_size: bool = False
  unit_pixels: bool = False

  @classmethod
  def of(
    cls, x: np.ndarray | pd.DataFrame, rows: np.ndarray, any_size: bool
  ) -> "Schema":
    """Describes `x`, learning only from its training `rows`."""
    if isinstance(x, pd.DataFrame):
      fitted = columns_lib.fit_columns(x.iloc[np.sort(rows)])
      return cls(x.shape[1:], columns_lib.names_of(x), fitted)
    if x.ndim == 2:
      columns_lib.check_width(x.shape[1])
      return cls(x.shape[1:])
    unit = x.dtype == np.uint8 or x[rows[:1000]].max() <= 1
    return cls(x.shape[1:], any_size=any_size, unit_pixels=bool(unit))

  def conform(self, x: Any, name: str = "x") -> np.ndarray:
    """Returns `x` as the array that the model takes."""
    if self.columns is not None and not isinstance(x, pd.DataFrame):
      x = np.asarray(x)
      self._check_shape(x)
      x = pd.DataFrame(x, columns=self.names)
    if self.columns is not None:
      return columns_lib.encode(self.columns, x)
    x = check(np.asarray(x) if isinstance(x, pd.DataFrame) else x, name, least=0)
    self._check_shape(x)
    if self.unit_pixels and x.dtype != np.uint8 and x.size and x.max() > 32:
      warnings.warn(
        f"{name} holds {x.dtype} pixels up to {x.max():g}, but the model expects "
        "uint8, or floats from 0 to 1.",
        stacklevel=3,
      )
    return x

  def _check_shape(self, x: np.ndarray) -> None:
    if x.shape[1:] == self.shape or (self.any_size and x.ndim == 4):
      return
    if x.ndim == 2 and len(self.shape) == 1:
      raise ValueError(
        f"X has {x.shape[1]} features, but OpenSetClassifier is expecting "
        f"{self.shape[0]} features as input."
      )
    raise ValueError(f"Inputs must have shape {('n', *self.shape)}, not {x.shape}.")
