"""From wide rows to features: the kept columns, and how odd all the others are."""

from typing import Any

import numpy as np

from aosr import messages
from aosr.inputs import columns, spelling, wide
from aosr.inputs.schema import Column, Schema

_LEAST_LEFT = 1e-6  # Of a column's variance, once a row's own share is taken out.


def _of_table(schema: Schema, table: Any) -> wide.Matrix:
  names = columns.names_of(table)
  if hasattr(table, "sparse"):  # Of pandas, if all its columns are.
    return wide.Matrix(table.sparse.to_coo().tocsr(), names)
  if hasattr(table, "dtypes") and all(map(_is_number, table.dtypes)):
    return wide.Matrix(table.to_numpy(np.result_type(*set(table.dtypes))), names)
  found = spelling.locate(schema.names or names, names)
  names = [names[place] for place in found if place is not None] or names
  numbers = [Column(name, 0.0) for name in names]
  cells = columns.encode(Schema("table", (), names, numbers, keeps_gaps=True), table)
  return wide.Matrix(cells, names)


def matrix_of(schema: Schema, x: Any) -> wide.Matrix:
  """Returns any rows of numbers as a Matrix. If unnamed, it gets the model's names."""
  if (matrix := wide.as_matrix(x)) is None:
    if (frame := columns.as_frame(x)) is not None or hasattr(x, "keys"):
      return _of_table(schema, x if frame is None else frame)
    matrix = wide.Matrix(np.asarray(x))
    if not _is_number(matrix.cells.dtype):
      raise messages.InputError(f"x must be numbers of shape [n, {schema.shape[0]}].")
  if matrix.names:
    return matrix
  schema.check_shape(matrix.shape)
  return wide.Matrix(matrix.cells, schema.names)


def _is_number(dtype: Any) -> bool:
  return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def _surprises(
  schema: Schema, column: np.ndarray, value: np.ndarray, own_share: Any = 0.0
) -> np.ndarray:
  """Returns the cells' z-scores to the fourth power, so that the few odd ones count.

  A training row is compared with the other training rows, as a new row will be.
  """
  digest = schema.digest
  assert digest is not None
  squares = np.square((value - digest.mean[column]) / digest.spread[column])
  squares /= np.maximum(1 - own_share * squares, _LEAST_LEFT)
  return np.nan_to_num(squares * squares)


def _sources(places: np.ndarray, width: int) -> np.ndarray:
  """Returns the model's place for each of a matrix's columns, or -1."""
  sources = np.full(width, -1)
  sources[places[places >= 0]] = np.flatnonzero(places >= 0)
  return sources


def encode(schema: Schema, x: Any, train: np.ndarray | None = None) -> np.ndarray:
  """Returns the features. `train` lists the rows that the digest was fitted on."""
  matrix, digest = matrix_of(schema, x), schema.digest
  assert digest is not None
  # A query often lacks the genes that it never saw, so only kept ones are needed.
  places = matrix.places(schema, needed=digest.kept)
  sources = _sources(places, matrix.shape[1])
  slots = _sources(places[digest.kept], matrix.shape[1])
  own_share = np.zeros(len(matrix))
  if train is not None:
    own_share[train] = 1 / max(len(train) - 1, 1)
  features = np.zeros((len(matrix), schema.width or 0), np.float32)
  is_empty = np.ones(len(matrix), bool)
  for rows, row, column, value in matrix.blocks():
    slot, column = slots[column], sources[column]
    kept = slot >= 0
    features[rows[row[kept]], slot[kept]] = value[kept]
    is_empty[rows] = np.bincount(row, column >= 0, len(rows)) == 0
    if schema.has_rest:
      surprises = _surprises(schema, column, value, own_share[rows][row])
      surprises[kept | (column < 0)] = 0
      features[rows, -1] = np.log1p(np.bincount(row, surprises, len(rows)))
  features[:, np.flatnonzero(places[digest.kept] < 0)] = np.nan
  if digest.never_empty:  # Such as a text with no known word, which is no evidence.
    features[is_empty & (own_share == 0)] = np.nan
  return schema.filled(features)


def oddest(schema: Schema, matrix: wide.Matrix) -> list[tuple[int, float]]:
  """Returns each row's oddest column that is not kept, and its value; or -1 and 0."""
  assert schema.digest is not None
  found = [(-1, 0.0)] * len(matrix)
  sources = _sources(matrix.places(schema, needed=None), matrix.shape[1])
  sources[np.isin(sources, schema.digest.kept)] = -1
  for rows, row, column, value in matrix.blocks():
    column = sources[column]
    surprises = np.where(column < 0, 0, _surprises(schema, column, value))
    most = np.zeros(len(rows))
    np.maximum.at(most, row, surprises)
    for cell in np.flatnonzero((surprises == most[row]) & (surprises > 0)):
      found[rows[row[cell]]] = int(column[cell]), value[cell]
  return found
