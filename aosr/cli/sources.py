"""Turning --data into rows, whatever kind of source it names."""

import dataclasses
import pathlib
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from absl import flags

from aosr import messages
from aosr.cli import h5ad, image_rows, options, rows, table_rows
from aosr.inputs import spelling, wide
from aosr.readers import image_files, numpy_files, reading

_ARRAY_CHUNK = 65_536
_TFDS_NAME = re.compile(r"[a-z]\w*(/\w+)?(:[\d.*]+)?")


def _is_tfds(source: str) -> bool:
  """Says whether a source is to be looked up among TFDS's sets."""
  return bool(_TFDS_NAME.fullmatch(source)) and not pathlib.Path(source).exists()


def holds_images(source: str) -> bool:
  """Says whether a source is image files or a TFDS set."""
  return _is_tfds(source) or image_files.holds_images(pathlib.Path(source))


def _array_rows(
  path: pathlib.Path, split: str, layout: rows.Layout
) -> Iterator[rows.Rows]:
  x, y, everything = numpy_files.read_arrays(path, split, layout.label)
  per_row = {name: a for name, a in everything.items() if a.shape == (len(x),)}
  groups = per_row.get((layout.groups or "").lower())
  if layout.groups and groups is None:
    raise messages.InputError(
      f"--groups: {path} has no array {layout.groups!r} of one id a row."
    )
  ids = image_rows.numbered(len(x))
  if "files" in per_row:
    ids["file"] = per_row["files"].astype(object)
  for name in layout.ids:
    if name.lower() in per_row:
      ids[name] = per_row[name.lower()]
  whole = rows.Rows(x, y, ids, layout, groups)
  for start in range(0, max(len(x), 1), _ARRAY_CHUNK):
    yield whole.take(np.arange(start, min(start + _ARRAY_CHUNK, len(x))))


def _of_one(
  source: str, values: flags.FlagValues, layout: rows.Layout, split: str, labelled: bool
) -> Iterator[rows.Rows]:
  path, split = pathlib.Path(source), values.split or split
  if _is_tfds(source):
    yield image_rows.of_set(source, values, layout, split)
  elif image_files.holds_images(path):
    yield image_rows.of_files(path, values, layout, split)
  elif path.suffix.lower() in numpy_files.SUFFIXES:
    yield from _array_rows(path, split, layout)
  elif path.suffix.lower() == h5ad.SUFFIX:
    yield h5ad.read(source, values, layout, labelled)
  elif values.images or layout.images:
    yield image_rows.of_list(source, values, layout, labelled)
  elif len(layout.shape or ()) == 3:
    if source != reading.STANDARD_INPUT:
      path.stat()
    raise messages.InputError(
      f"{source} holds no images, and images are needed here. If it lists their files, "
      "name that column with --images."
    )
  else:
    yield from table_rows.chunks(source, values, layout, labelled)


def _form(x: Any) -> Any:
  """Returns what joined rows must share. Named columns are matched, and not counted."""
  return type(x) if isinstance(x, pd.DataFrame | wide.Matrix) else x.shape[1:]


def following(first: rows.Rows, more: rows.Rows, source: str) -> rows.Rows:
  """Returns a later file's rows, with their columns called as in the first file."""
  x = more.x
  if isinstance(x, pd.DataFrame) and isinstance(first.x, pd.DataFrame):
    places = zip(spelling.locate(list(first.x), list(x)), first.x, strict=True)
    x = x.rename(columns={x.columns[i]: name for i, name in places if i is not None})
    if not first.layout.features:  # No model says yet which columns are needed.
      if absent := messages.listed(name for name in first.x if name not in x):
        raise messages.InputError(f"{source} lacks the first file's columns {absent}.")
      x = x[list(first.x)]
  elif _form(x) != _form(first.x):
    raise messages.InputError(f"{source} holds other rows than the first file does.")
  ids = more.ids.reindex(columns=first.ids.columns, fill_value="")
  labels = np.full(len(x), "") if more.labels is None else more.labels
  return dataclasses.replace(more, x=x, ids=ids, labels=labels)


def _of_several(
  name: str, values: flags.FlagValues, layout: rows.Layout, split: str, labelled: bool
) -> Iterator[rows.Rows]:
  """Yields the rows of each source of a flag in turn, as if they were one file."""
  first, last = None, 0
  for own in options.each(values, name):
    source, earlier = getattr(own, name), last
    is_folder = image_files.holds_images(pathlib.Path(source))
    for chunk in _of_one(source, own, layout, split, labelled):
      if is_folder:  # Its files' names may be another's too.
        chunk.ids["file"] = f"{source.rstrip('/')}/" + chunk.ids["file"]
      if first is None:
        first, shape, levels = chunk, chunk.x.shape[1:], chunk.layout.levels
        layout = dataclasses.replace(layout, shape=shape, levels=levels)
      chunk = following(first, chunk, source)
      chunk.ids.index += earlier
      if isinstance(chunk.x, pd.DataFrame):
        chunk.x.index = chunk.ids.index
      last = max(chunk.ids.index, default=last)
      yield chunk


def chunks(
  source: str,
  values: flags.FlagValues,
  layout: rows.Layout,
  *,
  split: str,
  labelled: bool,
) -> Iterator[rows.Rows]:
  """Yields a source's rows in order, in at least one chunk.

  Args:
    source: A file, a folder, "-" for standard input, or the name of a TFDS set.
      The first of a repeated --data stands for them all.
    values: The command's flags.
    layout: What is known of the columns or images.
    split: The part to read, unless --split names another.
    labelled: Whether a table must have the label column.
  """
  if source == values.data and len(options.every(values, "data")) > 1:
    return _of_several("data", values, layout, split, labelled)
  return _of_one(source, values, layout, split, labelled)


def _whole(parts: Iterator[rows.Rows], source: str) -> rows.Rows:
  found = rows.joined(list(parts))
  if not len(found.x):
    raise messages.InputError(f"{reading.called(pathlib.Path(source))} has no rows.")
  return found


def read(
  source: str, values: flags.FlagValues, layout: rows.Layout, **how: Any
) -> rows.Rows:
  """Returns all of a source's rows. `how` is as for `chunks`."""
  return _whole(chunks(source, values, layout, **how), source)


def inputs_of(
  name: str, values: flags.FlagValues, layout: rows.Layout, split: str
) -> Any:
  """Returns the unlabelled rows of all the sources of a flag, such as --baseline."""
  parts = _of_several(name, values, layout, split, labelled=False)
  return _whole(parts, getattr(values, name)).x
