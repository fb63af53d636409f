"""`aosr export`."""

from absl import flags

from aosr.cli import outputs
from aosr.detector import promise
from aosr.files import atomic
from aosr.notices import messages
from aosr.storage import models


def run(values: flags.FlagValues) -> None:
  """Writes the model as one ONNX file."""
  outputs.check_writable(values.output, values.model)
  fitted = models.load_without_encoder(values.model)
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
  if fitted.schema.kind in ("text", "images"):
    name = fitted.schema.text if fitted.schema.columns else "x"
    encoder = fitted.reports["settings"]["encoder"]
    names += f", with the embeddings of {encoder} as {name!r}"
  outputs.note(f"Wrote {values.output}. It takes {names}.")
