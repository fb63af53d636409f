"""`Form`: any rows, turned into what a user's classifier was fitted on."""

import dataclasses
import importlib
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np

from aosr.frozen import Frozen
from aosr.inputs import columns, spelling, wide


def _in_own_order(names: list[Any], classifier: Any) -> list[Any]:
  """Returns the columns that a trained classifier knows, or else all of them."""
  known = getattr(classifier, "feature_names_", [])  # As CatBoost calls them.
  own = list(map(str, np.ravel(getattr(classifier, "feature_names_in_", known))))
  for space in " _":  # LightGBM replaces spaces.
    places = spelling.locate(own, [str(name).replace(" ", space) for name in names])
    if own and None not in places:
      return [names[place] for place in places if place is not None]
  return names


class Form(Frozen, eq=True):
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
    if isinstance(rows, wide.Matrix):
      own = "numpy" if isinstance(rows.cells, np.ndarray) else "scipy"
      if hasattr(type(given), "var_names"):
        return cls("anndata", rows.names, fallback=own)
      return cls(own, rows.names)
    if not columns.is_table(given):
      return cls("numpy")
    library = "polars" if type(given).__module__.startswith("polars") else "pandas"
    names = _in_own_order(rows.columns.tolist(), classifier)
    marked = rows.select_dtypes("category").items()
    return cls(library, names, {str(n): c.cat.categories.tolist() for n, c in marked})

  def tried(self, function: Callable[[Any], Any], x: Any) -> tuple["Form", Any]:
    """Calls the function on `x`, and returns the form that it took, and its result."""
    try:
      return self, function(self(x))
    except Exception:
      if self.fallback is None:
        raise
    return Form(self.fallback, self.names).tried(function, x)

  def _frame(self, x: Any, names: list[str]) -> Any:
    import pandas as pd  # Predicting needs only NumPy.

    if isinstance(x, Mapping):
      is_one_row = all(np.ndim(column) == 0 for column in x.values())
      table = pd.DataFrame([x] if is_one_row else x)
    elif (table := columns.as_frame(x)) is None:
      table = pd.DataFrame(x, columns=names).infer_objects()
    places, found = spelling.locate(names, columns.names_of(table)), {}
    for key, place in zip(self.names or (), places, strict=True):
      found[key] = np.nan if place is None else table.iloc[:, place].array
      if (known := self.categories.get(str(key))) is not None:
        codes = {spelling.text(category): i for i, category in enumerate(known)}
        texts = columns.as_text(pd.Series(found[key], table.index))
        found[key] = pd.Categorical.from_codes([codes.get(t, -1) for t in texts], known)
    return pd.DataFrame(found, table.index)

  def __call__(self, x: Any) -> Any:
    names, matrix = [str(name).strip() for name in self.names or ()], wide.as_matrix(x)
    like = wide.Matrix(np.empty((0, len(names))), names)
    if self.library in ("pandas", "polars"):
      frame = self._frame(x if matrix is None else matrix.dense(like), names)
      if self.library == "pandas":
        return frame
      return importlib.import_module("polars").from_pandas(frame)
    if matrix is None:
      rows = np.asarray(
        self._frame(x, names) if names and columns.is_table(x) else _values(x)
      )
      if self.library == "numpy":
        is_text = columns.is_table(x) and rows.dtype == object and rows.shape[1] == 1
        return rows[:, 0] if is_text else rows
      matrix = wide.Matrix(rows.astype(float))
    rows = matrix.sparse(like if names else matrix, absent=0)
    if "numpy" in (self.library, self.fallback):
      rows = rows.toarray()
    if self.library != "anndata":
      return rows
    anndata = importlib.import_module("anndata")
    return anndata.AnnData(rows, getattr(x, "obs", None), {"var_names": self.names})


def _values(x: Any) -> Any:
  if isinstance(x, Mapping):
    return np.stack([np.array(c, object, ndmin=1) for c in x.values()], axis=1)
  return np.array(x, object) if isinstance(x, list) and isinstance(x[0], str) else x
