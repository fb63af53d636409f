"""Bringing a picture to a model's shape, alike for files and for data sources."""

import numpy as np
from PIL import Image, ImageOps

from aosr.notices import messages

Shape = tuple[int, ...]


def fitted(image: np.ndarray, shape: Shape) -> np.ndarray:
  """Scales and centre-crops one `[h, w, c]` image to `shape`, as image files are."""
  if image.shape == shape:
    return image
  if image.dtype != np.uint8 or image.shape[2] > 4 or shape[2] not in (1, 3):
    raise messages.InputError(
      f"An image of {image.dtype} and shape {image.shape} cannot be scaled to {shape}; "
      "only uint8 grey and colour images can."
    )
  picture = Image.fromarray(image[..., 0] if image.shape[2] == 1 else image)
  return from_picture(picture, shape)


def from_picture(picture: Image.Image, shape: Shape) -> np.ndarray:
  """Scales and centre-crops an 8-bit picture. Transparency becomes white."""
  height, width, channels = shape
  if picture.has_transparency_data:
    white = Image.new("RGBA", picture.size, "white")
    picture = Image.alpha_composite(white, picture.convert("RGBA"))
  picture = picture.convert("L" if channels == 1 else "RGB")
  return np.asarray(ImageOps.fit(picture, (width, height))).reshape(shape)
