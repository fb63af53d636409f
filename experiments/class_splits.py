"""Six known classes against the other four, and CIFAR+10 and +50: five splits each."""

import dataclasses
import functools

import numpy as np

from aosr.evaluation import comparison
from experiments import harness, image_sets, protocols, runs, table_sets

SETS = (*protocols.KNOWN_CLASSES, "cifar_plus", "fashion_mnist")


@dataclasses.dataclass(frozen=True)
class Config(image_sets.Config):
  """The seed picks the split. An empty or zero value leaves the library's own.

  Attributes:
    sets: Among mnist, svhn, cifar10, cifar_plus and fashion_mnist.
  """

  sets: tuple[str, ...] = ("mnist", "cifar10")
  seeds: int = 5
  feedback_gain: float = 0.05
  drop_fraction: float = 0.001


PRESETS = {
  "cpu": Config(num_auxiliary=30_000),
  "paper": Config(
    sets=SETS[:4], encoder="vgg", encoder_epochs=12.0, default_epochs=108.0
  ),
}


def protocol(config: Config, name: str, seed: int) -> comparison.Protocol:
  """Returns one split."""
  source = "cifar10" if name.startswith("cifar") else name
  parts = [image_sets.load(config, source, part) for part in ("train", "test")]
  if name == "svhn":  # The original files call the digit 0 "10".
    parts = [(x, y % 10) for x, y in parts]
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
  return image_sets.measure_trained(config, title, data)


def run(config: Config) -> None:
  """Compares all recipes and baselines on each set."""
  measure = functools.partial(_measure, config)
  image_sets.save(config, runs.results(config, measure, SETS))


if __name__ == "__main__":
  harness.main("class_splits", PRESETS, run)
