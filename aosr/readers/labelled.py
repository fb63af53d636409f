"""Labelled rows: those that train, and further ones, with labels in the same terms."""

import difflib
import pathlib
import re
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from aosr import messages
from aosr.inputs import columns, labels, spelling, texts
from aosr.inputs.dataset import Dataset
from aosr.readers import csv_output, datasets, frames, table_rows
from aosr.readers.sources import Layout, Source


def _typed(y: np.ndarray) -> Any:
  """Returns text labels as integers, if that changes how none of them is written."""
  if y.dtype.kind not in "OU":
    return y
  y = labels.merged(y)
  if labels.MISSING_WORDS & set(y):  # Any NA that is still here is a class.
    return pd.Categorical(y)
  whole = all(re.fullmatch(r"0|-?[1-9]\d{0,17}", v, re.ASCII) for v in set(y))
  return y.astype(np.int64) if whole else y


def _matched(y: np.ndarray, classes: np.ndarray) -> np.ndarray:
  """Returns `y` with each label of a known class in that class's own type."""
  text = y.astype(str).astype(object)
  index = labels.indices(classes, text)
  if classes.dtype.kind in "iuf":  # 03 and 3e0 are class 3.
    numbers = labels.indices(classes, pd.to_numeric(text, errors="coerce"))
    index = np.where(index < 0, numbers, index)
  return np.where(index < 0, text, classes.astype(object)[index])


def _of_one_class(source: Source, name: str) -> Dataset:
  data = datasets.read(source)
  own = set() if data.y is None else set(map(str, data.y)) - {""}
  if name in own and (others := messages.listed(sorted(own - {name}))):
    raise messages.InputError(
      f"--one_class: {source.paths[0]} holds {others} beside {name!r}. Give only the "
      f"rows of {name!r}."
    )
  layout = data.layout.replace(one_class=name)
  return data.replace(y=np.full(len(data), name, object), layout=layout)


def _with_labels(source: Source) -> Dataset:
  """Returns the rows that have a label, and reports those that have none."""
  data = datasets.read(source.replace(labelled=True))
  label, columns = data.layout.label, data.layout.names
  if data.y is None or np.all(data.y.astype(object) == ""):
    raise messages.InputError(
      f"The label column {label!r} is empty."
      if columns
      else f"{source.paths[0]} has no labels. Images need one folder for each class, "
      "and an .npz file an array named y. To fit on a single class, pass --one_class."
    )
  real = () if source.layout.classes is None else source.layout.classes
  # A folder named NA is no accident.
  if not columns or label in _categorical(source, data):
    real = labels.MISSING_WORDS
  flag = f"--categorical={label}"
  keep = labels.present(data.y, real, lambda: data.names, flag)
  return data if keep.all() else data.take(keep)


def _categorical(source: Source, data: Dataset) -> list[str]:
  return table_rows.required(source.categorical, data.layout.names, "--categorical")


def read(source: Source) -> Dataset:
  """Returns labelled rows. Labels are as the layout's classes, if it has any."""
  one_class, classes = source.one_class, source.layout.classes
  if source.calibrates and not source.label:
    one_class = source.layout.one_class
  data = _of_one_class(source, one_class) if one_class else _with_labels(source)
  if source.groups and data.groups is None:
    raise messages.InputError("--groups names a column, and --data has no such one.")
  y = _typed(data.y) if classes is None else _matched(data.y, classes)
  return data.replace(y=y)


def to_train(source: Source) -> Dataset:
  """Returns labelled rows, with the source's categorical columns marked."""
  data = read(source)
  classes, counts = np.unique(np.asarray(data.y), return_counts=True)
  if single := messages.listed(classes[counts == 1], 5):
    warnings.warn(
      f"Only one row has the label {single}. A typo, or a total?", stacklevel=2
    )
  marked = [name for name in _categorical(source, data) if name != data.layout.label]
  if others := [name for name in marked if name not in getattr(data.x, "columns", ())]:
    raise messages.InputError(
      f"--categorical: {messages.listed(others)} is not a feature column."
    )
  x = data.x.astype(dict.fromkeys(marked, "category")) if marked else data.x
  return data.replace(x=x)


def to_calibrate(source: Source) -> Dataset:
  """Returns labelled rows, and refuses any that are not of the layout's classes."""
  data = read(source.replace(calibrates=True))
  if unseen := messages.listed(sorted(set(data.y) - set(source.layout.classes))):
    raise messages.InputError(
      f"Calibration rows must be of known classes; remove {unseen}."
    )
  return data


def to_evaluate(source: Source) -> Dataset:
  """Returns labelled rows, and warns of labels that may be known classes misspelt."""
  data, classes = read(source), source.layout.classes
  distinct, names = pd.unique(data.y), [str(name) for name in classes.tolist()]
  others = [str(label) for label in distinct[labels.indices(classes, distinct) < 0]]
  known = set(map(spelling.bare, names))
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
  elif alike := [label for label in others if spelling.bare(label) in known]:
    warnings.warn(
      f"The labels {messages.listed(alike)} differ from known classes only in case, "
      "spacing or punctuation, but count as other classes.",
      stacklevel=2,
    )
  return data


def layout_like(train: Dataset) -> Layout:
  """Returns the layout by which to read further rows for the same fit."""
  classes, usual = np.unique(np.asarray(train.y)), {}
  for name in getattr(train.x, "columns", ()):
    numbers, _ = columns.parse_numbers(columns.sample(train.x[name]))
    usual[name] = pd.Series(numbers).dropna().median()
  features, shape = list(usual), train.x.shape[1:]
  return train.layout.replace(
    features=features, usual=usual, shape=shape, classes=classes
  )


def _unguarded(column: pd.Series) -> pd.Series:
  return column.map(csv_output.unguarded) if column.dtype.kind == "O" else column


def _added(source: Source, path: str) -> Dataset:
  """Reads a file as `discover` wrote it, or else as the training file was read."""
  source = source.replace(paths=[path], label=source.layout.label or "label")
  try:
    data = read(source.replace(form=frames.Format(), split="train"))
  except messages.InputError:
    data = read(source)
  x = data.x.apply(_unguarded) if isinstance(data.x, pd.DataFrame) else data.x
  y = _unguarded(pd.Series(data.y, dtype=object)).to_numpy()
  names = [f"{name} of {pathlib.Path(path).name}" for name in data.names]
  return Dataset(x, y, None, pd.DataFrame({"name": names}, data.ids.index), data.layout)


def with_added(train: Dataset, source: Source) -> tuple[Dataset, Dataset]:
  """Returns the training rows and added ones. Labels are all numbers, or all text."""
  parts = [(_added(source, path), path) for path in source.paths]
  added = datasets.joined([datasets.following(parts[0][0], *part) for part in parts])
  if isinstance(added.x, pd.DataFrame) != isinstance(train.x, pd.DataFrame):
    raise messages.InputError("--add must be the same kind of data as --data.")
  y = labels.appended(np.asarray(train.y), added.y)
  if any(isinstance(label, str) for label in set(y)):
    y = _typed(y.astype(str).astype(object))
  else:
    y = np.array(y.tolist())
  own, more = y[: len(train)], y[len(train) :]
  return train.replace(y=own), added.replace(y=more)


def _apart(data: Dataset, names: Sequence[str]) -> tuple[Dataset, Dataset]:
  """Returns the rows that train, and those of the classes that --withhold names."""
  if not names:
    return data, data.take(slice(0))
  classes = np.unique(np.asarray(data.y))
  index = labels.indices(classes, _matched(np.array(names, object), classes))
  if absent := messages.listed(np.array(names)[index < 0]):
    raise messages.InputError(
      f"--withhold: no class {absent} among {messages.listed(classes)}."
    )
  if len(set(index)) == len(classes):
    raise messages.InputError(
      "--withhold names every class, which leaves none to train on."
    )
  withheld = np.isin(data.y, classes[index])
  return data.take(~withheld), data.take(withheld)


def _check_columns(data: Dataset, source: Source, may_list: bool) -> None:
  """Refuses flags that name columns where there are none, or none as features."""
  named = {n: getattr(source, n) for n in ("numeric", "text", "probabilities")}
  named |= {} if data.layout.names else {"id": source.ids, "ignore": source.ignore}
  named |= {} if data.layout.images or may_list else {"images": source.images}
  if given := [name for name, value in named.items() if value]:
    raise messages.InputError(
      f"--{given[0]} names a column, and --data has no such one."
    )


def for_fit(
  source: Source, withhold: Sequence[str], **further: Sequence[str]
) -> tuple[Dataset, Dataset, dict[str, Any]]:
  """Returns the rows that train, the withheld ones, and the other arguments of `fit`.

  `further` has the paths for `add`, `held_out`, `unlabeled` and `unknown`.
  """
  data, further = to_train(source), {name: p for name, p in further.items() if p}
  if not isinstance(data.x, pd.DataFrame):
    _check_columns(data, source, may_list=bool(further))
  like, arguments = layout_like(data) if further else data.layout, dict[str, Any]()
  added = data.take(slice(0))
  if paths := further.pop("add", None):
    data, added = with_added(data, source.further(paths, like))
    like = like.replace(classes=np.union1d(data.y, added.y))
    arguments["add"] = added.x, added.y
  train, withheld = _apart(data, withhold)
  if paths := further.pop("held_out", None):
    shares = [
      f"{source.probabilities}{c}" for c in like.classes if source.probabilities
    ]
    wider = like.replace(features=[*dict.fromkeys([*like.features, *shares])])
    own = source.further(paths, wider)
    held = to_calibrate(own.replace(split="test"))
    held = held.take(labels.indices(np.unique(withheld.y), held.y) < 0)
    arguments["held_out"] = held.x, held.y, held.related
  arguments |= {n: datasets.read(source.further(p, like)).x for n, p in further.items()}
  is_unnamed = hasattr(train.x, "iloc") and train.ids.columns.empty
  # A text names its row better than a number does.
  if not (
    is_unnamed and texts.find(train.x, table_rows.text_column(data, source.text))
  ):
    arguments["ids"] = train.names + added.names
  return train, withheld, arguments


def as_label(text: str, y: Any) -> Any:
  """Returns a flag's text as a number, if it is one and so are the labels `y`."""
  return text if y.dtype.kind in "OU" else _typed(np.array([text], object))[0]
