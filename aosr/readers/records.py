"""Tables whose cells have types of their own: JSON records, and workbooks."""

import itertools
import json
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any

import pandas as pd

from aosr import messages
from aosr.inputs import spelling
from aosr.readers import frames, headers

CHUNK_ROWS = 20_000
_EXACT_DIGITS = 15


def _typed(column: pd.Series) -> pd.Series:
  """Turns a column that holds any text into text."""
  if isinstance(column.dtype, pd.StringDtype):  # pandas 3 infers it, with NaN for gaps.
    column = column.astype(object)
  if column.dtype != object or any(isinstance(cell, list) for cell in column):
    return column
  filled = column.mask(column == "").infer_objects()
  if filled.dtype.kind in "biuf" or pd.api.types.infer_dtype(filled) == "boolean":
    return filled
  return column.map(spelling.untrimmed).astype(frames.TEXT)


def _integer(digits: str) -> int | str:
  """Keeps a long id as text, since a gap would turn its column into floats."""
  return int(digits) if len(digits) <= _EXACT_DIGITS else digits


def _records(source: str, lines: Iterable[str], whole: bool) -> Iterator[dict]:
  decoder = json.JSONDecoder(parse_int=_integer)
  for number, text in enumerate(["".join(lines)] if whole else lines):
    try:
      found = decoder.decode(text) if text.strip() else []
    except json.JSONDecodeError as error:
      line = error.lineno if whole else number + 1
      raise messages.InputError(
        f"{source}: line {line} is not valid JSON ({error.msg}). Write one object on "
        "each line, or one list of objects."
      ) from None
    for record in found if isinstance(found, list) else [found]:
      if not isinstance(record, dict):
        raise messages.InputError(f"{source}: {str(record)[:40]} is not a JSON object.")
      yield record


def read_json(source: str, lines: Iterable[str], whole: bool) -> frames.Table:
  """Opens JSON Lines or, if `whole`, a list of objects. An absent field is a gap."""
  records = _records(source, lines, whole)
  batches = iter(lambda: list(itertools.islice(records, CHUNK_ROWS)), [])
  first = pd.json_normalize(next(batches, []))
  if first.empty:
    raise messages.InputError(f"{source} is empty.")

  def chunk(frame: pd.DataFrame) -> pd.DataFrame:
    if len(late := frame.columns.difference(first.columns)):
      warnings.warn(
        f"{source}: left out {messages.listed(late, 5)}, which none of the first "
        f"{CHUNK_ROWS:,} records has.",
        stacklevel=2,
      )
    return frame.reindex(columns=first.columns).apply(_typed)

  chunks = map(chunk, itertools.chain([first], map(pd.json_normalize, batches)))
  return frames.Table(frames.column_names(first.columns), chunks)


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
  sheet = pd.DataFrame(_sheet(source, file, form.sheet)[form.skip_rows :], dtype=object)
  sheet = sheet.loc[:, sheet.ne("").any().cummax()]  # Without the left margin.
  top = sheet[: headers.SAMPLE_ROWS].map(spelling.text).to_numpy().tolist()
  names, header, start = headers.find_start(source, top, form, expected)
  body = frames.without_header(source, [sheet.iloc[start:, : len(names)]], header)
  return frames.Table(names, (rows.apply(_typed) for rows in body), bool(header))
