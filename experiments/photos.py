"""A small set of photos: the pretrained encoder beside training from scratch.

Each seed draws 12 known and 3 unknown classes from CIFAR-100's test images. The known
classes give 75 images each to train on, which are also written out as a folder.
"""

import dataclasses
import functools
import pathlib

import numpy as np
import pandas as pd
from PIL import Image

import aosr
from aosr.evaluation import baselines, comparison
from experiments import harness, image_sets


@dataclasses.dataclass(frozen=True)
class Config(harness.Config):
  """`scratch_epochs` 0 leaves the library's own."""

  known: int = 12
  train_images: int = 75
  test_images: int = 25
  encoder_weights: str = ""
  scratch_epochs: float = 0.0


PRESETS = {"cpu": Config(), "paper": Config(seeds=10)}


def _photos(config: Config, seed: int) -> comparison.Protocol:
  x, y = image_sets.load(config, "cifar100", "test")
  classes = np.random.default_rng(seed).permutation(np.unique(y))[: config.known + 3]
  rows = [np.flatnonzero(y == c) for c in classes]
  train = np.concatenate([r[: config.train_images] for r in rows[:-3]])
  test = np.concatenate(
    [r[config.train_images :][: config.test_images] for r in rows[:-3]]
  )
  unknown = np.concatenate([r[: 2 * config.test_images] for r in rows[-3:]])
  for i in train:
    path = pathlib.Path(config.output_dir, f"folder{seed}", f"class{y[i]}", f"{i}.png")
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(x[i]).save(path)
  return comparison.Protocol(
    x[train], y[train], x[test], y[test], {f"folder {seed}": x[unknown]}
  )


def _cosine_neighbor(trial: comparison.Trial) -> comparison.Predictor:
  """Nearest neighbour on the normalised embeddings themselves."""
  score = baselines.nearest_neighbor(
    baselines.Activations(trial.x, trial.x), trial.labels
  )
  unit = trial.x / np.linalg.norm(trial.x, axis=1, keepdims=True)
  return lambda x: comparison.Prediction(
    trial.labels[(x @ unit.T).argmax(axis=1)], score(baselines.Activations(x, x))
  )


def run(config: Config) -> None:
  """Compares the three on each folder."""
  encode = functools.partial(
    aosr.load_pretrained(config.encoder_weights or None), description="Encoding"
  )
  photos, seeds = (
    functools.cache(functools.partial(_photos, config)),
    config.seed_range(),
  )

  def embedded(seed: int) -> comparison.Protocol:
    data = photos(seed)
    unknowns = {name: encode(x) for name, x in data.unknowns.items()}
    return comparison.Protocol(
      encode(data.x_train), data.y_train, encode(data.x_test), data.y_test, unknowns
    )

  methods = {
    "dinov2-small, default": comparison.recipe(),
    "dinov2-small, nearest neighbour (cosine)": _cosine_neighbor,
    "dinov2-small, nearest neighbour (standardised)": comparison.scorer(
      baselines.input_nearest_neighbor
    ),
  }
  epochs = config.scratch_epochs or None
  scratch = {"from scratch, default": comparison.recipe(epochs=epochs and epochs / 4)}
  results = [
    comparison.compare(embedded, methods, seeds=seeds),
    comparison.compare(photos, scratch, seeds=seeds, encoder_epochs=epochs),
  ]
  harness.save_comparison(config, pd.concat(results))


if __name__ == "__main__":
  harness.main("photos", PRESETS, run)
