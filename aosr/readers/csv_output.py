"""Writing results as CSV that every reader, and a spreadsheet, takes for plain data."""

import contextlib
import csv
import io
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute as pc

from aosr import atomic
from aosr.inputs import spelling
from aosr.readers import frames

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
# Some spreadsheets split at semicolons or tabs, where a formula could then begin. The
# csv module quotes a cell that holds any character of its line end, so this is one.
_QUOTED = "\x1e;\t\r\n"
_CHUNK_ROWS = 65_536


def _guarded(cell: Any) -> str:
  text = cell
  if not isinstance(cell, str):  # NumPy would print a long array without its middle.
    text = spelling.untrimmed(cell.tolist() if isinstance(cell, np.ndarray) else cell)
  is_risky = _FORMULA.match(text) and not frames.is_number(text.strip())
  return f"'{text}" if is_risky else text


def unguarded(cell: Any) -> Any:
  """Takes away the apostrophe that was written before a formula."""
  is_guarded = isinstance(cell, str) and cell[:1] == "'" and _FORMULA.match(cell, 1)
  return cell[1:] if is_guarded else cell


def _cells(column: pd.Series) -> Sequence[Any]:
  if column.dtype.kind in "biu":
    return column.to_numpy(object, na_value="")
  if column.dtype.kind != "f":
    return list(map(_guarded, column.to_numpy(object)))
  # Arrow prints floats several times faster than Python does, but 1.0 as 1.
  texts = pa.array(column, from_pandas=True).cast(pa.string())
  return pc.replace_substring_regex(texts, r"^(-?\d+)$", r"\1.0").to_numpy(False)


def beside(given: pd.DataFrame, results: pd.DataFrame) -> pd.DataFrame:
  """Returns both tables' columns. A given one named like a result gets `input_`."""
  taken, renamed = {*given, *results}, {}
  for name in set(given) & set(results):
    renamed[name] = name
    while renamed[name] in taken:
      renamed[name] = f"input_{renamed[name]}"
  return pd.concat(
    [given.rename(columns=renamed), results.set_axis(given.index)], axis=1
  )


class Writer:
  """Writes chunks of rows below one header."""

  def __init__(self, file: BinaryIO) -> None:
    self._file, self._started = file, False

  def _write_rows(self, rows: Iterable[Iterable[Any]]) -> None:
    csv.writer(text := io.StringIO(), lineterminator=_QUOTED).writerows(rows)
    lines = text.getvalue().replace(_QUOTED, "\n")
    self._file.write(lines.encode(errors="surrogateescape"))  # As a file's name may be.

  def write(self, frame: pd.DataFrame) -> None:
    """Writes one chunk."""
    if not self._started:
      self._write_rows([map(_guarded, frame)])
      self._started = True
    for start in range(0, len(frame), _CHUNK_ROWS):
      part = frame.iloc[start : start + _CHUNK_ROWS]
      self._write_rows(zip(*(_cells(c) for _, c in part.items()), strict=True))
    self._file.flush()


@contextlib.contextmanager
def writing(output: str | None) -> Iterator[Writer]:
  """Yields a writer to the file `output`, or to standard output for None or "-"."""
  if output and output != "-":
    with atomic.replacing(output) as file:
      yield Writer(file)
    return
  if not hasattr(sys.stdout, "buffer"):  # A notebook's output takes only text.
    yield Writer(held := io.BytesIO())
    sys.stdout.write(held.getvalue().decode(errors="replace"))
    return
  try:
    yield Writer(sys.stdout.buffer)
  except OSError as error:
    error.filename = error.filename or "standard output"
    raise
