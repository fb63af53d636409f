"""Writing results as CSV that every reader, and a spreadsheet, takes for plain data."""

import contextlib
import io
import sys
from collections.abc import Iterator
from typing import BinaryIO

import pandas as pd
import pyarrow as pa
from pyarrow import compute as pc

from aosr.files import atomic

_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
_NUMBER = r"^\s*[+-]?(\d[\d.,]*|[.,]\d+)([eE][+-]?\d+)?\s*$"
_BYTES = pa.large_binary()  # A file's name need not be valid text.


def _join(*parts: pa.Array | bytes, between: bytes = b"") -> pa.Array:
  arrays = (
    pa.scalar(p, _BYTES) if isinstance(p, bytes) else p for p in (*parts, between)
  )
  return pc.binary_join_element_wise(*arrays)


def _text_cells(column: pd.Series) -> pa.Array:
  if column.dtype != object:
    text = pc.fill_null(pa.array(column.astype("string").array).cast(_BYTES), b"")
  else:
    values = column.where(column.notna(), "")
    text = pa.array([str(v).encode(errors="surrogateescape") for v in values], _BYTES)
  if pc.any(formula := pc.match_substring_regex(text, _FORMULA)).as_py():
    risky = pc.and_not(formula, pc.match_substring_regex(text, _NUMBER))
    text = pc.if_else(risky, _join(b"'", text), text)
  # Some spreadsheets split at semicolons or tabs, where a formula could then begin.
  if pc.any(special := pc.match_substring_regex(text, '[",;\t\r\n]')).as_py():
    quoted = _join(b'"', pc.replace_substring(text, '"', '""'), b'"')
    text = pc.if_else(special, quoted, text)
  return text


def _cells(column: pd.Series) -> pa.Array:
  """Returns each cell as it is to be written."""
  if column.dtype.kind not in "biuf":
    return _text_cells(column)
  values = pa.array(column, from_pandas=True)
  if column.dtype.kind == "b":
    return pc.fill_null(pc.if_else(values, "True", "False"), "").cast(_BYTES)
  text = values.cast(pa.large_string())
  if column.dtype.kind == "f":  # Arrow writes 1.0 as 1.
    whole = pc.ascii_is_decimal(pc.ascii_ltrim(text, "-"))
    text = pc.if_else(whole, _join(text.cast(_BYTES), b".0"), text.cast(_BYTES))
  return pc.fill_null(text.cast(_BYTES), b"")


def _lines(frame: pd.DataFrame) -> pa.Buffer:
  lines = _join(_join(*(_cells(c) for _, c in frame.items()), between=b","), b"\n")
  lines = lines.combine_chunks() if isinstance(lines, pa.ChunkedArray) else lines
  whole = pa.LargeListArray.from_arrays([0, len(lines)], lines)
  return pc.binary_join(whole, pa.scalar(b"", _BYTES))[0].as_buffer()


class Writer:
  """Writes chunks of rows below one header."""

  def __init__(self, file: BinaryIO) -> None:
    self._file, self._started = file, False

  def write(self, ids: pd.DataFrame, results: pd.DataFrame) -> None:
    """Writes each row's ids and results. An id named like a result gets `input_`."""
    ids = ids.rename(columns=lambda name: f"input_{name}" if name in results else name)
    frame = pd.concat([ids, results.set_axis(ids.index)], axis=1)
    if not self._started:
      self._file.write(_lines(pd.DataFrame([list(frame)], dtype=object)))
      self._started = True
    if len(frame):
      self._file.write(_lines(frame))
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
