"""`aosr embed`."""

import numpy as np
import pandas as pd
from absl import flags

from aosr.cli import fit, outputs, sources
from aosr.cli import rows as rows_lib
from aosr.encoders import dinov2, registry
from aosr.files import atomic
from aosr.notices import messages
from aosr.recipe import settings
from aosr.tables import cells, texts


def _inputs(rows: rows_lib.Rows, values: flags.FlagValues) -> tuple[str, np.ndarray]:
  """Returns the usual encoder for the rows, and their images or texts."""
  if not isinstance(rows.x, pd.DataFrame):
    if rows.x.ndim != 4:
      raise messages.InputError(f"{values.data} holds neither images nor text.")
    return dinov2.NAME, rows.x
  if (column := texts.find(rows.x, fit.text_column(rows, values))) is None:
    names = messages.listed(rows.x.columns)
    raise messages.InputError(f"Say which column is the text, with --text: {names}.")
  return settings.TEXT_ENCODER, cells.as_text(rows.x[column]).to_numpy(object)


def run(values: flags.FlagValues) -> None:
  """Writes `x`, and `y` and `files` where the source has them."""
  if not values.output.lower().endswith(".npz"):
    raise messages.InputError(
      f"--output must end in .npz, and {values.output} does not."
    )
  outputs.check_writable(values.output, values.data)
  is_table = sources.holds_table(values.data)
  shape = None if is_table else rows_lib.PRETRAINED_SHAPE
  layout = rows_lib.Layout(label=values.label, shape=shape)
  rows = sources.read(
    values.data, values, layout, split="train", labelled=bool(values.label)
  )
  usual, x = _inputs(rows, values)
  name = values.encoder or usual
  fitting = [
    n for n in registry.PRETRAINED if registry.takes(n) == registry.takes(usual)
  ]
  if name not in fitting:
    raise messages.InputError(
      f"--encoder must be {' or '.join(fitting)} for this input."
    )
  fit.announce_pretrained(name, values.encoder_weights)
  encoder = registry.PRETRAINED[name].load(values.encoder_weights)
  arrays = {"x": encoder.encode(x, "Encoding").features}
  if rows.labels is not None and (rows.labels.astype(str) != "").any():
    arrays["y"] = np.array(rows.labels.tolist())  # Objects would need pickle.
  if rows.ids.shape[1]:
    arrays["files"] = np.array(rows.names(), str)
  with atomic.replacing(values.output) as file:
    np.savez(file, **arrays)  # type: ignore[arg-type]
  outputs.note(f"Wrote {len(x):,} embeddings to {values.output}.")
