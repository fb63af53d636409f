"""`aosr calibrate`."""

import numpy as np
from absl import flags

from aosr.cli import labelled, outputs, sources
from aosr.inputs import labels
from aosr.notices import messages


def run(values: flags.FlagValues) -> None:
  """Saves a copy of the model whose calibration rows are those of --data."""
  outputs.check_writable(values.output, values.data, values.model)
  model = labelled.open_model(values)
  rows = labelled.read(values, sources.Layout.of(model), "test")
  y = labelled.matched(np.asarray(rows.labels), model.classes_)
  if (unseen := labels.indices(model.classes_, y) < 0).any():
    raise ValueError(
      "Calibration rows must be of known classes; remove "
      f"{messages.listed(np.unique(y[unseen]))}."
    )
  model.calibrate(rows.x, y).save(values.output)
  outputs.show(outputs.summary(model) | {"Saved": values.output})
