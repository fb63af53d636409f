"""What all the readers of tables share."""

import dataclasses
import itertools
import warnings
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from aosr import messages
from aosr.inputs import columns, spelling

TEXT = pd.StringDtype("pyarrow")
# A file in the middle keeps its byte-order mark, and so its quotes.
_AROUND = ' \t\xa0\ufeff"'
_DTYPES = {pa.string(): TEXT, pa.large_string(): TEXT}


@dataclasses.dataclass(frozen=True)
class Format:
  """What the user says of a file. None leaves it to be read from the file."""

  delimiter: str | None = None
  decimal: str | None = None
  header: bool | None = None
  skip_rows: int = 0
  encoding: str = "utf-8"
  sheet: str | None = None
  names: Sequence[str] = ()

  def __post_init__(self) -> None:
    if self.decimal not in (None, ".", ","):
      raise messages.InputError(
        f"{messages.option('decimal')} must be . or , and not {self.decimal!r}."
      )
    if self.skip_rows < 0:
      raise messages.InputError(f"{messages.option('skip_rows')} cannot be negative.")
    if set(self.delimiter or "") & set('"\r\n'):
      raise messages.InputError(
        f"{messages.option('delimiter')} cannot be a quote or a line end."
      )
    try:
      "a".encode(self.encoding)
    except LookupError:
      raise messages.InputError(
        f"{messages.option('encoding', self.encoding)} is not the name of a text "
        "encoding, such as utf-8, cp1252 or utf-16."
      ) from None


@dataclasses.dataclass(frozen=True, eq=False)
class Table:
  """An open table.

  Attributes:
    names: The columns. One without a name is `column_N`, with N its position from 0.
    chunks: Its rows, at least one chunk of them. Cells of text files are as typed.
    named: Whether the file has a header.
    delimiter: The separator of a text file.
  """

  names: list[str]
  chunks: Iterator[pd.DataFrame]
  named: bool = True
  delimiter: str | None = None


def column_names(given: Iterable[str]) -> list[str]:
  """Returns a name for every column, and gives each repeat a suffix."""
  names = [name.strip() or f"column_{i}" for i, name in enumerate(given)]
  taken, renamed = set(names), []
  for i in np.flatnonzero(pd.Index(names).duplicated()):
    suffixed = (f"{names[i]}.{copy}" for copy in itertools.count(1))
    names[i] = next(name for name in suffixed if name not in taken)
    taken.add(names[i])
    renamed.append(names[i])
  if renamed:
    warnings.warn(
      "More than one column has the same name, so the later ones are called "
      f"{messages.listed(renamed, 5)}.",
      stacklevel=2,
    )
  return names


def from_arrow(table: pa.Table) -> pd.DataFrame:
  """Returns a DataFrame in which a gap changes no integer. Columns are numbered."""
  table = table.rename_columns([str(i) for i in range(table.num_columns)])
  return table.to_pandas(
    types_mapper=_DTYPES.get, ignore_metadata=True, integer_object_nulls=True
  )


def _says(chunk: pd.DataFrame, row: Sequence[str]) -> np.ndarray:
  """Marks the rows whose cells are those of `row`."""
  same = np.ones(len(chunk), bool)
  for (_, column), cell in zip(chunk.items(), row, strict=True):
    if column.dtype.kind in "biuf":
      same &= column.isna().to_numpy() & (cell == "")
    else:
      texts = column[same] if column.dtype == TEXT else columns.as_text(column[same])
      same[same] = texts.fillna("").str.strip(_AROUND).eq(cell).to_numpy(bool)
    if not same.any():
      break
  return same


def _tell_skipped(count: int, source: str, why: str) -> None:
  if count:
    warnings.warn(f"Skipped {count:,} row(s) of {source} {why}.", stacklevel=3)


def without_header(
  source: str, chunks: Iterable[pd.DataFrame], header: Sequence[str]
) -> Iterator[pd.DataFrame]:
  """Leaves out the repeats of a header, as in files that were joined."""
  is_telling = len(header) > 1 and None in map(spelling.number, header)
  skipped = 0
  for chunk in chunks:
    if is_telling and (repeats := _says(chunk, header)).any():
      chunk, skipped = chunk[~repeats], skipped + repeats.sum()
    yield chunk
  _tell_skipped(skipped, source, "that repeat the header")


def without_empty_rows(
  source: str, chunks: Iterable[pd.DataFrame], only_last: bool = False
) -> Iterator[pd.DataFrame]:
  """Leaves out the rows with no value at all, or only those after the last value."""
  skipped, held = 0, list[pd.DataFrame]()
  for chunk in chunks:
    empty = _says(chunk, [""] * chunk.shape[1])
    if only_last:
      if not empty.all():
        yield from held
        skipped, held = 0, []
      empty = np.logical_and.accumulate(empty[::-1])[::-1]
      held += [chunk[empty]] if empty.any() else []
    skipped += empty.sum()
    yield chunk[~empty] if empty.any() else chunk
  _tell_skipped(skipped, source, "with no value at all")
