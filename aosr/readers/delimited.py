"""CSV and its kin: cells between separators, or between runs of spaces.

`dialects` decides what a file says. Arrow's parser, which is several times faster,
takes the blocks of lines in which each line is one whole row.
"""

import dataclasses
import itertools
import re
import warnings
from collections.abc import Iterator, Sequence

import pandas as pd
import pyarrow as pa
from pyarrow import compute as pc
from pyarrow import csv as arrow_csv

from aosr import messages
from aosr.readers import dialects, frames, headers

BLOCK_CHARACTERS = 2**23
_WIDE = 2000  # Past this many columns, blocks grow, since each costs time per column.
_SURELY_SWALLOWED_CELLS = 20


def _parse_plain(
  block: list[str], dialect: dialects.Dialect, width: int
) -> pa.Table | None:
  """Returns a block's cells, or None unless each line is a whole row."""
  delimiter, names = dialect.delimiter, [str(i) for i in range(width)]
  # An unclosed quote would swallow the extra empty line, and so show in the count.
  text = "".join([*block[:-1], block[-1].rstrip("\r\n"), "\n\n"]).encode()
  is_odd = len(delimiter.encode()) > 1 or delimiter == dialects.SPACES
  if is_odd or (dialect.padded and b' "' in text) or any(map(str.isspace, block)):
    return None
  try:
    table = arrow_csv.read_csv(
      pa.BufferReader(text),
      arrow_csv.ReadOptions(
        use_threads=False, block_size=len(text), column_names=names
      ),
      arrow_csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False),
      arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
  except pa.ArrowInvalid:
    return None
  if dialect.padded:
    table = pa.table([pc.ascii_ltrim(column, " ") for column in table.columns], names)
  return table[:-1] if len(table) == len(block) + 1 else None


@dataclasses.dataclass
class _Reader:
  """Turns blocks of a file's lines into rows, and counts the lines for its messages."""

  source: str
  file: Iterator[str]
  dialect: dialects.Dialect
  line: int
  block_lines: int
  doubted: bool = False

  def rows(self, block: list[str]) -> Iterator[list[str]]:
    """Yields the rows that start in `block`. The last may go on into the file."""
    end = self.line + len(block)
    rows = self.dialect.split(itertools.chain(block, self.file))
    while self.line < end:
      row = next(rows)
      if not row.sound:
        raise messages.InputError(
          f"{self.source}: line {self.line} opens a quote that is not closed at the "
          'end of a cell. Put the cell in quotes, and write each " within it as "".'
        )
      if len(row.lines) > 1:
        self._check_swallowed(row)
      yield row.cells
      self.line += len(row.lines)

  def _check_swallowed(self, row: dialects.Row) -> None:
    """Makes sure that a stray quote has not swallowed the rows below it."""
    bare = (line.replace('"', "") for line in row.lines if line.strip())
    widths = {len(each.cells) for each in self.dialect.split(bare)}
    width, height = len(row.cells), len(row.lines)
    if widths == {width} and width > 1 and width * height > 4:
      doubt = (
        f"{self.source}: lines {self.line} to {self.line + height - 1} look like rows "
        "of their own, but quotes join them into one."
      )
      if width * height >= _SURELY_SWALLOWED_CELLS:
        raise messages.InputError(f'{doubt} Write a " within a quoted cell as "".')
      if not self.doubted:
        warnings.warn(doubt, stacklevel=2)
      self.doubted = True

  def _parse(self, block: list[str], width: int) -> pa.Table:
    if block and (table := _parse_plain(block, self.dialect, width)):
      self.line += len(block)
      return table
    kept = []
    for row in self.rows(block):
      if len(row) >= width and not "".join(row[width:]).strip():
        kept.append(tuple(row))  # Unlike lists, these drop out of garbage collection.
      elif "".join(row).strip():
        raise messages.InputError(
          f"{self.source}: line {self.line} ({messages.listed(row, 4)}) has "
          f"{len(row)} cells, but the table has {width} columns. Correct or remove it, "
          f"or check {messages.option('delimiter')}."
        )
    columns = [pa.array([row[i] for row in kept], pa.string()) for i in range(width)]
    return pa.table(columns, [str(i) for i in range(width)])

  def chunks(self, block: list[str], width: int) -> Iterator[pd.DataFrame]:
    """Yields the rows of `block`, and then those of the rest of the file."""
    lines = self.block_lines * max(width // _WIDE, 1)
    yield frames.from_arrow(self._parse(block, width))
    while block := list(itertools.islice(self.file, lines)):
      yield frames.from_arrow(self._parse(block, width))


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
    delimiter, line = delimiter or hint[1], line + 1
    del block[0]
  dialect = dialects.choose(block, delimiter, form.decimal)
  form = dataclasses.replace(form, delimiter=dialect.delimiter)
  top = list(dialect.split(block[: headers.SAMPLE_ROWS]))
  trimmed = [[cell.strip() for cell in row.cells] for row in top]
  names, header, start = headers.find_start(source, trimmed, form, expected)
  reader = _Reader(source, file, dialect, line, len(block))
  above = sum(len(row.lines) for row in top[:start])
  list(reader.rows(block[:above]))  # Counts those lines, and checks them.
  del block[:above]
  chunks = frames.without_header(source, reader.chunks(block, len(names)), header)
  return frames.Table(names, chunks, bool(header), dialect.delimiter)
