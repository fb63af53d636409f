"""Six known classes against the other four, and CIFAR+10 and +50: five splits each."""

import dataclasses
import functools

import numpy as np

from aosr.evaluation import comparison
from aosr.networks import dinov2, registry
from aosr.readers import unknown_sets
from experiments import harness, image_sets, protocols, runs, table_sets

_PRETRAINED = "cifar10_pretrained"
SETS = (*protocols.KNOWN_CLASSES, "cifar_plus", "fashion_mnist", _PRETRAINED)


@dataclasses.dataclass(frozen=True)
class Config(image_sets.Config):
  """The seed picks the split. An empty or zero value leaves the library's own.

  Attributes:
    sets: Among mnist, svhn, cifar10, cifar_plus, fashion_mnist and cifar10_pretrained.
      The last is a subsample under frozen DINOv2, whose pretraining saw such classes.
    subsample: Its numbers of training and of test images, over all ten classes.
    encoder_weights: A folder with DINOv2's files; by default they are downloaded.
  """

  sets: tuple[str, ...] = ("mnist", "cifar10")
  seeds: int = 5
  feedback_gain: float = 0.05
  drop_fraction: float = 0.001
  subsample: tuple[int, ...] = (3000, 1000)
  encoder_weights: str = ""


PRESETS = {
  "cpu": Config(num_auxiliary=30_000),
  "paper": Config(
    sets=SETS[:4], encoder="vgg", encoder_epochs=12.0, default_epochs=108.0
  ),
}


@functools.lru_cache(1)
def _embedded(config: Config) -> list[tuple[np.ndarray, np.ndarray]]:
  """Returns the subsample's two parts under DINOv2. Every split shares them."""
  encoder, parts = registry.frozen(dinov2.NAME, config.encoder_weights or None), []
  for part, size in zip(("train", "test"), config.subsample, strict=True):
    whole = image_sets.load(config, "cifar10", part)
    x, y = (unknown_sets.subset(array, 0, size) for array in whole)
    parts.append((encoder.encode(x, "Encoding").features, y))
  return parts


def protocol(config: Config, name: str, seed: int) -> comparison.Protocol:
  """Returns one split."""
  source = "cifar10" if name.startswith("cifar") else name
  parts = [image_sets.load(config, source, part) for part in ("train", "test")]
  if name == "svhn":  # The original files call the digit 0 "10".
    parts = [(x, y % 10) for x, y in parts]
  if name == _PRETRAINED:
    parts = _embedded(config)
  train, test = parts
  if name != "cifar_plus":
    known = protocols.known_classes(source.removeprefix("fashion_"), seed)
    return table_sets.split(name, train, test, known)
  others, kinds = image_sets.load(config, "cifar100", "test")
  unknowns = {
    f"CIFAR+{n}": others[np.isin(kinds, protocols.animal_classes(n, seed))]
    for n in (10, 50)
  }
  vehicles = table_sets.split(name, train, test, protocols.CIFAR10_VEHICLES)
  return dataclasses.replace(vehicles, unknowns=unknowns)


def _measure(config: Config, name: str) -> list[runs.Record]:
  data, title = functools.partial(protocol, config, name), f"{name}_splits"
  if name != _PRETRAINED:
    return image_sets.measure_trained(config, title, data)
  field, rates = image_sets.pretrained_field, config.known_rejection
  return [found.record() for found in runs.compare(config, data, field, rates)]


def run(config: Config) -> None:
  """Compares all recipes and baselines on each set."""
  measure = functools.partial(_measure, config)
  image_sets.save(config, runs.results(config, measure, SETS))


if __name__ == "__main__":
  harness.main("class_splits", PRESETS, run)
