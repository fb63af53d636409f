"""`aosr embed`."""

import numpy as np
from absl import flags

from aosr.cli import fit, outputs, sources
from aosr.cli import rows as rows_lib
from aosr.encoders import dinov2
from aosr.notices import messages
from aosr.storage import atomic


def run(values: flags.FlagValues) -> None:
  """Writes `x`, and `y` and `files` where the source has them."""
  if values.encoder not in (None, dinov2.NAME):
    raise messages.InputError(
      f"--encoder must be {dinov2.NAME}, the one that is pretrained."
    )
  if not values.output.lower().endswith(".npz"):
    raise messages.InputError(
      f"--output must end in .npz, and {values.output} does not."
    )
  outputs.check_writable(values.output, values.data)
  layout = rows_lib.Layout(shape=rows_lib.PRETRAINED_SHAPE)
  rows = sources.read(values.data, values, layout, split="train", labelled=False)
  if rows.x.ndim != 4:
    raise messages.InputError(f"{values.data} holds no images.")
  fit.announce_pretrained(values.encoder_weights)
  arrays = {"x": dinov2.load_pretrained(values.encoder_weights)(rows.x, "Encoding")}
  if rows.labels is not None and (rows.labels.astype(str) != "").any():
    arrays["y"] = np.array(rows.labels.tolist())  # Objects would need pickle.
  if "file" in rows.ids:
    arrays["files"] = np.array(rows.ids["file"].tolist())
  with atomic.replacing(values.output) as file:
    np.savez(file, **arrays)  # type: ignore[arg-type]
  outputs.note(f"Wrote {len(rows.x):,} embeddings to {values.output}.")
