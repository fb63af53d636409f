"""Image files: one picture, a folder of them, or a zip or tar archive.

Archives are read in memory; nothing is extracted.
"""

import collections
import contextlib
import dataclasses
import functools
import math
import pathlib
import tarfile
import warnings
import zipfile
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from PIL import Image

from aosr.files import numpy_files
from aosr.images import depths, folders, lazy_rows, pictures
from aosr.images.pictures import Shape
from aosr.notices import messages, progress

MAX_PIXELS = 120_000_000
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
_KINDS = "jpg jpeg jpe jfif png bmp gif tif tiff webp ppm pgm pbm avif heic"
_SUFFIXES = tuple(f".{kind}" for kind in _KINDS.split())
_TARBALLS = (".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
_GREY_MODES = ("1", "L", "LA", "I", "I;16", "I;16L", "I;16B", "F")
Files = dict[str, Callable[[], Any]]  # What opens each file, by its name.


@dataclasses.dataclass(frozen=True, eq=False)
class ImageSet:
  """Images in name order.

  Attributes:
    x: uint8, `[n, h, w, c]`: an array, or else `LazyRows` on disk.
    labels: Each image's class folder; "" for an image outside any.
    names: Each file's path within the folder or archive.
    levels: For pictures deeper than 8 bits, the values that became black and white.
  """

  x: Any
  labels: np.ndarray
  names: np.ndarray
  levels: depths.Levels


def _is_picture(name: str) -> bool:
  """Says whether a file within a folder or archive is a picture, and not hidden."""
  parts = pathlib.PurePosixPath(name).parts
  hidden = any(p == "__MACOSX" or (p.startswith(".") and p != "..") for p in parts)
  return not hidden and name.lower().endswith(_SUFFIXES)


def _open_zip(path: pathlib.Path) -> zipfile.ZipFile:
  try:  # macOS and Linux write UTF-8 names without the flag that says so.
    return zipfile.ZipFile(path, metadata_encoding="utf-8")
  except UnicodeDecodeError:
    return zipfile.ZipFile(path)


def _list(path: pathlib.Path, stack: contextlib.ExitStack) -> Files:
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
    zipped = stack.enter_context(_open_zip(path))
    numpy_files.check_unpacked(path, sum(info.file_size for info in zipped.infolist()))
    return {
      n.replace("\\", "/"): functools.partial(zipped.open, n) for n in zipped.namelist()
    }
  tar, found = stack.enter_context(tarfile.open(path)), {}  # noqa: SIM115
  for member in tar:
    numpy_files.check_unpacked(path, member.offset_data + member.size)
    if member.isfile() or member.islnk() or member.issym():
      found[member.name.removeprefix("./")] = functools.partial(tar.extractfile, member)
  return dict(found)


@contextlib.contextmanager
def _pictures(path: pathlib.Path) -> Iterator[Files]:
  with contextlib.ExitStack() as stack:
    try:
      found = _list(path, stack)
    except (zipfile.BadZipFile, tarfile.TarError, EOFError) as error:
      raise messages.InputError(
        f"{path} is not a readable archive; it may be truncated."
      ) from error
    yield {name: opener for name, opener in found.items() if _is_picture(name)}


def holds_images(path: pathlib.Path) -> bool:
  """Says whether `path` is image files. A folder or zip file may hold a table."""
  if path.is_dir() or path.suffix.lower() == ".zip":
    with _pictures(path) as found:
      return bool(found)
  return path.name.lower().endswith(_TARBALLS + _SUFFIXES)


def _read(path: pathlib.Path, name: str, opener: Any, use: Callable[..., Any]) -> Any:
  try:
    with warnings.catch_warnings(), opener() as file:
      warnings.simplefilter("ignore", Image.DecompressionBombWarning)
      # Naming the formats keeps out those that Pillow hands to other programs.
      image = Image.open(file, formats=_FORMATS)
      if image.width * image.height > MAX_PIXELS:
        raise ValueError(f"the limit is {MAX_PIXELS:,} pixels")
      return use(image)
  except Exception as error:  # Decoders fail in many ways.
    cause = (
      "unknown format" if isinstance(error, Image.UnidentifiedImageError) else error
    )
    raise messages.InputError(
      f"Cannot read the image {name} in {path}: {cause}."
    ) from error


def _shape(image: Image.Image) -> Shape:
  # Pillow gives the size of a TIFF file upright already.
  turned = image.format != "TIFF" and image.getexif().get(0x0112, 1) > 4
  height, width = image.size if turned else image.size[::-1]
  return height, width, 1 if image.mode in _GREY_MODES else 3


def survey(path: pathlib.Path, split: str) -> tuple[int, Shape]:
  """Returns the number of images, and their typical `(h, w, c)`."""
  with _pictures(path) as found:
    names = list(folders.classes(path, list(found), split))
    sample = set(names[:: math.ceil(len(names) / pictures.SIZE_SAMPLE)])
    shapes = [_read(path, k, v, _shape) for k, v in found.items() if k in sample]
  return len(names), pictures.typical(shapes)


def read_images(
  path: str | pathlib.Path,
  shape: Shape | None = None,
  *,
  split: str | None = None,
  levels: depths.Levels | None = None,
  on_disk: bool = False,
) -> ImageSet:
  """Reads a picture, or a folder or archive of them, with or without class folders.

  Stray and hidden files are skipped. EXIF rotation is honoured, and transparency
  becomes white. Pictures deeper than 8 bits share one range of values.

  Args:
    path: The file or folder.
    shape: The `(h, w, c)` to scale and centre-crop to, with c 1 or 3. By default the
      typical one.
    split: The part to read, if the class folders lie in folders named train and test.
    levels: The training set's `levels`, to read new deep pictures as it was read.
    on_disk: Whether the scaled images stay in a temporary file until they are needed.

  Raises:
    ValueError: Naming an image that cannot be read, or a limit that is passed.
  """
  path = pathlib.Path(path)
  shape = shape or survey(path, split or "all")[1]
  if len(shape) != 3 or shape[2] not in (1, 3):
    raise messages.InputError(
      f"{path} holds images, which cannot become inputs of shape {shape}."
    )
  with _pictures(path) as found:
    classes = folders.classes(path, list(found), split)
    if not on_disk:
      numpy_files.check_unpacked(path, len(classes) * math.prod(shape))
    x: Any = (lazy_rows.Spool if on_disk else np.empty)((len(classes), *shape), "uint8")
    places = {name: i for i, name in enumerate(classes)}
    deep, extents = {}, collections.defaultdict[str, list[float]](list)

    def place_or_measure(name: str, image: Image.Image) -> None:
      if kind := depths.storage(image):
        deep[name] = kind
        extents[kind] += depths.extent(image)
      else:
        x[places[name]] = pictures.from_picture(image, shape)

    wanted = [name for name in found if name in places]
    for name in progress.bar("Reading images", len(wanted), wanted):
      _read(path, name, found[name], functools.partial(place_or_measure, name))
    levels = depths.settle(path, extents, levels)
    for name, kind in deep.items():
      reduce = functools.partial(depths.reduce, levels=levels[kind])
      picture = _read(path, name, found[name], reduce)
      x[places[name]] = pictures.from_picture(picture, shape)
  labels, names = np.array(list(classes.values())), np.array(list(classes))
  return ImageSet(x.rows() if on_disk else x, labels, names, levels)
