"""`aosr export`."""

import pathlib

from absl import flags

from aosr import atomic, messages
from aosr.cli import outputs
from aosr.detector import promise
from aosr.fitted import Fitted
from aosr.networks import sentences, tokens
from aosr.storage import models


def _opened(values: flags.FlagValues) -> Fitted:
  if values.embeddings:
    return models.load_without_encoder(values.model)
  fitted = models.load_without_jax(values.model)
  if fitted.schema.kind == "images" and fitted.model.classifier.encoder is None:
    name = fitted.reports["settings"]["encoder"].removeprefix(messages.CUSTOM)
    raise messages.InputError(
      f"{values.model} needs your own encoder ({name}), whose code is not in the file. "
      "With --embeddings, the graph takes its features."
    )
  return fitted


def run(values: flags.FlagValues) -> None:
  """Writes the model as one ONNX file, and for text its tokenizer beside that."""
  outputs.check_writable(values.output, values.model)
  fitted = _opened(values)
  encoder = fitted.model.classifier.encoder
  beside = str(pathlib.Path(values.output).with_suffix(".tokenizer.json"))
  if isinstance(encoder, sentences.SentenceEncoder):
    outputs.check_writable(beside, values.model)
  if values.known_rejection is not None:
    fitted.params["known_rejection"] = values.known_rejection
  promise.check_counts(fitted.rule, fitted.classes, fitted.calibration.counts)
  try:
    from aosr.storage import onnx_graphs
  except ModuleNotFoundError as error:
    raise messages.InputError(
      f'Exporting needs {error.name}. In the aosr checkout, run: pip install ".[onnx]"'
    ) from error
  graph = onnx_graphs.build(fitted)
  with atomic.replacing(values.output) as file:
    file.write(graph.SerializeToString())
  names = messages.listed([each.name for each in graph.graph.input], 8)
  if isinstance(encoder, sentences.SentenceEncoder):
    limit, prompt = encoder.config.max_tokens, encoder.config.prompt
    atomic.write_text(beside, tokens.standalone(encoder.definition, limit, prompt))
    names += f", with the tokens that {beside} gives"
  elif encoder is None and fitted.schema.kind in ("text", "images"):
    name = fitted.schema.text if fitted.schema.columns else "x"
    maker = fitted.reports["settings"]["encoder"]
    names += f", with the embeddings of {maker} as {name!r}"
  outputs.note(f"Wrote {values.output}. It takes {names}.")
