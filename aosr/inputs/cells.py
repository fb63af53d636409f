"""The rules of `spelling`, applied to a whole column: a Series, an array or a list.

The predictor runs this too, so nothing here imports pandas.
"""

import contextlib
from typing import Any

import numpy as np

from aosr.inputs import categories, spelling

Cells = Any
_LONGEST_QUOTE = 60


def _is_series(cells: Cells) -> bool:
  return hasattr(cells, "iloc")


def _holds_numbers(cells: Cells) -> bool:
  return getattr(getattr(cells, "dtype", None), "kind", "O") in "biuf"


def distinct(cells: Cells) -> tuple[np.ndarray, list[str]]:
  """Returns each cell's place among the column's distinct texts, and those texts."""
  codes: Any = slice(None)
  if _is_series(cells) and cells.dtype != object:  # pandas finds the repeats faster.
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


def sample(cells: Cells, size: int = 100) -> Cells:
  """Returns at most `size` of a Series' cells that are not missing, evenly spread."""
  filled = cells.dropna()
  return filled.iloc[:: len(filled) // size + 1]


def category_counts(cells: Cells) -> dict[str, int]:
  """Returns the rows of each category, in the categories' order. Gaps are in none."""
  codes, texts = distinct(cells)
  return categories.merged(dict(zip(texts, np.bincount(codes).tolist(), strict=True)))


def respelt(cells: Cells, first: int) -> Cells:
  """Returns a Series as text, in which later codes are as its `first` cells spell them.

  So the 7 that a spreadsheet made of 007 becomes no category of its own.
  """
  texts, names = as_text(cells), list(category_counts(cells.iloc[:first]))
  known = categories.places(names, categories.value)
  spelt = {value: names[place] for value, place in known.items()}
  later = [spelt.get(categories.value(text), text) for text in texts.iloc[first:]]
  texts.iloc[first:] = later
  return texts


def parse_numbers(
  cells: Cells, booleans: bool = False
) -> tuple[np.ndarray, np.ndarray]:
  """Returns the values, NaN where there is none, and which cells hold other text."""
  if _is_series(cells) and cells.dtype == "string[pyarrow]":
    with contextlib.suppress(ValueError):  # Twenty times faster than the rest.
      cells = cells.mask(cells == "").astype("double[pyarrow]")
  if _holds_numbers(cells) and cells.ndim == 1:
    plain = cells.to_numpy(float, na_value=np.nan) if _is_series(cells) else cells
    return np.asarray(plain, float), np.zeros(len(cells), bool)
  codes, texts = distinct(cells)
  found = [spelling.number(text, booleans) for text in texts]
  stray = np.array([number is None for number in found], bool)
  return np.array(found, float)[codes], stray[codes]


def parse_vectors(cells: Cells, width: int) -> tuple[np.ndarray, np.ndarray]:
  """Returns `[n, width]` values, and which cells hold no list of that many numbers."""
  values, stray = np.full((len(cells), width), np.nan), np.zeros(len(cells), bool)
  for row, cell in enumerate(cells):
    found = cell if _holds_numbers(cell) and cell.ndim == 1 else spelling.vector(cell)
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
  called = cells.index[row] if _is_series(cells) else row
  return f"Row {called}, column {name!r}: {shown!r}"
