"""Image sets through TensorFlow Datasets. No other module imports it."""

import hashlib
import importlib.util
import math
import os
import pathlib
import urllib.request
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from aosr.files import numpy_files
from aosr.images import image_files, image_sources, lazy_rows, pictures
from aosr.notices import messages, progress

_INSTALL = 'In the aosr checkout, run: pip install ".[tensorflow]"'
_SECONDS_TO_CONNECT = 10
Shape = tuple[int, ...]
Labelled = tuple[lazy_rows.Rows, np.ndarray]

if not hasattr(tfds, "core"):  # TFDS logs a failed import, and carries on.
  raise messages.InputError(
    "TensorFlow Datasets failed to load. The usual cause, as on Colab, is a protobuf "
    "older than the 6.31.1 that tensorflow-metadata 1.21 needs. Run: pip install "
    '"tensorflow-metadata<1.21", and restart Python.'
  )


def _stay_local() -> None:
  """Keeps TFDS from asking cloud storage for its community index or for credentials."""
  os.environ.setdefault("NO_GCE_CHECK", "true")
  visibility = tfds.core.visibility
  visibility.set_availables([visibility.DatasetType.TFDS_PUBLIC])


class AosrLocal(tfds.core.GeneratorBasedBuilder):
  """One split of a local folder or archive, as raw pixels in order."""

  VERSION = tfds.core.Version("1.0.0")

  def __init__(self, x: lazy_rows.Rows, y: np.ndarray, **options: Any) -> None:
    self._x, self._y = x, y
    super().__init__(file_format="array_record", **options)

  def _info(self) -> tfds.core.DatasetInfo:
    image = tfds.features.Tensor(
      shape=self._x.shape[1:], dtype=np.uint8, encoding="bytes"
    )
    label = tfds.features.Text()
    features = tfds.features.FeaturesDict({"image": image, "label": label})
    return tfds.core.DatasetInfo(
      builder=self, features=features, disable_shuffling=True
    )

  def _split_generators(self, _: Any) -> dict[str, Any]:
    return {"train": self._generate_examples()}

  def _generate_examples(self) -> Iterator[tuple[int, dict[str, Any]]]:
    for i, (image, label) in enumerate(zip(self._x, self._y.tolist(), strict=True)):
      yield i, {"image": image, "label": label}


def _prepare(builder: Any) -> None:
  config = tfds.download.DownloadConfig(try_download_gcs=False)
  builder.download_and_prepare(download_config=config)


def _local_builder(
  path: pathlib.Path, split: str, data_dir: str, shape: tuple[int, ...] | None
) -> Any:
  files = sorted(path.rglob("*")) if path.is_dir() else [path]
  stamps = [(str(f.resolve()), f.stat().st_size, f.stat().st_mtime_ns) for f in files]
  # A changed source gets a new name, so a stale copy is never read.
  name = "set_" + hashlib.sha256(repr((stamps, split, shape)).encode()).hexdigest()[:16]
  folder = pathlib.Path(data_dir, AosrLocal.name, name, str(AosrLocal.VERSION))
  if not folder.exists():
    found = image_files.open_images(path, shape, split=split)
    config = tfds.core.BuilderConfig(name=name)
    _prepare(AosrLocal(found.x, found.labels, data_dir=data_dir, config=config))
  return tfds.builder_from_directory(folder)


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


def _stock_builder(name: str, data_dir: str) -> Any:
  try:
    builder = tfds.builder(name, data_dir=data_dir)
    if builder.is_prepared():
      return builder
    builder = tfds.builder(name, data_dir=data_dir, file_format="array_record")
  except (tfds.core.DatasetNotFoundError, ValueError) as error:
    raise messages.InputError(
      f"{name} is neither a file nor the name of a TFDS data set."
    ) from error
  _need_tensorflow(f"Preparing the TFDS set {name}")
  try:
    _check_reachable(builder, data_dir)
    _prepare(builder)
  except Exception as error:  # TFDS passes on whatever its downloader raised.
    raise messages.InputError(
      f"Could not download and prepare {name}: {error}. Check the network, or point "
      f"{messages.option('data_dir')} at a prepared copy."
    ) from error
  return builder


def _check_set(builder: Any, split: str) -> None:
  image_key, label_key = builder.info.supervised_keys or ("image", "label")
  if image_key != "image" or label_key not in builder.info.features:
    raise messages.InputError(f"{builder.name} is not an image-classification set.")
  parts = {part.split("[")[0].strip() for part in split.split("+")}
  if not parts <= {*builder.info.splits, "all"}:
    raise messages.InputError(
      f"{builder.name} has no split {split!r}; it has "
      f"{', '.join(builder.info.splits)}. Choose one with "
      f"{messages.option('split')}."
    )


def _first_shape(builder: Any) -> Shape:
  """Returns the first training image's shape, so that all splits are cropped alike."""
  splits = builder.info.splits
  split = "train" if "train" in splits else next(iter(splits))
  if builder.info.file_format == tfds.core.FileFormat.ARRAY_RECORD:
    return builder.as_data_source(split=split)[0]["image"].shape
  return next(_records(builder, split))["image"].shape


def _records(builder: Any, split: str) -> Iterator[dict[str, Any]]:
  _need_tensorflow(f"Reading {builder.name}, which was prepared as tfrecord,")
  return iter(tfds.as_numpy(builder.as_dataset(split=split)))


def _open_builder(builder: Any, split: str, shape: Shape | None) -> Labelled:
  if builder.info.file_format == tfds.core.FileFormat.ARRAY_RECORD:
    x = image_sources.images(builder.as_data_source(split=split))
    return x.at(shape) if shape else x, x.labels()
  # Tfrecord files can only be read in order, so training needs a copy.
  count, shape = builder.info.splits[split].num_examples, shape or _first_shape(builder)
  label_key = (builder.info.supervised_keys or ("image", "label"))[1]
  copy, y = lazy_rows.Spool((count, *shape), np.uint8), []
  with progress.bar(f"Reading {builder.name}", count) as bar:
    for i, example in enumerate(_records(builder, split)):
      copy[i] = pictures.fitted(example["image"], shape)
      y.append(example[label_key])
      bar.update()
  return copy.rows(), image_sources.label_array(y)


def _open_arrays(path: pathlib.Path, split: str, shape: Shape | None) -> Labelled:
  x, y, _ = numpy_files.read_arrays(path, split)
  if x.ndim != 4 or x.dtype != np.uint8:
    raise messages.InputError(
      f"{path} must hold uint8 images, not {x.dtype} of shape {x.shape}."
    )
  if shape and shape != x.shape[1:]:
    numpy_files.check_unpacked(path, len(x) * math.prod(shape))
    x = np.array([pictures.fitted(image, shape) for image in x])
  y = np.full(len(x), -1) if y is None else y
  return x, y.astype(np.int64 if y.dtype.kind in "iu" else str)


def _open(
  source: str | pathlib.Path,
  split: str,
  data_dir: str | pathlib.Path | None,
  shape: Shape | None,
  settle_shape: bool,
) -> Labelled:
  _stay_local()
  path, shape = pathlib.Path(source), shape and tuple(shape)
  data_dir = os.fspath(data_dir or tfds.core.constants.DATA_DIR)
  if not path.exists():
    builder = _stock_builder(str(source), data_dir)
    _check_set(builder, split)
    if settle_shape and not shape:
      shape = _first_shape(builder)
    return _open_builder(builder, split, shape)
  if not image_files.holds_images(path):
    return _open_arrays(path, split, shape)
  if importlib.util.find_spec("array_record") is None:  # As on Windows.
    found = image_files.open_images(path, shape, split=split)
    return found.x, found.labels
  return _open_builder(_local_builder(path, split, data_dir, shape), "train", None)


def open_images(
  source: str | pathlib.Path,
  split: str = "train",
  *,
  data_dir: str | pathlib.Path | None = None,
  shape: Shape | None = None,
) -> Labelled:
  """Like `load_images`, but only an `.npz` file's images are held in memory.

  With no `shape`, the model that is given a TFDS set of many sizes chooses one.
  """
  return _open(source, split, data_dir, shape, settle_shape=False)


def load_images(
  source: str | pathlib.Path,
  split: str = "train",
  *,
  data_dir: str | pathlib.Path | None = None,
  shape: tuple[int, ...] | None = None,
) -> tuple[np.ndarray, np.ndarray]:
  """Reads an image-classification set into memory. TFDS prepares it if need be.

  Args:
    source: A TFDS name, or an `.npz` file, folder or archive (no TensorFlow needed).
    split: A TFDS split, or the suffix of the `.npz` arrays (`x_train`, `y_train`).
    data_dir: Where TFDS keeps prepared sets. By default its own.
    shape: The `(h, w, c)` to scale and crop to. By default the first training image's.

  Returns:
    uint8 images `[n, h, w, c]`, and their labels.
  """
  x, y = _open(source, split, data_dir, shape, settle_shape=True)
  numpy_files.check_unpacked(pathlib.Path(source), math.prod(x.shape))
  if type(x) is np.ndarray:
    return x, y
  whole, done = np.empty(x.shape, np.uint8), 0
  with progress.bar(f"Reading {pathlib.Path(source).name}", len(x)) as bar:
    for block in lazy_rows.blocks(x):
      whole[done : done + len(block)] = block
      done += len(block)
      bar.update(len(block))
  return whole, y
