"""Opening a table, whatever its format, as chunks of DataFrames."""

import bz2
import contextlib
import gzip
import io
import itertools
import lzma
import pathlib
import re
import sys
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa

from aosr import messages
from aosr.inputs import columns, spelling
from aosr.readers import delimited, frames, numerals, numpy_files, records

STANDARD_INPUT = "-"
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_FEATHER = (".feather", ".arrow", ".ipc")
_JSON = (".json", ".jsonl", ".ndjson")
_TEXT = (".csv", ".tsv", ".tab", ".txt", ".data", ".dat")
_SUFFIXES = _TEXT + _JSON + _WORKBOOKS + _FEATHER + records.PARQUET_SUFFIXES
_UNPACKERS: dict[str, Callable[[Any], Any]] = {
  ".gz": gzip.open,
  ".bz2": bz2.open,
  ".xz": lzma.open,
  ".zst": lambda file: io.BufferedReader(pa.CompressedInputStream(file, "zstd")),
}
# Text that would split into cells and mean nothing, by how it begins.
_UNREAD = {
  "an ARFF file": r"(?i)(\s*%.*\n)*\s*@relation\s",
  "a libsvm file": r"[-+\d.,]+( qid:\d+)?( +\d+:[-+\d.e]+){2,} *(#.*)?\r?\n",
  "an HTML or XML file": r"(?i)\s*<(\?xml|!doctype|html|table)",
}
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?", re.IGNORECASE)
_DAMAGED = pa.ArrowException, EOFError, zipfile.BadZipFile, zlib.error, lzma.LZMAError
# A file that was joined to another keeps its byte-order mark, and so its quotes.
_AROUND = ' \t\xa0\ufeff"'


def _members(archive: zipfile.ZipFile) -> list[str]:
  """Returns the tables in a zip file, or its only file."""
  names = [n for n in archive.namelist() if not re.search(r"(^|/)(\.|__MACOSX|$)", n)]
  tables = [name for name in names if name.lower().endswith(_SUFFIXES)]
  return [name for name in tables if "readme" not in name.lower()] or names


def _unpacked(
  path: pathlib.Path, stack: contextlib.ExitStack
) -> tuple[IO[bytes], pathlib.PurePath]:
  """Returns a file's bytes, and its name without the suffix of its packing."""
  if str(path) == STANDARD_INPUT:
    return sys.stdin.buffer, path
  file: IO[bytes] = stack.enter_context(path.open("rb"))
  name, suffix = pathlib.PurePath(path), path.suffix.lower()
  if suffix in _UNPACKERS:
    return stack.enter_context(_UNPACKERS[suffix](file)), name.with_suffix("")
  if suffix == ".zip" or (suffix in _WORKBOOKS and zipfile.is_zipfile(path)):
    archive = stack.enter_context(zipfile.ZipFile(file))
    numpy_files.check_unpacked(path, sum(info.file_size for info in archive.infolist()))
    file.seek(0)
  if suffix != ".zip":
    return file, name
  if len(members := _members(archive)) != 1:
    raise messages.InputError(
      f"{path} must hold images or one table, but holds "
      f"{messages.listed(members, 5) or 'nothing'}. Unpack it, and name one file."
    )
  if archive.getinfo(members[0]).flag_bits & 1:
    raise messages.InputError(f"{path} needs a password. Unpack it first.")
  return stack.enter_context(archive.open(members[0])), pathlib.PurePath(members[0])


def _open_text(
  source: str, file: io.TextIOWrapper, form: frames.Format, expected: Sequence[str]
) -> frames.Table:
  list(itertools.islice(file, form.skip_rows))
  block = file.readlines(delimited.BLOCK_CHARACTERS)
  block[:1] = [line.removeprefix("\ufeff") for line in block[:1]]
  head = "".join(block[:500])[:100_000]
  if "\0" in head[:4] or head.count("\0") > len(head) / 3:
    raise UnicodeError("It is full of zero bytes.")
  for kind, pattern in _UNREAD.items():
    if re.match(pattern, head):
      raise messages.InputError(
        f"{source} is {kind}, which aosr does not read. Save it as CSV or Parquet."
      )
  if re.match(r'\s*(\[\s*)?\{\s*["}]', head) or source.lower().endswith(_JSON):
    whole = head.lstrip().startswith("[")
    return records.read_json(source, itertools.chain(block, file), whole)
  if head.startswith("#separator"):
    return records.read_zeek(source, block, file)
  return delimited.read(source, block, file, form, expected)


def _open(
  path: pathlib.Path,
  form: frames.Format,
  expected: Sequence[str],
  stack: contextlib.ExitStack,
) -> frames.Table:
  if path.is_dir():
    return records.read_folder(path)
  file, name = _unpacked(path, stack)
  suffix = name.suffix.lower()
  if suffix in _WORKBOOKS:
    return records.read_workbook(str(path), file, form, expected)
  if suffix in _FEATHER:
    return records.read_feather(file)
  if suffix in records.PARQUET_SUFFIXES:
    return records.read_parquet(file)
  text = io.TextIOWrapper(file, form.encoding, newline="")  # type: ignore[type-var]
  stack.callback(text.detach)  # Standard input is not ours to close.
  return _open_text(called(path), text, form, expected)


def called(path: pathlib.Path) -> str:
  """Returns what messages call a source."""
  return "standard input" if str(path) == STANDARD_INPUT else str(path)


def _matching(chunk: pd.DataFrame, row: frames.Row) -> np.ndarray:
  """Marks the rows whose cells are those of `row`."""
  same = np.ones(len(chunk), bool)
  for (_, column), cell in zip(chunk.items(), row, strict=True):
    if column.dtype.kind in "biuf":
      same &= column.isna().to_numpy() & (cell == "")
    else:
      own = (
        column[same] if column.dtype == frames.TEXT else columns.as_text(column[same])
      )
      same[same] = own.fillna("").str.strip(_AROUND).eq(cell).to_numpy(bool)
    if not same.any():
      break
  return same


def _data_rows(
  source: str, table: frames.Table, every_row: bool
) -> Iterator[pd.DataFrame]:
  """Numbers the rows from 1, and leaves out repeats of the header and empty rows."""
  header, blank = table.header, [""] * len(table.names)
  is_telling = len(header) > 1 and None in map(spelling.number, header)
  nothing = pd.DataFrame(columns=range(len(blank)), dtype=frames.TEXT)
  rows = repeats = kept = 0
  held, last = nothing, list[Any]()
  for chunk in itertools.chain([next(table.chunks, nothing)], table.chunks):
    if is_telling and (same := _matching(chunk, header)).any():
      chunk, repeats = chunk[~same], repeats + same.sum()
    chunk.columns, chunk.index = table.names, range(rows + 1, rows + 1 + len(chunk))
    rows += len(chunk)
    chunk = pd.concat([held, chunk]) if len(held) else chunk
    empty = _matching(chunk, blank)
    if every_row:  # The empty rows at its end wait until a value follows them.
      empty = np.logical_and.accumulate(empty[::-1])[::-1]
      held = chunk[empty]
    chunk = chunk[~empty] if empty.any() else chunk
    kept += len(chunk)
    last = chunk.iloc[-1, :3].tolist() if len(chunk) else last
    yield chunk
  skipped = {"that repeat the header": repeats, "with no value at all": rows - kept}
  for why in filter(skipped.get, skipped):
    warnings.warn(f"Skipped {skipped[why]:,} row(s) of {source} {why}.", stacklevel=2)
  for total in filter(_TOTAL.fullmatch, map(spelling.text, last)):
    warnings.warn(
      f"The last row of {source} says {total!r}, but is read as data. If it holds "
      "totals, remove it.",
      stacklevel=2,
    )


@contextlib.contextmanager
def open_table(
  path: pathlib.Path,
  form: frames.Format,
  expected: Sequence[str] = (),
  every_row: bool = False,
) -> Iterator[frames.Table]:
  """Opens a table. A first row that holds all the `expected` names is its header.

  It has at least one chunk. Rows with no value are left out; with `every_row`, only
  those at the end are.
  """
  source = called(path)
  try:
    with contextlib.ExitStack() as stack:
      table = _open(path, form, expected, stack)
      yield table.replace(chunks=_data_rows(source, table, every_row))
  except UnicodeError as error:
    likely = [name for name in ("cp1252", "utf-16", "utf-8") if name != form.encoding]
    first, second = (messages.option("encoding", name) for name in likely[:2])
    raise messages.InputError(
      f"{source} is not text in {form.encoding}. If it is a text table, name its "
      f"encoding, such as {first} or {second}."
    ) from error
  except (*_DAMAGED, OSError) as error:
    if isinstance(error, MemoryError) or getattr(error, "errno", None):
      raise
    cause = " ".join(str(error).split())[:300].rstrip(".")
    raise messages.InputError(f"Cannot read {source}: {cause}.") from error


def read_names(path: pathlib.Path, encoding: str) -> list[str]:
  """Reads column names: one a line, or all on one line."""
  try:
    lines = path.read_text(encoding).removeprefix("\ufeff").splitlines()
  except UnicodeError:
    raise messages.InputError(f"{path} is not text in {encoding}.") from None
  lines = [line for line in lines if line.strip()]
  if len(lines) == 1:
    line = lines[0].strip()
    lines = re.split("[,;\t]", line) if re.search("[,;\t]", line) else line.split()
  return frames.column_names(line.strip(' \t,"') for line in lines)


def _as_numbers(name: str, column: pd.Series) -> pd.Series | np.ndarray:
  """Returns a column's numbers, if it holds nothing else."""
  if column.dtype == frames.TEXT and column.str.contains(":", regex=False).any():
    return column  # Only the fit can tell times of day from durations.
  if columns.has_lists(column):
    return column
  values, stray = columns.parse_numbers(column, flags=column.dtype == object)
  if 0 < stray.sum() < np.isfinite(values).sum():
    warnings.warn(
      f"{columns.where(column, name, stray)} is no number, so its column stays text.",
      stacklevel=3,
    )
  return column if stray.any() else values


def read_table(
  path: str | pathlib.Path,
  *,
  text: Sequence[str] = (),
  delimiter: str | None = None,
  decimal: str | None = None,
  header: bool | None = None,
  skip_rows: int = 0,
  encoding: str = "utf-8",
  sheet: str | None = None,
) -> pd.DataFrame:
  """Reads a text table, workbook, JSON Lines or Parquet into a DataFrame for `fit`.

  Args:
    path: The file, a folder of Parquet parts, or "-" for standard input.
    text: Columns to keep as typed, such as the label and ids. Any other whose cells are
      all numbers or empty becomes numeric.
    delimiter: The separator, if it is not found by itself. " " is any run of spaces.
    decimal: "." or ",", if the numbers could be read either way.
    header: Whether the first row names the columns, if that is unclear.
    skip_rows: Lines to ignore at the top, if a title is not recognised.
    encoding: The name of any Python codec.
    sheet: The name of a workbook's sheet. By default the first that is not empty.
  """
  form = frames.Format(delimiter, decimal, header, skip_rows, encoding, sheet)
  text = [text] if isinstance(text, str) else list(text)
  with open_table(pathlib.Path(path), form, text) as table:
    kept = {spelling.find_column(name, table.names, "text"): name for name in text}
    columns.check_width(len(table.names) - len(text))
    frame = pd.concat(table.chunks)
  numbers = numerals.Reader(decimal, table.delimiter, {})
  rest = numbers.plain(frame.drop(columns=list(kept)))
  typed = {
    kept.get(name, name): frame[name] if name in kept else _as_numbers(name, rest[name])
    for name in table.names
  }
  return pd.DataFrame(typed, frame.index)
