"""From a DataFrame's columns, of numbers, text or lists, to a matrix of numbers."""

import collections
import warnings
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from aosr.notices import messages, tallies
from aosr.tables import cells as cells_lib
from aosr.tables import counters, kinds, spelling
from aosr.tables.schema import Column, Schema

MAX_COLUMNS = 20_000
MAX_CATEGORIES = 1000
_UNSEEN_NAMED = 10


def as_frame(x: Any) -> pd.DataFrame | None:
  """Returns a pandas, PyArrow or Polars table as a DataFrame, and otherwise None."""
  if isinstance(x, pd.DataFrame):
    return x
  if isinstance(x, pa.Table | pa.RecordBatch):
    return x.to_pandas()
  if type(x).__module__.startswith("polars") and hasattr(x, "to_arrow"):
    return x.to_pandas() if hasattr(x, "columns") else None
  return None


def names_of(frame: pd.DataFrame) -> list[str]:
  """Returns the column names as text, and refuses repeats."""
  names = pd.Index([str(name).strip() for name in frame.columns], dtype=object)
  if names.has_duplicates:
    raise messages.InputError(
      f"More than one column is named {names[names.duplicated()][0]!r}. Rename one."
    )
  return list(names)


def _leave_it_out() -> str:
  return messages.either(python="drop it from x", command="leave it out with --ignore")


def _mark_it() -> str:
  how = messages.either(python='.astype("category")', command="--categorical")
  return f"if the column holds categories, fit with it marked so ({how})"


def _encode(column: Column, cells: pd.Series) -> np.ndarray:
  """Returns the features `[n, size]`, with NaN for gaps."""
  if column.categories is not None:
    return _encode_categories(column, cells, column.categories)
  if column.width is not None:
    values, stray = cells_lib.parse_vectors(cells, column.width)
    fault = f"is not a list of {column.width:,} finite numbers, as the others are"
  else:
    booleans = spelling.takes_booleans(column.fill)  # type: ignore[arg-type]
    numbers, stray = cells_lib.parse_numbers(cells, booleans)
    values, fault = (
      numbers[:, None],
      "is not a finite number, but the column is numeric",
    )
  if (bad := stray | np.isinf(values).any(axis=1)).any():
    other_way = "" if column.width else f"; {_mark_it()}"
    raise messages.InputError(
      f"{cells_lib.where(cells, column.name, bad)} {fault}. Correct or empty the "
      f"cell{other_way}."
    )
  return values


def _encode_categories(
  column: Column, cells: pd.Series, categories: list[str]
) -> np.ndarray:
  codes, texts = cells_lib.distinct(cells)
  find = spelling.category_finder(categories)
  places = np.array([find(text) if text else Column.GAP for text in texts], int)
  rows = np.bincount(codes, minlength=len(texts)).tolist()
  unseen = collections.Counter(
    {texts[i]: rows[i] for i in np.flatnonzero(places == Column.UNSEEN)}
  )
  if unseen:
    counts: dict[tuple[str, str | None], int]
    counts = {(column.name, text): n for text, n in unseen.most_common(_UNSEEN_NAMED)}
    counts[column.name, None] = unseen.total() - sum(counts.values())
    warnings.warn(tallies.UnseenCategoriesWarning(counts), stacklevel=2)
  return column.one_hot(places[codes])


def _left_out(name: str, reason: str, advice: str = "") -> Any:
  warnings.warn(f"Column {name!r} {reason}, so it is left out.{advice}", stacklevel=3)


def _dates_left_out(name: str, example: Any, advice: str = "") -> Any:
  reason = (
    f"holds dates or times (such as {str(example)!r}), which new rows will outrun"
  )
  _left_out(name, reason, advice)


def _fit_numbers(name: str, numbers: np.ndarray, marked: bool) -> Column | None:
  if marked:
    return Column(name, float(np.median(numbers)))
  how = messages.either(python='.astype("Float64")', command=f"--numeric={name}")
  advice = f" If it is a measurement, keep it with {how}."
  if counters.is_clock(name, numbers):
    return _dates_left_out(name, int(numbers[0]), advice)
  if counters.is_counter(name, numbers):
    reason = "looks like an id or a counter, which new rows will outrun"
    return _left_out(name, reason, advice)
  return Column(name, float(np.median(numbers)))


def _fit_lists(name: str, cells: pd.Series, width: int) -> Column:
  check_width(width)
  values, _ = cells_lib.parse_vectors(cells, width)
  medians = np.ma.median(np.ma.masked_invalid(values), axis=0)
  return Column(name, np.ma.filled(medians, 0.0).tolist())


def _fit_categories(name: str, counts: dict[str, int]) -> Column | None:
  if not counts:
    return _left_out(name, "is empty")
  commonest = max(counts, key=counts.__getitem__)
  if kinds.is_free_text(counts):
    option = messages.option("text", name)
    reason = f"looks like an id or free text (such as {commonest[:60]!r})"
    return _left_out(name, reason, f" To learn from its words, pass {option}.")
  if len(counts) > MAX_CATEGORIES:
    raise messages.InputError(
      f"Column {name!r} has {len(counts):,} categories; the limit is "
      f"{MAX_CATEGORIES:,}. Merge the rare ones, or {_leave_it_out()}."
    )
  return Column(name, commonest, list(counts))


def _fit_column(name: str, cells: pd.Series) -> Column | None:
  if isinstance(cells.dtype, pd.CategoricalDtype):
    return _fit_categories(name, cells_lib.category_counts(cells))
  if cells.dtype.kind in "mM" and cells.notna().any():
    return _dates_left_out(name, cells.dropna().iloc[0])
  if width := kinds.list_width(cells):
    return _fit_lists(name, cells, width)
  values, stray = cells_lib.parse_numbers(cells)
  numbers = values[np.isfinite(values)]
  if len(numbers) > stray.sum():
    return _fit_numbers(name, numbers, cells.dtype == pd.Float64Dtype())
  if not stray.any():
    return _left_out(name, "is empty")
  counts = cells_lib.category_counts(cells)
  if set(counts) <= {"0", "1", *spelling.BOOLEANS, *spelling.GAP_WORDS}:
    flags, _ = cells_lib.parse_numbers(cells, booleans=True)
    return Column(name, float(np.nanmedian(flags)))
  if kinds.is_dates(counts):
    return _dates_left_out(name, cells.iloc[stray.argmax()])
  if kinds.is_amounts(counts):
    raise messages.InputError(
      f"{cells_lib.where(cells, name, stray)} is a number with a sign or unit. Write "
      f"the column as plain numbers, or {_leave_it_out()}; {_mark_it()}."
    )
  return _fit_categories(name, counts)


def fit_columns(frame: pd.DataFrame, allow_none: bool = False) -> list[Column]:
  """Decides each column's type and its fill value, from training rows."""
  check_width(frame.shape[1])
  fitted = (
    _fit_column(name, frame.iloc[:, i]) for i, name in enumerate(names_of(frame))
  )
  columns = [column for column in fitted if column is not None]
  if not columns and not allow_none:
    raise messages.InputError("The table has no column that can serve as a feature.")
  check_width(sum(column.size for column in columns))
  return columns


def check_width(features: int) -> None:
  """Refuses a table with too many features."""
  if features > MAX_COLUMNS:
    raise messages.InputError(
      f"There are {features:,} feature columns; the limit is {MAX_COLUMNS:,}."
    )


def encode(schema: Schema, frame: pd.DataFrame) -> np.ndarray:
  """Returns `[n, d]` features. Columns match by name, and others are ignored."""
  columns = schema.columns or ()
  places = spelling.places([column.name for column in columns], names_of(frame))
  parts = [_encode(c, frame.iloc[:, i]) for c, i in zip(columns, places, strict=True)]
  gaps = (int(np.isnan(part).any(axis=1).sum()) for part in parts)
  if filled := {c.name: n for c, n in zip(columns, gaps, strict=True) if n}:
    warnings.warn(tallies.EmptyCellsWarning(filled), stacklevel=2)
  return schema.joined(parts)
