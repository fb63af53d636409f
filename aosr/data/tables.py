"""CSV, TSV and Parquet files, as chunks of DataFrames. DuckDB parses the text."""

import contextlib
import dataclasses
import glob
import itertools
import pathlib
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import duckdb
import pandas as pd
import pyarrow
from pyarrow import parquet

from aosr.data import cells
from aosr.inputs import columns
from aosr.notices import messages

_CHUNK_CELLS = 2**21
_MAX_TITLE_ROWS = 50
_SAMPLE_ROWS = 2000
_TEXT = {pyarrow.string(): pd.StringDtype("pyarrow")}
_DIALECT = {"header": False, "quote": '"', "escape": '"', "comment": ""}
_DIALECT |= {"strict_mode": False, "null_padding": True}


@dataclasses.dataclass(frozen=True)
class Format:
  """What the user says of a text file. None leaves it to be read from the file."""

  delimiter: str | None = None
  decimal: str | None = None
  header: bool | None = None
  skip_rows: int = 0
  encoding: str = "utf-8"


@dataclasses.dataclass(frozen=True, eq=False)
class Table:
  """An open table.

  Attributes:
    names: The columns. One without a name is `column_N`, with N its position from 0.
    named: Whether the file has a header.
    chunks: Its rows, at least one chunk of them, indexed from 1. Cells of text files
      are text, as typed.
  """

  names: list[str]
  named: bool
  chunks: Iterator[pd.DataFrame]


@contextlib.contextmanager
def _explained(path: pathlib.Path) -> Iterator[None]:
  try:
    yield
  except (duckdb.Error, pyarrow.ArrowException, OSError) as error:
    text = str(error)
    if re.search("unicode|utf-?8|encod", text.split("Possible")[0], re.IGNORECASE):
      cause = "it is not in the expected encoding. Pass --encoding=latin-1 or utf-16."
    elif "sniffing" in text:
      cause = "it is not a table that can be read. Check --delimiter and --encoding."
    else:
      cause = " ".join(text.split("Possible")[0].split())[:300]
    raise ValueError(f"Cannot read {path}: {cause}") from error


def _raw_chunks(path: pathlib.Path, form: Format) -> Iterator[pd.DataFrame]:
  """Yields every row as text, with one spare column, and NA where a row ends early."""
  config: Any = {"autoinstall_known_extensions": False, "memory_limit": "512MB"}
  with _explained(path), duckdb.connect(config=config) as database:
    database.execute("SET enable_progress_bar = false")
    name = glob.escape(str(path.resolve()))
    options = _DIALECT | {"encoding": form.encoding.lower()}
    options |= {"delim": form.delimiter} if form.delimiter else {}
    options |= {"skip": form.skip_rows} if form.skip_rows else {}

    def call(function: str, **more: Any) -> duckdb.DuckDBPyRelation:
      named = ", ".join(f"{key} = ${key}" for key in options | more)
      query = f"FROM {function}($path, {named})"
      return database.sql(query, params=options | more | {"path": name})

    dialect = call("sniff_csv", all_varchar=True, sample_size=_SAMPLE_ROWS)
    [(delimiter, width)] = dialect.select("Delimiter, len(Columns)").fetchall()
    columns.check_width(width - 1)
    rows = call(
      "read_csv",
      auto_detect=False,
      delim=delimiter,
      skip=form.skip_rows,  # The sniffer would drop rows without saying so.
      columns={f"c{i}": "VARCHAR" for i in range(width + 1)},
      nullstr="\x01",
      parallel=False,
      hive_partitioning=False,
    )
    for batch in rows.to_arrow_reader(max(_SAMPLE_ROWS, _CHUNK_CELLS // width)):
      yield _without_blank_rows(batch.to_pandas(types_mapper=_TEXT.get))


def _without_blank_rows(raw: pd.DataFrame) -> pd.DataFrame:
  blank = raw
  for name in raw:  # Most rows are ruled out by their first cell.
    blank = blank[blank[name].fillna("").str.strip() == ""]
    if blank.empty:
      return raw
  return raw.drop(blank.index)


def _find_start(
  raw: pd.DataFrame, header: bool | None, expected: Sequence[str]
) -> tuple[int, bool]:
  """Returns the position of the table's first row, and whether that row is a header."""
  top = raw.iloc[:_MAX_TITLE_ROWS].apply(lambda column: column.str.strip())
  filled = (top.fillna("") != "").sum(axis=1).to_numpy()
  whole = top.iloc[:, -1].notna().to_numpy()
  first = int((whole & (filled > filled.max() / 2)).argmax())
  if header is not False and cells.is_header(
    raw.iloc[first:_SAMPLE_ROWS], expected, header
  ):
    return first, True
  while first and whole[first - 1] and cells.has_number(top.iloc[first - 1]):
    first -= 1  # A row of data with many gaps.
  if header is not False and first and whole[first - 1]:
    return first - 1, True  # A header with mostly blank names.
  return first, bool(header)


def _checked(
  path: pathlib.Path, chunks: Iterator[pd.DataFrame], names: list[str], width: int
) -> Iterator[pd.DataFrame]:
  """Numbers the rows, and refuses any with too few or too many cells."""
  done = 0
  for raw in chunks:
    raw = raw.set_axis(range(done + 1, done + 1 + len(raw)))
    done += len(raw)
    bad = raw.iloc[:, width - 1].isna()
    for name in raw.columns[width:]:
      bad |= raw[name].fillna("").str.strip() != ""
    if bad.any():
      row = raw.loc[bad.idxmax()].dropna()
      raise ValueError(
        f"{path}: row {row.name} ({messages.listed(row, 4)}) has {len(row)} cells, but "
        f"the table has {width} columns. Correct or remove it, or check --delimiter."
      )
    yield raw.iloc[:, :width].set_axis(names, axis=1)


def _open_text(path: pathlib.Path, form: Format, expected: Sequence[str]) -> Table:
  chunks = _raw_chunks(path, form)
  raw = next((chunk for chunk in chunks if len(chunk)), None)
  if raw is None:
    raise ValueError(f"{path} is empty.")
  sample = raw.iloc[:_SAMPLE_ROWS]
  if form.delimiter is None and (overlooked := cells.overlooked_separator(sample)):
    return _open_text(path, dataclasses.replace(form, delimiter=overlooked), expected)
  width = int(sample.notna().sum(axis=1).mode().max())
  while width > 1 and (sample.iloc[:, width - 1].fillna("").str.strip() == "").all():
    width -= 1  # A separator at the end of each line.
  first, named = _find_start(raw.iloc[:_SAMPLE_ROWS, :width], form.header, expected)
  if first:
    skipped = messages.listed(raw.iloc[:first, 0], 3)
    warnings.warn(
      f"Skipped {first} row(s) above the table in {path}: {skipped}.", stacklevel=2
    )
  given = raw.iloc[first, :width].fillna("") if named else [""] * width
  names = [name.strip() or f"column_{i}" for i, name in enumerate(given)]
  columns.names_of(pd.DataFrame(columns=names))
  body = itertools.chain([raw.iloc[first + named :]], chunks)
  return Table(names, named, _checked(path, body, names, width))


def _open_parquet(path: pathlib.Path) -> Table:
  with _explained(path):
    file = parquet.ParquetFile(path)
  names = [n for n in file.schema_arrow.names if not n.startswith("__index_level_")]
  columns.check_width(len(names) - 1)

  def chunks() -> Iterator[pd.DataFrame]:
    done = 0
    with _explained(path):
      batches = file.iter_batches(_CHUNK_CELLS // max(len(names), 1), columns=names)
      for batch in batches if file.metadata.num_rows else [file.read(names)]:
        frame = batch.to_pandas(ignore_metadata=True, integer_object_nulls=True)
        yield frame.set_axis(range(done + 1, done + 1 + len(frame)))
        done += len(frame)

  return Table(names, True, chunks())


def open_table(path: pathlib.Path, form: Format, expected: Sequence[str] = ()) -> Table:
  """Opens a table. A first row that holds all the `expected` names is its header."""
  path.stat()
  if not path.is_file():
    raise ValueError(f"{path} is not a regular file. Save the table to one first.")
  if path.suffix.lower() in (".xls", ".xlsx", ".ods"):
    raise ValueError(f"{path} is a workbook. Save the sheet as CSV first.")
  if path.suffix.lower() in (".parquet", ".pq"):
    return _open_parquet(path)
  return _open_text(path, form, expected)


def read_table(
  path: str | pathlib.Path,
  *,
  text: Sequence[str] = (),
  delimiter: str | None = None,
  decimal: str | None = None,
  header: bool | None = None,
  skip_rows: int = 0,
  encoding: str = "utf-8",
) -> pd.DataFrame:
  """Reads a CSV, TSV or Parquet file into a DataFrame that `fit` accepts.

  Args:
    path: The file.
    text: Columns to keep exactly as typed, such as the label and ids. Any other whose
      cells are all numbers or empty becomes numeric.
    delimiter: The separator, if it is not found by itself.
    decimal: "." or ",", if the numbers could be read either way.
    header: Whether the first row names the columns, if that is unclear.
    skip_rows: Lines to ignore at the top, if a title is not recognised.
    encoding: "utf-8", "latin-1" or "utf-16".
  """
  form = Format(delimiter, decimal, header, skip_rows, encoding)
  frame = pd.concat(open_table(pathlib.Path(path), form, text).chunks)
  if missing := [name for name in text if name not in frame]:
    raise ValueError(f"{path} has no column {messages.listed(missing)}.")
  rest = frame.drop(columns=list(text))
  for name, column in cells.plain_numbers(
    rest, decimal or cells.decimal_mark(rest)
  ).items():
    values, stray = columns.parse_numbers(column)
    frame[name] = column if stray.any() else values
  return frame
