"""Features from an array or a mapping of columns, with no pandas."""

import collections
import dataclasses
import warnings
from typing import Any

import numpy as np

from aosr.notices import messages, tallies
from aosr.tables import spelling
from aosr.tables.schema import Column, Schema


def as_table(schema: Schema, width: int) -> Schema | None:
  """Returns the table that a model takes without its encoder, if it takes one.

  Text beside other columns becomes a column of lists, which are its embeddings.
  """
  if schema.kind != "text" or not schema.columns:
    return schema if schema.kind == "table" else None
  size = width - sum(column.size for column in schema.columns)
  embedded = Column(str(schema.text), [0.0] * size)
  return dataclasses.replace(schema, kind="table", columns=[*schema.columns, embedded])


def features(schema: Schema, width: int, x: Any) -> np.ndarray:
  """Returns `[n, width]` features: a table's, or else the numbers of `x`."""
  if table := as_table(schema, width):
    return _table(table, x)
  try:
    rows = np.asarray(x)
    rows = rows if rows.dtype.kind in "biuf" else rows.astype(float)
  except (TypeError, ValueError):
    rows = np.empty(0)
  if rows.shape[1:] != (width,):
    what = "features" if schema.kind == "features" else "the encoder's embeddings"
    raise messages.InputError(f"x must be numbers of shape [n, {width}]: {what}.")
  if not np.isfinite(rows).all():
    raise messages.InputError("x holds NaN or infinity.")
  return rows


def _table(schema: Schema, x: Any) -> np.ndarray:
  if not hasattr(x, "keys"):
    rows = x if isinstance(x, np.ndarray) else np.array(x, object)
    schema.check_shape(rows.shape)
    x = dict(zip(schema.names or (), rows.T, strict=True))
  keys, columns = list(x.keys()), schema.columns or ()
  names = [str(key).strip() for key in keys]
  places = spelling.places([column.name for column in columns], names)
  pairs = zip(columns, places, strict=True)
  parts = [_column(column, x[keys[place]]) for column, place in pairs]
  if len(lengths := {len(part) for part in parts}) > 1:
    raise messages.InputError(f"The columns differ in length: {sorted(lengths)}.")
  return schema.joined(parts)


def _column(column: Column, given: Any) -> np.ndarray:
  is_one = isinstance(given, str | bytes) or not hasattr(given, "__len__")
  if column.width and not is_one and len(given):
    is_one = isinstance(next(iter(given)), float | int | np.number)
  cells = [given] if is_one else given
  if column.categories is not None:
    return column.one_hot(_places(column, column.categories, cells))
  if getattr(getattr(cells, "dtype", None), "kind", "O") in "biuf":
    cells = np.asarray(cells, float)
    if (
      cells.shape[1:] == ((column.width,) if column.width else ())
      and not np.isinf(cells).any()
    ):
      return cells.reshape(len(cells), column.size)
  values = [_numbers(column, cell, row) for row, cell in enumerate(cells)]
  return np.array(values, float).reshape(len(values), column.size)


def _numbers(column: Column, cell: Any, row: int) -> list[Any]:
  values: Any = spelling.vector(cell) if column.width else None
  if not values:
    number = spelling.number(cell, spelling.takes_booleans(column.fill))  # type: ignore[arg-type]
    is_gap = values == [] or number != number
    values = [np.nan] * column.size if is_gap else [number]
  if len(values) != column.size or None in values or np.inf in map(abs, values):
    wanted = f"{column.width} finite numbers" if column.width else "a finite number"
    raise messages.InputError(
      f"Row {row}, column {column.name!r}: {cell!r:.80} is not {wanted}."
    )
  return values


def _places(column: Column, categories: list[str], cells: Any) -> np.ndarray:
  texts = [spelling.text(cell) for cell in cells]
  counts, find = collections.Counter(texts), spelling.category_finder(categories)
  place = {text: find(text) if text else Column.GAP for text in counts}
  unseen = {(column.name, t): n for t, n in counts.items() if place[t] == Column.UNSEEN}
  if unseen:
    warnings.warn(tallies.UnseenCategoriesWarning(unseen), stacklevel=2)
  return np.array([place[text] for text in texts], int)
