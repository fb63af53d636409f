"""Where a table starts among a file's first rows, and whether it has a header."""

import collections
import itertools
import re
import warnings
from collections.abc import Sequence

from aosr import messages
from aosr.inputs import columns, spelling
from aosr.readers import frames

SAMPLE_ROWS = 2000
_MAX_TITLE_ROWS = 50
_SPARE_COLUMNS = 100  # For labels and ids, which do not count towards the limit.
_NUMBER = re.compile(r"[+-]?(\d[\d.,]*|[.,]\d+)([eE][+-]?\d+)?")
_NAME = re.compile(r"[^\W\d][\w.-]*")
Row = Sequence[str]


def is_number(cell: str) -> bool:
  """Says whether a trimmed cell is a number, with either decimal mark."""
  return _NUMBER.fullmatch(cell) is not None


def _is_word(cell: str) -> bool:
  return not is_number(cell) and spelling.number(cell) is None


def usual_width(rows: Sequence[Row]) -> int:
  """Returns the commonest number of cells, and the larger one in a tie."""
  counts = collections.Counter(map(len, rows))
  return max(counts, key=lambda width: (counts[width], width), default=0)


def _rising(numbers: list[str], step: float | None = None) -> bool:
  values = [spelling.number(cell) or 0 for cell in numbers]
  gaps = [b - a for a, b in itertools.pairwise(values)]
  return all(gap > 0 if step is None else gap == step for gap in gaps)


def _is_header(rows: Sequence[Row], expected: Sequence[str], told: bool | None) -> bool:
  """Says whether the first of `rows` names the columns, by how it differs from them."""
  first, *rest = rows
  numbers = list(filter(is_number, first))
  if not rest:
    return not numbers
  over_numbers = over_prose = recurs = stands_apart = False
  for i in (i for i, cell in enumerate(first) if _is_word(cell)):
    below = [row[i] for row in rest if i < len(row) and row[i]]
    if over_numbers := sum(map(is_number, below)) > len(below) / 2:
      break
    over_prose |= bool(below) and all(" " in cell for cell in below)
    recurs |= first[i] in below
    stands_apart |= len(set(below)) <= len(below) / 5
  if recurs and not over_numbers:
    return False
  if len(numbers) >= 3 and numbers[0] in ("0", "1") and _rising(numbers, step=1):
    return True  # The names that pandas gives to an array's columns.
  if not over_numbers and not stands_apart:
    if told is not None or expected or not all(map(_NAME.fullmatch, first)):
      return False
    if not over_prose:
      warnings.warn(
        f"Took the first row ({messages.listed(first, 6)}) for a header. If it is "
        f"data, pass {_noheader()}.",
        stacklevel=2,
      )
    return True
  # Among many numbers that are in no order, one word may be a stray cell of data.
  sure = over_numbers and (len(numbers) <= len(first) / 2 or _rising(numbers))
  if told is None and numbers and not sure:
    header = messages.either(python="header=True", command="--header")
    raise messages.InputError(
      f"Cannot tell whether the first row ({messages.listed(first, 6)}) is a header. "
      f"Pass {header} or {_noheader()}."
    )
  return True


def _noheader() -> str:
  return messages.either(python="header=False", command="--noheader")


def _first_row(
  rows: Sequence[Row], width: int, expected: Sequence[str], told: bool | None
) -> tuple[int, bool]:
  """Returns the position of the table's first row, and whether that row is a header."""
  top = rows[:_MAX_TITLE_ROWS]
  whole = [len(row) >= width for row in top]
  wanted = set(map(spelling.folded, expected))
  filled = [sum(map(bool, row)) for row in top]
  first = next((i for i, n in enumerate(filled) if whole[i] and n > max(filled) / 2), 0)
  if told is not False:
    # Groups may stand above the names, but one name alone could be a cell of data.
    for i, row in enumerate(top[first : first + min(len(wanted), 2)], first):
      if wanted <= set(map(spelling.folded, row)):
        return i, True
    if _is_header(rows[first:], expected, told):
      return first, True
  while first and whole[first - 1] and _is_sparse_data(top[first - 1], rows[first:]):
    first -= 1
  if told is not False and first and whole[first - 1]:
    return first - 1, True  # A header with mostly blank names.
  return first, bool(told)


def _is_sparse_data(row: Row, below: Sequence[Row]) -> bool:
  """Says whether each word of a mostly empty row fits the column below it."""

  def fits(i: int) -> bool:
    column = [other[i] for other in below if i < len(other)]
    return row[i] in column or (has_number and not any(map(is_number, column)))

  has_number = any(map(is_number, row))
  return all(fits(i) for i, cell in enumerate(row) if _is_word(cell))


def _has_row_names(rows: Sequence[Row], delimiter: str | None) -> bool:
  """Says whether the first column may be the one that R and pandas give no name."""
  names = [row[0] for row in rows]
  numbers = list(filter(is_number, names))
  # Between commas or spaces, it may as well be half of a number such as 1,950.
  is_whole = delimiter not in (",", " ") or not numbers or _rising(numbers)
  return delimiter == "\t" or (len(set(names)) == len(names) and is_whole)


def find_start(
  source: str, rows: Sequence[Row], form: frames.Format, expected: Sequence[str]
) -> tuple[list[str], Row, int]:
  """Returns the columns' names, the header if there is one, and where data starts.

  `rows` are the file's first, trimmed. One with all the `expected` names is the header.
  """
  positions = [i for i, row in enumerate(rows) if any(row)]
  rows = [rows[i] for i in positions]
  if not rows:
    raise messages.InputError(f"{source} is empty.")
  width = usual_width(rows)
  while width > 1 and not any(row[width - 1] for row in rows if len(row) >= width):
    width -= 1  # A separator at the end of each line.
  if width > columns.MAX_COLUMNS + _SPARE_COLUMNS:
    columns.check_width(width)
  told = form.header
  if form.names and told is None:  # Then only those names make a header.
    told = list(rows[0]) == list(form.names)
  first, named = _first_row(rows, width, expected, told)
  header = rows[first] if named else []
  above = rows[first - 1] if first and not named and told is None else []
  if len(above) > 1 and all(map(_is_word, above)):  # A header of another width.
    header, named, first = above, True, first - 1
    if len(above) == width - 1 and _has_row_names(rows[first + 1 :], form.delimiter):
      header = ["", *above]
  if named and (len(header) < width or any(header[width:])):
    raise messages.InputError(
      f"{source}: the header ({messages.listed(header, 4)}) has {len(header)} names, "
      f"but most rows have {width} cells. Name every column and quote cells that hold "
      f"the separator, or check {messages.option('delimiter')} and "
      f"{messages.option('skip_rows')}."
    )
  if first:
    skipped = messages.listed([next(filter(None, row)) for row in rows[:first]], 3)
    warnings.warn(
      f"Skipped {first} row(s) above the table in {source}: {skipped}.", stacklevel=2
    )
  given = header[:width] if named else [""] * width
  return frames.column_names(given), header[:width], positions[first] + named
