"""Image sets through TensorFlow Datasets. No other module imports it."""

import importlib.util
import math
import os
import pathlib
import urllib.request
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from aosr import messages, progress
from aosr.inputs import image_sources
from aosr.networks import lazy_rows, pixels
from aosr.networks.pixels import Shape
from aosr.readers import image_files, numpy_files

_INSTALL = 'In the aosr checkout, run: pip install ".[tensorflow]"'
_SECONDS_TO_CONNECT = 10
Labelled = tuple[lazy_rows.Rows, np.ndarray]

if not hasattr(tfds, "core"):  # TFDS logs a failed import, and carries on.
  raise messages.InputError(
    "TensorFlow Datasets failed to load. The usual cause, as on Colab, is a protobuf "
    "older than the 6.31.1 that tensorflow-metadata 1.21 needs. Run: pip install "
    '"tensorflow-metadata<1.21", and restart Python.'
  )


def _need_tensorflow(task: str) -> None:
  if importlib.util.find_spec("tensorflow") is None:
    raise messages.InputError(f"{task} needs TensorFlow. {_INSTALL}")
  importlib.import_module("tensorflow").config.set_visible_devices([], "GPU")


def _check_reachable(builder: Any, data_dir: str) -> None:
  """Fails in seconds where TFDS would retry a dead connection for minutes."""
  downloads = pathlib.Path(data_dir, "downloads")
  for url, info in list((builder.url_infos or {}).items())[:1]:
    if not any(downloads.glob(f"{builder.name}/*")) and not (
      info.filename and (downloads / "manual" / info.filename).exists()
    ):
      urllib.request.urlopen(url, timeout=_SECONDS_TO_CONNECT).close()


def _builder(name: str, data_dir: str) -> Any:
  try:
    if tfds.core.naming.parse_builder_name_kwargs(name)[0].namespace:
      raise ValueError("TFDS would fetch a community set's code from the cloud.")
    if (builder := tfds.builder(name, data_dir=data_dir)).is_prepared():
      return builder
    builder = tfds.builder(name, data_dir=data_dir, file_format="array_record")
  except (tfds.core.DatasetNotFoundError, ValueError) as error:
    raise messages.InputError(
      f"{name} is neither a file nor the name of a TFDS data set."
    ) from error
  _need_tensorflow(f"Preparing the TFDS set {name}")
  try:
    _check_reachable(builder, data_dir)
    config = tfds.download.DownloadConfig(try_download_gcs=False)
    builder.download_and_prepare(download_config=config)
  except Exception as error:  # TFDS passes on whatever its downloader raised.
    raise messages.InputError(
      f"Could not download and prepare {name}: {error}. Check the network, or point "
      f"{messages.option('data_dir')} at a prepared copy."
    ) from error
  return builder


def prepared(name: str, split: str, data_dir: str | pathlib.Path | None) -> Any:
  """Returns the builder of a set that has `split`, and downloads it if need be."""
  builder = _builder(name, os.fspath(data_dir or tfds.core.constants.DATA_DIR))
  image_key, label_key = builder.info.supervised_keys or ("image", "label")
  if image_key != "image" or label_key not in builder.info.features:
    raise messages.InputError(f"{builder.name} is not an image-classification set.")
  parts = {part.split("[")[0].strip() for part in split.split("+")}
  if not parts <= {*builder.info.splits, "all"}:
    raise messages.InputError(
      f"{builder.name} has no split {split!r}; it has "
      f"{', '.join(builder.info.splits)}. Choose one with {messages.option('split')}."
    )
  return builder


def _examples(builder: Any, split: str) -> Any:
  """Returns a data source, or for tfrecord files what can only be read in order."""
  if builder.info.file_format == tfds.core.FileFormat.ARRAY_RECORD:
    return builder.as_data_source(split=split)
  _need_tensorflow(f"Reading {builder.name}, which was prepared as tfrecord,")
  return tfds.as_numpy(builder.as_dataset(split=split))


def _first_shape(builder: Any) -> Shape:
  """Returns the first training image's shape, so that all splits are scaled alike."""
  split = "train" if "train" in builder.info.splits else next(iter(builder.info.splits))
  return next(iter(_examples(builder, split)))["image"].shape


def open_set(builder: Any, split: str, shape: Shape | None) -> Labelled:
  """Returns a prepared set's images, which stay on disk, and its labels."""
  examples = _examples(builder, split)
  if hasattr(examples, "dataset_info"):
    x = image_sources.images(examples)
    return x.at(shape) if shape else x, x.labels()
  count, shape = builder.info.splits[split].num_examples, shape or _first_shape(builder)
  label_key = (builder.info.supervised_keys or ("image", "label"))[1]
  copy, y = lazy_rows.Spool((count, *shape), np.uint8), []
  for i, example in enumerate(progress.bar("Reading images", count, examples)):
    copy[i] = pixels.fitted(example["image"], shape)
    y.append(example[label_key])
  return copy.rows(), image_sources.label_array(y)


def load_images(
  source: str | pathlib.Path,
  split: str = "train",
  *,
  data_dir: str | pathlib.Path | None = None,
  shape: Shape | None = None,
) -> tuple[np.ndarray, np.ndarray]:
  """Reads an image-classification set into memory. TFDS prepares it if need be.

  Args:
    source: A TFDS name, or an `.npz` file, folder or archive (no TensorFlow needed).
    split: A TFDS split, or the suffix of the `.npz` arrays (`x_train`, `y_train`).
    data_dir: Where TFDS keeps prepared sets. By default its own.
    shape: The `(h, w, c)` to stretch images to. By default the first training image's.

  Returns:
    uint8 images `[n, h, w, c]`, and their labels.
  """
  x: lazy_rows.Rows
  path, shape = pathlib.Path(source), tuple(shape) if isinstance(shape, list) else shape
  if path.suffix.lower() in numpy_files.SUFFIXES:
    x, y, _ = numpy_files.read_arrays(path, split)
    x = x[..., None] if x.ndim == 3 else x
    if x.ndim != 4 or x.dtype != np.uint8:
      found = f"{x.dtype} of shape {x.shape}"
      raise messages.InputError(f"{path} must hold uint8 images, not {found}.")
    y = np.full(len(x), -1) if y is None else y
    y = y.astype(np.int64 if y.dtype.kind in "iu" else str)
    if shape is None:
      return np.asarray(x), y
  elif path.exists():
    files = image_files.read_images(path, shape, split=split)
    return files.x, files.labels
  else:
    builder = prepared(str(source), split, data_dir)
    x, y = open_set(builder, split, shape := shape or _first_shape(builder))
  numpy_files.check_unpacked(path, len(x) * math.prod(shape))
  scaled = (pixels.fitted(i, shape) for i in progress.bar("Reading images", len(x), x))
  return np.fromiter(scaled, np.dtype((np.uint8, shape)), len(x)), y
