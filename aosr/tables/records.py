"""Tables whose cells have types of their own: JSON records, and workbooks."""

import datetime
import itertools
import json
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any

import pandas as pd

from aosr.notices import messages
from aosr.tables import frames, headers, spelling

CHUNK_ROWS = 20_000
Record = dict[str, Any]


def _flat(record: Record, prefix: str = "") -> Record:
  """Names the fields of a nested object `outer.inner`."""
  flat: Record = {}
  for name, value in record.items():
    nested = isinstance(value, dict)
    flat |= _flat(value, f"{prefix}{name}.") if nested else {prefix + name: value}
  return flat


def _records(source: str, lines: Iterable[str], whole: bool) -> Iterator[Record]:
  for number, text in enumerate(["".join(lines)] if whole else lines):
    try:
      found = json.loads(text) if text.strip() else []
    except json.JSONDecodeError as error:
      line = error.lineno if whole else number + 1
      raise messages.InputError(
        f"{source}: line {line} is not valid JSON ({error.msg}). Write one object on "
        "each line, or one list of objects."
      ) from None
    for record in found if isinstance(found, list) else [found]:
      if not isinstance(record, dict):
        raise messages.InputError(f"{source}: {str(record)[:40]} is not a JSON object.")
      yield _flat(record)


def read_json(source: str, lines: Iterable[str], whole: bool) -> frames.Table:
  """Opens JSON Lines or, if `whole`, a list of objects. An absent field is a gap."""
  records = _records(source, lines, whole)
  first = list(itertools.islice(records, CHUNK_ROWS))
  fields = dict.fromkeys(itertools.chain.from_iterable(first))
  if not fields:
    raise messages.InputError(f"{source} is empty.")

  def chunks(batch: list[Record]) -> Iterator[pd.DataFrame]:
    while batch:
      if late := set(itertools.chain.from_iterable(batch)) - set(fields):
        warnings.warn(
          f"{source}: left out {messages.listed(sorted(late), 5)}, which none of the "
          f"first {CHUNK_ROWS:,} records has.",
          stacklevel=2,
        )
      yield frames.from_values(
        [record.get(name) for record in batch] for name in fields
      )
      batch = list(itertools.islice(records, CHUNK_ROWS))

  return frames.Table(frames.column_names(fields), chunks(first))


def _cell(value: Any) -> Any:
  """Undoes a workbook's storing all numbers as floats, and gaps as empty text."""
  if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
    return int(value)
  if isinstance(value, datetime.date | datetime.time):
    return value.isoformat()
  return None if isinstance(value, str) and not value.strip() else value


def _sheet(source: str, file: IO[bytes], name: str | None) -> list[list[Any]]:
  import python_calamine as calamine  # Only workbooks need it.

  try:
    book = calamine.CalamineWorkbook.from_filelike(file)  # type: ignore[arg-type]
    shown = [
      sheet.name
      for sheet in book.sheets_metadata
      if sheet.visible == calamine.SheetVisibleEnum.Visible
      and sheet.typ == calamine.SheetTypeEnum.WorkSheet
    ]
    if name is not None and name not in book.sheet_names:
      raise messages.InputError(
        f"{source} has no sheet {name!r}; it has {messages.listed(shown)}."
      )
    filled = (each for each in shown if book.get_sheet_by_name(each).height)
    chosen = name or next(filled, book.sheet_names[0])
    if name is None and next(filled, None):
      warnings.warn(
        f"Read the sheet {chosen!r} of {source}, which has {messages.listed(shown)}. "
        f"Choose another with {messages.option('sheet')}.",
        stacklevel=2,
      )
    return book.get_sheet_by_name(chosen).to_python(skip_empty_area=False)
  except calamine.CalamineError as error:
    raise messages.InputError(
      f"{source} is not a workbook that can be read ({error})."
    ) from error


def read_workbook(
  source: str, file: IO[bytes], form: frames.Format, expected: Sequence[str]
) -> frames.Table:
  """Opens a sheet of an Excel or OpenDocument workbook."""
  sheet = _sheet(source, file, form.sheet)[form.skip_rows :]
  rows = [
    row for row in ([*map(_cell, r)] for r in sheet) if row.count(None) < len(row)
  ]
  if rows:
    margin = min(next(i for i, c in enumerate(row) if c is not None) for row in rows)
    rows = [row[margin:] for row in rows] if margin else rows
  typed = [[*map(spelling.text, row)] for row in rows[: headers.SAMPLE_ROWS]]
  start = headers.find_start(source, typed, form, expected)
  body = rows[start.row :]
  frame = frames.from_values([row[i] for row in body] for i in range(len(start.names)))
  return frames.Table(start.names, iter([frame]), start.named)
