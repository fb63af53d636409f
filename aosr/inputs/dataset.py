"""`Dataset`: rows on their way from a reader, or a caller, to the fit."""

from typing import Any, Self

import numpy as np

from aosr.frozen import Frozen
from aosr.inputs import windows

PER_ROW = "x", "y", "groups", "ids", "recordings"


def _taken(values: Any, rows: Any) -> Any:
  if isinstance(values, list | tuple):
    return [values[i] for i in np.arange(len(values))[rows]]
  return None if values is None else getattr(values, "iloc", values)[rows]


class Dataset(Frozen):
  """Inputs, and what is known of each.

  Attributes:
    x: The inputs: an array, a table, AnnData, texts, or images that stay on disk.
    y: Their labels.
    groups: The group of related rows to which each belongs.
    ids: What to call each. A reader gives a DataFrame, indexed by row number from 1.
    layout: From a reader, the `Layout` that it found.
    recordings: From a reader of a log, the unbroken recording of each row.
  """

  x: Any
  y: Any = None
  groups: Any = None
  ids: Any = None
  layout: Any = None
  recordings: Any = None

  def __len__(self) -> int:
    return self.x.shape[0] if hasattr(self.x, "shape") else len(self.x)

  @property
  def names(self) -> list[Any]:
    """Something to call each of a reader's rows by: its first id, or its number."""
    return list(self.ids.iloc[:, 0] if self.ids.shape[1] else self.ids.index)

  @property
  def related(self) -> Any:
    """What `fit` takes as groups: the recordings, if windows are to be cut."""
    return self.recordings if self.layout.window else self.groups

  def take(self, rows: Any) -> Self:
    """Returns the rows that a slice, a mask or an array of positions selects."""
    taken = {name: _taken(getattr(self, name), rows) for name in PER_ROW}
    if self.recordings is not None and getattr(rows, "dtype", None) == np.bool_:
      taken["recordings"] = windows.broken(self.recordings, rows)
    return self.replace(**taken)
