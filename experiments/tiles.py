"""Small defects on magnetic tiles, learnt from good tiles alone.

It needs `photos/magnetic_tiles.zip` in the data folder, with `train/good`, `test/KIND`
and `masks/KIND`. The split is the set's own, so a seed changes only the fit.
"""

import dataclasses
import math
import pathlib
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy import ndimage
from sklearn import metrics

import aosr
from aosr.detector.calibration import FOLDS
from aosr.evaluation import comparison
from aosr.networks import patches, pixels
from aosr.readers import image_files
from experiments import harness

_RATE, _ODDEST = 0.05, 3
_PATCH_PIXELS = 16  # Of a picture as it is read.
_COLUMNS = {
  "auroc": "AUROC",
  "unknown_recall": "defects caught",
  "measured_known_rejection": "good tiles rejected",
  "located": "peak within a patch of the defect",
}
# Each test picture's score, whether it is rejected, and its map if there is one.
Found = tuple[np.ndarray, np.ndarray, Any]


@dataclasses.dataclass(frozen=True)
class Config(harness.Config):
  """An empty value leaves the library's own.

  Attributes:
    encoder_weights: A folder with DINOv2's files; by default they are downloaded.
  """

  encoder_weights: str = ""


PRESETS = {"cpu": Config(), "paper": Config(seeds=10)}


def _read(config: Config, part: str, crop: bool = False) -> image_files.ImageSet:
  shape = (pixels.CentreCrop if crop else tuple)(pixels.PRETRAINED_SHAPE)
  path = pathlib.Path(config.data, "photos/magnetic_tiles.zip")
  with warnings.catch_warnings(action="ignore"):  # They name the parts left unread.
    return image_files.read_images(path, shape, split=part)


def _of_estimator(x: Any, x_test: Any, **params: Any) -> Callable[[int], Found]:
  def run(seed: int) -> Found:
    model = aosr.OpenSetClassifier(random_state=seed, **params)
    found = model.fit(x, ["good"] * len(x)).predict_frame(x_test)
    drawn = model.unknown_map(x_test) if x.ndim == 4 else None
    return found["unknown_score"].to_numpy(), found["is_unknown"].to_numpy(), drawn

  return run


def _all_patches(encoder: Any, x: np.ndarray, x_test: np.ndarray) -> Found:
  """The oddest patches' distance to any training patch, calibrated on folds."""
  count = math.prod(encoder.config.patches)
  train, test = (np.asarray(encoder.tokens(part))[:, -count:] for part in (x, x_test))

  def distances(known: np.ndarray, new: np.ndarray) -> np.ndarray:
    every = known.reshape(-1, known.shape[2]).astype(np.float32)
    return np.array([patches.distances(every, photo) for photo in new])

  def score(found: np.ndarray) -> np.ndarray:
    return np.sort(found)[:, -_ODDEST:].mean(axis=1)

  folds = np.array_split(np.arange(len(train)), FOLDS)
  held = [score(distances(np.delete(train, f, axis=0), train[f])) for f in folds]
  found = distances(train, test)
  as_odd = np.sum(np.concatenate(held) >= score(found)[:, None], axis=1)
  grid = found.reshape(-1, *encoder.config.patches)
  zoom = 1, _PATCH_PIXELS, _PATCH_PIXELS
  drawn = ndimage.zoom(grid, zoom, order=1, mode="nearest", grid_mode=True)
  return score(found), (as_odd + 1) / (len(train) + 1) <= _RATE, drawn


def located(maps: np.ndarray, masks: np.ndarray) -> float:
  """Returns the share of maps whose peak is within a patch's side of their mask."""
  apart = [ndimage.distance_transform_edt(~mask) for mask in masks]
  at_peaks = [far.flat[drawn.argmax()] for far, drawn in zip(apart, maps, strict=True)]
  return float(np.mean(np.array(at_peaks) <= _PATCH_PIXELS))


def _methods(config: Config) -> dict[str, Callable[[int], Found]]:
  weights = config.encoder_weights or None
  encoder, parts = aosr.load_pretrained(weights), ("train", "test")
  centre = dataclasses.replace(encoder.config, shortest_edge=256)
  cropping = dataclasses.replace(encoder, config=centre)
  x, x_test = (_read(config, part).x for part in parts)
  cropped = [cropping(_read(config, part, crop=True).x) for part in parts]
  nearest = _all_patches(encoder, x, x_test)
  return {
    "default": _of_estimator(x, x_test, encoder_weights=weights),
    "all_patches": lambda _: nearest,
    "whole_embedding": _of_estimator(encoder(x), encoder(x_test)),
    # As version 1.0 scored photos.
    "centre_embedding": _of_estimator(*cropped, head_widths=(128, 128)),
  }


def run(config: Config) -> None:
  """Compares the methods."""
  is_defect = _read(config, "test").labels != "good"
  masks, records = _read(config, "masks").x[..., 0] > 0, []
  for name, method in _methods(config).items():
    for seed in config.seed_range():
      scores, rejected, maps = method(seed)
      figures = (
        metrics.roc_auc_score(is_defect, scores),
        rejected[is_defect].mean(),
        rejected[~is_defect].mean(),
        np.nan if maps is None else located(maps[is_defect], masks),
      )
      records.append(
        {"method": name, "seed": seed} | dict(zip(_COLUMNS, figures, strict=True))
      )
  results = pd.DataFrame(records)
  long = results.rename(columns=_COLUMNS).melt(["method", "seed"], var_name="figure")
  table = comparison.table(long.dropna(), "value", "method", "figure")
  harness.save_results(config, results, {"Magnetic tiles, at a rate of 5%": table})


if __name__ == "__main__":
  harness.main("tiles", PRESETS, run)
