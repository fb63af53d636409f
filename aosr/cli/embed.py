"""`aosr embed`."""

import numpy as np
import pandas as pd

from aosr import atomic, messages
from aosr.cli import opening, options, outputs
from aosr.inputs import cells, pictures, texts
from aosr.inputs.dataset import Dataset
from aosr.networks import registry
from aosr.readers import datasets, table_rows
from aosr.readers.sources import Layout


def _texts(data: Dataset, spec: str | None) -> np.ndarray:
  if (column := texts.find(data.x, table_rows.text_column(data, spec))) is None:
    raise messages.InputError(
      "Say which column is the text, with --text, or names pictures, with --images: "
      f"{messages.listed(data.x.columns)}."
    )
  return cells.as_text(data.x[column]).to_numpy(object)


def embed(flags: options.Flags) -> None:
  """Writes `x`, and `y` and `files` where the source has them."""
  if not flags.output.lower().endswith(".npz"):
    raise messages.InputError(f"--output must end in .npz, unlike {flags.output}.")
  outputs.check_writable(flags.output, *options.inputs(flags))
  is_images = datasets.holds_images(opening.source(flags))
  layout = Layout(shape=pictures.PRETRAINED_SHAPE if is_images else None)
  data = datasets.read(opening.source(flags, labelled=bool(flags.label), layout=layout))
  if isinstance(data.x, pd.DataFrame):
    kind, x = "text", _texts(data, flags.text)
  elif len(data.x.shape) == 4:
    kind, x = "images", data.x
  else:
    raise messages.InputError(f"{flags.data[0]} holds neither images nor text.")
  names = [name for name in registry.PRETRAINED if registry.takes(name) == kind]
  if flags.encoder not in (None, *names):
    raise messages.InputError(f"--encoder must be {' or '.join(names)} for this input.")
  encoder = registry.PRETRAINED[flags.encoder or names[0]].load(flags.encoder_weights)
  arrays = {"x": encoder.encode(x, "Encoding").features}
  if data.y is not None and (data.y.astype(str) != "").any():
    arrays["y"] = np.array(data.y.tolist())  # Objects would need pickle.
  if data.ids.shape[1]:
    arrays["files"] = np.array(datasets.names(data), str)
  with atomic.replacing(flags.output) as file:
    np.savez(file, **arrays)  # type: ignore[arg-type]
  outputs.note(f"Wrote {len(x):,} embeddings to {flags.output}.")
