"""Reading a `Source` as a `Dataset`, whatever kind of files it names."""

import functools
import itertools
import pathlib
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from aosr import batching, messages
from aosr.inputs import columns, spelling
from aosr.inputs.dataset import PER_ROW, Dataset
from aosr.inputs.kind import Kind
from aosr.readers import (
  decoding,
  h5ad,
  image_files,
  logs,
  numpy_files,
  reading,
  table_rows,
)
from aosr.readers.sources import Source

_ARRAY_CHUNK = 65_536
_PATIENCE = 200_000  # Rows of other recordings, after which one is taken to have ended.
_TFDS_NAME = re.compile(r"[a-z]\w*(/\w+)?(:[\d.*]+)?")


def _is_tfds(name: str) -> bool:
  return bool(_TFDS_NAME.fullmatch(name)) and not pathlib.Path(name).exists()


def holds_images(source: Source) -> bool:
  """Says whether a source is image files, a list of them, or a TFDS set."""
  name = source.paths[0]
  is_named = bool(source.images) or _is_tfds(name)
  return is_named or image_files.holds_images(pathlib.Path(name))


def _numbered(count: int, **ids: Any) -> pd.DataFrame:
  return pd.DataFrame(ids, index=range(1, count + 1), dtype=object)


def _arrays(path: pathlib.Path, source: Source) -> Iterator[Dataset]:
  label, layout = source.label or source.layout.label, source.layout
  x, y, arrays = numpy_files.read_arrays(path, source.split, label)
  per_row = {name: a for name, a in arrays.items() if a.shape == (len(x),)}
  groups = source.groups or (layout.groups if source.calibrates else None)
  if source.groups and source.groups.lower() not in per_row:
    raise messages.InputError(
      f"--groups: {path} has no array {groups!r} of one id a row."
    )
  ids = _numbered(len(x))
  for name, key in {"file": "files", **{n: n.lower() for n in layout.ids}}.items():
    if key in per_row:
      ids[name] = per_row[key]
  if x.ndim == 3 and not (source.encoder == "signals" or len(layout.shape or ()) == 2):
    x = numpy_files.as_grey_images(x, is_new=not layout.shape)
  layout = layout.replace(label=label, groups=groups)
  whole = Dataset(x, y, per_row.get((groups or "").lower()), ids, layout)
  yield from map(whole.take, batching.slices(len(x), _ARRAY_CHUNK))


def _sizing(source: Source) -> Any:
  """Returns the shape at which to read pictures, or the function that chooses it."""
  side = source.image_size
  square = side and (lambda _, typical: (side, side, typical[2]))
  return source.layout.shape or square or source.sizing


def _picture_files(path: pathlib.Path, source: Source) -> Dataset:
  levels = source.layout.levels
  found = image_files.read_images(
    path, _sizing(source), split=source.split, levels=levels, on_disk=True
  )
  layout = source.layout.replace(levels=levels or found.levels, images=None)
  ids = _numbered(len(found.x), file=found.names)
  if len(source.paths) > 1:  # A file's name may be in another folder too.
    ids["file"] = f"{path.as_posix()}/" + ids["file"]
  return Dataset(found.x, found.labels, None, ids, layout)


def _picture_list(path: pathlib.Path, source: Source) -> Dataset:
  """Returns the pictures that a table's column names. Its paths start at the table."""
  spec, levels = str(source.images or source.layout.images), source.layout.levels
  named = [] if spelling.is_position(spec) else [spec]
  wanted = source.layout.replace(features=named)
  listing = source.replace(layout=wanted)
  table = joined(list(table_rows.chunks(path, listing)))
  if not len(table):
    return table
  column = spelling.find_column(spec, table.layout.names, "--images")
  is_taken = column in (table.layout.label, table.layout.groups)
  if is_taken or (column not in table.x and column not in table.ids):
    raise messages.InputError(f"--images: the column {column!r} has another use.")
  listed = columns.as_text((table.x if column in table.x else table.ids)[column])
  if empty := messages.listed(listed.index[listed == ""]):
    raise messages.InputError(f"{path} names no picture in row {empty}.")
  paths = [path.parent / name.replace("\\", "/") for name in listed]  # As from Windows.
  openers = (functools.partial(file.open, "rb") for file in paths)
  files = dict(enumerate(zip(listed, openers, strict=True)))
  x, own_levels = decoding.decode(path, files, _sizing(source), levels, on_disk=True)
  layout = table.layout.replace(images=column, features=(), levels=levels or own_levels)
  return Dataset(x, table.y, table.groups, table.ids.assign(**{column: listed}), layout)


def _tfds_set(name: str, source: Source) -> Dataset:
  from aosr.readers import pipelines  # TFDS is slow to import.

  side = source.image_size
  shape = source.layout.shape or ((side, side, 3) if side else None)
  builder = pipelines.prepared(name, source.split, source.data_dir)
  x, y = pipelines.open_set(builder, source.split, shape)
  return Dataset(x, y, None, _numbered(len(x)), source.layout)


def _chunks_of(name: str, source: Source) -> Iterator[Dataset]:
  path = pathlib.Path(name)
  if _is_tfds(name):
    yield _tfds_set(name, source)
  elif image_files.holds_images(path):
    yield _picture_files(path, source)
  elif path.suffix.lower() in numpy_files.SUFFIXES:
    yield from _arrays(path, source)
  elif h5ad.is_named(name):
    yield h5ad.read(path, source)
  elif source.images or source.layout.images:
    yield _picture_list(path, source)
  elif len(source.layout.shape or ()) == 3:
    if name != reading.STANDARD_INPUT:
      path.stat()
    raise messages.InputError(
      f"{name} holds no images, and images are needed here. If it lists their files, "
      "name that column with --images."
    )
  else:
    yield from table_rows.chunks(path, source)


def _in_order(name: str, source: Source) -> Iterator[Dataset]:
  chunks = _chunks_of(name, source)
  return logs.in_recordings(chunks, name) if source.is_log else chunks


def _form(x: Any) -> Any:
  """Returns what joined rows must share. Named columns are matched, and not counted."""
  is_named = isinstance(x, pd.DataFrame) or h5ad.is_annotated(x)
  return type(x) if is_named else x.shape[1:]


def following(first: Dataset, more: Dataset, name: str, earlier: int = 0) -> Dataset:
  """Returns a later file's rows, numbered on, with the first file's column names."""
  x, ids = more.x, more.ids.reindex(columns=first.ids.columns, fill_value="")
  ids.index += earlier
  if _form(x) != _form(first.x):
    raise messages.InputError(f"{name} holds other rows than the first file does.")
  if (first.groups is None) != (more.groups is None):
    raise messages.InputError(f"Only one of {name} and the first file has the groups.")
  if isinstance(x, pd.DataFrame):
    places = zip(spelling.locate(list(first.x), list(x)), first.x, strict=True)
    renamed = {x.columns[i]: column for i, column in places if i is not None}
    x = x.rename(columns=renamed).set_axis(ids.index)
    if not first.layout.features:  # No model says yet which columns are needed.
      if absent := messages.listed(column for column in first.x if column not in x):
        raise messages.InputError(f"{name} lacks the first file's columns {absent}.")
      x = x[list(first.x)]
  y = np.full(len(ids), "") if more.y is None else more.y
  return more.replace(x=x, y=y, ids=ids)


def chunks(source: Source) -> Iterator[Dataset]:
  """Yields the rows of each path in turn, as if of one file, in at least one chunk."""
  first, last = None, 0
  for chunk in _in_order(source.paths[0], source):
    first = chunk if first is None else first
    last = chunk.ids.index[-1] if len(chunk) else last
    yield chunk
  assert first is not None
  shape, levels = source.layout.shape or first.x.shape[1:], first.layout.levels
  layout = source.layout.replace(shape=shape, levels=levels)
  for name in source.paths[1:]:
    earlier = last
    for chunk in _in_order(name, source.replace(layout=layout)):
      chunk = following(first, chunk, name, earlier)
      last = chunk.ids.index[-1] if len(chunk) else last
      yield chunk


def joined(parts: list[Dataset]) -> Dataset:
  """Returns the rows of all `parts`, with the layout of the first."""

  def field(name: str) -> Any:
    first, *rest = values = [getattr(part, name) for part in parts]
    if first is None or not rest:
      return first
    if h5ad.is_annotated(first):
      return h5ad.stacked(values)
    return (pd.concat if isinstance(first, pd.DataFrame) else np.concatenate)(values)

  return parts[0].replace(**{name: field(name) for name in PER_ROW})


def windows(source: Source, kind: Kind) -> Iterator[Dataset]:
  """Yields `chunks` in the form that a kind scores. A log's windows cross chunks."""
  if kind.window == 1:
    yield from chunks(source)
    return
  held, done = list[Dataset](), 0  # The first `done` rows that are held have answers.
  for chunk in itertools.chain(chunks(source), [None]):
    data = joined(held if chunk is None else [*held, chunk])
    numbers, places = pd.Series(data.recordings), np.arange(len(data))
    waits = numbers.groupby(numbers).transform("size").to_numpy() < kind.window
    waits &= (places >= max(done, len(data) - _PATIENCE)) & (chunk is not None)
    ready = waits.argmax() if waits.any() else len(data)
    yield logs.cut(data, kind).take(slice(done, ready))
    history = numbers[:ready].groupby(numbers).tail(kind.window).index
    held, done = [data.take(np.r_[history, places[ready:]])], len(history)


def read(source: Source, kind: Kind | None = None) -> Dataset:
  """Returns all rows, with labels as they are written; for a `kind`, as `windows`."""
  data = joined(list(windows(source, kind) if kind else chunks(source)))
  if not len(data):
    called = reading.called(pathlib.Path(source.paths[0]))
    raise messages.InputError(f"{called} has no rows.")
  return data
