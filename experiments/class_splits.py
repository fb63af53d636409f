"""Six known classes against the other four, and CIFAR+10 and +50: five splits each."""

import dataclasses
import functools

import numpy as np
import pandas as pd

from aosr.data import protocols
from aosr.evaluation import comparison
from experiments import harness, image_sets

SETS = (*protocols.KNOWN_CLASSES, "cifar_plus", "fashion_mnist")


@dataclasses.dataclass(frozen=True)
class Config(image_sets.Config):
  """`sets` chooses among `SETS`. The seed picks the split."""

  sets: tuple[str, ...] = ("mnist", "cifar10")
  seeds: int = 5
  feedback_gain: float = 0.05
  drop_fraction: float = 0.001


PRESETS = {
  "cpu": Config(encoder="tiny", num_auxiliary=30_000),
  "paper": Config(
    sets=SETS[:-1], encoder="vgg", encoder_epochs=120.0, label_smoothing=0.0
  ),
}


def protocol(config: Config, name: str, seed: int) -> comparison.Protocol:
  """Returns one split."""
  source = "cifar10" if name == "cifar_plus" else name
  (x, y), (x_test, y_test) = (
    image_sets.load(config, source, s) for s in ("train", "test")
  )
  if name == "svhn":  # The original files call the digit 0 "10".
    y, y_test = y % 10, y_test % 10
  if name == "cifar_plus":
    known = list(protocols.CIFAR10_VEHICLES)
    others, kinds = image_sets.load(config, "cifar100", "test")
    unknowns = {
      f"CIFAR+{n}": others[np.isin(kinds, protocols.animal_classes(n, seed))]
      for n in (10, 50)
    }
  else:
    known = protocols.known_classes(name.removeprefix("fashion_"), seed)
    unknowns = {name: x_test[~np.isin(y_test, known)]}
  train, test = np.isin(y, known), np.isin(y_test, known)
  return comparison.Protocol(x[train], y[train], x_test[test], y_test[test], unknowns)


def run(config: Config) -> None:
  """Compares all recipes and baselines on each set."""
  if not set(config.sets) <= set(SETS):
    raise ValueError(f"--sets must be among {', '.join(SETS)}.")
  results = [
    image_sets.compare(
      config, f"{name}_splits", functools.partial(protocol, config, name)
    )
    for name in config.sets
  ]
  absent = ", ".join(name for name in SETS if name not in config.sets)
  harness.save_comparison(config, pd.concat(results), absent)


if __name__ == "__main__":
  harness.main("class_splits", PRESETS, run)
