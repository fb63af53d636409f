"""Grouped rows on disk, which `discover` writes, the user names and `fit` adds."""

import contextlib
import copy
import dataclasses
import pathlib
import re
import tempfile

import numpy as np
import pandas as pd
from absl import flags

from aosr import atomic, messages
from aosr.cli import csv_output, h5ad, labelled, outputs
from aosr.cli import rows as rows_lib
from aosr.inputs import labels as labels_lib
from aosr.inputs import pictures, spelling, wide
from aosr.readers import frames, numpy_files, reading

_READING = "delimiter decimal header skip_rows encoding sheet split names"
_COLUMN_FLAGS = "label id ignore numeric categorical"
_UNNAMED = re.compile(r"(new_)*group_\d+")
_LONGEST_STEM = 50


def _form(rows: rows_lib.Rows, output: str) -> str:
  if isinstance(rows.x, pd.DataFrame):
    return "csv"
  if isinstance(rows.x, wide.Matrix):
    return "h5ad"
  is_picture = rows.x.dtype == np.uint8 and rows.x.shape[3:] in ((1,), (3,))
  return "folder" if is_picture and not output.lower().endswith(".npz") else "npz"


def _is_untouched(path: pathlib.Path, rows: rows_lib.Rows) -> bool:
  """Says whether a file is as an earlier run wrote it: with no names, and no notes."""
  with contextlib.suppress(ValueError, KeyError):
    if isinstance(rows.x, wide.Matrix):
      obs = h5ad.load(path).obs
      names = obs.pop(rows.layout.label or "label")
      return all(map(_UNNAMED.fullmatch, map(str, names))) and set(obs) <= set(rows.ids)
    if not isinstance(rows.x, pd.DataFrame):
      names = numpy_files.read_arrays(path, "train")[1]
      return names is not None and all(map(_UNNAMED.fullmatch, map(str, names)))
    with reading.open_table(path, frames.Format(header=True)) as table:
      found = pd.concat(table.chunks).rename(columns=csv_output.unguarded)
    names = found.pop(rows.layout.label or "label")
    own = spelling.locate([*rows.x, *rows.ids], list(found))
    notes = found.drop(columns=found.columns[[i for i in own if i is not None]])
    return all(map(_UNNAMED.fullmatch, names)) and notes.eq("").all(axis=None)
  return False


def check(output: str, rows: rows_lib.Rows, *inputs: str) -> None:
  """Refuses an output that cannot take these rows, or would lose the user's files."""
  path, form = pathlib.Path(output), _form(rows, output)
  if form == "folder":
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
      raise messages.InputError(
        f"--output: images go into a new or empty folder, and {output} is not one."
      )
    outputs.check_writable(str(path / "file" if path.exists() else path))
    return
  if (output, form) == ("-", "csv"):
    return
  if path.suffix.lower() != f".{form}":
    raise messages.InputError(f"--output: these rows need a file ending in .{form}.")
  outputs.check_writable(output, *inputs)
  if path.is_file() and path.stat().st_size and not _is_untouched(path, rows):
    raise messages.InputError(
      f"--output: {output} holds more than unnamed groups, which would be lost. Choose "
      "another file, or remove it."
    )


def write(output: str, rows: rows_lib.Rows, like: rows_lib.Layout) -> None:
  """Writes labelled rows in the layout `like`, which is the training data's."""
  form = _form(rows, output)
  if form == "csv":
    _write_table(output, rows, like)
  elif form == "h5ad":
    h5ad.write(output, rows, like.label or "label")
  elif form == "folder":
    _write_images(pathlib.Path(output).resolve(), rows)
  else:
    with atomic.replacing(output) as file:
      files = {name + "s": ids.to_numpy(str) for name, ids in rows.ids.items()}
      np.savez(file, x=rows.x, y=np.asarray(rows.labels, str), **files)  # type: ignore[arg-type]


def _write_table(output: str, rows: rows_lib.Rows, like: rows_lib.Layout) -> None:
  label = like.label or "label"
  table = pd.concat([rows.ids, rows.x], axis=1)
  table = table.loc[:, ~table.columns.duplicated()].assign(**{label: rows.labels})
  names = list(dict.fromkeys([*(like.names or table), label]))
  places = spelling.locate(names, list(table))
  cells = {
    name: "" if place is None else table.iloc[:, place]
    for name, place in zip(names, places, strict=True)
  }
  with csv_output.writing(output) as writer:
    writer.write(table[[]], pd.DataFrame(cells, table.index))


def _write_images(folder: pathlib.Path, rows: rows_lib.Rows) -> None:
  """Writes each image as the model saw it. The folder appears whole, or not at all."""
  with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
    staged = pathlib.Path(scratch, "groups")
    staged.mkdir()
    labels, numbers = np.asarray(rows.labels), rows.ids.index
    for pixels, label, name, number in zip(
      rows.x, labels, rows.names(), numbers, strict=True
    ):
      stem = re.sub(r"\W+", "_", pathlib.PurePosixPath(str(name)).stem)[:_LONGEST_STEM]
      (staged / label).mkdir(exist_ok=True)
      image = pictures.to_picture(pixels)
      image.save(staged / label / f"{stem}-{number}.png")
    if folder.exists():
      folder.rmdir()
    staged.rename(folder)


def _unguarded(cells: pd.Series) -> pd.Series:
  return cells.map(csv_output.unguarded) if cells.dtype.kind == "O" else cells


def _read_as(
  values: flags.FlagValues, training: rows_lib.Rows, ignored: str
) -> rows_lib.Rows:
  own = copy.deepcopy(values)
  for name in set(own) & {*ignored.split(), *_COLUMN_FLAGS.split()}:
    own[name].unparse()
  own.data = values.add
  return labelled.read(own, training.like(), "train", set(np.asarray(training.labels)))


def read(values: flags.FlagValues, training: rows_lib.Rows) -> rows_lib.Rows:
  """Returns the rows of --add.

  The file is as `discover` wrote it, or was saved again like --data. So the flags that
  say how to read --data apply only if it cannot be read without them.
  """
  try:
    rows = _read_as(values, training, _READING)
  except messages.InputError:
    if not any(values[name].present for name in set(values) & set(_READING.split())):
      raise
    rows = _read_as(values, training, "")
  if isinstance(rows.x, pd.DataFrame) != isinstance(training.x, pd.DataFrame):
    raise messages.InputError("--add must be the same kind of data as --data.")
  if not isinstance(rows.x, pd.DataFrame):
    return rows
  labels = _unguarded(pd.Series(rows.labels)).to_numpy(object)
  return dataclasses.replace(rows, x=rows.x.apply(_unguarded), labels=labels)


def joint_labels(y: np.ndarray, added: rows_lib.Rows) -> list[np.ndarray]:
  """Returns the training labels and the added ones, all numbers or else all text."""
  y = np.asarray(y)
  more = labelled.matched(np.asarray(added.labels), np.unique(y))
  both = labels_lib.appended(y, more)
  if any(isinstance(label, str) for label in set(both)):
    both = labelled.typed(both.astype(str).astype(object))
  else:
    both = np.array(both.tolist())
  return [both[: len(y)], both[len(y) :]]


def names(values: flags.FlagValues, added: rows_lib.Rows) -> list[str]:
  """Returns what `predict --explain` is to call the added rows."""
  return [f"{name} of {pathlib.Path(values.add).name}" for name in added.names()]
