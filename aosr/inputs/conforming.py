"""Checking inputs, and holding new ones to what the model was fitted on."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import validation

from aosr import hosts, messages
from aosr.inputs import cells as cells_lib
from aosr.inputs import column_types, columns, digests, image_sources, texts, wide
from aosr.inputs.schema import Column, Digest, Schema
from aosr.networks import lazy_rows, pixels

_WIDEST_EMBEDDING = 5000
_SAMPLED_ROWS = 20


def check(x: Any, name: str = "x", least: int = 1) -> Any:
  """Returns a table or texts as a DataFrame, and else finite features or images.

  A data source's images come back unread, as `LazyRows`, and sparse rows as a `Matrix`.
  """
  if isinstance(x, lazy_rows.LazyRows):
    return x
  matrix = wide.as_matrix(x)
  if matrix is None and image_sources.is_source(x):
    return image_sources.images(x)
  if (table := texts.as_frame(x) if matrix is None else matrix) is not None:
    if len(table) < least:
      raise messages.InputError(f"{name} has no rows.")
    return table
  if hasattr(x, "dtype") and "float" in str(x.dtype) and x.dtype.itemsize < 4:
    x = np.asarray(x).astype(np.float32)  # NumPy cannot compute in bfloat16.
  try:
    with np.errstate(over="ignore"):
      x = validation.check_array(
        x, allow_nd=True, ensure_min_samples=least, input_name=name
      )
  except ValueError as error:
    raise messages.InputError(str(error)) from error
  if x.ndim not in (2, 4) or 0 in x.shape[1:]:
    raise messages.InputError(
      f"{name} must be features [n, d] or images [n, h, w, c], not shape {x.shape}. "
      "For grey images, add the channel axis: x[..., None]."
    )
  if x.ndim == 4:
    pixels.check_layout(x.shape, name)
  return x


def appended(x: pd.DataFrame, more: pd.DataFrame) -> pd.DataFrame:
  """Returns the rows of both tables, with the columns of `x` and their marks."""
  names = columns.names_of(x)
  given = pd.DataFrame(columns.located(names, more.reset_index(drop=True)))
  given = given.reindex(columns=names).set_axis(x.columns, axis=1)
  both = pd.concat([x, given], ignore_index=True)
  for name, cells in x.items():
    if cells.dtype == pd.Float64Dtype():
      both[name] = column_types.measured(both[name])
    elif isinstance(cells.dtype, pd.CategoricalDtype):
      both[name] = cells_lib.respelt(both[name], len(x)).astype("category")
    elif not column_types.list_width(cells) and cells_lib.parse_numbers(cells)[1].any():
      both[name] = cells_lib.respelt(both[name], len(x))
  return both.set_axis([*x.index, *more.index])


def _undigested(x: Any) -> Schema:
  """Returns the schema of wide rows, whose columns are chosen once they are split."""
  names = columns.names_of(x) if hasattr(x, "iloc") else getattr(x, "names", None)
  return Schema("table", x.shape[1:], names, [Column(Digest.REST, 0)], digest=Digest())


def stacked(x: Any, more: Any) -> Any:
  """Appends rows to checked ones, where either is a Matrix."""
  like = _undigested(x)
  if isinstance(x, pd.DataFrame):
    return appended(x, pd.DataFrame(more.dense(like), columns=like.names))
  return np.concatenate([conform(like, x), conform(like, more)])


def _is_mostly_zeros(x: Any) -> bool:
  """Says whether dense rows are a wide sparse matrix in all but their format."""
  if x.ndim != 2 or x.shape[1] <= _WIDEST_EMBEDDING or hosts.count() > 1:
    return False
  some = np.asarray(getattr(x, "iloc", x)[:: len(x) // _SAMPLED_ROWS + 1])
  numbers, stray = cells_lib.parse_numbers(pd.Series(some.ravel()))  # CSV is text.
  is_marked = "category" in map(str, getattr(x, "dtypes", ()))
  return not (is_marked or stray.any()) and np.mean(numbers == 0) > 0.5


def describe(x: Any, any_size: bool) -> Schema:
  """Decides the kind of checked inputs."""
  if isinstance(x, wide.Matrix) or _is_mostly_zeros(x):
    if hosts.count() > 1:
      raise messages.InputError("Across processes, pass dense arrays.")
    wide.check_shape(x.shape)
    return _undigested(x)
  if isinstance(x, pd.DataFrame):
    fitted = column_types.fit_columns(x)
    return Schema("table", x.shape[1:], columns.names_of(x), fitted)
  if x.ndim == 2:
    columns.check_width(x.shape[1])
    return Schema("features", x.shape[1:])
  unit = x.dtype == np.uint8 or np.max(x[:1000]) <= 1
  return Schema("images", x.shape[1:], any_size=any_size, unit_pixels=bool(unit))


def conform(schema: Schema, x: Any, name: str = "x") -> Any:
  """Returns `x` as the array that the model takes; a Matrix, if it is yet to sift."""
  if schema.digest is not None:
    is_sifted = schema.digest.kept is not None
    return digests.encode(schema, x) if is_sifted else digests.matrix_of(schema, x)
  x = wide.for_dense_model(schema, x)
  if schema.columns is not None:
    if (frame := texts.as_frame(x)) is None:
      x = np.asarray(x) if len(x) else np.empty((0, *schema.shape))
      schema.check_shape(x.shape)
      frame = pd.DataFrame(x, columns=schema.names)
    if schema.kind == "text":
      return texts.conform(schema, frame)
    return columns.encode(schema, frame)
  x = check(np.asarray(x) if isinstance(x, pd.DataFrame) else x, name, least=0)
  if isinstance(x, image_sources.SourceImages) and schema.kind == "images":
    x = x.at(schema.shape)
  schema.check_shape(x.shape)
  seen = x[:100] if isinstance(x, lazy_rows.LazyRows) else x
  if schema.unit_pixels and x.dtype != np.uint8:
    pixels.warn_if_unscaled(np.asarray(seen), name)
  return x
