"""Image sets through TensorFlow Datasets. No other module imports it."""

import hashlib
import importlib.util
import os
import pathlib
import urllib.request
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from PIL import Image

from aosr.data import arrays, images
from aosr.notices import messages, progress

_INSTALL = 'In the aosr checkout, run: pip install ".[tensorflow]"'
_SECONDS_TO_CONNECT = 10


def _stay_local() -> None:
  """Keeps TFDS from asking cloud storage for its community index or for credentials."""
  os.environ.setdefault("NO_GCE_CHECK", "true")
  visibility = tfds.core.visibility
  visibility.set_availables([visibility.DatasetType.TFDS_PUBLIC])


class AosrLocal(tfds.core.GeneratorBasedBuilder):
  """One split of a local `.npz` file, folder or archive, as raw pixels in order."""

  VERSION = tfds.core.Version("1.0.0")

  def __init__(self, x: np.ndarray, y: np.ndarray, **options: Any) -> None:
    self._x, self._y = x, y
    super().__init__(file_format="array_record", **options)

  def _info(self) -> tfds.core.DatasetInfo:
    image = tfds.features.Tensor(
      shape=self._x.shape[1:], dtype=np.uint8, encoding="bytes"
    )
    label = np.int64 if self._y.dtype.kind in "iu" else tfds.features.Text()
    features = tfds.features.FeaturesDict({"image": image, "label": label})
    return tfds.core.DatasetInfo(
      builder=self, features=features, disable_shuffling=True
    )

  def _split_generators(self, _: Any) -> dict[str, Any]:
    return {"train": self._generate_examples()}

  def _generate_examples(self) -> Iterator[tuple[int, dict[str, Any]]]:
    for i, label in enumerate(self._y.tolist()):
      yield i, {"image": self._x[i], "label": label}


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
    if images.holds_images(path):
      found = images.read_images(path, shape, split=split)
      x, y = found.x, found.labels
    else:
      x, labels, _ = arrays.read_arrays(path, split)
      y = np.full(len(x), -1) if labels is None else labels
    if x.ndim != 4 or x.dtype != np.uint8:
      raise messages.InputError(
        f"{path} must hold uint8 images, not {x.dtype} of shape {x.shape}."
      )
    y = y if y.dtype.kind in "iu" else y.astype(str)
    _prepare(
      AosrLocal(x, y, data_dir=data_dir, config=tfds.core.BuilderConfig(name=name))
    )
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


def _examples(builder: Any, split: str) -> tuple[Iterable[dict[str, Any]], int]:
  parts = {part.split("[")[0].strip() for part in split.split("+")}
  if not parts <= {*builder.info.splits, "all"}:
    raise messages.InputError(
      f"{builder.name} has no split {split!r}; it has "
      f"{', '.join(builder.info.splits)}. Choose one with "
      f"{messages.option('split')}."
    )
  count = builder.info.splits[split].num_examples
  if builder.info.file_format == tfds.core.FileFormat.ARRAY_RECORD:
    source = builder.as_data_source(split=split)
    blocks = (list(range(i, min(i + 1024, count))) for i in range(0, count, 1024))
    return (
      example for block in blocks for example in source.__getitems__(block)
    ), count
  _need_tensorflow(f"Reading {builder.name}, which was prepared as tfrecord,")
  return tfds.as_numpy(builder.as_dataset(split=split)), count


def load_images(
  source: str | pathlib.Path,
  split: str = "train",
  *,
  data_dir: str | pathlib.Path | None = None,
  shape: tuple[int, ...] | None = None,
) -> tuple[np.ndarray, np.ndarray]:
  """Reads an image-classification set through TFDS, preparing it if need be.

  Args:
    source: A TFDS name, or an `.npz` file, folder or archive (no TensorFlow needed).
    split: A TFDS split, or the suffix of the `.npz` arrays (`x_train`, `y_train`).
    data_dir: Where TFDS keeps prepared sets. By default its own.
    shape: The `(h, w, c)` to scale and crop to. By default the first image's.

  Returns:
    uint8 images `[n, h, w, c]`, and their labels.
  """
  _stay_local()
  data_dir = os.fspath(data_dir or tfds.core.constants.DATA_DIR)
  if pathlib.Path(source).exists():
    builder = _local_builder(pathlib.Path(source), split, data_dir, shape)
    split = "train"
  else:
    builder = _stock_builder(str(source), data_dir)
  image_key, label_key = builder.info.supervised_keys or ("image", "label")
  if image_key != "image" or label_key not in builder.info.features:
    raise messages.InputError(f"{source} is not an image-classification set.")
  examples, count = _examples(builder, split)
  x, y = np.empty(0, np.uint8), []
  with progress.bar(f"Reading {pathlib.Path(source).name}", count) as bar:
    for i, example in enumerate(examples):
      image, label = example[image_key], example[label_key]
      if i == 0:
        size = (count, *(shape or image.shape))
        arrays.check_unpacked(pathlib.Path(source), int(np.prod(size)))
        x = np.empty(size, np.uint8)
      if image.shape != x.shape[1:]:
        picture = Image.fromarray(image[..., 0] if image.shape[-1] == 1 else image)
        image = images.conform(picture, x.shape[1:])
      x[i] = image
      y.append(label.decode() if isinstance(label, bytes) else label)
      bar.update()
  return x, np.array(y)
