"""Parquet and Feather files, and folders of Parquet parts."""

import itertools
import pathlib
import re
import urllib.parse
from collections.abc import Iterator
from typing import IO

import pandas as pd
import pyarrow as pa
from pyarrow import feather, parquet

from aosr.notices import messages
from aosr.tables import frames

PARQUET_SUFFIXES = (".parquet", ".pq", ".parq")
_CHUNK_CELLS = 2**21
_ASSUMED_LIST_LENGTH = 512
_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def _flat(table: pa.Table) -> pa.Table:
  """Drops pandas' row numbers, and makes each field of a struct a column."""
  while any(pa.types.is_struct(field.type) for field in table.schema):
    table = table.flatten()
  names = table.column_names
  return table.select([i for i, n in enumerate(names) if "__index_level_" not in n])


def _table(parts: Iterator[pa.Table]) -> frames.Table:
  first = next(parts)
  chunks: Iterator[pd.DataFrame] = map(
    frames.from_arrow, itertools.chain([first], parts)
  )
  return frames.Table(frames.column_names(first.column_names), chunks)


def _batches(file: IO[bytes] | pathlib.Path) -> Iterator[pa.Table]:
  with parquet.ParquetFile(file, pre_buffer=False) as opened:
    schema = opened.schema_arrow
    width = sum(_ASSUMED_LIST_LENGTH if f.type.num_fields else 1 for f in schema)
    if not opened.metadata.num_rows:
      yield _flat(schema.empty_table())
    for batch in opened.iter_batches(max(_CHUNK_CELLS // max(width, 1), 1)):
      yield _flat(pa.Table.from_batches([batch]))


def read_parquet(file: IO[bytes]) -> frames.Table:
  """Opens a Parquet file."""
  return _table(_batches(file))


def read_feather(file: IO[bytes]) -> frames.Table:
  """Reads a Feather file, which is also called an Arrow file."""
  return _table(iter([_flat(feather.read_table(file))]))


def parts_of(folder: pathlib.Path) -> list[pathlib.Path]:
  """Returns a folder's Parquet files, with part 2 before part 10."""

  def is_part(path: pathlib.Path) -> bool:
    hidden = any(name[0] in "._" for name in path.relative_to(folder).parts)
    return path.suffix.lower() in PARQUET_SUFFIXES and not hidden and path.is_file()

  def padded(path: pathlib.Path) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.as_posix())

  return sorted(filter(is_part, folder.rglob("*")), key=padded)


def read_folder(folder: pathlib.Path) -> frames.Table:
  """Opens the parts as one table. A folder named `key=value` adds a column."""

  def batches() -> Iterator[pa.Table]:
    names = None
    for path in parts_of(folder):
      pairs = (name.split("=", 1) for name in path.relative_to(folder).parts[:-1])
      keys = {pair[0]: urllib.parse.unquote(pair[1]) for pair in pairs if pair[1:]}
      for batch in _batches(path):
        for key in (key for key in keys if key not in batch.column_names):
          value = "" if keys[key] == _NO_PARTITION else keys[key]
          batch = batch.append_column(key, pa.repeat(value, len(batch)))
        names = names or batch.column_names
        if odd := set(names) ^ set(batch.column_names):
          raise messages.InputError(
            f"{path} differs from the first part in the columns "
            f"{messages.listed(sorted(odd), 5)}."
          )
        yield batch if batch.column_names == names else batch.select(names)

  return _table(batches())
