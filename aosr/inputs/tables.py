"""Two kinds of input: an array of features, and a table of named columns."""

import itertools
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np

from aosr import messages
from aosr.detector.encoding import Array, Encoding
from aosr.inputs import columns, kind, wide
from aosr.inputs.kind import Column, Kind, Rows

_EMBEDDING_WIDTH = 128  # From here on, an array's columns are not worth naming.


def _dense(like: Kind, x: Any) -> Any:
  """Returns `x`, or if it is sparse or an AnnData, the array of a model's columns."""
  matrix = wide.as_matrix(x)
  return x if matrix is None else matrix.dense(like)


class Features(Kind):
  """Finite numbers, `[n, d]`. It is the last kind to be asked, and refuses the rest."""

  name = "features"

  def completed(self) -> Self:
    [width] = self.shape
    places: Any = range(width if width < _EMBEDDING_WIDTH else 0)
    return self.replace(columns=[Column(place, 0.0) for place in places])

  @classmethod
  def describe(cls, x: Any, params: dict[str, Any]) -> Self:
    if x.ndim != 2 or x.shape[1] == 0:
      signals = messages.option("encoder", "signals")
      raise messages.InputError(
        f"x must be features [n, d] or images [n, h, w, c], not shape {x.shape}. For "
        "grey images, add the channel axis: x[..., None]. For windows of signals, "
        f"[n, time, channels], pass {signals}."
      )
    columns.check_width(x.shape[1])
    return cls(x.shape[1:]).completed()

  def check(self, x: Any, name: str = "x") -> np.ndarray:
    rows = kind.numbers(_dense(self, x), name)
    kind.check_shape(rows.shape, self.shape)
    return rows

  def graph(self, inputs: Any) -> Encoding:
    return Encoding(inputs.features())

  def made_up(self, features: np.ndarray) -> np.ndarray:
    return features


class Table(Kind):
  """A table of pandas, Polars or Arrow, or a mapping. Columns are matched by name.

  Attributes:
    seen: After `fit`, marks its features among those of the rows checked before it.
  """

  name = "table"
  saved: ClassVar[tuple[str, ...]] = "shape", "names", "columns", "keeps_missing"
  seen: np.ndarray | None = None

  @classmethod
  def describe(cls, x: Any, params: dict[str, Any]) -> Self | None:
    from aosr.inputs import column_types  # It needs pandas.

    if not hasattr(x, "iloc"):
      return None
    return cls(x.shape[1:], columns.names_of(x), column_types.fit_columns(x))

  def prepared(self, recipe: Any) -> Self:
    return self.replace(keeps_missing=recipe.coded and bool(self.columns))

  def as_table(self, x: Any) -> Any:
    """Returns the rows as a DataFrame or a mapping. An array goes by position."""
    x = _dense(self, x)
    if (frame := columns.as_frame(x)) is not None or isinstance(x, Mapping):
      return x if frame is None else frame
    rows = x if isinstance(x, np.ndarray) else np.array(x, object)
    rows = rows if len(rows) else np.empty((0, *self.shape))
    kind.check_shape(rows.shape, self.shape)
    return dict(zip(self.names or (), rows.T, strict=True))

  def check(self, x: Any, name: str = "x") -> Rows:
    return self.filled(columns.encode(self.columns, self.as_table(x)))

  def filled(self, x: Array) -> Array:
    """Fills the missing values among the features, unless the model deals with them."""
    if self.keeps_missing:
      return x
    xp = x.__array_namespace__()
    filling = np.concatenate([column.filling() for column in self.columns])
    return xp.where(xp.isnan(x), xp.asarray(filling), x)

  def fit(self, job: Any) -> Self:
    """Forgets the categories that only held-out rows have, as new rows will find."""
    if not any(column.categories for column in self.columns):
      return self
    is_set = (self.cells(job.x) == 1).any(axis=0)
    narrowed, seen = [], np.ones(len(is_set), bool)
    for column, (_, own, *_) in zip(self.columns, self.fields(), strict=True):
      if column.categories and is_set[own].any():
        seen[own] = is_set[own]
        categories = list(itertools.compress(column.categories, seen[own]))
        column = column.replace(categories=categories)
      narrowed.append(column)
    return self.replace(columns=narrowed, seen=seen)

  def cells(self, rows: Rows) -> np.ndarray:
    is_wider = self.seen is not None and rows.shape[1] > self.seen.sum()
    return rows[:, self.seen] if is_wider else rows

  def encode(self, rows: np.ndarray, in_numpy: bool = False) -> Encoding:
    return Encoding(self.cells(rows))

  def graph(self, inputs: Any) -> Encoding:
    return Encoding(self.filled(inputs.columns(self.columns)))

  def made_up(self, features: np.ndarray) -> Any:
    table: dict[str, Any] = {}
    for name, own, categories, is_list in self.fields():
      if categories:
        table[name] = np.take(categories, features[:, own].argmax(axis=1))
      else:
        table[name] = list(features[:, own]) if is_list else features[:, own.start]
    return table
