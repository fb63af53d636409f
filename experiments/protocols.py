"""The paper's class splits, and ODIN's unknown sets. Every draw is seeded."""

import io

import numpy as np
from PIL import Image

from aosr.readers import unknown_sets

_ODIN_SIDE, _ODIN_BORDER, _ODIN_QUALITY = 32, 2, 75
KNOWN_CLASSES = {
  "mnist": ("245983", "326940", "583246", "378405", "634982"),
  "svhn": ("537286", "387625", "894721", "382506", "492710"),
  "cifar10": ("064917", "764901", "157394", "861907", "241796"),
}
CIFAR10_VEHICLES = (0, 1, 8, 9)
# fmt: off
CIFAR100_ANIMALS = (
  1, 2, 3, 4, 6, 7, 11, 14, 15, 18, 19, 21, 24, 26, 27, 29, 30, 31, 32, 34, 35, 36, 38,
  42, 43, 44, 45, 46, 50, 55, 63, 64, 65, 66, 67, 72, 73, 74, 75, 77, 78, 79, 80, 88,
  91, 93, 95, 97, 98, 99,
)
# fmt: on


def known_classes(name: str, split: int) -> list[int]:
  """Returns six known classes: the five usual splits, and then random ones."""
  if split >= len(KNOWN_CLASSES[name]):
    return np.random.default_rng(split).permutation(10)[:6].tolist()
  return [int(digit) for digit in KNOWN_CLASSES[name][split]]


def animal_classes(count: int, seed: int) -> np.ndarray:
  """Returns `count` of CIFAR-100's 50 animal classes: the unknowns of CIFAR+N."""
  return np.random.default_rng(seed).choice(CIFAR100_ANIMALS, count, replace=False)


def cropped(images: np.ndarray, side: int, seed: int) -> np.ndarray:
  """Cuts a square from a random place in each image."""
  room = np.array(images.shape[1:3]) - side + 1
  corners = np.random.default_rng(seed).integers(0, room, (len(images), 2))
  return np.stack(
    [x[i : i + side, j : j + side] for x, (i, j) in zip(images, corners, strict=True)]
  )


def odin_crop(images: np.ndarray, seed: int) -> np.ndarray:
  """Returns 32x32 crops with the black frame that ODIN's files have (Liang et al.)."""
  frame = (0, 0), (_ODIN_BORDER,) * 2, (_ODIN_BORDER,) * 2, (0, 0)
  framed = np.pad(cropped(images, _ODIN_SIDE, seed), frame)
  return unknown_sets.resized(framed, _ODIN_SIDE)


def odin_resize(images: np.ndarray) -> np.ndarray:
  """Returns colour images at 32x32, with ODIN's aliasing and JPEG noise."""
  rows, columns = (
    ((np.arange(_ODIN_SIDE) + 0.5) * side / _ODIN_SIDE).astype(int)
    for side in images.shape[1:3]
  )
  picked = images[:, rows][:, :, columns]
  for pixels in picked:
    with io.BytesIO() as file:
      Image.fromarray(pixels).save(file, "JPEG", quality=_ODIN_QUALITY)
      pixels[:] = Image.open(file)
  return picked
