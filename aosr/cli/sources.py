"""Turning --data into rows, whatever kind of source it names."""

import dataclasses
import pathlib
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from absl import flags

from aosr.cli import rows, table_rows
from aosr.files import numpy_files
from aosr.images import image_files
from aosr.notices import messages
from aosr.tables import reading

_ARRAY_CHUNK = 65_536
_TFDS_NAME = re.compile(r"[a-z]\w*(/\w+)?(:[\d.*]+)?")


def _is_tfds(source: str) -> bool:
  """Says whether a source is to be looked up among TFDS's sets."""
  return bool(_TFDS_NAME.fullmatch(source)) and not pathlib.Path(source).exists()


def holds_images(source: str) -> bool:
  """Says whether a source is image files or a TFDS set."""
  return _is_tfds(source) or image_files.holds_images(pathlib.Path(source))


def _numbered(count: int, **ids: Any) -> pd.DataFrame:
  return pd.DataFrame(ids, index=range(1, count + 1), dtype=object)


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
  ids = _numbered(len(x), **({"file": per_row["files"]} if "files" in per_row else {}))
  whole = rows.Rows(x, y, ids, layout, groups)
  for start in range(0, max(len(x), 1), _ARRAY_CHUNK):
    yield whole.take(np.arange(start, min(start + _ARRAY_CHUNK, len(x))))


def _image_rows(path: pathlib.Path, split: str, layout: rows.Layout) -> rows.Rows:
  found = image_files.read_images(
    path, layout.shape, split=split, levels=layout.levels, on_disk=True
  )
  layout = dataclasses.replace(layout, levels=layout.levels or found.levels)
  ids = _numbered(len(found.x), file=found.names)
  return rows.Rows(found.x, found.labels, ids, layout)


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
    values: The command's flags.
    layout: What is known of the columns or images.
    split: The part to read, unless --split names another.
    labelled: Whether a table must have the label column.
  """
  path, split = pathlib.Path(source), values.split or split
  if _is_tfds(source):
    from aosr.images import pipelines  # TFDS is slow to import.

    builder = pipelines.prepared(source, split, values.data_dir)
    x, y = pipelines.open_set(builder, split, layout.shape)
    yield rows.Rows(x, y, _numbered(len(x)), layout)
  elif image_files.holds_images(path):
    yield _image_rows(path, split, layout)
  elif path.suffix.lower() in numpy_files.SUFFIXES:
    yield from _array_rows(path, split, layout)
  elif len(layout.shape or ()) == 3:
    if source != reading.STANDARD_INPUT:
      path.stat()
    raise messages.InputError(f"{source} holds no images, and images are needed here.")
  else:
    yield from table_rows.chunks(source, values, layout, labelled)


def read(
  source: str, values: flags.FlagValues, layout: rows.Layout, **options: Any
) -> rows.Rows:
  """Returns all of a source's rows. `options` are those of `chunks`."""
  found = rows.joined(list(chunks(source, values, layout, **options)))
  if not len(found.x):
    raise messages.InputError(f"{reading.called(pathlib.Path(source))} has no rows.")
  return found
