"""`aosr predict`."""

import contextlib
import sys

import pandas as pd
from absl import flags
from scipy import stats

from aosr import estimator
from aosr.cli import labelled, outputs, sources
from aosr.data import cells
from aosr.storage import atomic


def _verdict(model: estimator.OpenSetClassifier, rejected: int, total: int) -> str:
  said = f"Rejected {rejected:,} of {total:,} rows ({rejected / max(total, 1):.1%})"
  if model.known_rejection is None:
    return said + "."
  said += f"; the promised rate for known classes is {100 * model.known_rejection:g}%."
  # Both this model's own rate and this file's count scatter; allow for each.
  if stats.binom.sf(rejected - 1, total, model.rejection_interval(0.99)[1]) < 0.005:
    said += " That is more than chance explains: it points to new classes, or to drift."
  return said


def _csv(ids: pd.DataFrame, found: pd.DataFrame, header: bool) -> bytes:
  ids = ids.rename(columns=lambda name: f"input_{name}" if name in found else name)
  frame = pd.concat([ids, found.set_axis(ids.index)], axis=1)
  frame = pd.DataFrame(
    {name: cells.spreadsheet_safe(column) for name, column in frame.items()}
  )
  names = list(cells.spreadsheet_safe(pd.Series(frame.columns)))
  text = frame.to_csv(index=False, header=header and names, lineterminator="\n")
  return text.encode(errors="surrogateescape")


def run(values: flags.FlagValues) -> None:
  """Streams predictions as CSV, then compares the rejected share with the promise."""
  if values.output:
    outputs.check_writable(values.output, values.data, values.model)
  model = labelled.open_model(values)
  layout = sources.Layout.of(model)
  rejected = total = 0
  target = (
    atomic.replacing(values.output)
    if values.output
    else contextlib.nullcontext(sys.stdout.buffer)
  )
  with target as file:
    chunks = sources.chunks(values.data, values, layout, split="test", labelled=False)
    for number, rows in enumerate(chunks):
      found = model.predict_frame(rows.x)
      file.write(_csv(rows.ids, found, header=number == 0))
      rejected, total = rejected + int(found["is_unknown"].sum()), total + len(found)
    file.flush()
  outputs.note(_verdict(model, rejected, total))
