"""Grouped rows on disk, which `discover` writes, the user names and `fit` adds."""

import contextlib
import os
import pathlib
import re
import tempfile
from collections.abc import Sequence

import numpy as np
import pandas as pd

from aosr import atomic, messages
from aosr.inputs import spelling
from aosr.inputs.dataset import Dataset
from aosr.networks import pixels
from aosr.readers import csv_output, datasets, frames, h5ad, numpy_files, reading
from aosr.readers.sources import Layout, Source

_UNNAMED = re.compile(r"(new_)*group_\d+")
_LONGEST_STEM = 50


def unused_labels(count: int, classes: np.ndarray) -> np.ndarray:
  """Names the groups, unlike any that an earlier round left as a class."""
  prefix = "group_"
  while any(str(name).startswith(prefix) for name in classes):
    prefix = f"new_{prefix}"
  return np.array([f"{prefix}{i}" for i in range(count)], object)


def _folder(path: str) -> str:
  return os.path.realpath(os.path.dirname(path))


def _as_list(data: Dataset, paths: Sequence[str], output: str) -> pd.DataFrame:
  """Returns a list of pictures as a table again, whose paths start at `output`."""
  column, (folder, *others) = data.layout.images, set(map(_folder, paths))
  if others:
    raise messages.InputError("--output: lists from several folders need a folder.")
  files = (os.path.join(folder, name) for name in data.ids[column])
  return data.ids.assign(
    **{column: [os.path.relpath(f, _folder(output)) for f in files]}
  )


def as_written(data: Dataset, source: Source, output: str) -> Dataset:
  """Returns rows in the form that `output` is to hold: that of the training data."""
  x, layout = data.x, source.layout
  if data.layout.images and output.lower().endswith(".csv"):
    x, layout = _as_list(data, source.paths, output), Layout(layout.label)
  elif isinstance(x, pd.DataFrame):
    ids = data.ids.drop(columns=list(x), errors="ignore")
    x = pd.concat([ids, x], axis=1)
    if shared := spelling.matches(layout.names, list(x)):
      x = x[list(shared.values())].set_axis(list(shared), axis=1)
  layout = layout.replace(label=layout.label or "label")
  return data.replace(x=x, layout=layout)


def form_of(data: Dataset, output: str) -> str:
  """Returns "folder", or the suffix of the file that can hold these rows."""
  if isinstance(data.x, pd.DataFrame):
    return ".csv"
  if h5ad.is_annotated(data.x):
    return ".h5ad"
  is_picture = data.x.dtype == np.uint8 and data.x.shape[3:] in ((1,), (3,))
  return "folder" if is_picture and not output.lower().endswith(".npz") else ".npz"


def _is_untouched(path: pathlib.Path, data: Dataset, form: str) -> bool:
  """Says whether a file is as an earlier run wrote it: with no names, and no notes."""
  label = data.layout.label
  with contextlib.suppress(ValueError, KeyError):
    if form == ".h5ad":
      saved = datasets.read(Source([str(path)], labelled=True, label=label))
      names, has_notes = saved.y, bool({*saved.layout.names} - {label, *data.ids})
    elif form == ".npz":
      names, has_notes = numpy_files.read_arrays(path, "train")[1], False
    else:
      with reading.open_table(path, frames.Format(header=True)) as table:
        cells = pd.concat(table.chunks).rename(columns=csv_output.unguarded)
      names = cells.pop(label)
      others = cells.drop(columns=list(data.x), errors="ignore")
      has_notes = others.ne("").any(axis=None)
    is_unnamed = names is not None and all(map(_UNNAMED.fullmatch, map(str, names)))
    return is_unnamed and not has_notes
  return False


def check(output: str, data: Dataset) -> None:
  """Refuses an output that cannot take these rows, or would lose the user's work."""
  path, form = pathlib.Path(output), form_of(data, output)
  if form == "folder":
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
      raise messages.InputError(
        f"--output: images go into a new or empty folder, and {output} is not one."
      )
  elif path.suffix.lower() != form and (output, form) != ("-", ".csv"):
    raise messages.InputError(f"--output: these rows need a file ending in {form}.")
  elif path.is_file() and path.stat().st_size and not _is_untouched(path, data, form):
    raise messages.InputError(
      f"--output: {output} holds more than unnamed groups, which would be lost. Choose "
      "another file, or remove it."
    )


def write(output: str, data: Dataset) -> None:
  """Writes labelled rows that `as_written` has prepared."""
  form, label = form_of(data, output), data.layout.label
  if form == ".csv":
    table = data.x.assign(**{label: data.y})
    names = list(dict.fromkeys([*data.layout.names, *table]))
    with csv_output.writing(output) as writer:
      writer.write(table.reindex(columns=names, fill_value=""))
  elif form == ".h5ad":
    h5ad.write(output, data.ids.assign(**{label: data.y}), data.x)
  elif form == "folder":
    _write_images(pathlib.Path(output).resolve(), data)
  else:
    with atomic.replacing(output) as file:
      files = {name + "s": ids.to_numpy(str) for name, ids in data.ids.items()}
      np.savez(file, x=data.x, y=np.asarray(data.y, str), **files)  # type: ignore[arg-type]


def _write_images(folder: pathlib.Path, data: Dataset) -> None:
  """Writes each image as the model saw it. The folder appears whole, or not at all."""
  with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
    staged = pathlib.Path(scratch, "groups")
    staged.mkdir()
    rows = zip(data.x, data.y, data.names, data.ids.index, strict=True)
    for image, label, name, number in rows:
      stem = re.sub(r"\W+", "_", pathlib.PurePosixPath(str(name)).stem)[:_LONGEST_STEM]
      (staged / label).mkdir(exist_ok=True)
      pixels.to_picture(image).save(staged / label / f"{stem}-{number}.png")
    if folder.exists():
      folder.rmdir()
    staged.rename(folder)
