"""`aosr calibrate`."""

import numpy as np
from absl import flags

from aosr.cli import labelled, opening, options, outputs
from aosr.inputs import labels
from aosr.notices import messages


def run(values: flags.FlagValues) -> None:
  """Saves a copy of the model whose calibration rows are those of --data."""
  outputs.check_writable(values.output, values.model, *options.inputs(values))
  model = opening.open_model(values)
  rows, y = labelled.read_for(model, values)
  if (unseen := labels.indices(model.classes_, y) < 0).any():
    raise messages.InputError(
      "Calibration rows must be of known classes; remove "
      f"{messages.listed(np.unique(y[unseen]))}."
    )
  model.calibrate(rows.x, y).save(values.output)
  outputs.show(outputs.summary(model) | {"Saved": values.output})
