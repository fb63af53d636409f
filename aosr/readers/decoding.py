"""Decoding picture files into one array, and naming all those that cannot be read.

A picture of over 8 bits seldom says how many a camera uses: 12 are often stored in 16.
So the values that become black and white, the *levels*, come from the whole set.
Pictures that are stored alike share their levels, which keeps a dim one dim.
"""

import collections
import functools
import math
import pathlib
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageOps
from PIL.ExifTags import Base as Tag

from aosr import messages, progress
from aosr.networks import lazy_rows, pixels
from aosr.networks.pixels import Shape
from aosr.readers import numpy_files

MAX_PIXELS = 120_000_000
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
_GREY_MODES = ("1", "L", "LA", "I", "I;16", "I;16L", "I;16B", "F")
Opener = Callable[[], Any]
Files = Mapping[int, tuple[str, Opener]]  # By row, in the order to read them.
Sizing = Callable[[int, Shape], Shape]  # From a set's count and its typical shape.
# Black and white for each kind of storage, such as "integer PNG" or "float TIFF".
Levels = Mapping[str, Sequence[float]]
Extents = Mapping[str, list[float]]  # Likewise, each picture's darkest and brightest.
_USUAL_WHITES = (1, 2**8 - 1, 2**10 - 1, 2**12 - 1, 2**14 - 1, 2**16 - 1)
_STRAY_SHARE = 0.001  # Dead and hot pixels do not set the levels.
_NATIVE = "16L" if sys.byteorder == "little" else "16B"
_OTHER_BYTE = {"16L": "16B", "16B": "16L"}


class Decoded(lazy_rows.LazyRows):
  """Pictures in one shape, with the height and width of the file at each position."""

  sizes: np.ndarray


def _raw_mode(image: Image.Image) -> str:
  """Returns how the file lays out a pixel, such as "RGB;16B"."""
  tiles = getattr(image, "tile", None)
  arguments = tiles[0].args if tiles else ""
  mode = arguments[0] if isinstance(arguments, tuple) else arguments
  return str(mode).replace("16N", _NATIVE)


def _is_deep_colour(image: Image.Image) -> bool:
  bands, _, depth = _raw_mode(image).partition(";")
  return bands in ("RGB", "RGBA") and depth in _OTHER_BYTE


def _storage(image: Image.Image) -> str | None:
  """Names the kind of storage of a deep picture. None for one of 8 bits or fewer."""
  if image.mode == "F":
    return f"float {image.format}"
  if image.mode.startswith("I") or _is_deep_colour(image):
    return f"integer {image.format}"
  return None


def _misread(image: Any) -> str | None:
  """Names the picture's layout, if it is one that Pillow would give wrongly."""
  raw, tags = _raw_mode(image), getattr(image, "tag_v2", {})
  is_deep = image.format == "PNG" and ";16" in raw
  if image.format == "PPM":
    decoder, _, _, arguments = image.tile[0]
    is_deep = decoder.startswith("ppm") and image.mode == "RGB" and arguments[-1] > 255
  if image.format == "TIFF":
    is_deep = np.max(tags.get(Tag.BitsPerSample, 1)) > 8
  if not is_deep:
    return None
  is_planar = tags.get(Tag.PlanarConfiguration) == 2 and len(image.getbands()) > 1
  # libtiff unpacks into this machine's byte order, and Pillow then swaps these again.
  is_swapped = re.search(r"B[SF]$", raw) and tags.get(Tag.Compression, 1) != 1
  layouts = {
    "separate colour planes": is_planar,
    "WhiteIsZero": tags.get(Tag.PhotometricInterpretation) == 0,
    "compressed big-endian signed numbers": is_swapped,
    "grey with alpha": raw.startswith("LA"),
    f"{image.mode} colour": _storage(image) is None,
  }
  return next((name for name, applies in layouts.items() if applies), None)


def _values(image: Image.Image) -> tuple[np.ndarray, Image.Image | None]:
  """Returns a deep picture's upright values, and its opacity if it has one."""
  if not _is_deep_colour(image):
    return np.asarray(ImageOps.exif_transpose(image), float), None
  # Pillow keeps the high byte of 16-bit colour. Told the other order, it keeps the low.
  bands, _, depth = _raw_mode(image).partition(";")
  swapped = f"{bands};{_OTHER_BYTE[depth]}"
  again = Image.open(image.fp, formats=[image.format])  # type: ignore
  again.tile = [
    tile._replace(
      args=(swapped, *tile.args[1:]) if isinstance(tile.args, tuple) else swapped
    )
    for tile in again.tile
  ]
  low, high = ImageOps.exif_transpose(again), ImageOps.exif_transpose(image)
  both = 256 * np.asarray(high, float) + np.asarray(low)
  return both[..., :3], high.getchannel("A") if bands == "RGBA" else None


def _extent(image: Image.Image) -> tuple[float, float]:
  """Returns a deep picture's darkest and brightest values."""
  values, _ = _values(image)
  finite = values[np.isfinite(values)]
  shares = [_STRAY_SHARE, 1 - _STRAY_SHARE]
  low, high = np.quantile(finite if finite.size else [0], shares, method="nearest")
  return float(low), float(high)


def _choose(low: float, high: float) -> tuple[float, float]:
  """Returns levels for values from `low` to `high`: usual ones, if those show them."""
  white = next((white for white in _USUAL_WHITES if high <= white), high)
  if low == high:
    return min(low, 0), white
  if low >= 0 and high - low >= white / 8:
    return 0, white
  return low, high


def _recall(levels: Levels, kind: str) -> Sequence[float] | None:
  """Returns the levels of `kind`, or of the same numbers in another file format."""
  number_type = kind.split()[0]
  alike = (found for name, found in levels.items() if name.startswith(number_type))
  return levels.get(kind) or next(alike, None)


def _reduce(image: Image.Image, levels: Sequence[float]) -> Image.Image:
  """Returns a deep picture upright and in 8 bits. NaN becomes black."""
  (values, opacity), (black, white) = _values(image), levels
  scaled = np.nan_to_num((values - black) * 255 / (white - black))
  reduced = Image.fromarray(scaled.clip(0, 255).astype(np.uint8))
  if opacity is not None:
    reduced.putalpha(opacity)
  return reduced


def _settle(path: pathlib.Path, extents: Extents, given: Levels | None) -> Levels:
  """Returns levels for each kind of storage in a set: those given, or else its own."""
  levels = {}
  for kind, ends in sorted(extents.items()):
    low, high = min(ends), max(ends)
    black, white = levels[kind] = _recall(given or {}, kind) or _choose(low, high)
    if given is not None and not _recall(given, kind):
      warnings.warn(
        f"The model knows no range for {kind} pictures, so those of {path} were read "
        f"by their own: {black:g} to {white:g}.",
        stacklevel=3,
      )
    span = white - black
    if low < black - span / 10 or high > white + span / 10 or high < black + span / 100:
      warnings.warn(
        f"The {kind} pictures in {path} hold values from {low:g} to {high:g}, but are "
        f"shown from {black:g} (black) to {white:g} (white), so detail is lost.",
        stacklevel=3,
      )
  if len(set(map(tuple, levels.values()))) > 1:
    ranges = "; ".join(f"{kind}, {a:g} to {b:g}" for kind, (a, b) in levels.items())
    warnings.warn(
      f"{path} mixes kinds of deep picture, each with its own range: {ranges}.",
      stacklevel=3,
    )
  return levels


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
    if layout := _misread(image):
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
  step = math.ceil(len(files) / pixels.SIZE_SAMPLE)
  sample = {row: file for row, file in files.items() if row % step == 0}
  shapes = [shape for _, shape in _each(sample, _shape, [])]
  return pixels.typical(shapes or [(1, 1, 1)])  # `decode` names the failures.


def decode(
  path: pathlib.Path,
  files: Files,
  shape: Shape | Sizing | None,
  levels: Levels | None,
  on_disk: bool,
) -> tuple[Any, Levels]:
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

  sizes = np.zeros((len(files), 2), int)

  def scale_or_measure(image: Image.Image) -> tuple[Shape, str | None, Any]:
    kind = _storage(image)
    result = _extent(image) if kind else pixels.from_picture(image, size)
    return _shape(image), kind, result  # It comes last, since it may load the pixels.

  failures: list[str] = []
  deep, extents = {}, collections.defaultdict[str, list[float]](list)
  results = _each(files, scale_or_measure, failures)
  for row, (own, kind, result) in progress.bar("Reading images", len(files), results):
    sizes[row] = own[:2]
    if kind:
      deep[row] = kind
      extents[kind] += result
    else:
      x[row] = result
  if failures:
    each = "; ".join(sorted(failures))
    raise messages.InputError(f"Cannot read these images of {path}. {each}.")
  levels = _settle(path, extents, levels)
  for row, kind in deep.items():  # They are read again, now that their range is known.
    reduce = functools.partial(_reduce, levels=levels[kind])
    x[row] = pixels.from_picture(_read(files[row][1], reduce), size)
  return Decoded(**vars(x.rows()), sizes=sizes) if on_disk else x, levels
