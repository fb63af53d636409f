"""`aosr inspect`."""

import json

from absl import flags

from aosr import predictor
from aosr.cli import outputs, rows
from aosr.notices import messages
from aosr.storage import models


def run(values: flags.FlagValues) -> None:
  """Prints what a model expects, knows and promises."""
  model = predictor.Predictor(models.load(values.model))
  layout = rows.Layout.of(model)
  if values.json:
    described = {
      "classes": model.classes_.tolist(),
      "unknown_label": model.unknown_label_,
      "known_rejection": model.known_rejection,
      "calibration": model.calibration,
      "calibration_rows": int(model.calibration_counts_.sum()),
      "held_out_accuracy": model.held_out_accuracy_,
      "related": model.related_,
      "input_shape": model.input_shape_,
      "columns": layout.features,
      "settings": model.settings_,
    }
    print(json.dumps(described))
    return
  facts = outputs.summary(model) | {
    "Related rows": model.related_ or (model.copies_ and f"{model.copies_:,} copies"),
    "Unknown label": repr(model.unknown_label_),
    "Input shape": " x ".join(map(str, model.input_shape_)),
    "Columns": messages.listed(layout.features, 40),
    "Label column": layout.label or "",
    "Settings": ", ".join(
      f"{name}={value:.4g}" if isinstance(value, float) else f"{name}={value}"
      for name, value in model.settings_.items()
      if value is not None
    ),
  }
  outputs.show({name: value for name, value in facts.items() if value})
