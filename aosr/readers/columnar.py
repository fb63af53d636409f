"""Parquet and Feather files, and folders of Parquet parts."""

import itertools
import pathlib
import re
from collections.abc import Iterable
from typing import IO

import pyarrow as pa
from pyarrow import dataset, feather, parquet

from aosr import messages
from aosr.readers import frames

PARQUET_SUFFIXES = (".parquet", ".pq", ".parq")
# Their folders keep the files of deleted and replaced rows, and a log of which count.
_LOGGED = {
  "a Delta Lake": "_delta_log",
  "an Iceberg": "metadata/*.metadata.json*",
  "a Hudi": ".hoodie",
}
_CHUNK_CELLS = 2**21
_ASSUMED_LIST_LENGTH = 512


def _flat(batch: pa.Table | pa.RecordBatch) -> pa.Table:
  """Drops pandas' row numbers, and makes each field of a struct a column."""
  table = pa.table(batch)
  while any(pa.types.is_struct(field.type) for field in table.schema):
    table = table.flatten()
  names = table.column_names
  return table.select([i for i, n in enumerate(names) if "__index_level_" not in n])


def _table(schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> frames.Table:
  empty, filled = schema.empty_table(), filter(len, batches)
  parts = map(_flat, itertools.chain([next(filled, empty)], filled))
  names = frames.column_names(_flat(empty).column_names)
  return frames.Table(names, map(frames.from_arrow, parts))


def _chunk_rows(schema: pa.Schema) -> int:
  width = sum(_ASSUMED_LIST_LENGTH if f.type.num_fields else 1 for f in schema)
  return _CHUNK_CELLS // (width + 1) + 1


def read_parquet(file: IO[bytes]) -> frames.Table:
  """Opens a Parquet file."""
  opened = parquet.ParquetFile(file, pre_buffer=False)
  schema = opened.schema_arrow
  return _table(schema, opened.iter_batches(_chunk_rows(schema)))


def read_feather(file: IO[bytes]) -> frames.Table:
  """Reads a Feather file, which is also called an Arrow file."""
  table = feather.read_table(file)
  return _table(table.schema, [table])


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
  return _table(schema, batches)
