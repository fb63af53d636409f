"""From a table to its features, for the estimator and the predictor alike.

A table is a DataFrame, or any mapping from names to columns. Nothing here needs pandas.
"""

import collections
import itertools
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from aosr import messages
from aosr.inputs import categories, spelling
from aosr.inputs import cells as cells_lib
from aosr.inputs.kind import Column

MAX_COLUMNS = 20_000
_UNSEEN_NAMED = 10
_TOO_MANY_ABSENT = 1 / 3


def as_frame(x: Any) -> Any:
  """Returns a pandas, PyArrow or Polars table as a DataFrame, and otherwise None."""
  if not hasattr(x, "columns"):
    return None
  if hasattr(type(x), "to_pandas"):
    return x.to_pandas()
  return x if hasattr(x, "iloc") else None


def names_of(table: Any) -> list[str]:
  """Returns the column names as text, and refuses repeats."""
  names = collections.Counter(str(name).strip() for name in table)
  if repeats := [name for name, count in names.items() if count > 1]:
    raise messages.InputError(
      f"More than one column is named {repeats[0]!r}. Rename one."
    )
  return list(names)


def report_absent(
  wanted: list[str], names: list[str], absent: np.ndarray, needed: Any = slice(None)
) -> None:
  """Warns of the `absent` among a model's columns, or refuses if many are `needed`."""
  if not absent.any():
    return
  lacking = list(itertools.compress(wanted, absent))
  places = spelling.locate(names, wanted)
  others = [name for name, place in zip(names, places, strict=True) if place is None]
  lack = f"The table lacks {len(lacking):,} of the model's columns: "
  lack += f"{messages.listed(lacking)}."
  lack += f" Its others are {messages.listed(others)}." if others else ""
  if absent[needed].mean() >= _TOO_MANY_ABSENT:
    raise messages.InputError(lack)
  warnings.warn(f"{lack} The absent cells count as empty.", stacklevel=3)


def located(wanted: list[str], table: Any) -> dict[str, Any]:
  """Returns the table's columns under the `wanted` names. A few may be absent."""
  keys, names = list(table), names_of(table)
  places = spelling.locate(wanted, names)
  report_absent(wanted, names, np.array([place is None for place in places]))
  return {
    name: table[keys[i]]
    for name, i in zip(wanted, places, strict=True)
    if i is not None
  }


def texts_of(frame: Any, name: str) -> np.ndarray:
  """Returns a column's cells as trimmed text, with "" if it is empty or absent."""
  [place] = spelling.locate([name], names_of(frame))
  if place is None:
    return np.full(len(frame), "", object)
  return cells_lib.as_text(frame.iloc[:, place]).to_numpy(object)


def check_width(features: int) -> None:
  """Refuses a table with too many features."""
  if features > MAX_COLUMNS:
    raise messages.InputError(
      f"There are {features:,} feature columns; the limit is {MAX_COLUMNS:,}."
    )


def marking_advice() -> str:
  """Says how to have a column read as categories."""
  how = messages.either(python='.astype("category")', command="--categorical")
  return f"if the column holds categories, fit with it marked so ({how})"


def _numbers(column: Column, cells: cells_lib.Cells) -> np.ndarray:
  if column.width:
    values, stray = cells_lib.parse_vectors(cells, column.width)
    wanted, advice = f"a list of {column.width:,} finite numbers", ""
  else:
    values, stray = cells_lib.parse_numbers(cells, column.takes_booleans)
    wanted, advice = "a finite number", f"; {marking_advice()}"
  values = values.reshape(len(cells), column.size)
  if (bad := stray | np.isinf(values).any(axis=1)).any():
    raise messages.InputError(
      f"{cells_lib.where(cells, column.name, bad)} is not {wanted}, as its column "
      f"needs. Correct or empty the cell{advice}."
    )
  return values


def _one_hot(column: Column, cells: cells_lib.Cells) -> np.ndarray:
  codes, texts = cells_lib.distinct(cells)
  find = categories.finder(column.categories or [])
  places = np.array(list(map(find, texts)), int)[codes]
  if unseen := collections.Counter(texts[i] for i in codes[places == Column.UNSEEN]):
    counts: dict[tuple[str, str | None], int]
    counts = {(column.name, text): n for text, n in unseen.most_common(_UNSEEN_NAMED)}
    counts[column.name, None] = unseen.total() - sum(counts.values())
    warnings.warn(messages.UnseenCategoriesWarning(counts), stacklevel=2)
  return column.one_hot(places)


def _features(column: Column, given: Any) -> np.ndarray:
  """Returns `[n, size]`, with NaN for gaps. A mapping may give just one row's cell."""
  is_one = isinstance(given, str | bytes) or not hasattr(given, "__len__")
  if column.width and not is_one and not hasattr(given, "iloc") and len(given):
    is_one = isinstance(given[0], float | int | np.number)
  cells = [given] if is_one else given
  return _one_hot(column, cells) if column.categories else _numbers(column, cells)


def encode(columns: Sequence[Column], table: Any) -> np.ndarray:
  """Returns `[n, d]` features, NaN where missing. Columns match by name."""
  given = located([column.name for column in columns], table)
  parts = {c.name: _features(c, given[c.name]) for c in columns if c.name in given}
  if len(lengths := {len(part) for part in parts.values()}) > 1:
    raise messages.InputError(f"The columns differ in length: {sorted(lengths)}.")
  gaps = {name: int(np.isnan(part).any(axis=1).sum()) for name, part in parts.items()}
  if filled := {name: count for name, count in gaps.items() if count}:
    warnings.warn(messages.EmptyCellsWarning(filled), stacklevel=2)
  absent = np.broadcast_to(np.nan, (lengths.pop(), MAX_COLUMNS))
  return np.hstack([parts.get(c.name, absent[:, : c.size]) for c in columns])
