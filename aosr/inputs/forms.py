"""`Form`: any rows, turned into what a user's classifier was fitted on."""

import dataclasses
import importlib
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np

from aosr.inputs import columns, spelling, wide


def _library(x: Any) -> str:
  if (matrix := wide.as_matrix(x)) is not None:
    return "anndata" if hasattr(x, "var_names") else _matrix_library(matrix.cells)
  if isinstance(x, Mapping) or hasattr(x, "columns"):
    return "polars" if type(x).__module__.startswith("polars") else "pandas"
  return "numpy"


def _matrix_library(rows: Any) -> str:
  return "numpy" if isinstance(rows, np.ndarray) else "scipy"


@dataclasses.dataclass(frozen=True)
class Form:
  """A library's container, with its columns in one order.

  Attributes:
    library: "pandas", "polars", "anndata", "scipy" or "numpy".
    names: Of the columns, if they have any.
    categories: By name, those of each column that is categorical.
    fallback: The library of an AnnData's matrix, for a classifier that takes only that.
  """

  library: str
  names: list[Any] | None = None
  categories: dict[str, list[Any]] = dataclasses.field(default_factory=dict)
  fallback: str | None = None

  @classmethod
  def of(cls, given: Any, rows: Any, classifier: Any) -> Self:
    """Takes the user's training inputs, as `given` and as opened `rows`."""
    library = _library(given)
    if library not in ("pandas", "polars"):
      fallback = _matrix_library(rows.cells) if library == "anndata" else None
      return cls(library, getattr(rows, "names", None), fallback=fallback)
    if isinstance(rows, wide.Matrix):
      return cls("scipy", rows.names)
    names = rows.columns.tolist()
    for listed in (
      "feature_names_in_",
      "feature_names_",
    ):  # A trained one knows its own.
      own = [str(name) for name in np.ravel(getattr(classifier, listed, []))]
      for spelt in (names, [str(name).replace(" ", "_") for name in names]):
        places = spelling.locate(own, list(map(str, spelt)))
        if own and None not in places:
          names = [names[place] for place in places if place is not None]
          break
    marked = rows.select_dtypes("category").items()
    return cls(library, names, {str(n): c.cat.categories.tolist() for n, c in marked})

  def tried(self, function: Callable[[Any], Any], x: Any) -> tuple["Form", Any]:
    """Calls the function on `x`, and returns the form that it took, and its result."""
    try:
      return self, function(self(x))
    except Exception:
      if self.fallback is None:
        raise
    return dataclasses.replace(self, library=self.fallback, fallback=None).tried(
      function, x
    )

  def _frame(self, x: Any) -> Any:
    import pandas as pd  # Predicting needs only NumPy.

    names = [str(name).strip() for name in self.names or ()]
    if (matrix := wide.as_matrix(x)) is not None:
      x = pd.DataFrame(matrix.dense(self._like()), columns=names)
    table = x if isinstance(x, Mapping) else columns.as_frame(x)
    if table is None:
      table = pd.DataFrame(x, columns=names).infer_objects()
    elif isinstance(table, Mapping):
      is_one_row = all(np.ndim(column) == 0 for column in table.values())
      table = pd.DataFrame([table] if is_one_row else table)
    places = spelling.locate(names, columns.names_of(table))
    frame = pd.DataFrame(index=table.index)
    for key, place in zip(self.names or (), places, strict=True):
      column = np.nan if place is None else table.iloc[:, place].array
      if (known := self.categories.get(str(key))) is not None:
        codes = {spelling.text(category): i for i, category in enumerate(known)}
        which, texts = columns.distinct(pd.Series(column, table.index))
        found = np.array([codes.get(text, -1) for text in texts], int)[which]
        column = pd.Categorical.from_codes(found, known)
      frame[key] = column
    return frame

  def _like(self) -> wide.Matrix:
    names = [str(name).strip() for name in self.names or ()]
    return wide.Matrix(np.empty((0, len(names))), names)

  def __call__(self, x: Any) -> Any:
    if self.library in ("pandas", "polars"):
      frame = self._frame(x)
      if self.library == "pandas":
        return frame
      return importlib.import_module("polars").from_pandas(frame)
    is_table = isinstance(x, Mapping) or hasattr(x, "columns")
    if (matrix := wide.as_matrix(x)) is None:
      rows = np.asarray(self._frame(x) if is_table and self.names else _values(x))
      if self.library == "numpy":
        return (
          rows[:, 0]
          if is_table and rows.dtype == object and rows.shape[1] == 1
          else rows
        )
      matrix = wide.Matrix(rows.astype(float), self._like().names or None)
    rows = matrix.sparse(self._like() if self.names else matrix, absent=0)
    if "numpy" in (self.library, self.fallback):
      rows = rows.toarray()
    if self.library != "anndata":
      return rows
    annotated = importlib.import_module("anndata").AnnData(rows)
    annotated.var_names = self.names
    if hasattr(x, "obs"):
      annotated.obs = x.obs
    return annotated


def _values(x: Any) -> Any:
  if isinstance(x, Mapping):
    return np.stack([np.array(c, object, ndmin=1) for c in x.values()], axis=1)
  return np.array(x, object) if isinstance(x, list) and isinstance(x[0], str) else x
