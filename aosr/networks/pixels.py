"""Images as arrays: uint8, or floats that are usually from 0 to 1. And their shapes."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from aosr import messages
from aosr.networks import lazy_rows

LARGEST = 1e9  # Of a float pixel, so that a network does not overflow.
_MOST_CHANNELS = 4  # Of a picture.
_FAR_ABOVE_ONE = 32
Shape = tuple[int, ...]
PRETRAINED_SHAPE = (256, 256, 3)  # At which a pretrained encoder gets pictures.
SIZE_SAMPLE = 200  # So many images decide a set's typical shape.


def unit_range(images: np.ndarray) -> np.ndarray:
  """Returns float32 pixels: uint8 is divided by 255, and other types are kept."""
  if images.dtype == np.uint8:
    return images / np.float32(255)
  return np.clip(images, -LARGEST, LARGEST, dtype=float).astype(np.float32)


def stored_like(pixels: np.ndarray, images: lazy_rows.Rows) -> np.ndarray:
  """Inverts `unit_range`, to keep float pixels as compactly as `images` are kept."""
  if images.dtype == np.uint8:
    return (pixels * 255).round().clip(0, 255).astype(np.uint8)
  return pixels


def stored_as(images: lazy_rows.Rows, like: lazy_rows.Rows) -> lazy_rows.LazyRows:
  """Returns images that take the scale and the type of others as they are read."""

  def convert(some: lazy_rows.Rows) -> np.ndarray:
    return stored_like(unit_range(np.asarray(some)), like)

  return lazy_rows.mapped(convert, images, like=convert(images[:0]))


def warn_if_unscaled(images: np.ndarray, name: str = "x") -> None:
  """Warns of what look like bytes in another type, which `unit_range` would keep."""
  if images.dtype != np.uint8 and len(images) and np.max(images) > _FAR_ABOVE_ONE:
    warnings.warn(
      f"{name} holds {images.dtype} pixels up to {np.max(images):g}, but the model "
      "expects uint8, or floats from 0 to 1.",
      stacklevel=3,
    )


def check_layout(shape: tuple[int, ...], name: str = "x") -> None:
  """Refuses images `[n, c, h, w]`, which would pass for thin ones of many channels."""
  first, middle, last = shape[1:]
  if last > _MOST_CHANNELS and (first <= _MOST_CHANNELS or first < middle == last):
    raise messages.InputError(
      f"{name} has the shape {shape}, as if its channels came first. Images are "
      "[n, h, w, c]: use x.transpose(0, 2, 3, 1), or for one image (1, 2, 0)."
    )


class CentreCrop(tuple):
  """The input shape of a model that was trained on the centres of pictures."""


def typical(shapes: Sequence[Shape]) -> Shape:
  """Returns the median height and width, in colour if any image is."""
  height, width, _ = np.median(shapes, axis=0).astype(int).tolist()
  return height, width, 3 if any(channels > 2 for *_, channels in shapes) else 1


def to_picture(image: np.ndarray) -> Any:
  """Returns a uint8 `[h, w, c]` image as Pillow holds it."""
  from PIL import Image  # Predicting needs only NumPy.

  return Image.fromarray(image[..., 0] if image.shape[2] == 1 else image)


def from_picture(picture: Any, shape: Shape) -> np.ndarray:
  """Turns an 8-bit picture upright, and stretches all of it to `shape`."""
  from PIL import Image, ImageOps

  height, width, channels = shape
  picture = ImageOps.exif_transpose(picture)
  if picture.has_transparency_data:
    white = Image.new("RGBA", picture.size, "white")
    picture = Image.alpha_composite(white, picture.convert("RGBA"))
  picture = picture.convert("L" if channels == 1 else "RGB")
  scale = ImageOps.fit if isinstance(shape, CentreCrop) else Image.Image.resize
  return np.asarray(scale(picture, (width, height))).reshape(shape)


def fitted(image: np.ndarray, shape: Shape) -> np.ndarray:
  """Scales one `[h, w, c]` image to `shape`, as image files are."""
  if image.shape == shape:
    return image
  if image.dtype != np.uint8 or image.shape[2] > 4 or shape[2] not in (1, 3):
    raise messages.InputError(
      f"An image of {image.dtype} and shape {image.shape} cannot be scaled to {shape}; "
      "only uint8 grey and colour images can."
    )
  return from_picture(to_picture(image), shape)
