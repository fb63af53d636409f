"""`aosr fit`, `aosr calibrate` and `aosr embed`, which save what they make of rows."""

import dataclasses
import functools
import time
from typing import Any

import numpy as np
import pandas as pd

from aosr import atomic, estimator, messages
from aosr.cli import opening, options, outputs
from aosr.inputs import columns, images, labels, pictures, texts
from aosr.inputs.dataset import Dataset
from aosr.networks import dinov2, registry
from aosr.readers import datasets, labelled, table_rows
from aosr.readers.sources import Layout, Source

_PARAMS = "known_rejection calibration recipe sampler epochs work_dir encoder"
_PARAMS += " encoder_weights encoder_epochs independent probabilities keep_rows window"


def _reading_shape(
  params: dict[str, Any], count: int, typical: pictures.Shape
) -> pictures.Shape:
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


def _check_columns(data: Dataset, flags: options.Flags) -> None:
  """Refuses flags that name columns where there are none, or none as features."""
  if isinstance(data.x, pd.DataFrame):
    return
  names = ["numeric", "text", "probabilities"]
  names += [] if data.layout.names else ["id", "ignore"]
  lists = data.layout.images or flags.add or flags.unlabeled or flags.held_out
  names += [] if lists else ["images"]
  if given := [f"--{name}" for name in names if getattr(flags, name)]:
    raise messages.InputError(f"{given[0]} names a column, and --data has no such one.")


def _keep_row_numbers(model: Any, train: Dataset) -> None:
  """Stores each example's row in the file, which counts those that were left out."""
  if (examples := model._fitted().examples) and not model.keep_rows:
    kept = [i for i in examples.positions.tolist() if i < len(train)]
    model.metadata_["row_numbers"] = {str(i): int(train.ids.index[i]) for i in kept}


def fit(flags: options.Flags) -> None:
  """Trains a model, saves it, and prints a summary."""
  started = time.perf_counter()
  outputs.check_writable(flags.model, *options.inputs(flags))
  params = {n: v for n in _PARAMS.split() if (v := getattr(flags, n)) is not None}
  source = opening.source(flags, sizing=functools.partial(_reading_shape, params))
  if flags.image_size is not None:
    params["encoder"] = _trained_encoder(params, source, flags.image_size)
  data = labelled.to_train(source)
  _check_columns(data, flags)
  further = flags.add or flags.held_out or flags.unlabeled or flags.unknown
  like = labelled.layout_like(data) if further else data.layout
  extras: dict[str, Any] = {}
  added_names = []
  if flags.add:
    data, added = labelled.with_added(data, source.further(flags.add, like))
    like = dataclasses.replace(like, classes=np.union1d(data.y, added.y))
    extras["add"], added_names = (added.x, added.y), datasets.names(added)
  train, withheld = labelled.apart(data, flags.withhold)
  if flags.held_out:
    held_source = source.further(flags.held_out, like.with_shares(flags.probabilities))
    held = labelled.to_calibrate(dataclasses.replace(held_source, split="test"))
    held = held.take(labels.indices(np.unique(withheld.y), held.y) < 0)
    extras["held_out"] = held.x, held.y, held.related
  for name in ("unlabeled", "unknown"):
    if paths := getattr(flags, name):
      extras[name] = datasets.read(source.further(paths, like)).x
  if flags.unknown_label is not None:
    params["unknown_label"] = labelled.as_label(flags.unknown_label, data.y)

  model = estimator.OpenSetClassifier(
    text=table_rows.text_column(data, flags.text),
    scoring=flags.scoring or None,
    random_state=flags.seed,
    **params,
  )
  ids: Any = datasets.names(train) + added_names
  is_unnamed_table = hasattr(train.x, "iloc") and train.ids.columns.empty
  if is_unnamed_table and texts.find(train.x, model.text):
    ids = None  # A text names its row better than a number does.
  model.fit(train.x, train.y, groups=train.related, ids=ids, **extras)
  data.layout.store(model)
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
  outputs.check_writable(flags.output, flags.model, *options.inputs(flags))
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
