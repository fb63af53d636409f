"""Image files: one picture, a folder of them, or a zip or tar archive.

Archives are read in memory; nothing is extracted.
"""

import contextlib
import dataclasses
import functools
import math
import pathlib
import tarfile
import warnings
import zipfile
from collections.abc import Callable, Iterator
from typing import IO, Any

import numpy as np
from PIL import Image, ImageOps

from aosr.files import numpy_files
from aosr.images import depths, folders, lazy_rows, pictures
from aosr.notices import messages, progress

MAX_PIXELS = 120_000_000
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
_KINDS = "jpg jpeg jpe jfif png bmp gif tif tiff webp ppm pgm pbm avif heic"
_SUFFIXES = tuple(f".{kind}" for kind in _KINDS.split())
_ARCHIVES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
_GREY_MODES = ("1", "L", "LA", "I", "I;16", "I;16L", "I;16B", "F")
Opener = Callable[[], IO[Any] | None]


@dataclasses.dataclass(frozen=True, eq=False)
class ImageSet:
  """Images in name order.

  Attributes:
    x: uint8, `[n, h, w, c]`: an array, or `LazyRows` from `open_images`.
    labels: Each image's class folder; "" for an image outside any.
    names: Each file's path within the folder or archive.
    levels: For pictures deeper than 8 bits, the values that became black and white.
  """

  x: Any
  labels: np.ndarray
  names: np.ndarray
  levels: depths.Levels = dataclasses.field(default_factory=dict)


def holds_images(path: pathlib.Path) -> bool:
  """Says whether `path` names a folder, an archive or a picture."""
  return path.is_dir() or path.name.lower().endswith(_ARCHIVES + _SUFFIXES)


def is_picture(name: str) -> bool:
  """Says whether a file within a folder or archive is a picture, and not hidden."""
  parts = pathlib.PurePosixPath(name).parts
  hidden = any(p == "__MACOSX" or (p.startswith(".") and p != "..") for p in parts)
  return not hidden and name.lower().endswith(_SUFFIXES)


def _open_zip(path: pathlib.Path) -> zipfile.ZipFile:
  try:  # macOS and Linux write UTF-8 names without the flag that says so.
    return zipfile.ZipFile(path, metadata_encoding="utf-8")
  except UnicodeDecodeError:
    return zipfile.ZipFile(path)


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
def _pictures(path: pathlib.Path) -> Iterator[dict[str, Opener]]:
  with contextlib.ExitStack() as stack:
    try:
      found = {k: v for k, v in _list(path, stack).items() if is_picture(k)}
    except (zipfile.BadZipFile, tarfile.TarError, EOFError) as error:
      raise messages.InputError(
        f"{path} is not a readable archive; it may be truncated."
      ) from error
    if not found:
      raise messages.InputError(f"{path} holds no image files.")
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
    raise messages.InputError(
      f"Cannot read the image {name} in {path}: {cause}."
    ) from error


@functools.cache
def _available() -> set[str]:
  return set(Image.registered_extensions().values())


def _header(image: Image.Image) -> tuple[int, int, bool]:
  # Pillow gives the size of a TIFF file upright already.
  turned = image.format != "TIFF" and image.getexif().get(0x0112, 1) > 4
  height, width = image.size if turned else image.size[::-1]
  return height, width, image.mode not in _GREY_MODES


def conform(image: Image.Image, shape: tuple[int, ...]) -> np.ndarray:
  """Turns an image upright, then scales and centre-crops it to `[h, w, c]`."""
  if image.mode.startswith("I"):  # 16 bits; `convert` would clip rather than scale.
    image = depths.reduce(image, *depths.FIXED_LEVELS["integer"])
  return pictures.from_picture(ImageOps.exif_transpose(image), shape)


def survey(
  path: str | pathlib.Path, split: str = "all"
) -> tuple[int, tuple[int, int, int]]:
  """Returns the number of images, and the `(h, w, c)` typical of up to 200 of them."""
  path = pathlib.Path(path)
  with _pictures(path) as found:
    names = list(folders.classes(path, list(found), split))
    sample = set(names[:: -(-len(names) // 200)])
    headers = [_read(path, k, v, _header) for k, v in found.items() if k in sample]
  height, width, _ = np.median(headers, axis=0).astype(int).tolist()
  return len(names), (height, width, 3 if any(h[2] for h in headers) else 1)


def _levels(
  path: pathlib.Path, extents: list[tuple[str, float, float]], given: depths.Levels
) -> depths.Levels:
  """Returns levels for each kind of storage, given each deep picture's extent."""
  levels = {}
  for kind in sorted({kind for kind, *_ in extents}):
    ends = [end for other, *both in extents if other == kind for end in both]
    low, high = min(ends), max(ends)
    black, white = levels[kind] = depths.recall(given, kind) or depths.choose(low, high)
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


def read_images(
  path: str | pathlib.Path,
  shape: tuple[int, ...] | None = None,
  *,
  split: str | None = None,
  levels: depths.Levels | None = None,
) -> ImageSet:
  """Reads a picture, or a folder or archive of them, with or without class folders.

  Stray and hidden files are skipped. EXIF rotation is honoured, and transparency
  becomes white. Pictures deeper than 8 bits share one range of values.

  Args:
    path: The file or folder.
    shape: The `(h, w, c)` to scale and centre-crop to, with c 1 or 3. By default the
      typical one.
    split: The part to read, if the class folders lie within such as train and test.
    levels: The training set's `levels`, to read new deep pictures as it was read.

  Raises:
    ValueError: Naming an image that cannot be read, or a limit that is passed.
  """
  path = pathlib.Path(path)

  def in_memory(size: tuple[int, ...]) -> np.ndarray:
    numpy_files.check_unpacked(path, math.prod(size))
    return np.empty(size, np.uint8)

  return _decode(path, shape, split, levels, in_memory)


def open_images(
  path: str | pathlib.Path,
  shape: tuple[int, ...] | None = None,
  *,
  split: str | None = None,
  levels: depths.Levels | None = None,
) -> ImageSet:
  """Like `read_images`, but keeps the scaled images in a temporary file."""
  on_disk = functools.partial(lazy_rows.Spool, dtype=np.uint8)
  found = _decode(pathlib.Path(path), shape, split, levels, on_disk)
  return dataclasses.replace(found, x=found.x.rows())


def _decode(
  path: pathlib.Path,
  shape: tuple[int, ...] | None,
  split: str | None,
  levels: depths.Levels | None,
  allocate: Callable[[tuple[int, ...]], Any],
) -> ImageSet:
  """Decodes each picture once, into what `allocate` returns for the set's shape."""
  shape = shape or survey(path, split or "all")[1]
  if len(shape) != 3 or shape[2] not in (1, 3):
    raise messages.InputError(
      f"{path} holds images, which cannot become inputs of shape {shape}."
    )
  with _pictures(path) as found:
    classes = folders.classes(path, list(found), split)
    places = {name: i for i, name in enumerate(classes)}
    x = allocate((len(places), *shape))
    deep: dict[str, tuple[str, float, float]] = {}

    def place_or_measure(name: str, image: Image.Image) -> None:
      if kind := depths.storage(image):
        deep[name] = (kind, *depths.extent(image))
      else:
        x[places[name]] = conform(image, shape)

    def place_deep(name: str, image: Image.Image) -> None:
      black, white = chosen[deep[name][0]]
      x[places[name]] = conform(depths.reduce(image, black, white), shape)

    with progress.bar("Reading images", len(places)) as bar:
      for name in filter(places.__contains__, found):
        _read(path, name, found[name], functools.partial(place_or_measure, name))
        bar.update()
    chosen = _levels(path, list(deep.values()), levels or {})
    for name in deep:
      _read(path, name, found[name], functools.partial(place_deep, name))
  return ImageSet(x, np.array(list(classes.values())), np.array(list(classes)), chosen)
