"""Decoding picture files into one array, and naming all those that cannot be read."""

import collections
import functools
import math
import pathlib
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from PIL import Image
from PIL.ExifTags import Base as Tag

from aosr import messages, progress
from aosr.inputs import pictures
from aosr.inputs.pictures import Shape
from aosr.networks import lazy_rows
from aosr.readers import depths, numpy_files

MAX_PIXELS = 120_000_000
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
_GREY_MODES = ("1", "L", "LA", "I", "I;16", "I;16L", "I;16B", "F")
Opener = Callable[[], Any]
Files = Mapping[int, tuple[str, Opener]]  # By row, in the order to read them.
Sizing = Callable[[int, Shape], Shape]  # From a set's count and its typical shape.


def _is_stack(image: Any) -> bool:
  """Says whether a TIFF file has further pages, other than smaller copies."""
  if image.format != "TIFF":
    return False
  # ImageJ lists only the first page of a large stack.
  described = str(image.tag_v2.get(Tag.ImageDescription))
  if re.match(r"ImageJ=.*\nimages=(?!1\b)", described):
    return True
  if not image.is_animated:
    return False
  image.seek(1)
  is_copy = image.tag_v2.get(Tag.NewSubfileType, 0) & 1
  image.seek(0)
  return not is_copy


def _read(opener: Opener, use: Callable[[Image.Image], Any]) -> Any:
  with warnings.catch_warnings(), opener() as file:
    warnings.simplefilter("ignore", Image.DecompressionBombWarning)
    # Naming the formats keeps out those that Pillow hands to other programs.
    image = Image.open(file, formats=_FORMATS)
    if image.width * image.height > MAX_PIXELS:
      raise ValueError(f"the limit is {MAX_PIXELS:,} pixels")
    if _is_stack(image):
      raise ValueError("it is a stack of pages, so save each as its own file")
    if layout := depths.misread(image):
      raise ValueError(
        f"a {image.format} file of over 8 bits with {layout} is not supported, so save "
        "it as a plain grey or RGB PNG"
      )
    return use(image)


def _each(
  files: Files, use: Callable[[Image.Image], Any], failures: list[str]
) -> Iterator[tuple[int, Any]]:
  """Yields what `use` makes of each picture that can be read, and lists the others."""
  for row, (name, opener) in files.items():
    try:
      yield row, _read(opener, use)
    except Image.UnidentifiedImageError:
      failures.append(f"{name}: unknown format")
    except Exception as error:  # Decoders fail in many ways.
      failures.append(f"{name}: {getattr(error, 'strerror', None) or error}")


def _shape(image: Image.Image) -> Shape:
  # Pillow gives the size of a TIFF file upright already.
  turned = image.format != "TIFF" and image.getexif().get(Tag.Orientation, 1) > 4
  height, width = image.size if turned else image.size[::-1]
  return height, width, 1 if image.mode in _GREY_MODES else 3


def _typical(files: Files) -> Shape:
  step = math.ceil(len(files) / pictures.SIZE_SAMPLE)
  sample = {row: file for row, file in files.items() if row % step == 0}
  shapes = [shape for _, shape in _each(sample, _shape, [])]
  return pictures.typical(shapes or [(1, 1, 1)])  # `decode` names the failures.


def decode(
  path: pathlib.Path,
  files: Files,
  shape: Shape | Sizing | None,
  levels: depths.Levels | None,
  on_disk: bool,
) -> tuple[Any, depths.Levels]:
  """Returns the images of the set at `path`, and the levels of its deep pictures."""
  if callable(shape):
    shape = shape(len(files), _typical(files))
  size = shape or _typical(files)
  if len(size) != 3 or size[2] not in (1, 3):
    raise messages.InputError(
      f"{path} holds images, which cannot become inputs of shape {size}."
    )
  if not on_disk:
    numpy_files.check_unpacked(path, len(files) * math.prod(size))
  x: Any = (lazy_rows.Spool if on_disk else np.empty)((len(files), *size), np.uint8)

  def scale_or_measure(image: Image.Image) -> tuple[str | None, Any]:
    kind = depths.storage(image)
    return kind, depths.extent(image) if kind else pictures.from_picture(image, size)

  failures: list[str] = []
  deep, extents = {}, collections.defaultdict[str, list[float]](list)
  results = _each(files, scale_or_measure, failures)
  for row, (kind, result) in progress.bar("Reading images", len(files), results):
    if kind:
      deep[row] = kind
      extents[kind] += result
    else:
      x[row] = result
  if failures:
    each = "; ".join(sorted(failures))
    raise messages.InputError(f"Cannot read these images of {path}. {each}.")
  levels = depths.settle(path, extents, levels)
  for row, kind in deep.items():  # They are read again, now that their range is known.
    reduce = functools.partial(depths.reduce, levels=levels[kind])
    x[row] = pictures.from_picture(_read(files[row][1], reduce), size)
  return x.rows() if on_disk else x, levels
