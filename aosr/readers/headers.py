"""The vote on a table's delimiter and header, by the types of its first cells."""

import collections
import itertools
import re
import warnings
from collections.abc import Callable, Sequence

from aosr import messages
from aosr.inputs import columns, spelling
from aosr.readers import frames

SAMPLE_ROWS = 2000
SPACES = " "
_DELIMITERS = "\t;|,"
_MAX_TITLE_ROWS = 50
_SPARE_COLUMNS = 100  # For labels and ids, which do not count towards the limit.
_NAME = re.compile(r"[A-Za-z_][\w.-]*")
_DOTTED = re.compile(r"\d+(\.\d+)+")
Row = Sequence[str]


def is_number(cell: str) -> bool:
  """Says whether a trimmed cell is a number, or a date or address such as 1.2.2020."""
  return bool(spelling.NUMERAL.fullmatch(cell) or _DOTTED.fullmatch(cell))


def _is_word(cell: str) -> bool:
  return not is_number(cell) and spelling.number(cell) is None


def _usual_width(rows: Sequence[Row]) -> int:
  """Returns the commonest number of cells, and the larger one in a tie."""
  counts = collections.Counter(map(len, rows))
  return max(counts, key=lambda width: (counts[width], width), default=0)


def _agreement(delimiter: str, rows: Sequence[Row]) -> tuple[float, ...]:
  """Ranks a reading by its even rows, its cells that need no more cuts, its numbers.

  It is empty if the delimiter makes no table.
  """
  rows = [row for row in rows if "".join(row).strip()]
  if (width := _usual_width(rows)) < 2:
    return ()
  even = sum(len(row) == width for row in rows) / len(rows)
  cells = [cell.strip() for row in rows for cell in row]
  words = [cell for cell in cells if not is_number(cell)]
  uncut = sum(any(each in word for each in _DELIMITERS) for word in words)
  if delimiter == SPACES:  # They may be those of prose, or of "mass" over "72 kg".
    has_units = len(rows[0]) == 1 and any(map(is_number, rows[1]))
    numbers = len(cells) - len(words)
    padded = sum(word.endswith(tuple(_DELIMITERS)) for word in words)
    if even < 0.5 or has_units or not padded < len(rows) / 2 <= numbers:
      return ()
  shares = -uncut / len(cells), -len(words) / len(cells)
  return even, delimiter == "\t", *shares, delimiter != SPACES


def find_delimiter(
  source: str, lines: list[str], split: Callable[[str], list[Row]], decimal: str | None
) -> str:
  """Returns the delimiter by which a file's first `lines` `split` best."""
  first, *rest = [line.strip() for line in lines] or [""]
  is_whole = "," not in first or (decimal == "," and is_number(first))
  if is_whole and all(map(is_number, rest)) and "," in "".join(lines):
    return "|"  # One column, with decimal commas.
  spaces = "" if lines and "\t" in lines[-1] else SPACES  # They include tabs.
  present = [each for each in _DELIMITERS + spaces if each in "".join(lines)]
  votes = {each: _agreement(each, split(each)) for each in present}
  best = [each for each in votes if votes[each] == max(votes.values()) != ()]
  if len(best) > 1:
    raise messages.InputError(
      f"{source} splits equally well at {messages.listed(best)}. Say which separates "
      f"the columns, with {messages.option('delimiter')}."
    )
  return best[0] if best else ","


def _rising(numbers: list[str], step: float | None = None) -> bool:
  values = [spelling.number(cell) or 0 for cell in numbers]
  gaps = [b - a for a, b in itertools.pairwise(values)]
  return all(gap > 0 if step is None else gap == step for gap in gaps)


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
      return len(numbers) <= len(first) / 2 or _rising(numbers) or None
    recurs |= first[i] in below
    stands_apart |= len(set(below)) <= len(below) / 5
    over_prose |= sum(map(bool, map(_NAME.fullmatch, below))) < len(below) / 2
  if recurs:
    return False
  if len(numbers) >= 3 and numbers[0] in ("0", "1") and _rising(numbers, step=1):
    return True  # The names that pandas gives to an array's columns.
  if stands_apart:
    return not numbers or None
  return not expected and all(map(_NAME.fullmatch, first)) and (over_prose or None)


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
  while first and whole[first - 1] and not _is_header(rows[first - 1 :], expected):
    first -= 1  # A row of data that is mostly empty.
  if told is not False and first and whole[first - 1]:
    return first - 1, True  # A header with mostly blank names.
  return first, bool(told)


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

  `rows` are the file's first. One with all the `expected` names is the header.
  """
  rows = [[cell.strip() for cell in row] for row in rows]
  positions = [i for i, row in enumerate(rows) if any(row)]
  rows = [rows[i] for i in positions]
  if not rows:
    raise messages.InputError(f"{source} is empty.")
  width = _usual_width(rows)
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
