"""Turning --data into rows, whatever kind of source it names."""

import dataclasses
import pathlib
import re
import warnings
import zipfile
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from absl import flags

from aosr.cli import rows, table_rows
from aosr.files import numpy_files
from aosr.images import depths, image_files
from aosr.notices import messages
from aosr.tables import reading

_ARRAY_CHUNK = 65_536
_TFDS_NAME = re.compile(r"[a-z]\w*(/\w+)?(:[\d.*]+)?")


def holds_images(path: pathlib.Path) -> bool:
  """Says whether a source is image files. A folder or zip file may hold a table."""
  if path.is_dir():
    return any(
      image_files.is_picture(f.relative_to(path).as_posix()) for f in path.rglob("*")
    )
  if path.suffix.lower() == ".zip":
    try:
      with zipfile.ZipFile(path) as archive:
        return any(map(image_files.is_picture, archive.namelist()))
    except zipfile.BadZipFile as error:
      raise messages.InputError(
        f"{path} is not a readable archive; it may be truncated."
      ) from error
  return image_files.holds_images(path)


def holds_table(source: str) -> bool:
  """Says whether a source is read as a table."""
  path = pathlib.Path(source)
  is_tfds = not path.exists() and _TFDS_NAME.fullmatch(source)
  return not (is_tfds or holds_images(path) or path.suffix.lower() in (".npz", ".npy"))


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
  found = image_files.open_images(path, layout.shape, split=split, levels=layout.levels)
  if layout.levels is not None and (
    new := [kind for kind in found.levels if not depths.recall(layout.levels, kind)]
  ):
    black, white = found.levels[new[0]]
    warnings.warn(
      f"The model knows no range for {new[0]} pictures, so those of {path} were read "
      f"by their own: {black:g} to {white:g}.",
      stacklevel=2,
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
  if not path.exists() and _TFDS_NAME.fullmatch(source):
    from aosr.images import pipelines  # TFDS is slow to import.

    x, y = pipelines.open_images(
      source, split, data_dir=values.data_dir, shape=layout.shape
    )
    yield rows.Rows(x, y, _numbered(len(x)), layout)
  elif holds_images(path):
    yield _image_rows(path, split, layout)
  elif path.suffix.lower() in (".npz", ".npy"):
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
