"""CSV and its kin, which Arrow parses in blocks of whole lines."""

import dataclasses
import itertools
import re
import warnings
from collections.abc import Iterator, Sequence

import pandas as pd
import pyarrow as pa
from pyarrow import csv

from aosr import messages
from aosr.readers import frames, headers

BLOCK_CHARACTERS = 2**23
_WIDE = 2000  # Past this many columns, blocks grow, since each costs time per column.
_SURELY_SWALLOWED_CELLS = 20
_VOTING_CHARACTERS = 2**18
_STAND_IN = "\x1f"


@dataclasses.dataclass(frozen=True)
class _Dialect:
  """A delimiter, and whether the spaces after it are padding."""

  delimiter: str
  padded: bool = True

  @property
  def byte(self) -> str:
    """The delimiter for Arrow, which takes only one byte."""
    is_byte = len(self.delimiter.encode()) == 1 and self.delimiter != headers.SPACES
    return self.delimiter if is_byte else _STAND_IN

  def text(self, lines: list[str]) -> str:
    """Returns the lines, and a blank one that only an open quote would swallow."""
    text = "".join(lines)
    text += "\r\n" if text[-1:] in "\r\n" else "\r\n\r\n"
    if self.byte == self.delimiter and not self.padded:
      return text
    between, before = re.escape(self.delimiter) + " *", re.escape(self.delimiter[-1])
    if self.delimiter == headers.SPACES:
      between, before = "[ \t]+", "\t"
      text = re.sub(r"(?<![^\r\n])[ \t]+|(?<![ \t])[ \t]++(?=[\r\n])", "", text)
    parts = re.split(f'("(?<![^\r\n {before}]")(?:[^"]+|"")*+"?)', text)
    byte = self.byte.replace("\\", r"\\")
    parts[::2] = [re.sub(between, byte, unquoted) for unquoted in parts[::2]]
    return "".join(parts)

  def parse(self, text: str, width: int) -> tuple[pa.Table, list[csv.InvalidRow]]:
    """Returns the rows that have `width` cells, and the others."""
    data, names, uneven = text.encode(), [str(i) for i in range(width)], []

    def set_aside(row: csv.InvalidRow) -> str:
      uneven.append(row)
      return "skip"

    table = csv.read_csv(
      pa.BufferReader(data),
      csv.ReadOptions(use_threads=False, block_size=len(data), column_names=names),
      csv.ParseOptions(
        delimiter=self.byte, ignore_empty_lines=False, invalid_row_handler=set_aside
      ),
      csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    return table, uneven

  def split(self, lines: list[str], width: int = 1) -> list[Sequence[str]]:
    """Returns rows of any width, except a last one whose quote is still open."""
    table, uneven = self.parse(self.text(lines), width)
    even = zip(*table.to_pydict().values(), strict=True)
    # With delimiters and line ends swapped, the other rows' cells form one column.
    swap = str.maketrans(f"{self.byte}\n", f"\n{self.byte}")
    swapped = "".join(f"{row.text.translate(swap)}\n" for row in uneven)
    column = self.parse(f"{swapped}\n", 1)[0][0].to_pylist()
    cells = (cell.translate(swap) for cell in column)
    found = {r.number: list(itertools.islice(cells, r.actual_columns)) for r in uneven}
    return [found.get(n) or next(even) for n in range(1, len(table) + len(uneven))]


def _height(row: Sequence[str]) -> int:
  return 1 + len(re.findall(r"\r\n?|\n", " ".join(row)))


@dataclasses.dataclass
class _Reader:
  """Turns blocks of a file's lines into rows, and counts the lines for its messages."""

  source: str
  dialect: _Dialect
  line: int
  doubted: bool = False

  def open_quote(self) -> messages.InputError:
    return messages.InputError(
      f"{self.source}: line {self.line} opens a quote that is not closed at the end of "
      'a cell. Put the cell in quotes, and write each " within it as "".'
    )

  def _check_quotes(self, lines: list[str], row: Sequence[str]) -> None:
    """Makes sure that a row of several lines is not the work of a stray quote."""
    text = self.dialect.text(lines)
    tall = (cell.replace('"', '""') for cell in row if _height([cell]) > 1)
    if not all(f'"{cell}"' in text for cell in tall):
      raise self.open_quote()
    widths = {line.count(self.dialect.byte) + 1 for line in text.splitlines() if line}
    if widths == {len(row)} != {1} and len(row) * len(lines) > 4:
      doubt = (
        f"{self.source}: lines {self.line} to {self.line + len(lines) - 1} look like "
        "rows of their own, but quotes join them into one."
      )
      if len(row) * len(lines) >= _SURELY_SWALLOWED_CELLS:
        raise messages.InputError(f'{doubt} Write a " within a quoted cell as "".')
      if not self.doubted:
        warnings.warn(doubt, stacklevel=2)
      self.doubted = True

  def rows(self, block: list[str], width: int) -> Iterator[Sequence[str]]:
    """Yields the rows that end within `block`."""
    first = self.line
    for row in self.dialect.split(block, width):
      start, height = self.line - first, _height(row)
      if height > 1:
        self._check_quotes(block[start : start + height], row)
      if width == 1 or not block[start].isspace() or self.dialect.byte in block[start]:
        yield row
      self.line += height

  def _table(self, block: list[str], width: int) -> pa.Table:
    table, _ = self.dialect.parse(self.dialect.text(block), width)
    if len(table) == len(block) + 1 and not any(map(str.isspace, block)):
      self.line += len(block)
      return table[:-1]
    kept = []
    for row in self.rows(block, width):
      if len(row) >= width and not "".join(row[width:]).strip():
        kept.append(row)
      elif "".join(row).strip():
        raise messages.InputError(
          f"{self.source}: line {self.line} ({messages.listed(row, 4)}) has "
          f"{len(row)} cells, but the table has {width} columns. Correct or remove it, "
          f"or check {messages.option('delimiter')}."
        )
    columns = [pa.array([row[i] for row in kept], pa.string()) for i in range(width)]
    return pa.table(columns, table.column_names)

  def chunks(
    self, block: list[str], file: Iterator[str], width: int, size: int
  ) -> Iterator[pd.DataFrame]:
    """Yields the rows of `block`, and then of the file, `size` lines at a time."""
    while True:
      first = self.line
      yield frames.from_arrow(self._table(block, width))
      unfinished = block[self.line - first :]
      block = unfinished + list(itertools.islice(file, max(size, len(unfinished))))
      if len(block) == len(unfinished):
        break
    if unfinished:
      raise self.open_quote()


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
  sample = block[: headers.SAMPLE_ROWS]
  longest = max(map(len, sample), default=1) or 1
  voters = min(max(_VOTING_CHARACTERS // longest, 10), 200)
  judged = [each for each in sample[:voters] if each.strip()]
  delimiter = delimiter or headers.find_delimiter(
    source, judged, lambda each: _Dialect(each).split(judged), form.decimal
  )
  last = judged[-1] if judged else ""
  is_padded = last.count(delimiter) == last.count(f"{delimiter} ") > 0
  dialect = _Dialect(delimiter, is_padded or f'{delimiter} "' in "".join(block))
  reader, top = _Reader(source, dialect, line), dialect.split(sample)
  if judged and not top:
    raise reader.open_quote()
  form = dataclasses.replace(form, delimiter=delimiter)
  names, header, start = headers.find_start(source, top, form, expected)
  above = sum(map(_height, top[:start]))
  list(reader.rows(block[:above], 1))  # Counts those lines, and checks them.
  size = len(block) * max(len(names) // _WIDE, 1)
  chunks = reader.chunks(block[above:], file, len(names), size)
  rows = frames.without_header(source, chunks, header)
  return frames.Table(names, rows, bool(header), delimiter)
