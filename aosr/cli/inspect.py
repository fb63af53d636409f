"""`aosr inspect`."""

import json

from absl import flags

from aosr import messages, predictor
from aosr.cli import outputs, rows
from aosr.fitted import Fitted
from aosr.storage import models


def _holds(fitted: Fitted) -> str:
  """Says what the file keeps of the training rows."""
  references, gaps = fitted.model.detector.references, fitted.model.scaling.gaps
  count = len(references.rows()) if references else len(gaps.donors) if gaps else 0
  if not count:
    return "no training rows"
  if not fitted.params["keep_rows"]:
    return f"{count:,} means of three or more training rows, and no ids or texts"
  named = fitted.examples is not None and fitted.examples.names is not None
  return f"{count:,} exact training rows{', with their ids or texts' * named}"


def run(values: flags.FlagValues) -> None:
  """Prints what a model expects, knows and promises."""
  fitted = models.load(values.model)
  model = predictor.Predictor(fitted)
  layout, holds = rows.Layout.of(model), _holds(fitted)
  if values.json:
    described = {
      "classes": model.classes_.tolist(),
      "unknown_label": model.unknown_label_,
      "known_rejection": model.known_rejection,
      "calibration": model.calibration,
      "calibration_rows": int(model.calibration_counts_.sum()),
      "held_out_accuracy": model.held_out_accuracy_,
      "related": model.related_,
      "holds": holds,
      "input_shape": model.input_shape_,
      "columns": layout.features,
      "settings": model.settings_,
    }
    print(json.dumps(described))
    return
  facts = outputs.summary(model) | {
    "Related rows": model.related_ or (model.copies_ and f"{model.copies_:,} copies"),
    "Holds": holds,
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
