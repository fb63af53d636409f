"""`aosr fit`."""

import dataclasses
import pathlib
import time
import warnings
from typing import Any

import numpy as np
from absl import flags

from aosr import estimator
from aosr.cli import group_files, labelled, outputs, sources
from aosr.cli import rows as rows_lib
from aosr.encoders import dinov2
from aosr.images import image_files
from aosr.inputs import labels
from aosr.notices import messages
from aosr.recipe import image_defaults
from aosr.tables import spelling

_PARAMS = "known_rejection calibration recipe sampler epochs work_dir"
_PARAMS += " encoder_weights encoder_epochs"


def text_column(rows: rows_lib.Rows, values: flags.FlagValues) -> str | None:
  """Returns the column that --text gives, if it is given."""
  if values.text is None:
    return None
  name = spelling.find_column(values.text, rows.layout.names, "--text")
  if name not in rows.x:
    raise messages.InputError(f"--text: {name!r} is not a feature column.")
  return name


def _encoder_and_shape(values: flags.FlagValues) -> tuple[str | None, Any]:
  """Chooses the encoder for image files, and the size to read them at."""
  encoder, side, path = values.encoder, values.image_size, pathlib.Path(values.data)
  if side is not None and side < 1:
    raise messages.InputError(f"--image_size must be positive, not {side}.")
  pretrained = encoder == dinov2.NAME or values.encoder_weights
  if side and (pretrained or not sources.holds_images(values.data)):
    raise messages.InputError(
      "--image_size applies to image files and TFDS sets trained from scratch."
    )
  if not image_files.holds_images(path):
    scratch = side and encoder == image_defaults.AUTO
    return None if scratch else encoder, side and (side, side, 3)
  count, typical = image_files.survey(path, values.split or "train")
  if encoder in (None, image_defaults.AUTO):
    encoder = image_defaults.encoder(values.flag_values_dict(), count, typical)
    # Photos now train from scratch only if a flag asked for that.
    warnings.simplefilter("ignore", image_defaults.FromScratchWarning)
  shape = image_defaults.reading_shape(encoder, typical)
  return encoder, (side, side, typical[2]) if side else shape


def _withheld(names: list[str], y: np.ndarray) -> np.ndarray:
  classes = np.unique(y)
  index = labels.indices(classes, labelled.matched(np.array(names, object), classes))
  if (index < 0).any():
    absent = messages.listed(np.array(names)[index < 0])
    raise messages.InputError(
      f"--withhold: no class {absent} among {messages.listed(classes)}."
    )
  if len(set(index)) == len(classes):
    raise messages.InputError(
      "--withhold names every class, which leaves none to train on."
    )
  return np.isin(y, classes[index])


def _with_categories(rows: rows_lib.Rows, specs: list[str]) -> rows_lib.Rows:
  marked = [
    spelling.find_column(spec, rows.layout.names, "--categorical") for spec in specs
  ]
  if others := [name for name in marked if name not in rows.x]:
    raise messages.InputError(
      f"--categorical: {messages.listed(others)} is not a feature column."
    )
  return dataclasses.replace(rows, x=rows.x.astype(dict.fromkeys(marked, "category")))


def run(values: flags.FlagValues) -> None:
  """Trains a model, saves it, and prints a summary."""
  started = time.perf_counter()
  outputs.check_writable(values.model, values.data, values.unlabeled, values.add)
  encoder, shape = _encoder_and_shape(values)
  rows = labelled.read(
    values, rows_lib.Layout(groups=values.groups, shape=shape), "train"
  )
  layout, y = rows.layout, labelled.typed(np.asarray(rows.labels))
  classes, counts = np.unique(y, return_counts=True)
  if (counts == 1).any():
    single = messages.listed(classes[counts == 1], 5)
    outputs.note(f"warning: Only one row has the label {single}. A typo, or a total?")
  naming = values.id or values.ignore or values.categorical or values.text
  if not layout.names and (naming or (values.groups and rows.groups is None)):
    raise messages.InputError(
      "--id, --ignore, --categorical, --text and --groups name columns, and --data has "
      "none."
    )
  if values.categorical:
    rows = _with_categories(rows, values.categorical)
  withheld = (
    _withheld(values.withhold, y) if values.withhold else np.zeros(len(y), bool)
  )
  train = rows.take(~withheld) if withheld.any() else rows
  add, names = None, train.names()
  if values.add:
    added = group_files.read(values, rows)
    y, added_y = group_files.joint_labels(y, added)
    add, names = (added.x, added_y), names + group_files.names(values, added)

  pool = None
  if values.unlabeled:
    features = list(rows.x) if layout.names else []
    like = dataclasses.replace(
      layout, groups=None, features=features, shape=rows.x.shape[1:]
    )
    pool = sources.read(values.unlabeled, values, like, split="train", labelled=False).x
  params = {
    name: value for name in _PARAMS.split() if (value := values[name].value) is not None
  }
  if values.unknown_label is not None:
    label = np.array([values.unknown_label], object)
    params["unknown_label"] = (
      label if y.dtype.kind in "OU" else labelled.typed(label)
    )[0]
  params["text"] = text_column(rows, values)
  model = estimator.OpenSetClassifier(
    encoder=encoder, random_state=values.seed, **params
  )
  model.fit(
    train.x, y[~withheld], unlabeled=pool, groups=train.groups, add=add, ids=names
  )
  layout.store(model)
  model.save(values.model)

  facts = outputs.summary(model)
  if withheld.any():
    recall = model.is_unknown(rows.take(withheld).x).mean()
    facts["Unknown recall"] = (
      f"{recall:.1%} on {withheld.sum():,} withheld rows (the saved model has not seen "
      f"{messages.listed(values.withhold)})"
    )
  outputs.show(
    facts | {"Time": f"{time.perf_counter() - started:.1f} s", "Saved": values.model}
  )
