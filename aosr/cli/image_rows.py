"""Pictures as rows: from a folder or archive, a list in a table, or a TFDS set."""

import dataclasses
import functools
import os
import pathlib
import warnings
from typing import Any

import pandas as pd
from absl import flags

from aosr import messages
from aosr.cli import options, rows, table_rows
from aosr.inputs import cells, spelling
from aosr.inputs.pictures import Shape
from aosr.readers import decoding, image_files

_SAMPLED_CELLS = 100


def numbered(count: int, **ids: Any) -> pd.DataFrame:
  """Returns the ids of rows that are counted from 1."""
  return pd.DataFrame(ids, index=range(1, count + 1), dtype=object)


def _shape(values: flags.FlagValues, count: int, typical: Shape) -> Shape:
  """Returns the shape at which to read a training set."""
  from aosr.training import image_defaults  # It imports JAX, which only a fit needs.

  if side := getattr(values, "image_size", None):
    return side, side, typical[2]
  encoder = image_defaults.encoder(values.flag_values_dict(), count, typical)
  return image_defaults.reading_shape(encoder, typical)


def of_files(
  path: pathlib.Path, values: flags.FlagValues, layout: rows.Layout, split: str
) -> rows.Rows:
  """Returns the pictures of a folder or an archive, labelled by their folders."""
  shape = layout.shape or functools.partial(_shape, values)
  found = image_files.read_images(
    path, shape, split=split, levels=layout.levels, on_disk=True
  )
  levels = layout.levels or found.levels
  layout = dataclasses.replace(layout, levels=levels, images=None)
  ids = numbered(len(found.x), file=found.names)
  return rows.Rows(found.x, found.labels, ids, layout)


def of_list(
  source: str, values: flags.FlagValues, layout: rows.Layout, labelled: bool
) -> rows.Rows:
  """Returns the pictures that a table's column names. Its paths start at the table."""
  spec = getattr(values, "images", None) or str(layout.images)
  named = [] if spelling.is_position(spec) else [spec]
  wanted = dataclasses.replace(layout, features=named)
  table = rows.joined(list(table_rows.chunks(source, values, wanted, labelled)))
  if not len(table.x):
    return table
  column = spelling.find_column(spec, table.layout.names, "--images")
  if column not in table.x and column not in table.ids:
    raise messages.InputError(f"--images: the column {column!r} has another use.")
  names = cells.as_text((table.x if column in table.x else table.ids)[column])
  if empty := messages.listed(names.index[names == ""]):
    raise messages.InputError(f"{source} names no picture in row {empty}.")
  path = pathlib.Path(source)
  paths = [path.parent / name.replace("\\", "/") for name in names]  # As from Windows.
  openers = (functools.partial(file.open, "rb") for file in paths)
  files = dict(enumerate(zip(names, openers, strict=True)))
  shape = layout.shape or functools.partial(_shape, values)
  x, levels = decoding.decode(path, files, shape, layout.levels, on_disk=True)
  found = dataclasses.replace(
    table.layout, images=column, features=(), levels=layout.levels or levels
  )
  ids = table.ids.assign(**{column: names})
  return rows.Rows(x, table.labels, ids, found, table.groups)


def _folder(path: str) -> str:
  return os.path.realpath(os.path.dirname(path))


def as_list(found: rows.Rows, values: flags.FlagValues) -> rows.Rows:
  """Returns rows of `of_list` as a table again, whose paths start at --output."""
  column, here = str(found.layout.images), _folder(values.output)
  folder, *others = set(map(_folder, options.every(values, "data")))
  if others:
    raise messages.InputError("--output: lists from several folders need a folder.")
  paths = (os.path.join(folder, name) for name in found.ids[column])
  x = pd.DataFrame({column: [os.path.relpath(p, here) for p in paths]}, found.ids.index)
  layout = dataclasses.replace(found.layout, names=())
  return rows.Rows(x, found.labels, found.ids.drop(columns=column), layout)


def of_set(
  name: str, values: flags.FlagValues, layout: rows.Layout, split: str
) -> rows.Rows:
  """Returns the images of a TFDS set."""
  from aosr.readers import pipelines  # TFDS is slow to import.

  side = getattr(values, "image_size", None)
  builder = pipelines.prepared(name, split, values.data_dir)
  x, y = pipelines.open_set(builder, split, layout.shape or (side and (side, side, 3)))
  return rows.Rows(x, y, numbered(len(x)), layout)


def _names_pictures(column: pd.Series) -> bool:
  if column.dtype.kind != "O" or column.dtype == "category":
    return False
  first = cells.as_text(column.head(_SAMPLED_CELLS)).str.lower()
  return 2 * first[first.str.endswith(image_files.SUFFIXES)].nunique() > len(first)


def without_lists(found: rows.Rows, text: str | None) -> rows.Rows:
  """Leaves out features that name picture files, which may spell out the class."""
  if not isinstance(found.x, pd.DataFrame):
    return found
  lists = [name for name in found.x if name != text and _names_pictures(found.x[name])]
  for name in lists:
    said = f"The column {name!r} names pictures. To read them, pass --images={name}."
    if len(lists) == found.x.shape[1]:
      raise messages.InputError(said)
    warnings.warn(f"{said} It was left out.", stacklevel=2)
  return dataclasses.replace(found, x=found.x.drop(columns=lists))
