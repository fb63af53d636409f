"""`aosr calibrate`."""

import dataclasses

from absl import flags

from aosr import messages
from aosr.cli import further_rows, opening, options, outputs
from aosr.cli import rows as rows_lib


def run(values: flags.FlagValues) -> None:
  """Saves a copy of the model whose calibration rows are those of --data."""
  outputs.check_writable(values.output, values.model, *options.inputs(values))
  model = opening.open_model(values)
  layout = dataclasses.replace(rows_lib.Layout.of(model), groups=values.groups)
  of_fit = model.metadata_.get("table", {}).get("groups")
  optional = None if values.groups else of_fit
  rows = further_rows.to_calibrate(values, layout, model.classes_, optional)
  if values.groups and rows.groups is None:
    raise messages.InputError("--groups names a column, and --data has none.")
  y = further_rows.known_labels(rows, model.classes_)
  model.calibrate(rows.x, y, groups=rows.groups).save(values.output)
  outputs.show(outputs.summary(model) | {"Saved": values.output})
