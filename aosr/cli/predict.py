"""`aosr predict`."""

from typing import TYPE_CHECKING

from absl import flags
from scipy import special

from aosr.cli import csv_output, models, outputs, rows, sources

if TYPE_CHECKING:
  from aosr import estimator


def _verdict(model: "estimator.OpenSetClassifier", rejected: int, total: int) -> str:
  said = f"Rejected {rejected:,} of {total:,} rows ({rejected / max(total, 1):.1%})"
  if model.known_rejection is None:
    return said + "."
  said += f"; the promised rate for known classes is {100 * model.known_rejection:g}%."
  # Both this model's own rate and this file's count scatter; allow for each.
  if special.bdtrc(rejected - 1, total, model.rejection_interval(0.99)[1]) < 0.005:
    said += " That is more than chance explains: it points to new classes, or to drift."
  return said


def run(values: flags.FlagValues) -> None:
  """Streams predictions as CSV, then compares the rejected share with the promise."""
  if values.output:
    outputs.check_writable(values.output, values.data, values.model)
  model = models.open_model(values)
  layout = rows.Layout.of(model)
  chunks = sources.chunks(values.data, values, layout, split="test", labelled=False)
  rejected = total = 0
  with csv_output.writing(values.output) as writer:
    for chunk in chunks:
      found = model.predict_frame(chunk.x)
      writer.write(chunk.ids, found)
      rejected, total = rejected + int(found["is_unknown"].sum()), total + len(found)
  outputs.note(_verdict(model, rejected, total))
