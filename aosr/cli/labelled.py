"""Reading labelled rows, and matching their labels to a model's classes."""

import dataclasses
import difflib
import re
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from absl import flags

from aosr import answers, messages
from aosr.cli import rows as rows_lib
from aosr.cli import sources
from aosr.inputs import labels, spelling


def read(
  values: flags.FlagValues,
  layout: rows_lib.Layout,
  split: str,
  classes: Iterable[Any] = (),
) -> rows_lib.Rows:
  """Returns the rows of --data that have a label, and reports those that have none."""
  layout = dataclasses.replace(layout, label=values.label or layout.label)
  rows = sources.read(values.data, values, layout, split=split, labelled=True)
  label, columns = rows.layout.label, rows.layout.names
  if rows.labels is None or np.all(rows.labels.astype(object) == ""):
    raise messages.InputError(
      f"The label column {label!r} is empty."
      if columns
      else f"{values.data} has no labels. Images need one folder for each class, and "
      "an .npz file an array named y."
    )
  specs = getattr(values, "categorical", ()) if columns else ()
  marked = [spelling.find_column(spec, columns, "--categorical") for spec in specs]
  if label in marked or not columns:  # A folder named NA is no accident.
    classes = labels.MISSING_WORDS
  keep = labels.present(rows.labels, classes, rows.names, f"--categorical={label}")
  return rows if keep.all() else rows.take(keep)


def typed(y: np.ndarray) -> np.ndarray:
  """Returns text labels as integers, if that changes how none of them is written.

  Any NA that `read` has kept is marked as a class.
  """
  if y.dtype.kind not in "OU":
    return y
  y = labels.merged(y)
  if labels.MISSING_WORDS & set(y):
    return pd.Categorical(y)
  whole = all(re.fullmatch(r"0|-?[1-9]\d{0,17}", v, re.ASCII) for v in set(y))
  return y.astype(np.int64) if whole else y


def matched(y: np.ndarray, classes: np.ndarray) -> np.ndarray:
  """Returns `y` with each label of a known class in that class's own type."""
  codes, distinct = pd.factorize(np.asarray(y))
  text, names = np.array(distinct.tolist(), str), np.array(classes.tolist(), str)
  index = labels.indices(names, text)
  if classes.dtype.kind in "iuf":  # 3.0 is class 3.
    numbers = pd.to_numeric(text, errors="coerce")
    index = np.where(index < 0, labels.indices(classes, np.asarray(numbers)), index)
  return np.where(index < 0, text.astype(object), classes.astype(object)[index])[codes]


def _warn_of_near_misses(y: np.ndarray, classes: np.ndarray) -> None:
  """Warns of `matched` labels that count as unknown, but may be classes misspelt."""
  distinct = pd.unique(y)
  others = [str(label) for label in distinct[labels.indices(classes, distinct) < 0]]
  names = [str(name) for name in classes.tolist()]
  if len(others) == len(distinct):
    nearest = (
      f"{label!r} to {difflib.get_close_matches(label, names, 1, 0)[0]!r}"
      for label in others[:5]
    )
    warnings.warn(
      "No label matches a class of the model, so every row counts as unknown. The "
      f"nearest are {', '.join(nearest)}.",
      stacklevel=2,
    )
    return
  known = set(map(spelling.bare, names))
  if alike := [label for label in others if spelling.bare(label) in known]:
    warnings.warn(
      f"The labels {messages.listed(alike)} differ from known classes only in case, "
      "spacing or punctuation, but count as other classes.",
      stacklevel=2,
    )


def read_for(
  model: answers.Answers, values: flags.FlagValues
) -> tuple[rows_lib.Rows, np.ndarray]:
  """Returns the labelled rows of --data, and their labels in the model's terms."""
  rows = read(values, rows_lib.Layout.of(model), "test", model.classes_)
  y = matched(np.asarray(rows.labels), model.classes_)
  _warn_of_near_misses(y, model.classes_)
  return rows, y
