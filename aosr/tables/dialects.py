"""How the lines of a text table split into cells."""

import csv
import dataclasses
import re
from collections.abc import Iterable, Iterator, Sequence

from aosr.tables import headers

SPACES = " "
_SEPARATORS = "\t;|,"  # The comma loses a full tie, since decimal commas line up too.
_STAND_IN = "\x1f"  # For a separator of several characters, which csv does not take.
_JUDGED_LINES = 200
_DECIMAL = re.compile(r"\s*[+-]?[\d.]+(,\d+)?\s*")


@dataclasses.dataclass(frozen=True)
class Dialect:
  """A separator, and whether the spaces after it are padding."""

  delimiter: str
  padded: bool = True

  def split(
    self, lines: Iterable[str], strict: bool = False
  ) -> Iterator[tuple[list[str], list[str]]]:
    """Yields each row's cells and its lines, and reads no line before it is needed."""
    taken: list[str] = []
    long = len(self.delimiter) > 1

    def prepared() -> Iterator[str]:
      for line in lines:
        taken.append(line)
        if self.delimiter == SPACES:
          line = line.replace("\t", " ").strip(" \r\n")
        if not line.endswith(("\n", "\r")):
          line += "\n"  # It ends up in the last cell if a quote is left open.
        yield line.replace(self.delimiter, _STAND_IN) if long else line

    for row in csv.reader(
      prepared(),
      delimiter=_STAND_IN if long else self.delimiter,
      skipinitialspace=self.padded,
      strict=strict,
    ):
      yield [c.replace(_STAND_IN, self.delimiter) for c in row] if long else row, taken
      taken = []


def is_blank(row: Sequence[str]) -> bool:
  """Says whether no cell holds more than spaces."""
  return not any(map(str.strip, row))


def _rows(lines: list[str], delimiter: str) -> list[list[str]]:
  return [row for row, _ in Dialect(delimiter).split(lines) if not is_blank(row)]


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
  """Returns the dialect that gives the most rows the same number of cells.

  Args:
    lines: The file's first lines.
    delimiter: The separator, if the user has named it.
    decimal: The decimal mark, likewise.
  """
  judged = [line for line in lines[:_JUDGED_LINES] if line.strip()]
  delimiter = delimiter or _delimiter(judged, decimal)
  last = judged[-1] if judged else ""
  always = last.count(delimiter) == last.count(f"{delimiter} ") > 0
  before_quotes = f'{delimiter} "' in "".join(lines)
  return Dialect(delimiter, delimiter == SPACES or always or before_quotes)
