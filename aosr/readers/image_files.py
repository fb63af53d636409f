"""Image files: one picture, a folder of them, or a zip or tar archive.

Archives are read in memory; nothing is extracted.
"""

import contextlib
import dataclasses
import functools
import pathlib
import tarfile
import zipfile
from collections.abc import Iterator
from typing import Any

import numpy as np

from aosr import messages
from aosr.inputs.pictures import Shape
from aosr.readers import decoding, depths, folders, numpy_files

_KINDS = "jpg jpeg jpe jfif png bmp gif tif tiff webp ppm pgm pbm avif heic"
SUFFIXES = tuple(f".{kind}" for kind in _KINDS.split())
_TARBALLS = (".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
Files = dict[str, decoding.Opener]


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
  return not hidden and name.lower().endswith(SUFFIXES)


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
  if path.name.lower().endswith(SUFFIXES):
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
  return path.name.lower().endswith(_TARBALLS + SUFFIXES)


def read_images(
  path: str | pathlib.Path,
  shape: Shape | decoding.Sizing | None = None,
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
      typical one. A function of the count and the typical shape may choose it.
    split: The part to read, if the set has folders such as train and test.
    levels: The training set's `levels`, to read new deep pictures as it was read.
    on_disk: Whether the scaled images stay in a temporary file until they are needed.

  Raises:
    ValueError: Naming every image that cannot be read, or a limit that is passed.
  """
  path = pathlib.Path(path)
  with _pictures(path) as found:
    classes = folders.classes(path, list(found), split)
    rows = {name: row for row, name in enumerate(classes)}
    files = {rows[name]: (name, found[name]) for name in found if name in rows}
    x, levels = decoding.decode(path, files, shape, levels, on_disk)
  return ImageSet(x, np.array(list(classes.values())), np.array(list(classes)), levels)
