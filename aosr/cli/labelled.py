"""Reading labelled rows, and matching their labels to a model's classes."""

import dataclasses
import re
import warnings

import numpy as np
import pandas as pd
from absl import flags

from aosr import estimator
from aosr.cli import sources
from aosr.inputs import labels
from aosr.notices import messages


def read(values: flags.FlagValues, layout: sources.Layout, split: str) -> sources.Rows:
  """Returns the rows of --data that have a label, and reports those that have none."""
  layout = dataclasses.replace(layout, label=values.label or layout.label)
  rows = sources.read(values.data, values, layout, split=split, labelled=True)
  missing = (
    None
    if rows.labels is None
    else pd.isna(rows.labels) | (rows.labels.astype(object) == "")
  )
  if rows.layout.names and np.all(missing):
    raise ValueError(f"The label column {rows.layout.label!r} is empty.")
  if missing is None or missing.all():
    raise ValueError(
      f"{values.data} has no labels. Images need one folder for each class, and an "
      ".npz file an array named y."
    )
  if not missing.any():
    return rows
  where = messages.listed(rows.take(missing).names(), 5)
  warnings.warn(
    f"Left out {missing.sum():,} row(s) with no label: {where}.", stacklevel=2
  )
  return rows.take(~missing)


def typed(y: np.ndarray) -> np.ndarray:
  """Returns text labels as integers, if that changes how none of them is written."""
  if y.dtype.kind in "OU" and all(
    re.fullmatch(r"0|-?[1-9]\d{0,17}", v, re.ASCII) for v in set(y)
  ):
    return y.astype(np.int64)
  return y


def matched(y: np.ndarray, classes: np.ndarray) -> np.ndarray:
  """Returns `y` with each label of a known class in that class's own type."""
  codes, distinct = pd.factorize(np.asarray(y))
  text, names = np.array(distinct.tolist(), str), np.array(classes.tolist(), str)
  index = labels.indices(names, text)
  if classes.dtype.kind in "iuf":  # 3.0 is class 3.
    numbers = pd.to_numeric(text, errors="coerce")
    index = np.where(index < 0, labels.indices(classes, np.asarray(numbers)), index)
  spellings = {labels.spelling(name) for name in names}
  if alike := [
    label for label in text[index < 0] if labels.spelling(label) in spellings
  ]:
    warnings.warn(
      f"The labels {messages.listed(alike)} differ from known classes only in case or "
      "spacing, but count as other classes.",
      stacklevel=2,
    )
  return np.where(index < 0, text.astype(object), classes.astype(object)[index])[codes]


def open_model(values: flags.FlagValues) -> estimator.OpenSetClassifier:
  """Loads --model, with --known_rejection and --calibration where they are given."""
  names = ("known_rejection", "calibration")
  given = {
    name: value for name in names if (value := getattr(values, name, None)) is not None
  }
  return estimator.load(values.model).set_params(**given)
