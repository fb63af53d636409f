"""Reading rows in time order: where recordings start."""

import contextlib
import itertools
import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd

from aosr import messages
from aosr.inputs import columns
from aosr.inputs.dataset import Dataset
from aosr.inputs.kind import Kind

_PAUSE_STEPS = 10  # A longer wait than so many usual steps starts a new recording.
_TRIED_ROWS = 100


def _seconds(cells: pd.Series, name: str) -> pd.Series:
  """Reads numbers or dates. If day and month may be swapped, the shorter span wins."""
  if not columns.parse_numbers(cells.head(_TRIED_ROWS))[1].any():
    numbers, stray = columns.parse_numbers(cells)
    if stray.any():
      raise messages.InputError(f"{columns.where(cells, name, stray)} is not a time.")
    return pd.Series(numbers)
  readings = []
  for form, day_first in itertools.product(("ISO8601", None), (False, True)):
    with contextlib.suppress(ValueError), warnings.catch_warnings(action="ignore"):
      dates = pd.to_datetime(cells, utc=True, format=form, dayfirst=day_first)
      readings.append((dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds())
      if form:
        break
  if not readings:
    stray = pd.to_datetime(cells, errors="coerce", utc=True).isna() & (cells != "")
    raise messages.InputError(f"{columns.where(cells, name, stray)} is not a time.")
  return min(readings, key=lambda s: s.max() - s.min()).reset_index(drop=True)


def in_recordings(chunks: Iterator[Dataset], file: str) -> Iterator[Dataset]:
  """Gives a file's rows their recordings: one for each group, and after each pause."""
  last, step = pd.DataFrame(), None  # Each group's latest row.
  for chunk in chunks:
    time, step = chunk.layout.time, step or chunk.layout.step
    rows = pd.DataFrame(
      {"file": file, "group": chunk.groups, "pauses": 0}, chunk.ids.index
    )
    if time:
      rows = pd.concat([last, rows.assign(time=chunk.ids[time])])
      groups = rows["group"].fillna("").to_numpy()
      steps = (
        _seconds(rows["time"], time).groupby(groups).ffill().groupby(groups).diff()
      )
      if (steps < 0).any():
        raise messages.InputError(
          f"{columns.where(rows['time'], time, steps < 0)} is earlier than the row "
          "before it. Sort the log by time, or name its recordings with --groups."
        )
      step = step or (float(steps[steps > 0].median()) if (steps > 0).any() else None)
      rows["pauses"] += (steps > _PAUSE_STEPS * (step or np.inf)).to_numpy()
      rows["pauses"] = rows["pauses"].groupby(groups).cumsum().to_numpy()
      last, rows = rows.groupby(groups).tail(1), rows.iloc[len(last) :]
    numbers = pd.util.hash_pandas_object(rows[["file", "group", "pauses"]], index=False)
    layout = chunk.layout.replace(step=step)
    yield chunk.replace(recordings=numbers.to_numpy(), layout=layout)


def described(events: pd.DataFrame, log: Dataset) -> pd.DataFrame:
  """Returns events as they are written, with their groups and times."""
  table = events.assign(columns=["; ".join(map(str, n)) for n in events["columns"]])
  if time := log.layout.time:
    for name in ("start", "end", "raised"):
      table[f"{name}_time"] = log.ids[time].to_numpy()[events[name]]
  return (
    table if log.groups is None else table.assign(group=log.groups[events["start"]])
  )


def cut(data: Dataset, kind: Kind) -> Dataset:
  """Returns a log with the window of each row in its place, and other rows as is."""
  return data.replace(x=kind.grouped(data.x, data.recordings))
