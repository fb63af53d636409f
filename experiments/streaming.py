"""The peak memory of an image fit, on a generated TFDS set and one ten times as large.

python -m experiments.streaming FOLDER [IMAGES]
"""

import concurrent.futures
import multiprocessing
import pathlib
import resource
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import tensorflow_datasets as tfds

import aosr

SHAPE = (48, 48, 3)
CLASSES = 4
STEPS = 30  # In each stage. Memory does not depend on their number.


class Generated(tfds.core.GeneratorBasedBuilder):
  """Noise, with a bright band whose place is the class."""

  VERSION = tfds.core.Version("1.0.0")

  def __init__(self, folder: pathlib.Path, count: int) -> None:
    self._count = count
    super().__init__(data_dir=folder / str(count), file_format="array_record")

  def _info(self) -> tfds.core.DatasetInfo:
    image = tfds.features.Tensor(shape=SHAPE, dtype=np.uint8, encoding="bytes")
    label = tfds.features.ClassLabel(num_classes=CLASSES)
    features = tfds.features.FeaturesDict({"image": image, "label": label})
    return tfds.core.DatasetInfo(builder=self, features=features)

  def _split_generators(self, _: Any) -> dict[str, Any]:
    return {"train": self._generate_examples()}

  def _generate_examples(self) -> Iterator[tuple[int, dict[str, Any]]]:
    rng, band = np.random.default_rng(0), SHAPE[0] // CLASSES
    for i in range(self._count):
      image, label = rng.integers(128, size=SHAPE, dtype=np.uint8), i % CLASSES
      image[label * band : (label + 1) * band] += 100
      yield i, {"image": image, "label": label}


class Cheap(nn.Module):
  """A network that takes little time or memory of its own."""

  @nn.compact
  def __call__(self, x: jax.Array) -> jax.Array:
    return nn.relu(nn.Dense(128)(x[:, ::4, ::4].reshape(len(x), -1)))


def _prepare(folder: pathlib.Path, count: int) -> None:
  config = tfds.download.DownloadConfig(try_download_gcs=False)
  Generated(folder, count).download_and_prepare(download_config=config)


def _fit(folder: pathlib.Path, count: int) -> str:
  source = Generated(folder, count).as_data_source(split="train")
  epochs = STEPS * 128 / count
  model = aosr.OpenSetClassifier(encoder=Cheap(), encoder_epochs=epochs, epochs=epochs)
  model.fit(source)
  peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024  # Linux's unit.
  return (
    f"{count:,} images of {count * np.prod(SHAPE) / 1e9:.2f} GB: "
    f"{model.settings_['num_auxiliary']:,} in T, peak {peak / 1e9:.2f} GB, "
    f"{time.process_time():.0f} CPU seconds, accuracy {model.held_out_accuracy_:.3f}"
  )


def _in_fresh_process(job: Callable[..., Any], *args: Any) -> Any:
  context = multiprocessing.get_context("spawn")
  with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
    return pool.submit(job, *args).result()


def main(folder: str, images: str = "10000") -> None:
  """Prints a line for each of the two sets."""
  for count in (int(images), 10 * int(images)):
    _in_fresh_process(_prepare, pathlib.Path(folder), count)
    print(_in_fresh_process(_fit, pathlib.Path(folder), count), flush=True)


if __name__ == "__main__":
  main(*sys.argv[1:])
