"""`aosr inspect` and `aosr export`, which read a model's file and no rows."""

import json
import pathlib

from aosr import atomic, messages, predictor
from aosr.cli import options, outputs
from aosr.fitted import Fitted
from aosr.networks import sentences, tokens
from aosr.readers import sources
from aosr.storage import models


def _holds(fitted: Fitted) -> str:
  """Says what the file keeps of the training rows."""
  references, imputer = fitted.model.detector.references, fitted.model.scaling.imputer
  count = (
    len(references.rows()) if references else len(imputer.donors) if imputer else 0
  )
  named = fitted.examples is not None and fitted.examples.names is not None
  if not count:
    said = "no training rows"
  elif fitted.holds_rows:
    said = f"{count:,} exact training rows{', with their ids or texts' * named}"
  else:
    said = f"{count:,} means of training rows, and no single row, id or text"
  if listed := [column.name for column in fitted.kind.columns if column.categories]:
    said += f"; every value of the columns {messages.listed(listed)}"
  return said


def inspect(flags: options.Flags) -> None:
  """Prints what a model expects, knows and promises."""
  fitted = models.load(flags.model)
  model = predictor.Predictor(fitted)
  layout, holds = sources.Layout.of(model), _holds(fitted)
  if flags.json:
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


def _opened(flags: options.Flags) -> Fitted:
  if flags.embeddings:
    return models.load_without_encoder(flags.model)
  fitted = models.load_without_jax(flags.model)
  if str(fitted.reports["settings"]["encoder"]).startswith(messages.CUSTOM):
    name = fitted.reports["settings"]["encoder"].removeprefix(messages.CUSTOM)
    raise messages.InputError(
      f"{flags.model} needs your own encoder ({name}), whose code is not in the file. "
      "With --embeddings, the graph takes its features."
    )
  return fitted


def export(flags: options.Flags) -> None:
  """Writes the model as one ONNX file, and for text its tokenizer beside that."""
  fitted = _opened(flags)
  encoder = fitted.kind.encoder
  beside = str(pathlib.Path(flags.output).with_suffix(".tokenizer.json"))
  if isinstance(encoder, sentences.SentenceEncoder):
    outputs.check_writable([beside], [flags.model])
  if flags.known_rejection is not None:
    fitted.params["known_rejection"] = flags.known_rejection
  fitted.check_counts()
  try:
    from aosr.storage import onnx_graphs
  except ModuleNotFoundError as error:
    raise messages.InputError(
      f'Exporting needs {error.name}. In the aosr checkout, run: pip install ".[onnx]"'
    ) from error
  graph = onnx_graphs.build(fitted)
  with atomic.replacing(flags.output) as file:
    file.write(graph.SerializeToString())
  names = messages.listed([each.name for each in graph.graph.input], 8)
  if isinstance(encoder, sentences.SentenceEncoder):
    limit, prompt = encoder.config.max_tokens, encoder.config.prompt
    atomic.write_text(beside, tokens.standalone(encoder.definition, limit, prompt))
    names += f", with the tokens that {beside} gives"
  elif fitted.kind.window > 1:
    channels = messages.listed(column.name for column in fitted.kind.columns)
    names += f": windows [n, {fitted.kind.window}, channels] of {channels}"
  elif flags.embeddings and (maker := fitted.reports["settings"]["encoder"]):
    name = fitted.kind.text if fitted.kind.columns else "x"
    names += f", with the embeddings of {maker} as {name!r}"
  outputs.note(f"Wrote {flags.output}. It takes {names}.")
