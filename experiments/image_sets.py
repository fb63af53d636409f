"""Finding the image experiments' data, and running a comparison on it."""

import dataclasses
import functools
import pathlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from aosr.data import pipelines, protocols
from aosr.evaluation import comparison, plots
from experiments import harness

_STOCK_NAMES = {"svhn": "svhn_cropped"}
_SUFFIXES = (".npz", "", ".zip", ".tar.gz", ".tar")


@dataclasses.dataclass(frozen=True)
class Config(harness.Config):
  """Settings of an image experiment. An empty or zero value leaves the library's own.

  Attributes:
    encoder: The closed-set network that all methods share.
    encoder_epochs: Its training.
    label_smoothing: Likewise. Here 0 means none, as in the authors' code.
    epochs: The open-set stage of each recipe.
    feedback_gain: The published recipe's beta.
    drop_fraction: The published recipe's t.
    num_auxiliary: m, for the published and the theory recipe.
    known_rejection: The rates to calibrate at.
    work_dir: Keeps checkpoints; by default `work` in the output folder.
  """

  encoder: str = ""
  encoder_epochs: float = 0.0
  label_smoothing: float = 0.1
  epochs: float = 0.0
  feedback_gain: float = 0.1
  drop_fraction: float = 0.1
  num_auxiliary: int = 0
  known_rejection: tuple[float, ...] = (0.05,)
  work_dir: str = ""

  def shared(self, name: str) -> dict[str, Any]:
    """Returns what all methods on the named protocol share."""
    return {
      "work_dir": pathlib.Path(self.work_dir or f"{self.output_dir}/work", name),
      "encoder": self.encoder or None,
      "encoder_epochs": self.encoder_epochs or None,
      "label_smoothing": self.label_smoothing,
    }

  def paper_parts(self) -> dict[str, Any]:
    """Returns the parts that the published and the theory recipe share."""
    return {"epochs": self.epochs or None, "num_auxiliary": self.num_auxiliary or None}

  def published(self, **parts: Any) -> comparison.Method:
    """Returns the published recipe, with any `parts` changed."""
    own = {"feedback_gain": self.feedback_gain, "drop_fraction": self.drop_fraction}
    return comparison.recipe("published", **self.paper_parts() | own | parts)

  def methods(self) -> dict[str, comparison.Method]:
    """Returns the three recipes and the baselines."""
    return comparison.standard_methods(images=True) | {
      "default": comparison.recipe(epochs=self.epochs or None),
      "theory": comparison.recipe("theory", **self.paper_parts()),
      "published": self.published(),
    }


def local(config: harness.Config, name: str) -> pathlib.Path | None:
  """Returns the data folder's file or folder of that name, if there is one."""
  paths = (pathlib.Path(config.data, name + suffix) for suffix in _SUFFIXES)
  return next((path for path in paths if path.exists()), None)


@functools.lru_cache(8)
def load(
  config: harness.Config, name: str, split: str
) -> tuple[np.ndarray, np.ndarray]:
  """Reads a set through TFDS: from the data folder, or else the stock one."""
  source = local(config, name) or _STOCK_NAMES.get(name, name)
  return pipelines.load_images(source, split, data_dir=config.data_dir or None)


def mnist(config: harness.Config, seed: int) -> comparison.Protocol:
  """Returns the appendix's Table 2."""
  digits, labels = load(config, "mnist", "test")
  unknowns = {
    "Omniglot": protocols.omniglot(load(config, "omniglot", "test")[0], seed),
    "MNIST-Noise": protocols.noisy_background(digits, seed),
    "Noise": protocols.noise(digits.shape, seed + 1),
  }
  return comparison.Protocol(*load(config, "mnist", "train"), digits, labels, unknowns)


def compare(
  config: Config,
  name: str,
  protocol: Callable[[int], comparison.Protocol],
  methods: Mapping[str, comparison.Method] | None = None,
) -> pd.DataFrame:
  """Writes a sheet of sample images, and runs the comparison."""
  first = protocol(config.first_seed)
  sheet = {f"{name} (known)": first.x_test, **first.unknowns}
  samples = {title: protocols.subset(images, 0, 12) for title, images in sheet.items()}
  harness.save_figure(config, f"samples_{name}", plots.plot_images(samples))
  return comparison.compare(
    protocol,
    methods or config.methods(),
    seeds=config.seed_range(),
    known_rejection=config.known_rejection,
    **config.shared(name),
  )
