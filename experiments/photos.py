"""Small sets of photos under frozen DINOv2, beside the default trained from scratch.

`cifar10` has the usual splits of six known classes. In `cifar100`, each seed draws 12
known and 3 unknown classes from CIFAR-100's test images. The other sets are in
`photos/` in the data folder, and are left out if they are not; each seed draws 60% of
their classes as known, and 70% of the images to train on.
"""

import dataclasses
import functools
from typing import Any

import numpy as np
from sklearn import model_selection

from aosr.evaluation import comparison, methods
from aosr.readers import unknown_sets
from experiments import harness, image_sets, protocols, runs, table_sets

SETS = ("cifar10", "cifar100", "caltech30", "flowers17")
_UNKNOWN_CLASSES = 3


@dataclasses.dataclass(frozen=True)
class Config(runs.Config):
  """A zero value leaves the library's own.

  Attributes:
    sets: Among cifar10, cifar100, caltech30 and flowers17.
    subsample: The training and the test images of cifar10, over all ten classes.
    known: The number of known classes in cifar100.
    train_images: The training images of each.
    test_images: The test images of each; an unknown class gives twice as many.
    encoder_weights: A folder with DINOv2's files; by default they are downloaded.
    scratch_epochs: The passes in each stage of the method from_scratch.
  """

  sets: tuple[str, ...] = SETS
  subsample: tuple[int, ...] = (3000, 1000)
  known: int = 12
  train_images: int = 75
  test_images: int = 25
  encoder_weights: str = ""
  scratch_epochs: float = 0.0


PRESETS = {"cpu": Config(), "paper": Config(seeds=10)}


def _cifar10(config: Config, seed: int) -> comparison.Protocol:
  parts: list[Any] = []
  for part, size in zip(("train", "test"), config.subsample, strict=True):
    whole = image_sets.load(config, "cifar10", part)
    parts.append([unknown_sets.subset(array, 0, size) for array in whole])
  known = protocols.known_classes("cifar10", seed)
  return table_sets.split("cifar10", parts[0], parts[1], known)


def _cifar100(config: Config, seed: int) -> comparison.Protocol:
  x, y = image_sets.load(config, "cifar100", "test")
  classes = np.random.default_rng(seed).permutation(np.unique(y))
  rows = [np.flatnonzero(y == c) for c in classes]
  known, others = rows[: config.known], rows[config.known :][:_UNKNOWN_CLASSES]
  train = np.concatenate([r[: config.train_images] for r in known])
  test = np.concatenate([r[config.train_images :][: config.test_images] for r in known])
  unknown = np.concatenate([r[: 2 * config.test_images] for r in others])
  unknowns = {"cifar100": x[unknown]}
  return comparison.Protocol(x[train], y[train], x[test], y[test], unknowns)


def protocol(config: Config, name: str, seed: int) -> comparison.Protocol:
  """Returns one class split."""
  if name.startswith("cifar"):
    return (_cifar10 if name == "cifar10" else _cifar100)(config, seed)
  x, y = image_sets.load(config, f"photos/{name}", "train")
  x, x_test, y, y_test = model_selection.train_test_split(
    x, y, test_size=0.3, random_state=seed, stratify=y
  )
  known = table_sets.known_classes(name, y, seed)
  return table_sets.split(name, (x, y), (x_test, y_test), known)


def _measure(config: Config, name: str) -> list[runs.Record]:
  if "cifar" not in name and not image_sets.local(config.data, f"photos/{name}"):
    print(f"Not run: {config.data} has no photos/{name}.")
    return []
  epochs = config.scratch_epochs or None
  scratch = methods.recipe(encoder="small", encoder_epochs=epochs, epochs=epochs)
  return image_sets.measure(
    config,
    name,
    functools.partial(protocol, config, name),
    lambda trial: image_sets.pretrained_field(trial) | {"from_scratch": scratch},
    encoder="dinov2-small",
    encoder_weights=config.encoder_weights or None,
  )


def run(config: Config) -> None:
  """Compares the methods on each set."""
  measure = functools.partial(_measure, config)
  image_sets.save(config, runs.results(config, measure, SETS))


if __name__ == "__main__":
  harness.main("photos", PRESETS, run)
