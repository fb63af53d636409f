"""Image files: one picture, a folder of them, or a zip or tar archive.

Archives are read in memory; nothing is extracted.
"""

import contextlib
import dataclasses
import functools
import pathlib
import tarfile
import unicodedata
import warnings
import zipfile
from collections.abc import Callable, Iterator
from typing import IO, Any

import numpy as np
from PIL import Image, ImageOps

from aosr.data import arrays
from aosr.notices import progress

MAX_PIXELS = 120_000_000
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
_KINDS = "jpg jpeg jpe jfif png bmp gif tif tiff webp ppm pgm pbm avif heic"
_SUFFIXES = tuple(f".{kind}" for kind in _KINDS.split())
_ARCHIVES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
_GREY_MODES = ("1", "L", "LA", "I", "I;16", "I;16B", "F")
Opener = Callable[[], IO[Any] | None]


@dataclasses.dataclass(frozen=True, eq=False)
class ImageSet:
  """Images in name order.

  Attributes:
    x: uint8, `[n, h, w, c]`.
    labels: Each image's class folder; "" for an image outside any.
    names: Each file's path within the folder or archive.
  """

  x: np.ndarray
  labels: np.ndarray
  names: np.ndarray


def holds_images(path: pathlib.Path) -> bool:
  """Says whether `path` names a folder, an archive or a picture."""
  return path.is_dir() or path.name.lower().endswith(_ARCHIVES + _SUFFIXES)


def _is_picture(name: str) -> bool:
  parts = pathlib.PurePosixPath(name).parts
  hidden = any(p == "__MACOSX" or (p.startswith(".") and p != "..") for p in parts)
  return not hidden and name.lower().endswith(_SUFFIXES)


def _list(path: pathlib.Path, stack: contextlib.ExitStack) -> dict[str, Opener]:
  """Returns the files in the order that reads fastest."""
  if path.is_dir():
    files = (f for top in path.iterdir() for f in (top, *top.rglob("*")) if f.is_file())
    return {
      f.relative_to(path).as_posix(): functools.partial(f.open, "rb") for f in files
    }
  if path.name.lower().endswith(_SUFFIXES):
    path.stat()
    return {path.name: functools.partial(path.open, "rb")}
  if path.suffix.lower() == ".zip":
    zipped = stack.enter_context(zipfile.ZipFile(path))
    arrays.check_unpacked(path, sum(info.file_size for info in zipped.infolist()))
    return {
      n.replace("\\", "/"): functools.partial(zipped.open, n) for n in zipped.namelist()
    }
  tar, found = stack.enter_context(tarfile.open(path)), {}  # noqa: SIM115
  for member in tar:
    arrays.check_unpacked(path, member.offset_data + member.size)
    if member.isfile():
      found[member.name.removeprefix("./")] = functools.partial(tar.extractfile, member)
  return dict(found)


@contextlib.contextmanager
def _pictures(path: pathlib.Path) -> Iterator[dict[str, Opener]]:
  with contextlib.ExitStack() as stack:
    try:
      found = {k: v for k, v in _list(path, stack).items() if _is_picture(k)}
    except (zipfile.BadZipFile, tarfile.TarError, EOFError) as error:
      raise ValueError(
        f"{path} is not a readable archive; it may be truncated."
      ) from error
    if not found:
      raise ValueError(f"{path} holds no image files.")
    yield found


def _read(path: pathlib.Path, name: str, opener: Any, use: Callable[..., Any]) -> Any:
  try:
    with warnings.catch_warnings(), opener() as file:
      warnings.simplefilter("ignore", Image.DecompressionBombWarning)
      # Naming the formats keeps out those that Pillow hands to other programs.
      image = Image.open(file, formats=[f for f in _FORMATS if f in _available()])
      if image.width * image.height > MAX_PIXELS:
        raise ValueError(f"the limit is {MAX_PIXELS:,} pixels")
      return use(image)
  except Exception as error:  # Decoders fail in many ways.
    cause = (
      "unknown format" if isinstance(error, Image.UnidentifiedImageError) else error
    )
    raise ValueError(f"Cannot read the image {name} in {path}: {cause}.") from error


@functools.cache
def _available() -> set[str]:
  return set(Image.registered_extensions().values())


def _header(image: Image.Image) -> tuple[int, int, bool]:
  turned = image.getexif().get(0x0112, 1) > 4
  height, width = image.size if turned else image.size[::-1]
  return height, width, image.mode not in _GREY_MODES


def conform(image: Image.Image, shape: tuple[int, ...]) -> np.ndarray:
  """Turns an image upright, then scales and centre-crops it to `[h, w, c]`."""
  height, width, channels = shape
  image = ImageOps.exif_transpose(image)
  if image.mode.startswith("I"):  # 16 bits; `convert` would clip rather than scale.
    image = Image.fromarray((np.asarray(image) // 257).clip(0, 255).astype(np.uint8))
  if image.has_transparency_data:
    white = Image.new("RGBA", image.size, "white")
    image = Image.alpha_composite(white, image.convert("RGBA"))
  image = ImageOps.fit(image.convert("L" if channels == 1 else "RGB"), (width, height))
  return np.asarray(image).reshape(shape)


def _class_folders(names: list[str]) -> list[str]:
  """Returns each file's first folder, below any that only wrap all the others."""
  paths = [pathlib.PurePosixPath(name).parts for name in names]
  while len({p[0] for p in paths}) == 1 and any(len(p) > 2 for p in paths):
    paths = [p[1:] for p in paths]
  # macOS stores accents decomposed.
  return [unicodedata.normalize("NFC", p[0]) if len(p) > 1 else "" for p in paths]


def survey(path: str | pathlib.Path) -> tuple[int, tuple[int, int, int]]:
  """Returns the number of images, and the `(h, w, c)` typical of up to 200 of them."""
  path = pathlib.Path(path)
  with _pictures(path) as found:
    sample = set(sorted(found)[:: -(-len(found) // 200)])
    headers = [_read(path, k, v, _header) for k, v in found.items() if k in sample]
  height, width, _ = np.median(headers, axis=0).astype(int).tolist()
  return len(found), (height, width, 3 if any(h[2] for h in headers) else 1)


def read_images(
  path: str | pathlib.Path, shape: tuple[int, ...] | None = None
) -> ImageSet:
  """Reads a picture, or a folder or archive of them, with or without class folders.

  Stray and hidden files are skipped. EXIF rotation is honoured, and transparency
  becomes white.

  Args:
    path: The file or folder.
    shape: The `(h, w, c)` to scale and centre-crop to, with c 1 or 3. By default the
      typical one.

  Raises:
    ValueError: Naming an image that cannot be read, or a limit that is passed.
  """
  path = pathlib.Path(path)
  shape = shape or survey(path)[1]
  if len(shape) != 3 or shape[2] not in (1, 3):
    raise ValueError(
      f"{path} holds images, which cannot become inputs of shape {shape}."
    )
  with _pictures(path) as found, progress.bar("Reading images", len(found)) as bar:
    arrays.check_unpacked(path, len(found) * int(np.prod(shape)))
    places = {name: i for i, name in enumerate(sorted(found))}
    x = np.empty((len(found), *shape), np.uint8)
    for name, opener in found.items():
      x[places[name]] = _read(path, name, opener, lambda image: conform(image, shape))
      bar.update()
  names = list(places)
  return ImageSet(x, np.array(_class_folders(names)), np.array(names))
