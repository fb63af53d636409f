"""`aosr fit`."""

import dataclasses
import time
from typing import Any

import numpy as np
import pandas as pd
from absl import flags

from aosr import estimator, messages
from aosr.cli import (
  further_rows,
  group_files,
  image_rows,
  labelled,
  options,
  outputs,
  sources,
)
from aosr.cli import rows as rows_lib
from aosr.inputs import labels, spelling
from aosr.networks import dinov2
from aosr.training import image_defaults

_PARAMS = "known_rejection calibration recipe sampler epochs work_dir"
_PARAMS += " encoder_weights encoder_epochs independent probabilities keep_rows"


def text_column(rows: rows_lib.Rows, values: flags.FlagValues) -> str | None:
  """Returns the column that --text gives, if it is given."""
  if values.text is None:
    return None
  name = spelling.find_column(values.text, rows.layout.names, "--text")
  if name not in rows.x:
    raise messages.InputError(f"--text: {name!r} is not a feature column.")
  return name


def _encoder(values: flags.FlagValues) -> str | None:
  """Returns --encoder. An --image_size asks for a network to be trained."""
  if (side := values.image_size) is None:
    return values.encoder
  if side < 1:
    raise messages.InputError(f"--image_size must be positive, not {side}.")
  pretrained = values.encoder == dinov2.NAME or values.encoder_weights
  if pretrained or not (values.images or sources.holds_images(values.data)):
    raise messages.InputError(
      "--image_size applies to image files and TFDS sets trained from scratch."
    )
  is_open = image_defaults.is_open(values.encoder)
  return image_defaults.network(side) if is_open else values.encoder


def _check_columns(rows: rows_lib.Rows, values: flags.FlagValues) -> None:
  """Refuses flags that name columns where there are none, or none as features."""
  if isinstance(rows.x, pd.DataFrame):
    return
  names = ["numeric", "text", "probabilities"]
  names += [] if rows.layout.names else ["id", "ignore", "categorical"]
  lists = rows.layout.images or values.add or values.unlabeled or values.held_out
  names += [] if lists else ["images"]
  names += ["groups"] * (rows.groups is None)
  if given := [f"--{name}" for name in names if values[name].value]:
    raise messages.InputError(f"{given[0]} names a column, and --data has no such one.")


def _withheld(names: list[str], y: np.ndarray) -> np.ndarray:
  """Returns the classes that --withhold names."""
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
  return classes[index]


def _with_categories(rows: rows_lib.Rows, specs: list[str]) -> rows_lib.Rows:
  named = (spelling.find_column(s, rows.layout.names, "--categorical") for s in specs)
  marked = [name for name in named if name != rows.layout.label]
  features = list(getattr(rows.x, "columns", ()))
  if others := [name for name in marked if name not in features]:
    raise messages.InputError(
      f"--categorical: {messages.listed(others)} is not a feature column."
    )
  x = rows.x.astype(dict.fromkeys(marked, "category")) if marked else rows.x
  return dataclasses.replace(rows, x=x)


def _params(values: flags.FlagValues, y: np.ndarray) -> dict[str, Any]:
  """Returns those of the estimator's arguments that the flags give."""
  params = {name: values[name].value for name in _PARAMS.split()}
  params = {name: value for name, value in params.items() if value is not None}
  if values.unknown_label is not None:
    label = np.array([values.unknown_label], object)
    [params["unknown_label"]] = label if y.dtype.kind in "OU" else labelled.typed(label)
  return params | {"random_state": values.seed, "scoring": values.scoring or None}


def _held_out(
  values: flags.FlagValues, rows: rows_lib.Rows, classes: np.ndarray, left: np.ndarray
) -> tuple[Any, ...]:
  """Returns `fit`'s held_out, without the rows of the withheld classes `left`."""
  held = further_rows.held_out(values, rows)
  y = further_rows.known_labels(held, classes)
  kept = labels.indices(left, y) < 0 if len(left) else np.ones(len(y), bool)
  held = held.take(kept)
  return held.x, y[kept], held.groups


def run(values: flags.FlagValues) -> None:
  """Trains a model, saves it, and prints a summary."""
  started = time.perf_counter()
  outputs.check_writable(values.model, *options.inputs(values))
  encoder = _encoder(values)
  rows = labelled.read(values, rows_lib.Layout(groups=values.groups), "train")
  _check_columns(rows, values)
  y = labelled.typed(np.asarray(rows.labels))
  classes, counts = np.unique(y, return_counts=True)
  if single := messages.listed(classes[counts == 1], 5):
    outputs.note(f"warning: Only one row has the label {single}. A typo, or a total?")
  if values.categorical:
    rows = _with_categories(rows, values.categorical)
  text = text_column(rows, values)
  rows = image_rows.without_lists(rows, text)
  left = _withheld(values.withhold, y) if values.withhold else classes[:0]
  withheld = np.isin(y, left)
  train = rows.take(~withheld) if withheld.any() else rows

  extras: dict[str, Any] = {"groups": train.groups, "ids": train.names()}
  if values.add:
    added, names = further_rows.added(values, rows)
    y, added_y = group_files.joint_labels(y, added)
    classes = np.union1d(y, added_y)
    extras |= {"add": (added.x, added_y), "ids": train.names() + names}
  if values.held_out:
    extras["held_out"] = _held_out(values, rows, classes, left)
  for name in ("unlabeled", "unknown"):
    if values[name].value:
      extras[name] = sources.inputs_of(name, values, rows.like(), "train")
  model = estimator.OpenSetClassifier(encoder=encoder, text=text, **_params(values, y))
  model.fit(train.x, y[~withheld], **extras)
  rows.layout.store(model)
  if (examples := model._fitted().examples) and not values.keep_rows:
    # For `predict --explain`: rows count from 1, with those that were left out.
    numbers = train.ids.index
    kept = [i for i in examples.positions.tolist() if i < len(numbers)]
    model.metadata_["row_numbers"] = {str(i): int(numbers[i]) for i in kept}
  model.save(values.model)

  facts = outputs.summary(model)
  if withheld.any():
    recall = model.is_unknown(rows.take(withheld).x).mean()
    facts["Unknown recall"] = (
      f"{recall:.1%} on {withheld.sum():,} withheld rows (the saved model has not seen "
      f"{messages.listed(values.withhold)})"
    )
  facts["Time"] = f"{time.perf_counter() - started:.1f} s"
  outputs.show(facts | {"Saved": values.model})
