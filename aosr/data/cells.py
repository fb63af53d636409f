"""What the text in a table's cells means: names or data, and which decimal mark."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from aosr.inputs import columns
from aosr.notices import messages

_NUMBER = r"[+-]?(\d[\d.,]*|[.,]\d+)([eE][+-]?\d+)?"
_GROUPED = r"[+-]?[1-9]\d{{0,2}}(\{group}\d{{3}})+(\{mark}\d+)?"
_SAMPLE_ROWS = 2000


def _is_number(cells: pd.Series) -> pd.Series:
  return cells.fillna("").astype(str).str.strip().str.fullmatch(_NUMBER)


def has_number(row: pd.Series) -> bool:
  """Says whether any cell is a number, and none is other text."""
  filled = row[row.fillna("").str.strip() != ""]
  return bool(len(filled)) and bool(_is_number(filled).all())


def is_header(rows: pd.DataFrame, expected: Sequence[str], told: bool | None) -> bool:
  """Says whether the first of `rows` names the columns.

  Raises:
    ValueError: If it could be either, and the user has not `told`.
  """
  first = rows.iloc[0].fillna("").astype(str).str.strip()
  if expected and {name.casefold() for name in expected} <= set(first.str.casefold()):
    return True
  numeric = _is_number(first).to_numpy()
  word = columns.parse_numbers(first)[1] & ~numeric
  if len(rows) == 1:
    return not numeric.any()
  counting = pd.to_numeric(first[numeric], errors="coerce").to_numpy()
  if len(counting) >= 3 and counting[0] in (0, 1) and np.all(np.diff(counting) == 1):
    return True
  over_numbers, recurs = False, []
  for i in np.flatnonzero(word):
    below = rows.iloc[1:, i].fillna("").str.strip()
    below = below[below != ""]
    if over_numbers := len(below) > 0 and _is_number(below).mean() > 0.5:
      break
    if below.nunique() <= len(below) / 5:
      recurs.append((below == first.iloc[i]).any())
  if not over_numbers and (not recurs or any(recurs)):
    return False
  # Among many numbers that are in no order, one word may be a stray cell of data.
  sure = over_numbers and (numeric.mean() <= 0.5 or np.all(np.diff(counting) > 0))
  if told is None and numeric.any() and not sure:
    raise ValueError(
      f"Cannot tell whether the first row ({messages.listed(first, 6)}) is a header. "
      "Pass --header or --noheader."
    )
  return True


def overlooked_separator(rows: pd.DataFrame) -> str | None:
  """Returns the true separator of rows that were split at their decimal commas."""
  split = [row for row in rows.iloc[:50].to_numpy() if pd.notna(row[1])]
  lines = ["".join(row[pd.notna(row)]) for row in split]
  return next((s for s in ";\t" if lines and all(s in line for line in lines)), None)


def _grouped(cells: pd.Series, mark: str) -> pd.Series:
  """Marks numbers with thousands separators, given the decimal mark."""
  return cells.str.fullmatch(
    _GROUPED.format(group="." if mark == "," else ",", mark=mark)
  )


def _text_columns(frame: pd.DataFrame) -> list[str]:
  return [name for name in frame if isinstance(frame[name].dtype, pd.StringDtype)]


def decimal_mark(frame: pd.DataFrame) -> str | None:
  """Returns the decimal mark of a table's first rows; None if no number has a comma.

  Raises:
    ValueError: If the numbers could be read either way.
  """
  unsure, thousands = None, False
  for name in _text_columns(frame):
    cells = frame[name].iloc[:_SAMPLE_ROWS].dropna().str.strip()
    cells = cells[cells != ""]
    if not cells.str.contains(",").any() or _is_number(cells).mean() <= 0.5:
      continue
    cells = cells[_is_number(cells) & cells.str.contains(",")]
    if not _grouped(cells, ".").all():
      return ","
    thousands |= cells.str.contains(r"\.|,.*,").any()
    if len(cells):
      unsure = f"Row {cells.index[0]}, column {name!r}: {cells.iloc[0]!r}"
  if unsure and not thousands:
    raise ValueError(
      f"{unsure} has either a decimal comma or a thousands separator. Pass --decimal=, "
      "or --decimal=. to say which mark the decimals have."
    )
  return "." if thousands else None


def plain_numbers(frame: pd.DataFrame, mark: str | None) -> pd.DataFrame:
  """Rewrites numbers with a decimal point and no thousands separator."""
  if mark is None:
    return frame
  frame, group = frame.copy(), "." if mark == "," else ","
  for name in _text_columns(frame):
    cells = frame[name].str.strip()
    grouped = _grouped(cells, mark)
    # A column that has points which cannot be separators uses them for decimals.
    if (
      mark == "."
      or not (_is_number(cells) & cells.str.contains(r"\.") & ~grouped).any()
    ):
      cells = cells.mask(grouped, cells.str.replace(group, "", regex=False))
    if mark == ",":
      cells = cells.mask(_is_number(cells), cells.str.replace(",", ".", regex=False))
    frame[name] = cells
  return frame


def spreadsheet_safe(cells: pd.Series) -> pd.Series:
  """Puts an apostrophe before text that a spreadsheet would run as a formula."""
  if cells.dtype.kind in "biuf":
    return cells
  text = cells.astype("string")
  risky = text.str.contains(r"^(?:\s*[=+\-@]|[\t\r])", na=False) & ~_is_number(text)
  return text.mask(risky, "'" + text)
