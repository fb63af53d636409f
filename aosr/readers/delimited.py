"""CSV and its kin, read in blocks of whole lines.

Arrow parses a block in which each line is a row. Any other block goes through Python's
parser, which gives the rows of any width, and the lines that each spans.
"""

import importlib.util
import itertools
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pandas as pd
import pyarrow as pa
from pyarrow import csv

from aosr import messages
from aosr.frozen import Frozen
from aosr.readers import frames

BLOCK_CHARACTERS = 2**23
_SPACES = " "
_DELIMITERS = "\t;|,"
_STAND_IN = "\x1f"  # For a delimiter of several characters.
_WIDE = 2000  # Past this many columns, blocks grow, since each costs time per column.
_SURELY_SWALLOWED_CELLS = 20
_VOTING_ROWS, _VOTING_CHARACTERS = 200, 2**17

# A private copy of the csv module, since its limit on a cell's length is global.
_SPEC: Any = importlib.util.find_spec("_csv")
_parser = importlib.util.module_from_spec(_SPEC)
_SPEC.loader.exec_module(_parser)
_parser.field_size_limit(2**31 - 1)


class Dialect(Frozen, eq=True):
  """A delimiter, whether the spaces after it are padding, and the quote, if any."""

  delimiter: str
  padded: bool = True
  quote: str | None = '"'

  def split(
    self, lines: Iterable[str], strict: bool = False
  ) -> Iterator[tuple[list[str], list[str]]]:
    """Yields each row's cells, with the lines that it spans."""
    spanned: list[str] = []
    mark = self.delimiter if len(self.delimiter) == 1 else _STAND_IN

    def marked(line: str) -> str:
      spanned.append(line)
      if mark == _SPACES:
        return line.replace("\t", _SPACES).strip(" \r\n") + "\n"
      return line.replace(self.delimiter, mark)

    rows = _parser.reader(
      map(marked, lines),
      delimiter=mark,
      quotechar=self.quote,
      skipinitialspace=self.padded,
      strict=strict,
    )
    for row in rows:
      if mark != self.delimiter:
        row = [cell.replace(mark, self.delimiter) for cell in row]
      yield row or [""], spanned
      spanned = []

  def parse(self, lines: list[str], width: int) -> pa.Table | None:
    """Returns the lines as a table, if each is a row of `width` cells."""
    if self.padded or len(self.delimiter.encode()) > 1:
      return None
    # A quote that is still open would swallow this last row.
    data = "".join([*lines, "\nend", self.delimiter * (width - 1)]).encode()
    names = [str(i) for i in range(width)]
    try:
      table = csv.read_csv(
        pa.BufferReader(data),
        csv.ReadOptions(use_threads=False, block_size=len(data), column_names=names),
        csv.ParseOptions(delimiter=self.delimiter, quote_char=self.quote or False),
        csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
      )
    except pa.ArrowInvalid:
      return None
    return table[:-1] if len(table) == len(lines) + 1 else None

  def check_quotes(self, source: str, first: int, lines: list[str]) -> str:
    """Refuses a row that a stray quote has made of several, or returns any doubt."""
    if len(lines) == 1:
      return ""
    try:
      [(row, _)] = self.split(lines, strict=True)
    except _parser.Error:
      raise messages.InputError(
        f"{source}: line {first} opens a quote that is not closed at the end of a "
        'cell. Put the cell in quotes, and write each " within it as "".'
      ) from None
    widths = {line.count(self.delimiter) + 1 for line in lines if line.strip()}
    if not (widths == {len(row)} != {1} and len(row) * len(lines) > 4):
      return ""
    doubt = (
      f"{source}: lines {first} to {first + len(lines) - 1} look like rows of their "
      'own, but quotes join them into one. Write a " within a quoted cell as "".'
    )
    if len(row) * len(lines) >= _SURELY_SWALLOWED_CELLS:
      raise messages.InputError(doubt)
    return doubt


def chunks(
  source: str, lines: Iterator[str], dialect: Dialect, width: int, line: int, size: int
) -> Iterator[pd.DataFrame]:
  """Yields the rows of `size` lines at a time. The first has the number `line`."""
  doubt = ""
  while block := list(itertools.islice(lines, size)):
    if (table := dialect.parse(block, width)) is not None:
      line += len(block)
      yield frames.from_arrow(table)
      continue
    end, rows = line + len(block), []
    # The last row may run on past the block, and an open quote past the file's end.
    for row, spanned in dialect.split(itertools.chain(block, lines, ["\n"])):
      doubt = dialect.check_quotes(source, line, spanned) or doubt
      if len(row) >= width and not "".join(row[width:]).strip():
        rows.append(row[:width])
      elif "".join(row).strip():
        raise messages.InputError(
          f"{source}: line {line} ({messages.listed(row, 4)}) has {len(row)} cells, "
          f"but the table has {width} columns. Correct or remove it, or check "
          f"{messages.option('delimiter')}."
        )
      if (line := line + len(spanned)) >= end:
        break
    yield pd.DataFrame(rows, columns=range(width), dtype=frames.TEXT)
  if doubt:
    warnings.warn(doubt, stacklevel=2)


def _agreement(delimiter: str, lines: list[str]) -> tuple[float, ...]:
  """Ranks a reading by its even rows, its cells that need no more cuts, its numbers.

  It is empty if the delimiter makes no table.
  """
  rows = [row for row, _ in Dialect(delimiter).split(lines) if "".join(row).strip()]
  if (width := frames.usual_width(rows)) < 2:
    return ()
  even = sum(len(row) == width for row in rows) / len(rows)
  cells = [cell.strip() for row in rows for cell in row]
  words = [cell for cell in cells if not frames.is_number(cell)]
  uncut = sum(any(each in word for each in _DELIMITERS) for word in words)
  if delimiter == _SPACES:  # They may be those of prose, or of "mass" over "72 kg".
    has_units = len(rows[0]) == 1 and any(map(frames.is_number, rows[1]))
    padded = sum(word.endswith(tuple(_DELIMITERS)) for word in words)
    if even < 0.5 or has_units or not padded < len(rows) / 2 <= len(cells) - len(words):
      return ()
  shares = -uncut / len(cells), -len(words) / len(cells)
  return even, delimiter == "\t", *shares, delimiter != _SPACES


def _find_delimiter(source: str, lines: list[str], decimal: str | None) -> str:
  """Returns the delimiter by which a file's first lines split best."""
  first, *rest = [line.strip() for line in lines]
  is_whole = "," not in first or (decimal == "," and frames.is_number(first))
  if is_whole and all(map(frames.is_number, rest)) and "," in "".join(lines):
    return "|"  # One column, with decimal commas.
  spaces = "" if "\t" in lines[-1] else _SPACES  # They include tabs.
  votes = {each: _agreement(each, lines) for each in _DELIMITERS + spaces}
  best = [each for each in votes if votes[each] == max(votes.values()) != ()]
  if len(best) > 1:
    raise messages.InputError(
      f"{source} splits equally well at {messages.listed(best)}. Say which separates "
      f"the columns, with {messages.option('delimiter')}."
    )
  return best[0] if best else ","


def read(
  source: str,
  block: list[str],
  file: Iterator[str],
  form: frames.Format,
  expected: Sequence[str],
) -> frames.Table:
  """Opens a text table, given its first lines and the rest of its file."""
  delimiter, line = form.delimiter, form.skip_rows + 1
  if block and (hint := re.fullmatch(r'"?sep=(.)"?[\r\n]*', block[0])):  # For Excel.
    delimiter, line, block = delimiter or hint[1], line + 1, block[1:]
  if not (filled := [each for each in block[: frames.SAMPLE_ROWS] if each.strip()]):
    raise messages.InputError(f"{source} is empty.")
  voters = filled[: min(max(_VOTING_CHARACTERS // len(filled[-1]), 10), _VOTING_ROWS)]
  delimiter = delimiter or _find_delimiter(source, voters, form.decimal)
  is_padded = voters[-1].count(delimiter) == voters[-1].count(f"{delimiter} ") > 0
  is_padded |= delimiter == _SPACES or f'{delimiter} "' in "".join(block)
  dialect = Dialect(delimiter, is_padded)
  top = list(itertools.islice(dialect.split([*block, "\n"]), 10 * len(voters)))
  form = form.replace(delimiter=delimiter)
  names, header, start = frames.find_start(source, [r for r, _ in top], form, expected)
  above = 0
  for _, spanned in top[:start]:
    dialect.check_quotes(source, line + above, spanned)
    above += len(spanned)
  size = len(block) * max(len(names) // _WIDE, 1)
  lines = itertools.chain(block[above:], file)
  rows = chunks(source, lines, dialect, len(names), line + above, size)
  return frames.Table(names, rows, bool(header), header, delimiter)
