"""What all the readers of tables share."""

import dataclasses
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pandas as pd
import pyarrow as pa

from aosr.notices import messages
from aosr.tables import cells, spelling

_DTYPES = {pa.string(): cells.TEXT, pa.large_string(): cells.TEXT}


@dataclasses.dataclass(frozen=True)
class Format:
  """What the user says of a file. None leaves it to be read from the file."""

  delimiter: str | None = None
  decimal: str | None = None
  header: bool | None = None
  skip_rows: int = 0
  encoding: str = "utf-8"
  sheet: str | None = None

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
  wanted = [name.strip() or f"column_{i}" for i, name in enumerate(given)]
  taken, copies = set(wanted), dict.fromkeys(wanted, 0)
  names, renamed = [], []
  for name in wanted:
    if copies[name]:
      while (unique := f"{name}.{copies[name]}") in taken:
        copies[name] += 1
      taken.add(unique)
      renamed.append(unique)
    names.append(renamed[-1] if copies[name] else name)
    copies[name] = copies[name] or 1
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


def _typed(values: Sequence[Any]) -> pd.Series:
  types = set(map(type, values)) - {type(None)}
  if types == {float} or types == {int, float}:
    return pd.Series(values, dtype=float)
  if types in ({int}, {bool}) or list in types:
    return pd.Series(values, dtype=object).infer_objects()
  text = [value if isinstance(value, str) else spelling.text(value) for value in values]
  return pd.Series(text, dtype=cells.TEXT)


def from_values(columns: Iterable[Sequence[Any]]) -> pd.DataFrame:
  """Returns a DataFrame of Python values. A column that mixes types becomes text."""
  return pd.DataFrame(dict(enumerate(map(_typed, columns))))
