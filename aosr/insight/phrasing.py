"""A table's columns as the user knows them, and their values in words."""

import functools
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from aosr.fitted import Fitted
from aosr.inputs import columns, spelling
from aosr.inputs.forms import Form
from aosr.inputs.kind import REST, Column, Field

_RARE = 0.05
NOISE = 1e-3  # Of a column's scale. References are float32, so they invert roughly.
_QUOTED_TO = 2e-4


class _Rest(NamedTuple):
  """A row's value for all other columns, and the cell that raises it most."""

  oddness: float
  name: Any
  value: float
  mean: float


class _Usual(NamedTuple):
  """Each feature's central 90% in a class, and its mean."""

  low: np.ndarray
  high: np.ndarray
  mean: np.ndarray


def _number(value: float) -> str:
  return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value + 0.0:.4g}"


class Wording:
  """Puts a table's cells into words, beside what is usual in the model's references."""

  def __init__(self, fitted: Fitted) -> None:
    self._fitted, self.fields = fitted, fitted.kind.fields(fitted.model.scaling.width)
    self._references = fitted.references
    self._rest = next((i for i, f in enumerate(self.fields) if f.name is REST), None)
    self._usual = functools.cache(self._usual_values)
    self._finder = functools.cache(
      lambda i: spelling.category_finder(self.fields[i].categories or [])
    )

  def values(
    self, x: Any, rows: np.ndarray, features: np.ndarray, i: int
  ) -> np.ndarray:
    """Returns field i in some rows of `x`: numbers, or categories as typed."""
    field, kind = self.fields[i], self._fitted.kind
    if i == self._rest:
      cells = kind.oddest(x, rows)
      pairs = zip(features[:, -1], cells, strict=True)
      return np.fromiter((_Rest(oddness, *cell) for oddness, cell in pairs), object)
    if field.categories is None:
      return features[:, field.features.start]
    if not isinstance(x, pd.DataFrame):
      x = Form("pandas", kind.names)(x)
    return columns.texts_of(x.iloc[rows], field.name)

  def name(self, i: int, value: Any) -> Any:
    """Returns the column behind a value of field i."""
    if i == self._rest and value.oddness > self._fitted.model.scaling.center[-1]:
      return value.name
    return self.fields[i].name

  def unseen(self, features: np.ndarray) -> np.ndarray:
    """Returns each row's first field with a category unseen in training, or -1."""
    first = np.full(len(features), -1)
    for i, field in reversed(list(enumerate(self.fields))):
      if field.categories and features.size:
        first[features[:, field.features].sum(axis=1) == 0] = i
    return first

  def is_usual(self, i: int, value: Any, closest: int) -> bool:
    """Says whether a class often has this value in field i."""
    field, usual = self.fields[i], self._usual(closest)
    value = value.oddness if i == self._rest else value
    if field.opaque or value == "" or pd.isna(value):
      return False
    start = field.features.start
    if field.categories is None:
      slack = NOISE * self._fitted.model.scaling.scale[start]
      return usual.low[start] - slack <= value <= usual.high[start] + slack
    code = self._finder(i)(value)
    return 0 <= code < len(field.categories) and usual.mean[start + code] >= _RARE

  def phrase(
    self, i: int, value: Any, closest: int, example: np.ndarray | None = None
  ) -> str:
    """Sets a value of field i beside what is usual in the closest class.

    A usual value is odd only beside the row's other cells, so it is also set beside
    the features of the nearest `example`.
    """
    field, usual = self.fields[i], self._usual(closest)
    if field.opaque:
      return f"{field.name} is unlike the training rows'"
    name = self.name(i, value)
    name = name if isinstance(name, str) else f"column {name}"
    if i == self._rest:
      return self._of_rest(name, value)
    ends = (usual.mean,) if field.categories else (usual.low, usual.high)
    said = " to ".join(dict.fromkeys(self._quoted(field, end) for end in ends))
    if example is not None and self.is_usual(i, value, closest):
      about = "" if self._fitted.holds_rows else "about "
      said += f", and {about}{self._quoted(field, example)} in the nearest example"
    beside = f"({self._fitted.classes[closest]}: usually {said})"
    if value == "" or pd.isna(value):
      return f"{name} is empty {beside}"
    if field.categories is None:
      return f"{name} is {_number(value)} {beside}"
    if self._finder(i)(value) == Column.UNSEEN:
      return f"{name} is {value!r}, a category unseen in training {beside}"
    return f"{name} is {value!r} {beside}"

  def _of_rest(self, name: str, odd: _Rest) -> str:
    if name == REST:
      return f"the {name} are quieter than usual"
    usual = f"{_number(odd.mean)} on average" if odd.mean else "always 0"
    return f"{name} is {_number(odd.value)} (in training: {usual})"

  def _quoted(self, field: Field, features: np.ndarray) -> str:
    if field.categories:
      return repr(field.categories[features[field.features].argmax()])
    return _number(self._rounded(features[field.features.start], field.features.start))

  def _rounded(self, values: Any, place: int | slice = slice(None)) -> Any:
    """Drops the digits that a reference's way through the scaling made up."""
    scale = self._fitted.model.scaling.scale[place]
    step = 10 ** np.floor(np.log10(_QUOTED_TO * np.where(scale > 0, scale, 1)))
    return np.where(scale > 0, np.round(values / step) * step, values)[()]

  def _usual_values(self, closest: int) -> _Usual:
    rows = self._fitted.model.scaling.invert(self._references[closest])
    ends = self._rounded(np.quantile(rows, (_RARE, 1 - _RARE), 0, method="nearest"))
    examples = self._fitted.examples
    if examples is not None and examples.ranges is not None:
      stored = examples.ranges[closest]  # A text's features follow, and have none.
      np.copyto(ends[:, : stored.shape[1]], stored, where=~np.isnan(stored))
    return _Usual(ends[0], ends[1], rows.mean(axis=0))
