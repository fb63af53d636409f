"""Bringing pictures of more than 8 bits a channel down to 8.

A file seldom says how much of its number type a camera uses: 12 bits are often stored
in 16. So the values that become black and white, the *levels*, come from the whole set.
Pictures that are stored alike share their levels, which keeps a dim one dim.
"""

import pathlib
import re
import sys
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageOps
from PIL.ExifTags import Base as Tag

# Black and white for each kind of storage, such as "integer PNG" or "float TIFF".
Levels = Mapping[str, Sequence[float]]
Extents = Mapping[str, list[float]]  # Likewise, each picture's darkest and brightest.
# What a model of format version 1 was trained with.
FIXED_LEVELS = {"integer": (0, 65535), "float": (0, 255)}
_USUAL_WHITES = (1, 2**8 - 1, 2**10 - 1, 2**12 - 1, 2**14 - 1, 2**16 - 1)
_STRAY_SHARE = 0.001  # Dead and hot pixels do not set the levels.
_NATIVE = "16L" if sys.byteorder == "little" else "16B"
_OTHER_BYTE = {"16L": "16B", "16B": "16L"}


def _raw_mode(image: Image.Image) -> str:
  """Returns how the file lays out a pixel, such as "RGB;16B"."""
  tiles = getattr(image, "tile", None)
  arguments = tiles[0].args if tiles else ""
  mode = arguments[0] if isinstance(arguments, tuple) else arguments
  return str(mode).replace("16N", _NATIVE)


def _is_deep_colour(image: Image.Image) -> bool:
  bands, _, depth = _raw_mode(image).partition(";")
  return bands in ("RGB", "RGBA") and depth in _OTHER_BYTE


def storage(image: Image.Image) -> str | None:
  """Names the kind of storage of a deep picture. None for one of 8 bits or fewer."""
  if image.mode == "F":
    return f"float {image.format}"
  if image.mode.startswith("I") or _is_deep_colour(image):
    return f"integer {image.format}"
  return None


def misread(image: Any) -> str | None:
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
    f"{image.mode} colour": storage(image) is None,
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


def extent(image: Image.Image) -> tuple[float, float]:
  """Returns a deep picture's darkest and brightest values."""
  pixels, _ = _values(image)
  finite = pixels[np.isfinite(pixels)]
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


def reduce(image: Image.Image, levels: Sequence[float]) -> Image.Image:
  """Returns a deep picture upright and in 8 bits. NaN becomes black."""
  (pixels, opacity), (black, white) = _values(image), levels
  scaled = np.nan_to_num((pixels - black) * 255 / (white - black))
  reduced = Image.fromarray(scaled.clip(0, 255).astype(np.uint8))
  if opacity is not None:
    reduced.putalpha(opacity)
  return reduced


def settle(path: pathlib.Path, extents: Extents, given: Levels | None) -> Levels:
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
