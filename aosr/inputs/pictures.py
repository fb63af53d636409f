"""Between pictures and arrays of one shape, alike for files and for data sources."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageOps

from aosr import messages
from aosr.inputs.kind import CentreCrop

Shape = tuple[int, ...]
PRETRAINED_SHAPE = (256, 256, 3)  # At which a pretrained encoder gets pictures.
SIZE_SAMPLE = 200  # So many images decide a set's typical shape.


def typical(shapes: Sequence[Shape]) -> Shape:
  """Returns the median height and width, in colour if any image is."""
  height, width, _ = np.median(shapes, axis=0).astype(int).tolist()
  return height, width, 3 if any(channels > 2 for *_, channels in shapes) else 1


def to_picture(image: np.ndarray) -> Image.Image:
  """Returns a uint8 `[h, w, c]` image as Pillow holds it."""
  return Image.fromarray(image[..., 0] if image.shape[2] == 1 else image)


def from_picture(picture: Image.Image, shape: Shape) -> np.ndarray:
  """Turns an 8-bit picture upright, and stretches all of it to `shape`."""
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
