"""Photos with their maps laid over them."""

import pathlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from aosr import atomic
from aosr.detector import maps
from aosr.inputs.dataset import Dataset
from aosr.insight import scanning
from aosr.networks import pixels

_RED = np.array([1.0, 0.0, 0.0])
_SHOWN = -1.0, 2.0  # The map's values at which the red starts, and is at its strongest.
_OPACITY = 0.6


def overlaid(batch: scanning.Batch) -> Iterator[np.ndarray]:
  """Yields each photo in grey, as uint8 `[h, w, 3]`, and red where it is odd."""
  term = maps.require(batch.fitted.model.detector.terms, batch.inputs)
  for photo, patches in zip(batch.inputs, batch.patches, strict=True):
    [oddness] = maps.draw(term, patches[None], *photo.shape[:2])
    grey = pixels.unit_range(photo).mean(axis=2, keepdims=True)
    cover = np.interp(oddness, _SHOWN, (0, _OPACITY))[..., None]
    yield (255 * ((1 - cover) * grey + cover * _RED)).astype(np.uint8)


def _path(folder: str, name: Any) -> pathlib.Path:
  """Returns a path within the folder, whatever an archive or a list calls the photo."""
  parts = pathlib.PureWindowsPath(f"{name}.map.png").parts  # It knows both slashes.
  inside = ("_" if part == ".." or "\\" in part else part for part in parts)
  return pathlib.Path(folder, *inside)


def write(folder: str, batch: scanning.Batch, data: Dataset) -> None:
  """Writes a PNG file for each photo, at the size of the photo's own file."""
  names = data.ids.get(data.layout.images or "file", data.ids.index)
  sizes = data.x.sizes[data.x.positions] if hasattr(data.x, "sizes") else None
  for row, (name, photo) in enumerate(zip(names, overlaid(batch), strict=True)):
    height, width = photo.shape[:2] if sizes is None else sizes[row].tolist()
    path = _path(folder, name)
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic.replacing(path) as file:
      pixels.to_picture(photo).resize((width, height)).save(file, "PNG")
