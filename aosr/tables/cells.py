"""The rules of `spelling`, applied to a whole column."""

import collections
import contextlib

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute as pc

from aosr.tables import spelling

TEXT = pd.StringDtype("pyarrow")


def as_text(cells: pd.Series) -> pd.Series:
  """Returns the cells as trimmed text, with "" where they are empty."""
  if isinstance(cells.dtype, pd.CategoricalDtype):
    cells = pd.Series(np.asarray(cells), cells.index)
  if cells.dtype.kind == "f":  # One gap turns integer codes into floats.
    return cells.astype(TEXT).str.removesuffix(".0").fillna("")
  if cells.dtype == object:  # pandas would take an array in a cell for many cells.
    cells = cells.map(spelling.text, na_action="ignore")
  return cells.astype(TEXT).str.strip().fillna("")


def distinct(cells: pd.Series) -> tuple[np.ndarray, list[str]]:
  """Returns each cell's place among the column's distinct texts, and those texts."""
  codes, texts = pd.factorize(as_text(cells))
  return codes, texts.tolist()


def category_counts(cells: pd.Series) -> dict[str, int]:
  """Returns the rows of each category, in the categories' order. Gaps are in none."""
  codes, texts = distinct(cells)
  counts = collections.Counter[str]()
  for text, count in zip(texts, np.bincount(codes).tolist(), strict=True):
    counts[spelling.category(text)] += count
  return {name: counts[name] for name in sorted(counts) if name}


def parse_numbers(
  cells: pd.Series, booleans: bool = False
) -> tuple[np.ndarray, np.ndarray]:
  """Returns the values, NaN where there is none, and which cells hold other text."""
  if cells.dtype.kind in "biuf":
    return cells.to_numpy(float, na_value=np.nan), np.zeros(len(cells), bool)
  if isinstance(cells.dtype, pd.StringDtype):
    text = pa.array(cells.array)
    with contextlib.suppress(pa.ArrowInvalid):  # Twenty times faster than the rest.
      filled = pc.if_else(pc.equal(text, ""), pa.scalar(None, text.type), text)
      values = pc.cast(filled, pa.float64()).to_numpy(zero_copy_only=False)
      return values, np.zeros(len(cells), bool)
  codes, texts = distinct(cells)
  found = [spelling.number(text, booleans) for text in texts]
  stray = np.array([number is None for number in found], bool)
  return np.array(found, float)[codes], stray[codes]


def parse_vectors(cells: pd.Series, width: int) -> tuple[np.ndarray, np.ndarray]:
  """Returns `[n, width]` values, and which cells hold no list of that many numbers."""
  values, stray = np.full((len(cells), width), np.nan), np.zeros(len(cells), bool)
  for row, (cell, absent) in enumerate(zip(cells, cells.isna(), strict=True)):
    if isinstance(cell, np.ndarray) and cell.ndim == 1 and cell.dtype.kind in "biuf":
      found = cell
    else:
      found = spelling.vector(cell)  # type: ignore[assignment]
    if found is None:
      stray[row] = not absent and spelling.text(cell).lower() not in spelling.GAP_WORDS
    elif len(found) == width:
      values[row] = found
    else:
      stray[row] = len(found) > 0
  return values, stray


def where(cells: pd.Series, name: str, marked: np.ndarray) -> str:
  """Names the first marked cell, for a message."""
  row = int(np.argmax(marked))
  typed = str(cells.iloc[row])
  shown = typed if len(typed) <= 60 else f"{typed[:57]}..."
  return f"Row {cells.index[row]}, column {name!r}: {shown!r}"
