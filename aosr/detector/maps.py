"""Where a photo is odd: its patches' distances, as a map and in words."""

from collections.abc import Sequence

import numpy as np

from aosr import messages
from aosr.detector import terms
from aosr.detector.encoding import Array

_THIRDS = (
  ("at the top left", "at the top", "at the top right"),
  ("on the left", "in the centre", "on the right"),
  ("at the bottom left", "at the bottom", "at the bottom right"),
)


def require(chosen: Sequence[terms.Term], photos: Array) -> terms.Term:
  """Returns the term that looks at patches, or refuses what can have no map."""
  if not (found := [term for term in chosen if term.name == "patches"]):
    raise messages.InputError(
      "This model draws no maps. They need a fit on photos with the encoder "
      "dinov2-small and the default score, by aosr 2.0 or later."
    )
  if photos.ndim != 4:
    raise messages.InputError("A map needs the photos, and not their embeddings.")
  return found[0]


def _stretching(xp: Array, cells: int, pixels: Array) -> Array:
  """Returns the `[pixels, cells]` matrix that interpolates between cells' centres."""
  steps = xp.astype(xp.arange(pixels), xp.float32)
  count = xp.astype(xp.asarray(pixels), xp.float32)
  places = xp.clip((steps + 0.5) * cells / count - 0.5, 0.0, cells - 1.0)
  apart = places[:, None] - xp.arange(cells, dtype=xp.float32)[None, :]
  return xp.maximum(1 - xp.abs(apart), 0.0)


def draw(term: terms.Term, patches: Array, height: Array, width: Array) -> Array:
  """Returns `[n, height, width]`, standardised as the term is."""
  xp, (rows, columns) = patches.__array_namespace__(), patches.shape[1:]
  grid = (xp.log(xp.maximum(patches, terms.LEAST_PATCH)) - term.center) / term.scale
  lines = xp.astype(grid, xp.float32) @ _stretching(xp, columns, width).T
  return _stretching(xp, rows, height) @ lines


def places(patches: np.ndarray) -> list[str]:
  """Says where each photo's oddest patch is."""
  grid = patches.shape[1:]
  oddest = np.unravel_index([photo.argmax() for photo in patches], grid)
  shares = (np.transpose(oddest) + 0.5) / grid
  return [
    f"oddest {_THIRDS[int(3 * down)][int(3 * across)]} "
    f"({across:.0%} across, {down:.0%} down)"
    for down, across in shares
  ]
