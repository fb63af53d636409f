"""Which of a table's columns make a row look unknown, and how to say so."""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn import metrics

from aosr.inputs import cells, columns, spelling
from aosr.model.fitted import Fitted
from aosr.model.schema import Column
from aosr.parallel import scoring as on_devices

_MOST_NAMED = 3
_MOST_TRIED = 32
_LEAST_SHARE = 0.1  # Of the first column's effect, for another to be named.
_EMBEDDING_WIDTH = 128
_USUAL = (0.05, 0.95)
_NOISE = 1e-3  # Of a column's scale. References are float32, so they invert roughly.


class Field(NamedTuple):
  """One of the user's columns, and the features that it became.

  Free text and lists of numbers are opaque: they have no value worth quoting.
  """

  name: Any
  features: slice
  categories: list[str] | None = None
  opaque: bool = False


def _fields(fitted: Fitted) -> list[Field]:
  schema, width = fitted.schema, fitted.model.scaling.width
  if schema.kind == "features" and width < _EMBEDDING_WIDTH:
    return [Field(i, slice(i, i + 1)) for i in range(width)]
  fields, start = [], 0
  for column in schema.columns or ():
    features = slice(start, start + column.size)
    fields.append(Field(column.name, features, column.categories, bool(column.width)))
    start = features.stop
  if fields and schema.kind == "text":
    fields.append(Field(schema.text, slice(start, width), opaque=True))
  return fields


def _number(value: float) -> str:
  return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value + 0.0:.4g}"


class Explainer:
  """Compares rows with a model's references, the training rows that it keeps.

  Attributes:
    fields: The columns that can be named. Images, embeddings and plain text have none,
      nor has a model without references.
  """

  def __init__(self, fitted: Fitted) -> None:
    self._fitted = fitted
    kept = fitted.model.scorer.references
    self._references = None if kept is None else np.asarray(kept.rows)[..., :-1]
    self.fields = [] if kept is None else _fields(fitted)
    self._usual = functools.cache(self._usual_values)
    self._finder = functools.cache(
      lambda i: spelling.category_finder(self.fields[i].categories or [])
    )

  def nearest(self, scaled: np.ndarray) -> np.ndarray:
    """Returns each row's nearest reference, counted across the classes; or -1."""
    if self._references is None or not len(scaled):
      return np.full(len(scaled), -1)
    return metrics.pairwise_distances_argmin(scaled, self._flat_references)

  @functools.cached_property
  def _flat_references(self) -> np.ndarray:
    assert self._references is not None
    return np.concatenate(self._references)

  def features(self, inputs: Any) -> np.ndarray:
    """Returns the unscaled features of a model's inputs."""
    encoder = self._fitted.model.encoder
    return np.asarray(encoder.encode(inputs).features if encoder else inputs, float)

  def _score(self, features: np.ndarray) -> np.ndarray:
    model = dataclasses.replace(self._fitted.model, encoder=None)
    return on_devices.stream(model, features, lambda out: out.class_scores.min(axis=1))

  def effects(self, features: np.ndarray, nearest: np.ndarray) -> np.ndarray:
    """Returns `[n, fields]`: how far the score falls when one column is put back.

    A column is put back to its value in the nearest reference. Only the 32 columns that
    differ most from it are tried, and the rest get 0.
    """
    scaling = self._fitted.model.scaling
    examples = scaling.invert(self._flat_references[nearest])
    gaps = np.nan_to_num(np.abs(features - examples) / scaling.scale, nan=1.0)
    starts = [field.features.start for field in self.fields]
    gaps = np.maximum.reduceat(gaps, starts, axis=1)
    field_of = np.searchsorted(starts, np.arange(features.shape[1]), side="right") - 1
    before, effects = self._score(features), np.zeros(gaps.shape)
    for tried in np.argsort(-gaps, axis=1, kind="stable")[:, :_MOST_TRIED].T:
      rows = np.flatnonzero(gaps[np.arange(len(gaps)), tried] > _NOISE)
      restored = np.where(field_of == tried[rows, None], examples[rows], features[rows])
      effects[rows, tried[rows]] = before[rows] - self._score(restored)
    return effects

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
    assert self._references is not None
    scaling = self._fitted.model.scaling
    rows = scaling.invert(self._references[closest])
    step = 10 ** np.floor(np.log10(_NOISE * scaling.scale))
    ends = np.round(np.quantile(rows, _USUAL, axis=0, method="nearest") / step) * step
    said = []
    for field in self.fields:
      if field.categories is None:
        low, high = map(_number, ends[:, field.features.start])
        said.append(low if low == high else f"{low} to {high}")
      else:
        commonest = rows[:, field.features].mean(axis=0).argmax()
        said.append(repr(field.categories[commonest]))
    return said


def responsible(effects: np.ndarray) -> np.ndarray:
  """Returns each row's three most responsible fields, in order, padded with -1."""
  order = np.argsort(-effects, axis=1, kind="stable")[:, :_MOST_NAMED]
  top = np.take_along_axis(effects, order, axis=1)
  return np.where((top > 0) & (top >= _LEAST_SHARE * top[:, :1]), order, -1)
