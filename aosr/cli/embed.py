"""`aosr embed`."""

import numpy as np
import pandas as pd
from absl import flags

from aosr import atomic, messages
from aosr.cli import fit, image_rows, options, outputs, sources
from aosr.cli import rows as rows_lib
from aosr.inputs import cells, pictures, texts
from aosr.networks import registry


def _inputs(rows: rows_lib.Rows, values: flags.FlagValues) -> tuple[str, np.ndarray]:
  """Returns the rows' kind, and their images or texts."""
  if not isinstance(rows.x, pd.DataFrame):
    if rows.x.ndim != 4:
      raise messages.InputError(f"{values.data} holds neither images nor text.")
    return "images", rows.x
  text = fit.text_column(rows, values)
  if (column := texts.find(image_rows.without_lists(rows, text).x, text)) is None:
    names = messages.listed(rows.x.columns)
    raise messages.InputError(f"Say which column is the text, with --text: {names}.")
  return "text", cells.as_text(rows.x[column]).to_numpy(object)


def run(values: flags.FlagValues) -> None:
  """Writes `x`, and `y` and `files` where the source has them."""
  if not values.output.lower().endswith(".npz"):
    raise messages.InputError(f"--output must end in .npz, unlike {values.output}.")
  outputs.check_writable(values.output, *options.inputs(values))
  is_images = values.images or sources.holds_images(values.data)
  shape = pictures.PRETRAINED_SHAPE if is_images else None
  layout, labelled = rows_lib.Layout(values.label, shape=shape), bool(values.label)
  rows = sources.read(values.data, values, layout, split="train", labelled=labelled)
  kind, x = _inputs(rows, values)
  names = [name for name in registry.PRETRAINED if registry.takes(name) == kind]
  if values.encoder not in (None, *names):
    raise messages.InputError(f"--encoder must be {' or '.join(names)} for this input.")
  encoder = registry.PRETRAINED[values.encoder or names[0]].load(values.encoder_weights)
  arrays = {"x": encoder.encode(x, "Encoding").features}
  if rows.labels is not None and (rows.labels.astype(str) != "").any():
    arrays["y"] = np.array(rows.labels.tolist())  # Objects would need pickle.
  if rows.ids.shape[1]:
    arrays["files"] = np.array(rows.names(), str)
  with atomic.replacing(values.output) as file:
    np.savez(file, **arrays)  # type: ignore[arg-type]
  outputs.note(f"Wrote {len(x):,} embeddings to {values.output}.")
