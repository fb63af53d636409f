"""Free text: a list of strings, or one column of a table."""

from typing import Any

import numpy as np
import pandas as pd

from aosr import messages
from aosr.inputs import cells, column_types, columns, spelling
from aosr.inputs.schema import Schema

_LEAST_DISTINCT = 0.2  # The share of distinct cells below which text is categories.
_PROSE = r"\s|[^\x00-\u024f]"  # Several words, or a script that may not space them.


def as_frame(x: Any) -> pd.DataFrame | None:
  """Returns a table, or a list or Series of strings, as a DataFrame; or else None."""
  if (frame := columns.as_frame(x)) is not None:
    return frame
  if isinstance(x, str):
    raise messages.InputError("Pass a list of texts, even if there is only one.")
  is_flat = isinstance(x, list | tuple) or len(getattr(x, "shape", ())) == 1
  if is_flat and any(isinstance(item, str) for item in x):
    return pd.Series(x, dtype=object).to_frame("text")
  return None


def _is_id(column: pd.Series, counts: dict[str, int]) -> bool:
  return column_types.is_free_text(counts) and bool(
    cells.parse_numbers(column)[1].any()
  )


def find(frame: pd.DataFrame, named: Any) -> str | None:
  """Returns the text column: the `named` one, or free text with only ids beside it."""
  names = columns.names_of(frame)
  if named is not None:
    spec = str(named) if len(names) > 1 else names[0]
    return spelling.find_column(spec, names, messages.option("text"))
  prose = []
  for name, (_, column) in zip(names, frame.items(), strict=True):
    is_marked = isinstance(column.dtype, pd.CategoricalDtype)
    if column.dtype.kind != "O" or is_marked or column_types.list_width(column):
      return None
    counts = cells.category_counts(column)
    varied = len(counts) >= min(
      _LEAST_DISTINCT * len(frame), column_types.MAX_CATEGORIES
    )
    wordy = pd.Series(list(counts), dtype=object).str.contains(_PROSE).mean() > 0.5
    if column_types.is_dates(counts) or column_types.is_pictures(counts):
      continue
    if varied and wordy:
      prose.append(name)
    elif counts and not _is_id(column, counts):
      return None
  return prose[0] if len(prose) == 1 else None


def describe(frame: pd.DataFrame, text: str, alone: bool) -> Schema:
  """Returns the schema of training rows whose `text` is the only feature, or is not."""
  names = columns.names_of(frame)
  if alone or len(names) == 1:
    return Schema("text", (1,), [text], [], text=text)
  others = frame.loc[:, [name != text for name in names]]
  fitted = column_types.fit_columns(others, allow_none=True)
  return Schema("text", (len(names),), names, fitted, text=text)


def conform(schema: Schema, frame: pd.DataFrame) -> np.ndarray:
  """Returns a record for each row, with its `text` and its other `columns`."""
  others = np.empty((len(frame), 0))
  if schema.columns:
    others = columns.encode(schema, frame)
  place = columns.text_place(schema, frame)
  rows = np.empty(len(frame), [("text", object), ("columns", float, others.shape[1:])])
  rows["text"], rows["columns"] = cells.as_text(frame.iloc[:, place]), others
  return rows
