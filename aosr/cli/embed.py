"""`aosr embed`."""

import numpy as np
from absl import flags

from aosr.cli import fit, outputs, sources
from aosr.encoders import dinov2
from aosr.storage import atomic


def run(values: flags.FlagValues) -> None:
  """Writes `x`, and `y` and `files` where the source has them."""
  if values.encoder not in (None, dinov2.NAME):
    raise ValueError(f"--encoder must be {dinov2.NAME}, the one that is pretrained.")
  if not values.output.lower().endswith(".npz"):
    raise ValueError(f"--output must end in .npz, and {values.output} does not.")
  outputs.check_writable(values.output, values.data)
  layout = sources.Layout(shape=sources.PRETRAINED_SHAPE)
  rows = sources.read(values.data, values, layout, split="train", labelled=False)
  if rows.x.ndim != 4:
    raise ValueError(f"{values.data} holds no images.")
  fit.announce_pretrained(values.encoder_weights)
  arrays = {"x": dinov2.load_pretrained(values.encoder_weights)(rows.x, "Encoding")}
  if rows.labels is not None and (rows.labels.astype(str) != "").any():
    arrays["y"] = rows.labels
  if "file" in rows.ids:
    arrays["files"] = np.array(rows.ids["file"].tolist())
  with atomic.replacing(values.output) as file:
    np.savez(file, allow_pickle=False, **arrays)
  outputs.note(f"Wrote {len(rows.x):,} embeddings to {values.output}.")
