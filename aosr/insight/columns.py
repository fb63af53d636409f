"""A table's columns as the user knows them, and their values in words."""

import functools
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from aosr.inputs import cells, columns, spelling
from aosr.model.fitted import Fitted
from aosr.model.schema import Column

_EMBEDDING_WIDTH = 128
_USUAL = (0.05, 0.95)
NOISE = 1e-3  # Of a column's scale. References are float32, so they invert roughly.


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
  if fitted.model.scorer.references is None:
    return []
  schema, width = fitted.schema, fitted.model.scaling.width
  if schema.kind == "features" and width < _EMBEDDING_WIDTH:
    return [Field(i, slice(i, i + 1)) for i in range(width)]
  found, start = [], 0
  for column in schema.columns or ():
    features = slice(start, start + column.size)
    found.append(Field(column.name, features, column.categories, bool(column.width)))
    start = features.stop
  if found and schema.kind == "text":
    found.append(Field(schema.text, slice(start, width), opaque=True))
  return found


def _number(value: float) -> str:
  return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value + 0.0:.4g}"


class Wording:
  """Puts a table's cells into words, beside what is usual in the model's references."""

  def __init__(self, fitted: Fitted) -> None:
    self._fitted, self.fields = fitted, fields(fitted)
    self._usual = functools.cache(self._usual_values)
    self._finder = functools.cache(
      lambda i: spelling.category_finder(self.fields[i].categories or [])
    )

  def values(
    self, x: Any, rows: np.ndarray, features: np.ndarray, i: int
  ) -> np.ndarray:
    """Returns field i in some rows of `x`: numbers, or categories as typed."""
    field = self.fields[i]
    if field.categories is None:
      return features[:, field.features.start]
    if not isinstance(x, pd.DataFrame):
      x = pd.DataFrame(np.asarray(x), columns=self._fitted.schema.names)
    [place] = spelling.places([field.name], columns.names_of(x))
    return cells.as_text(x.iloc[rows, place]).to_numpy(object)

  def phrase(self, i: int, value: Any, closest: int) -> str:
    """Sets a value of field i beside what is usual in the closest class."""
    field = self.fields[i]
    if field.opaque:
      return f"{field.name} is unlike the training rows'"
    name = field.name if isinstance(field.name, str) else f"column {field.name}"
    usual = f"({self._fitted.classes[closest]}: usually {self._usual(closest)[i]})"
    if value == "" or pd.isna(value):
      return f"{name} is empty {usual}"
    if field.categories is None:
      return f"{name} is {_number(value)} {usual}"
    if self._finder(i)(value) == Column.UNSEEN:
      return f"{name} is {value!r}, a category unseen in training {usual}"
    return f"{name} is {value!r} {usual}"

  def _usual_values(self, closest: int) -> list[str]:
    """Returns each field's central 90% in a class, or its commonest category."""
    model = self._fitted.model
    scaling, references = model.scaling, model.scorer.references
    assert references is not None
    rows = scaling.invert(references.rows[closest, :, :-1])
    ends = np.quantile(rows, _USUAL, axis=0, method="nearest")
    varies = scaling.scale > 0
    step = 10 ** np.floor(np.log10(NOISE * scaling.scale[varies]))
    ends[:, varies] = np.round(ends[:, varies] / step) * step
    said = []
    for field in self.fields:
      if field.categories is None:
        low, high = map(_number, ends[:, field.features.start])
        said.append(low if low == high else f"{low} to {high}")
      else:
        commonest = rows[:, field.features].mean(axis=0).argmax()
        said.append(repr(field.categories[commonest]))
    return said
