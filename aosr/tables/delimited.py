"""CSV and its kin: cells between separators, or between runs of spaces.

The csv module decides what a file says. Arrow's parser, which is several times faster,
takes the blocks of lines in which each line is one whole row.
"""

import csv
import dataclasses
import itertools
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import TextIO

import pandas as pd
import pyarrow as pa
from pyarrow import compute as pc
from pyarrow import csv as arrow_csv

from aosr.notices import messages
from aosr.tables import dialects, frames, headers

BLOCK_CHARACTERS = 2**23
_WIDE = 2000  # Past this many columns, blocks grow, since each costs time per column.
_MAX_CELL_CHARACTERS = 2**24
_SURELY_SWALLOWED_CELLS = 20


def _parse_plain(
  block: list[str], dialect: dialects.Dialect, width: int
) -> pa.Table | None:
  """Returns a block's cells, or None unless each line is a whole row with some text."""
  delimiter = dialect.delimiter
  if len(delimiter.encode()) > 1 or delimiter == dialects.SPACES:
    return None
  # An unclosed quote would swallow the extra empty line, and so show in the count.
  text = "".join([*block[:-1], block[-1].rstrip("\r\n"), "\n\n"]).encode()
  if dialect.padded and b' "' in text:
    return None
  spare = (
    block[0].count(delimiter) == width and block[0].rstrip("\r\n")[-1] == delimiter
  )
  names = [str(i) for i in range(width + spare)]
  try:
    table = arrow_csv.read_csv(
      pa.BufferReader(text),
      arrow_csv.ReadOptions(
        column_names=names, block_size=len(text), use_threads=False
      ),
      arrow_csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False),
      arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
  except pa.ArrowInvalid:
    return None
  if len(table) != len(block) + 1:
    return None
  table = blank = table.slice(0, len(block))
  if spare and pc.any(pc.not_equal(table[width], "")).as_py():
    return None
  for name in names:  # Most rows are ruled out by their first cell.
    blank = blank.filter(pc.equal(pc.utf8_trim_whitespace(blank[name]), ""))
    if not len(blank):
      padding = " " if dialect.padded else ""
      columns = table.columns[:width]
      trimmed = [pc.ascii_ltrim(c, padding) for c in columns] if padding else columns
      return pa.table(trimmed, names[:width])
  return None


class _Reader:
  """Turns blocks of a file's lines into rows, and counts the lines for its messages."""

  def __init__(self, source: str, file: TextIO, dialect: dialects.Dialect, line: int):
    self._source, self._file, self._dialect, self._line = source, file, dialect, line
    self._empty_rows, self._doubted = 0, False

  def _rows(self, block: list[str]) -> Iterator[list[str]]:
    """Yields the rows that start in `block`. The last may go on into the file."""
    end = self._line + len(block)
    rows = self._dialect.split(itertools.chain(block, self._file))
    try:
      while self._line < end:
        row, lines = next(rows)
        if len(lines) > 1 or (row and row[-1].endswith(("\n", "\r"))):
          self._check_quotes(row, lines)
        yield row
        self._line += len(lines)
    except csv.Error:
      raise messages.InputError(
        f"{self._source}: line {self._line} opens a quote that is not closed at the "
        'end of a cell. Put the cell in quotes, and write each " within it as "".'
      ) from None

  def _check_quotes(self, row: list[str], lines: list[str]) -> None:
    """Makes sure that a stray quote has not swallowed the rows below it."""
    list(self._dialect.split(lines, strict=True))
    bare = (line.replace('"', "") for line in lines)
    widths = {len(cells) for cells, _ in self._dialect.split(bare) if cells}
    if widths == {len(row)} and len(row) > 1 and len(row) * len(lines) > 4:
      doubt = (
        f"{self._source}: lines {self._line} to {self._line + len(lines) - 1} look "
        "like rows of their own, but quotes join them into one."
      )
      if len(row) * len(lines) >= _SURELY_SWALLOWED_CELLS:
        raise messages.InputError(f'{doubt} Write a " within a quoted cell as "".')
      if not self._doubted:
        warnings.warn(doubt, stacklevel=2)
      self._doubted = True

  def _parse(self, block: list[str], width: int) -> pa.Table:
    if (table := _parse_plain(block, self._dialect, width)) is not None:
      self._line += len(block)
      return table
    kept = []
    for row in self._rows(block):
      if dialects.is_blank(row):
        self._empty_rows += max(len(row), 1) >= width
      elif len(row) < width or not dialects.is_blank(row[width:]):
        raise messages.InputError(
          f"{self._source}: line {self._line} ({messages.listed(row, 4)}) has "
          f"{len(row)} cells, but the table has {width} columns. Correct or remove it, "
          f"or check {messages.option('delimiter')}."
        )
      else:
        kept.append(tuple(row))  # Unlike lists, these drop out of garbage collection.
    columns = [pa.array([row[i] for row in kept], pa.string()) for i in range(width)]
    return pa.table(columns, [str(i) for i in range(width)])

  def start(
    self, block: list[str], form: frames.Format, expected: Sequence[str]
  ) -> tuple[headers.Start, list[str]]:
    """Finds the table in the first block, and returns the lines of its rows."""
    rows, ends, done = [], [0], 0
    for row, lines in self._dialect.split(block[: headers.SAMPLE_ROWS]):
      done += len(lines)
      if not dialects.is_blank(row):
        rows.append([cell.strip() for cell in row])
        ends.append(done)
    start = headers.find_start(self._source, rows, form, expected)
    list(self._rows(block[: ends[start.row]]))  # Counts those lines, and checks them.
    return start, block[ends[start.row] :]

  def chunks(self, block: list[str], width: int) -> Iterator[pd.DataFrame]:
    """Yields the rows of `block`, and then those of the rest of the file."""
    size = BLOCK_CHARACTERS * max(width // _WIDE, 1)
    if not (block := block or self._file.readlines(size)):
      yield frames.from_values([[]] * width)
    while block:
      table = self._parse(block, width)
      block.clear()
      yield frames.from_arrow(table)
      block = self._file.readlines(size)
    if self._empty_rows:
      warnings.warn(
        f"Skipped {self._empty_rows:,} row(s) of {self._source} with no value at all.",
        stacklevel=2,
      )


def read(
  source: str,
  block: list[str],
  file: TextIO,
  form: frames.Format,
  expected: Sequence[str],
) -> frames.Table:
  """Opens a text table, given its first lines and the rest of its file."""
  csv.field_size_limit(max(csv.field_size_limit(), _MAX_CELL_CHARACTERS))
  delimiter, line = form.delimiter, form.skip_rows + 1
  if block and (hint := re.fullmatch(r'"?sep=(.)"?[\r\n]*', block[0])):  # For Excel.
    delimiter, line = delimiter or hint[1], line + 1
    del block[0]
  dialect = dialects.choose(block, delimiter, form.decimal)
  reader = _Reader(source, file, dialect, line)
  form = dataclasses.replace(form, delimiter=dialect.delimiter)
  start, rest = reader.start(block, form, expected)
  chunks = reader.chunks(rest, len(start.names))
  return frames.Table(start.names, chunks, start.named, dialect.delimiter)
