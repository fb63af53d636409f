"""An open table, and the finding of its header by the types of its first cells."""

import collections
import itertools
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from aosr import messages
from aosr.frozen import Frozen
from aosr.inputs import columns, spelling

Row = Sequence[str]
TEXT = pd.StringDtype("pyarrow")
SAMPLE_ROWS = 2000
_MAX_TITLE_ROWS = 50
_SPARE_COLUMNS = 100  # For labels and ids, which do not count towards the limit.
_NAME = re.compile(r"[A-Za-z_][\w.-]*")
_NUMBER = re.compile(rf"{spelling.NUMERAL.pattern}|\d+(\.\d+)+")


class Format(Frozen, eq=True):
  """What the user says of a file. None leaves it to be read from the file."""

  delimiter: str | None = None
  decimal: str | None = None
  header: bool | None = None
  skip_rows: int = 0
  encoding: str = "utf-8"
  sheet: str | None = None
  names: Sequence[str] = ()

  def __post_init__(self) -> None:
    if self.decimal not in (None, ".", ","):
      self._refuse("decimal", "is neither . nor ,")
    if self.skip_rows < 0:
      self._refuse("skip_rows", "cannot be negative")
    if set(self.delimiter or "") & set('"\r\n'):
      self._refuse("delimiter", "cannot be a quote or a line end")
    try:
      "a".encode(self.encoding)
    except LookupError:
      self._refuse("encoding", "is no text encoding, such as utf-8, cp1252 or utf-16")

  def _refuse(self, name: str, fault: str) -> None:
    raise messages.InputError(f"{messages.option(name, getattr(self, name))} {fault}.")


class Table(Frozen):
  """An open table.

  Attributes:
    names: The columns. One without a name is `column_N`, with N its position from 0.
    chunks: Its rows. Cells of text files are as typed.
    named: Whether the file names its columns.
    header: Those names as they are written, if they are a row like the others.
    delimiter: The separator of a text file.
  """

  names: list[str]
  chunks: Iterator[pd.DataFrame]
  named: bool = True
  header: Row = ()
  delimiter: str | None = None


def column_names(given: Iterable[str]) -> list[str]:
  """Returns a name for every column, and gives each repeat a suffix."""
  names = [name.strip() or f"column_{i}" for i, name in enumerate(given)]
  taken, repeats = set(names), np.flatnonzero(pd.Index(names).duplicated())
  for i in repeats:
    suffixed = (f"{names[i]}.{copy}" for copy in itertools.count(1))
    names[i] = next(name for name in suffixed if name not in taken)
    taken.add(names[i])
  if renamed := messages.listed([names[i] for i in repeats], 5):
    warnings.warn(f"Columns that repeat a name are called {renamed}.", stacklevel=2)
  return names


def from_arrow(table: pa.Table) -> pd.DataFrame:
  """Returns a DataFrame in which a gap changes no integer. Columns are numbered."""
  table = table.rename_columns([str(i) for i in range(table.num_columns)])
  dtypes = {pa.string(): TEXT, pa.large_string(): TEXT}
  return table.to_pandas(
    types_mapper=dtypes.get, ignore_metadata=True, integer_object_nulls=True
  )


def is_number(cell: str) -> bool:
  """Says whether a trimmed cell is a number, or a date or address such as 1.2.2020."""
  return bool(_NUMBER.fullmatch(cell))


def _is_word(cell: str) -> bool:
  return not is_number(cell) and spelling.number(cell) is None


def usual_width(rows: Sequence[Row]) -> int:
  """Returns the commonest number of cells, and the larger one in a tie."""
  counts = collections.Counter(map(len, rows))
  return max(counts, key=lambda width: (counts[width], width), default=0)


def _steps(numbers: list[str]) -> np.ndarray:
  return np.diff([spelling.number(cell) or 0 for cell in numbers])


def _is_header(rows: Sequence[Row], expected: Sequence[str]) -> bool | None:
  """Says whether the first row differs in type from its columns. A tie gives None."""
  first, *rest = rows
  numbers = list(filter(is_number, first))
  if not rest:
    return not numbers
  recurs = stands_apart = over_prose = False
  for i in (i for i, cell in enumerate(first) if _is_word(cell)):
    below = [row[i] for row in rest if i < len(row) and row[i]]
    if sum(map(is_number, below)) > len(below) / 2:
      # Among many numbers that are in no order, one word may be a stray cell of data.
      return len(numbers) <= len(first) / 2 or all(_steps(numbers) > 0) or None
    recurs |= first[i] in below
    stands_apart |= len(set(below)) <= len(below) / 5
    over_prose |= sum(map(bool, map(_NAME.fullmatch, below))) < len(below) / 2
  if recurs:
    return False
  if len(numbers) >= 3 and numbers[0] in ("0", "1") and all(_steps(numbers) == 1):
    return True  # The names that pandas gives to an array's columns.
  if stands_apart:
    return not numbers or None
  return not expected and all(map(_NAME.fullmatch, first)) and (over_prose or None)


def _first_row(
  rows: Sequence[Row], width: int, expected: Sequence[str], told: bool | None
) -> tuple[int, bool]:
  """Returns the position of the table's first row, and whether that row is a header."""
  top, wanted = rows[:_MAX_TITLE_ROWS], set(map(spelling.folded, expected))
  filled = np.array([sum(map(bool, row)) * (len(row) >= width) for row in top])
  first = int(np.argmax(filled > filled.max() / 2))  # A title fills less.
  if told is not False:
    # Groups may stand above the names, but one name alone could be a cell of data.
    for i, row in enumerate(top[first : first + min(len(wanted), 2)], first):
      if wanted <= set(map(spelling.folded, row)):
        return i, True
    verdict = _is_header(rows[first:], expected)
    if verdict is None and told is None:
      choice = messages.either(
        python="header=True or header=False", command="--header or --noheader"
      )
      raise messages.InputError(
        f"Cannot tell whether the first row ({messages.listed(rows[first], 6)}) is a "
        f"header. Pass {choice}."
      )
    if verdict is not False:
      return first, True
  while first and filled[first - 1] and not _is_header(rows[first - 1 :], expected):
    first -= 1  # A row of data that is mostly empty.
  if told is not False and first:  # A header with blank names, or of another width.
    above = rows[first - 1]
    if filled[first - 1] or (not told and len(above) > 1 and all(map(_is_word, above))):
      return first - 1, True
  return first, bool(told)


def _has_row_names(rows: Sequence[Row], delimiter: str | None) -> bool:
  """Says whether the first column may be the one that R and pandas give no name."""
  names = [row[0] for row in rows]
  # Between commas or spaces, it may as well be half of a number such as 1,950.
  rises = all(_steps(list(filter(is_number, names))) > 0)
  is_whole = delimiter not in (",", " ") or rises
  return delimiter == "\t" or (len(set(names)) == len(names) and is_whole)


def find_start(
  source: str, rows: Sequence[Row], form: Format, expected: Sequence[str]
) -> tuple[list[str], Row, int]:
  """Returns the columns' names, the header if there is one, and where data starts.

  `rows` are the file's first. One with all the `expected` names is the header.
  """
  positions = [i for i, row in enumerate(rows) if "".join(row).strip()]
  if not (rows := [[cell.strip() for cell in rows[i]] for i in positions]):
    raise messages.InputError(f"{source} is empty.")
  width, told = usual_width(rows), form.header
  while width > 1 and not any(row[width - 1] for row in rows if len(row) >= width):
    width -= 1  # A separator at the end of each line.
  if width > columns.MAX_COLUMNS + _SPARE_COLUMNS:
    columns.check_width(width)
  if form.names and told is None:  # Then only those names make a header.
    told = list(rows[0]) == list(form.names)
  first, named = _first_row(rows, width, expected, told)
  if titles := messages.listed([next(filter(None, row)) for row in rows[:first]], 3):
    said = f"Skipped {first} row(s) above the table in {source}: {titles}."
    warnings.warn(said, stacklevel=2)
  if not named:
    return column_names([""] * width), [], positions[first]
  header = rows[first]
  if len(header) == width - 1 and _has_row_names(rows[first + 1 :], form.delimiter):
    header = ["", *header]
  if len(header) < width or any(header[width:]):
    raise messages.InputError(
      f"{source}: the header ({messages.listed(header, 4)}) has {len(header)} names, "
      f"but most rows have {width} cells. Name every column and quote cells that hold "
      f"the separator, or check {messages.option('delimiter')} and "
      f"{messages.option('skip_rows')}."
    )
  return column_names(header[:width]), header[:width], positions[first] + 1
