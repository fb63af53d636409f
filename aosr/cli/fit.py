"""`aosr fit`, `aosr calibrate` and `aosr embed`, which save what they make of rows."""

import functools
import time
from typing import Any

import numpy as np
import pandas as pd

from aosr import atomic, estimator, messages
from aosr.cli import opening, options, outputs
from aosr.inputs import columns, images, texts
from aosr.inputs.dataset import Dataset
from aosr.networks import dinov2, pixels, registry
from aosr.readers import datasets, labelled, table_rows
from aosr.readers.sources import Layout, Source

_FURTHER = "add", "held_out", "unlabeled", "unknown"
_PARAMS = "known_rejection calibration recipe sampler epochs work_dir encoder"
_PARAMS += " encoder_weights encoder_epochs independent probabilities keep_rows window"


def _reading_shape(
  params: dict[str, Any], count: int, typical: pixels.Shape
) -> pixels.Shape:
  encoder = images.choose_encoder(params, count, typical)
  return images.reading_shape(encoder, typical)


def _trained_encoder(params: dict[str, Any], source: Source, side: int) -> Any:
  """Returns the encoder for an --image_size, which asks for a network to be trained."""
  encoder = params.get("encoder")
  if side < 1:
    raise messages.InputError(f"--image_size must be positive, not {side}.")
  pretrained = encoder == dinov2.NAME or "encoder_weights" in params
  if pretrained or not datasets.holds_images(source):
    raise messages.InputError(
      "--image_size applies to image files and TFDS sets trained from scratch."
    )
  return images.network(side) if images.is_open(encoder) else encoder


def _keep_row_numbers(model: Any, train: Dataset) -> None:
  """Stores each example's row in the file, which counts those that were left out."""
  if (examples := model._fitted().examples) and not model.keep_rows:
    kept = [i for i in examples.positions.tolist() if i < len(train)]
    model.metadata_["row_numbers"] = {str(i): int(train.ids.index[i]) for i in kept}


def fit(flags: options.Flags) -> None:
  """Trains a model, saves it, and prints a summary."""
  started = time.perf_counter()
  params = {n: v for n in _PARAMS.split() if (v := getattr(flags, n)) is not None}
  source = opening.source(flags, sizing=functools.partial(_reading_shape, params))
  if flags.image_size is not None:
    params["encoder"] = _trained_encoder(params, source, flags.image_size)
  further = {name: getattr(flags, name) for name in _FURTHER}
  train, withheld, arguments = labelled.for_fit(source, flags.withhold, **further)
  if flags.unknown_label is not None:
    params["unknown_label"] = labelled.as_label(flags.unknown_label, train.y)
  model = estimator.OpenSetClassifier(
    text=table_rows.text_column(train, flags.text),
    scoring=flags.scoring or None,
    random_state=flags.seed,
    **params,
  )
  model.fit(train.x, train.y, groups=train.related, **arguments)
  train.layout.store(model)
  _keep_row_numbers(model, train)
  model.save(flags.model)

  facts = outputs.summary(model)
  if len(withheld):
    caught = model.is_unknown(withheld.x, groups=withheld.recordings)
    facts["Unknown recall"] = (
      f"{caught.mean():.1%} on {len(withheld):,} withheld rows "
      f"(the saved model has not seen {messages.listed(flags.withhold)})"
    )
  facts["Time"] = f"{time.perf_counter() - started:.1f} s"
  outputs.show(facts | {"Saved": flags.model})


def calibrate(flags: options.Flags) -> None:
  """Saves a copy of the model whose calibration rows are those of --data."""
  model = opening.model(flags.model, flags)
  data = labelled.to_calibrate(opening.source(flags, model))
  model.calibrate(data.x, data.y, groups=data.related).save(flags.output)
  outputs.show(outputs.summary(model) | {"Saved": flags.output})


def _texts(data: Dataset, spec: str | None) -> np.ndarray:
  if (column := texts.find(data.x, table_rows.text_column(data, spec))) is None:
    raise messages.InputError(
      "Say which column is the text, with --text, or names pictures, with --images: "
      f"{messages.listed(data.x.columns)}."
    )
  return columns.as_text(data.x[column]).to_numpy(object)


def embed(flags: options.Flags) -> None:
  """Writes `x`, and `y` and `files` where the source has them."""
  outputs.check_suffix(flags.output, ".npz")
  is_images = datasets.holds_images(opening.source(flags))
  layout = Layout(shape=pixels.PRETRAINED_SHAPE if is_images else None)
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
    arrays["files"] = np.array(data.names, str)
  with atomic.replacing(flags.output) as file:
    np.savez(file, **arrays)  # type: ignore[arg-type]
  outputs.note(f"Wrote {len(x):,} embeddings to {flags.output}.")
