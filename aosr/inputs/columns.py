"""From a table's columns to its features, for the estimator and the predictor alike.

A table is a DataFrame, or any mapping from names to columns. Nothing here needs pandas.
"""

import collections
import contextlib
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from aosr import messages
from aosr.inputs import spelling
from aosr.inputs.kind import Column

Cells = Any  # One column: a Series, an array or a list.
MAX_COLUMNS = 20_000
_TOO_MANY_ABSENT = 1 / 3
_SAMPLED_CELLS, _LONGEST_QUOTE, _UNSEEN_NAMED = 100, 60, 10


def is_table(x: Any) -> bool:
  """Says whether `x` has named columns."""
  return isinstance(x, Mapping) or hasattr(x, "columns")


def as_frame(x: Any) -> Any:
  """Returns a pandas, PyArrow or Polars table as a DataFrame, and otherwise None."""
  if hasattr(x, "columns") and hasattr(type(x), "to_pandas"):
    return x.to_pandas()
  return x if hasattr(x, "columns") and hasattr(x, "iloc") else None


def names_of(table: Any) -> list[str]:
  """Returns the column names as text, and refuses repeats."""
  names = collections.Counter(str(name).strip() for name in table)
  if twice := [name for name, count in names.items() if count > 1]:
    raise messages.InputError(f"Several columns are named {twice[0]!r}. Rename them.")
  return list(names)


def index_of(x: Any) -> Any:
  """Returns the names of the rows in pandas or AnnData, and otherwise None."""
  return x.index if hasattr(x, "iloc") else getattr(x, "obs_names", None)


def check_width(width: int) -> None:
  """Refuses a table with too many features."""
  if width > MAX_COLUMNS:
    limit = f"the limit is {MAX_COLUMNS:,}"
    raise messages.InputError(f"There are {width:,} feature columns; {limit}.")


def find(wanted: list[str], names: list[str], needed: Any = slice(None)) -> np.ndarray:
  """Returns the places of a model's columns among `names`, with -1 for the absent.

  Unless `needed` is None, those get a warning, or an error if they are a third of it.
  """
  places = np.array([-1 if i is None else i for i in spelling.locate(wanted, names)])
  if needed is not None and len(lacking := np.array(wanted, object)[places < 0]):
    others = messages.listed(np.delete(np.array(names, object), places[places >= 0]))
    said = f"The table lacks {len(lacking):,} of the model's columns: "
    said += f"{messages.listed(lacking)}." + (others and f" Its others are {others}.")
    if np.mean(places[needed] < 0) >= _TOO_MANY_ABSENT:
      raise messages.InputError(said)
    warnings.warn(f"{said} The absent cells count as empty.", stacklevel=3)
  return places


def located(wanted: list[str], table: Any) -> dict[str, Any]:
  """Returns the table's columns under the `wanted` names. A few may be absent."""
  keys, places = list(table), find(wanted, names_of(table))
  return {wanted[i]: table[keys[p]] for i, p in enumerate(places) if p >= 0}


def distinct(cells: Cells) -> tuple[np.ndarray, list[str]]:
  """Returns each cell's place among the column's distinct texts, and those texts."""
  codes: Any = slice(None)
  if hasattr(cells, "iloc") and cells.dtype != object:  # pandas finds repeats faster.
    codes, values = cells.factorize()
    gap = [None] if np.any(codes < 0) else []  # Its code is -1, so it goes last.
    cells = [*values.to_numpy(), *gap]
  places: dict[str, int] = {}
  found = [places.setdefault(text, len(places)) for text in map(spelling.text, cells)]
  return np.array(found, int)[codes], list(places)


def as_text(cells: Cells) -> Cells:
  """Returns a Series as trimmed text, with "" where it is empty."""
  codes, texts = distinct(cells)
  return type(cells)(np.array(texts, object)[codes], cells.index)


def texts_of(frame: Any, name: str) -> np.ndarray:
  """Returns a column's cells as trimmed text, with "" if it is empty or absent."""
  if (place := spelling.locate([name], names_of(frame))[0]) is None:
    return np.full(len(frame), "", object)
  return as_text(frame.iloc[:, place]).to_numpy(object)


def sample(cells: Cells) -> Cells:
  """Returns some of a Series' cells that are not missing, evenly spread."""
  return cells.dropna().iloc[:: cells.count() // _SAMPLED_CELLS + 1]


def category_counts(cells: Cells) -> dict[str, int]:
  """Returns the rows of each category, in the categories' order. Gaps are in none."""
  codes, texts = distinct(cells)
  return spelling.categories(dict(zip(texts, np.bincount(codes).tolist(), strict=True)))


def respelt(cells: Cells, first: int) -> Cells:
  """Returns a Series as text, in which a later 7 is the 007 of its `first` cells."""
  texts, names = as_text(cells), list(category_counts(cells.iloc[:first]))
  places = spelling.places(names, spelling.value_key)
  known = {key: names[place] for key, place in places.items()}
  texts.iloc[first:] = [known.get(spelling.value_key(t), t) for t in texts.iloc[first:]]
  return texts


def has_lists(cells: Cells) -> bool:
  """Says whether any of a Series' cells is a list or an array."""
  return cells.dtype == object and any(isinstance(c, list | np.ndarray) for c in cells)


def _holds_numbers(cells: Cells) -> bool:
  return getattr(cells, "ndim", 0) == 1 and getattr(cells.dtype, "kind", "O") in "biuf"


def parse_numbers(cells: Cells, flags: bool = False) -> tuple[np.ndarray, np.ndarray]:
  """Returns the values, NaN where there is none, and which cells hold other text."""
  if hasattr(cells, "iloc") and cells.dtype == "string[pyarrow]":
    with contextlib.suppress(ValueError):  # Twenty times faster than the rest.
      blank = cells.array == ""
      cells = (cells.mask(blank) if blank.any() else cells).astype("double[pyarrow]")
  if _holds_numbers(cells):
    plain = cells.to_numpy(float, na_value=np.nan) if hasattr(cells, "iloc") else cells
    return np.asarray(plain, float), np.zeros(len(cells), bool)
  codes, texts = distinct(cells)
  found = [spelling.number(text, flags) for text in texts]
  stray = np.array([number is None for number in found], bool)
  return np.array(found, float)[codes], stray[codes]


def parse_vectors(cells: Cells, width: int) -> tuple[np.ndarray, np.ndarray]:
  """Returns `[n, width]` values, and which cells hold no list of that many numbers."""
  values, stray = np.full((len(cells), width), np.nan), np.zeros(len(cells), bool)
  for row, cell in enumerate(cells):
    found = cell if _holds_numbers(cell) else spelling.vector(cell)
    if found is None:
      stray[row] = spelling.text(cell).lower() not in spelling.GAP_WORDS
    elif len(found) == width:
      values[row] = found
    else:
      stray[row] = len(found) > 0
  return values, stray


def where(cells: Cells, name: str, marked: np.ndarray) -> str:
  """Names the first marked cell, for a message."""
  row = int(np.argmax(marked))
  typed = str(list(cells)[row])
  shown = typed if len(typed) <= _LONGEST_QUOTE else f"{typed[:_LONGEST_QUOTE]}..."
  called = cells.index[row] if hasattr(cells, "iloc") else row
  return f"Row {called}, column {name!r}: {shown!r}"


def marking(name: str) -> str:
  """Says how to have a column read as categories."""
  return messages.either(python='.astype("category")', command=f"--categorical={name}")


def _numbers(column: Column, cells: Cells) -> np.ndarray:
  if column.width:
    values, stray = parse_vectors(cells, column.width)
    wanted, advice = f"a list of {column.width:,} finite numbers", ""
  else:
    values, stray = parse_numbers(cells, column.takes_booleans)
    values, wanted = values[:, None], "a finite number"
    advice = f"; if the column holds categories, fit with {marking(column.name)}"
  if (bad := stray | np.isinf(values).any(axis=1)).any():
    raise messages.InputError(
      f"{where(cells, column.name, bad)} is not {wanted}, as its column needs. Correct "
      f"or empty the cell{advice}."
    )
  return values


def _one_hot(column: Column, cells: Cells) -> np.ndarray:
  codes, texts = distinct(cells)
  place_of = spelling.category_finder(column.categories or [])
  places = np.array(list(map(place_of, texts)), int)[codes]
  if unseen := collections.Counter(texts[i] for i in codes[places == Column.UNSEEN]):
    named = unseen.most_common(_UNSEEN_NAMED)
    counts: Any = {(column.name, text): n for text, n in named}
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
