"""The rows that come beside --data: those of --add and --held_out, and their groups."""

import dataclasses
from typing import Any

import numpy as np
from absl import flags

from aosr import messages
from aosr.cli import group_files, labelled, options, sources
from aosr.cli import rows as rows_lib
from aosr.inputs import cells, labels, spelling


def added(values: flags.FlagValues, training: rows_lib.Rows) -> tuple[Any, list[str]]:
  """Returns the rows of every --add, and what to call each."""
  parts, names = [], []
  for own in options.each(values, "add"):
    parts.append(group_files.read(own, training))
    parts[-1] = sources.following(parts[0], parts[-1], own.add)
    names += group_files.names(own, parts[-1])
  return rows_lib.joined(parts), names


def to_calibrate(
  values: flags.FlagValues, layout: rows_lib.Layout, classes: Any, groups: str | None
) -> rows_lib.Rows:
  """Returns the labelled rows of --data, with the column `groups` if they have it."""
  optional = [groups] if groups else []
  layout = dataclasses.replace(layout, ids=[*layout.ids, *optional])
  rows = labelled.read(values, layout, "test", classes)
  place = spelling.locate(optional, list(rows.ids))[0] if groups else None
  if place is None:
    return rows
  found = cells.as_text(rows.ids.iloc[:, place]).to_numpy(object)
  return dataclasses.replace(rows, groups=found)


def known_labels(rows: rows_lib.Rows, classes: np.ndarray) -> np.ndarray:
  """Returns calibration rows' labels as `classes` has them, and refuses any others."""
  y = labelled.matched(np.asarray(rows.labels), classes)
  if (unseen := labels.indices(classes, y) < 0).any():
    raise messages.InputError(
      "Calibration rows must be of known classes; remove "
      f"{messages.listed(np.unique(y[unseen]))}."
    )
  return y


def held_out(values: flags.FlagValues, training: rows_lib.Rows) -> rows_lib.Rows:
  """Returns the rows of every --held_out. A source with parts gives its test part."""
  parts, like, classes = [], training.like(), set(np.asarray(training.labels))
  if values.probabilities:  # The training rows may do without those columns.
    shares = [f"{values.probabilities}{label}" for label in classes]
    features = list(dict.fromkeys([*like.features, *shares]))
    like = dataclasses.replace(like, features=features)
  for own in options.each(values, "held_out"):
    own.data, own.split = own.held_out, None
    parts.append(to_calibrate(own, like, classes, training.layout.groups))
    parts[-1] = sources.following(parts[0], parts[-1], own.data)
  if len({part.groups is None for part in parts}) > 1:
    raise messages.InputError("--held_out: only some of its files have the --groups.")
  return rows_lib.joined(parts)
