"""Tables whose cells have types: JSON, Zeek, workbooks and Arrow's."""

import itertools
import json
import pathlib
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any

import pandas as pd
import pyarrow as pa
from pyarrow import dataset, feather, parquet

from aosr import messages
from aosr.inputs import columns, spelling
from aosr.readers import delimited, frames

CHUNK_ROWS = 20_000
_EXACT_DIGITS = 15
_ZEEK_NUMBERS = re.compile(r"\[(count|int|port|double|interval|time)\]")
PARQUET_SUFFIXES = (".parquet", ".pq", ".parq")
# Their folders keep the files of deleted and replaced rows, and a log of which count.
_LOGGED = {
  "a Delta Lake": "_delta_log",
  "an Iceberg": "metadata/*.metadata.json*",
  "a Hudi": ".hoodie",
}
_CHUNK_CELLS = 2**21
_ASSUMED_LIST_LENGTH = 512


def _typed(column: pd.Series) -> pd.Series:
  """Turns a column that holds any text into text."""
  if isinstance(column.dtype, pd.StringDtype):  # pandas 3 infers it, with NaN for gaps.
    column = column.astype(object)
  if column.dtype != object or columns.has_lists(column):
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


def _zeek_cell(cell: str, kind: str) -> str:
  """Returns a flag or a container as the text of its value in Zeek's JSON."""
  if kind == "bool" or not cell:
    return {"T": "true", "F": "false"}.get(cell, cell)
  items = [] if cell == "(empty)" else cell.split(",")
  return f"[{', '.join(items)}]" if _ZEEK_NUMBERS.search(kind) else str(items)


def read_zeek(source: str, block: list[str], file: Iterable[str]) -> frames.Table:
  """Opens a log of Zeek's, which is a table between lines of comments."""
  declared: dict[str, list[str]] = {}

  def uncommented(line: str) -> str:
    if line.startswith(("#fields\t", "#types\t")):
      key, *values = line.rstrip("\r\n").split("\t")
      if declared.setdefault(key, values) != values:
        raise messages.InputError(
          f"{source} joins Zeek logs whose {key} differ. Give each log by itself."
        )
    return "\n" if line.startswith("#") else line

  def as_in_json(chunk: pd.DataFrame) -> pd.DataFrame:
    chunk = chunk.replace("-", "")
    for name, kind in zip(chunk, declared.get("#types", ()), strict=False):
      if kind == "bool" or "[" in kind:
        chunk[name] = [_zeek_cell(cell, kind) for cell in chunk[name]]
    return chunk.replace("(empty)", "").astype(frames.TEXT)

  lines = itertools.chain(list(map(uncommented, block)), map(uncommented, file))
  if not (names := frames.column_names(declared.get("#fields", ()))):
    raise messages.InputError(f"{source} is a Zeek log with no #fields.")
  dialect = delimited.Dialect("\t", padded=False, quote=None)
  chunks = delimited.chunks(source, lines, dialect, len(names), 1, len(block))
  return frames.Table(names, map(as_in_json, chunks))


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
  top = sheet[: frames.SAMPLE_ROWS].map(spelling.text).to_numpy().tolist()
  names, header, start = frames.find_start(source, top, form, expected)
  body = sheet.iloc[start:, : len(names)].apply(_typed)
  return frames.Table(names, iter([body]), bool(header), header)


def _flat(table: pa.Table) -> pa.Table:
  """Drops pandas' row numbers, and makes each field of a struct a column."""
  while any(pa.types.is_struct(field.type) for field in table.schema):
    table = table.flatten()
  names = table.column_names
  return table.select([i for i, n in enumerate(names) if "__index_level_" not in n])


def _of_batches(schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> frames.Table:
  names = frames.column_names(_flat(schema.empty_table()).column_names)
  return frames.Table(names, (frames.from_arrow(_flat(pa.table(b))) for b in batches))


def _chunk_rows(schema: pa.Schema) -> int:
  width = sum(_ASSUMED_LIST_LENGTH if f.type.num_fields else 1 for f in schema)
  return _CHUNK_CELLS // (width + 1) + 1


def read_parquet(file: IO[bytes]) -> frames.Table:
  """Opens a Parquet file."""
  opened = parquet.ParquetFile(file, pre_buffer=False)
  schema = opened.schema_arrow
  return _of_batches(schema, opened.iter_batches(_chunk_rows(schema)))


def read_feather(file: IO[bytes]) -> frames.Table:
  """Reads a Feather file, which is also called an Arrow file."""
  table = feather.read_table(file)
  return _of_batches(table.schema, table.to_batches())


def _padded(path: str) -> str:
  """Sorts part 2 before part 10."""
  return re.sub(r"\d+", lambda digits: digits[0].zfill(20), path)


def _refuse_logged(parts: list[str]) -> None:
  folders = {above for part in parts for above in pathlib.Path(part).resolve().parents}
  for folder, (kind, log) in itertools.product(folders, _LOGGED.items()):
    if any(folder.glob(log)):
      raise messages.InputError(
        f"{folder} is {kind} table, whose files also hold deleted and replaced rows. "
        "Export it as Parquet or CSV, with its own library."
      )


def read_folder(folder: pathlib.Path) -> frames.Table:
  """Opens the parts as one table. A folder named `key=value` adds a column."""
  files = dataset.dataset(folder, pa.schema([])).files  # Without the hidden ones.
  parts = sorted(
    (f for f in files if f.lower().endswith(PARQUET_SUFFIXES)), key=_padded
  )
  if not parts:
    raise messages.InputError(f"{folder} holds no images and no Parquet files.")
  _refuse_logged(parts)
  schemas = [parquet.read_schema(part) for part in parts]
  # The keys are text, since Arrow would take 007 for 7.
  keys = re.findall("/([^/=]+)=[^/]*(?=/)", parts[0][len(folder.as_posix()) :])
  added = pa.schema((key, pa.string()) for key in keys if key not in schemas[0].names)
  schema = pa.unify_schemas([*schemas, added], promote_options="permissive")
  whole = dataset.dataset(parts, schema, partitioning=dataset.HivePartitioning(added))
  batches = (  # A scan of the whole would read far ahead of a slow consumer.
    batch
    for part in whole.get_fragments()
    for group in part.split_by_row_group()
    for batch in group.to_batches(schema, batch_size=_chunk_rows(schema))
  )
  return _of_batches(schema, batches)
