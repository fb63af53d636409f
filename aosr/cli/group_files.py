"""Grouped rows on disk, which `discover` writes, the user names and `fit` adds."""

import copy
import dataclasses
import pathlib
import re
import tempfile

import numpy as np
import pandas as pd
from absl import flags
from PIL import Image

from aosr.cli import csv_output, labelled, outputs
from aosr.cli import rows as rows_lib
from aosr.files import atomic
from aosr.notices import messages
from aosr.tables import spelling

_READING = "delimiter decimal header skip_rows encoding sheet split"
_LONGEST_STEM = 50


def _form(rows: rows_lib.Rows, output: str) -> str:
  if isinstance(rows.x, pd.DataFrame):
    return "csv"
  is_picture = rows.x.dtype == np.uint8 and rows.x.shape[3:] in ((1,), (3,))
  return "folder" if is_picture and not output.lower().endswith(".npz") else "npz"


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


def write(output: str, rows: rows_lib.Rows, like: rows_lib.Layout) -> None:
  """Writes labelled rows in the layout `like`, which is the training data's."""
  form = _form(rows, output)
  if form == "csv":
    _write_table(output, rows, like)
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
      image = Image.fromarray(pixels if pixels.shape[2] == 3 else pixels[..., 0])
      image.save(staged / label / f"{stem}-{number}.png")
    if folder.exists():
      folder.rmdir()
    staged.rename(folder)


def _unguarded(cells: pd.Series) -> pd.Series:
  return cells.map(csv_output.unguarded) if cells.dtype.kind == "O" else cells


def read(values: flags.FlagValues, training: rows_lib.Rows) -> rows_lib.Rows:
  """Returns the rows of --add. The flags that say how to read --data do not apply."""
  own = copy.deepcopy(values)
  for name in f"{_READING} label id ignore".split():
    own[name].unparse()
  own.data = values.add
  features = list(training.x) if training.layout.names else []
  like = dataclasses.replace(
    training.layout, groups=None, features=features, shape=training.x.shape[1:]
  )
  rows = labelled.read(own, like, "train")
  if isinstance(rows.x, pd.DataFrame) != bool(features):
    raise messages.InputError("--add must be the same kind of data as --data.")
  if not features:
    return rows
  names = list(rows.x)
  x = rows.x.iloc[:, spelling.places(features, names)].set_axis(features, axis=1)
  labels = _unguarded(pd.Series(rows.labels)).to_numpy(object)
  return dataclasses.replace(rows, x=x.apply(_unguarded), labels=labels)


def joint_labels(y: np.ndarray, added: rows_lib.Rows) -> list[np.ndarray]:
  """Returns the training labels and the added ones, all numbers or else all text."""
  both = np.concatenate([y, labelled.matched(np.asarray(added.labels), np.unique(y))])
  if any(isinstance(label, str) for label in set(both)):
    both = labelled.typed(both.astype(str).astype(object))
  return np.split(np.array(both.tolist()), [len(y)])


def names(values: flags.FlagValues, added: rows_lib.Rows) -> list[str]:
  """Returns what `predict --explain` is to call the added rows."""
  return [f"{name} of {pathlib.Path(values.add).name}" for name in added.names()]
