"""How the lines of a text table split into cells."""

import dataclasses
import functools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from aosr.readers import headers

SPACES = " "
_SEPARATORS = "\t;|,"  # The comma loses a full tie, since decimal commas line up too.
_JUDGED_LINES = 200
_DECIMAL = re.compile(r"\s*[+-]?[\d.]+(,\d+)?\s*")
# A cell's opening quote, quoted text, closing quote, and other text.
_Piece = tuple[str, str, str, str]


def _is_open(pieces: list[_Piece]) -> bool:
  opened, _, closed, _ = pieces[-1]
  return opened != closed


class Row(NamedTuple):
  """A row's cells; its lines; and whether each quote closes at the end of its cell."""

  cells: list[str]
  lines: list[str]
  sound: bool = True


@dataclasses.dataclass(frozen=True)
class Dialect:
  """A separator, and whether the spaces after it are padding.

  The csv module would refuse long cells, unless its limit were raised for everyone.
  """

  delimiter: str
  padded: bool = True

  @functools.cached_property
  def _between(self) -> re.Pattern[str]:
    plain = re.escape(self.delimiter) + " *" * self.padded
    return re.compile("[ \t]+" if self.delimiter == SPACES else plain)

  def _bare(self, line: str) -> str:
    if self.delimiter == SPACES:
      return line.strip(" \t\r\n")
    return line.rstrip("\r\n").lstrip(" " * self.padded)

  def _pieces(self, text: str) -> list[_Piece]:
    between = self._between.pattern
    cell = f'(?s){between}(?:(")((?:[^"]+|"")*+)("?))?(.*?)(?={between}|\\Z)'
    return re.findall(cell, self.delimiter + self._bare(text))

  def split(self, lines: Iterable[str]) -> Iterator[Row]:
    """Yields the rows, and reads no line before it is needed."""
    lines = iter(lines)
    for line in lines:
      if '"' not in line:
        yield Row(self._between.split(self._bare(line)), [line])
        continue
      taken, pieces = [line], self._pieces(line)
      while _is_open(pieces) and (more := next(lines, "")):
        taken.append(more)
        pieces = self._pieces(f'"{more}')
      if len(taken) > 1:
        pieces = self._pieces("".join(taken))
      cells = [quoted.replace('""', '"') + rest for _, quoted, _, rest in pieces]
      trailed = len(taken) > 1 and any(closed and rest for _, _, closed, rest in pieces)
      yield Row(cells, taken, not trailed and not _is_open(pieces))


def _rows(lines: list[str], delimiter: str) -> list[list[str]]:
  rows = Dialect(delimiter).split(lines)
  return [row.cells for row in rows if "".join(row.cells).strip()]


def _evenness(rows: list[list[str]]) -> float:
  """Returns the share of rows that have the usual width, or 0 for one column."""
  width = headers.usual_width(rows)
  return sum(len(row) == width for row in rows) / len(rows) if width > 1 else 0


def _numbers(rows: list[list[str]]) -> int:
  return sum(headers.is_number(cell.strip()) for row in rows for cell in row)


def _is_aligned(lines: list[str], with_commas: float) -> bool:
  """Says whether spaces are the separator, and not merely those of prose or a unit."""
  rows = _rows(lines, SPACES)
  evenness = _evenness(rows)
  if evenness < max(with_commas, 0.5) or _numbers(rows) < len(rows) / 2:
    return False
  if len(rows[0]) == 1 and _numbers(rows[1:2]):  # Such as "mass" over "72 kg".
    return False
  tied = evenness == with_commas
  doubtful = (cell for row in rows for cell in row if tied or "," in cell)
  return not with_commas or all(map(_DECIMAL.fullmatch, doubtful))


def _delimiter(lines: list[str], decimal: str | None) -> str:
  rows = {each: _rows(lines, each) for each in _SEPARATORS}
  scores = {each: _evenness(found) for each, found in rows.items()}
  # A tab is seldom within a cell. Other ties go to the one that frees more numbers.
  ranks = {each: (scores[each], each == "\t", _numbers(rows[each])) for each in rows}
  best = max(ranks, key=ranks.__getitem__) if any(scores.values()) else ","
  if best != "," or not lines:
    return best
  if _is_aligned(lines, scores[","]):
    return SPACES
  # One column of numbers with decimal commas has none in its header.
  decimals = scores[","] and all(map(_DECIMAL.fullmatch, lines[1:]))
  headless = decimal == "," and _DECIMAL.fullmatch(lines[0])
  return "|" if decimals and (headless or "," not in lines[0]) else ","


def choose(lines: list[str], delimiter: str | None, decimal: str | None) -> Dialect:
  """Returns the dialect that splits a file's first lines most evenly, unless told."""
  judged = [line for line in lines[:_JUDGED_LINES] if line.strip()]
  delimiter = delimiter or _delimiter(judged, decimal)
  last = judged[-1] if judged else ""
  always = last.count(delimiter) == last.count(f"{delimiter} ") > 0
  before_quotes = f'{delimiter} "' in "".join(lines)
  return Dialect(delimiter, delimiter == SPACES or always or before_quotes)
