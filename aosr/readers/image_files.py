"""Image files: one picture, a folder of them, or a zip or tar archive.

Folders are classes, or parts such as train and test. No archive is ever extracted.
"""

import contextlib
import functools
import pathlib
import re
import tarfile
import unicodedata
import warnings
import zipfile
from collections.abc import Iterator
from typing import Any

import numpy as np

from aosr import messages
from aosr.frozen import Frozen
from aosr.networks.pixels import Shape
from aosr.readers import decoding, numpy_files

_KINDS = "jpg jpeg jpe jfif png bmp gif tif tiff webp ppm pgm pbm avif heic"
SUFFIXES = tuple(f".{kind}" for kind in _KINDS.split())
_TARBALLS = (".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
_PARTS = {
  "train": "train training",
  "test": "test testing",
  "validation": "val valid validation dev eval",
}
_PICTURES = {"image", "images", "img", "imgs"}
_MASKS = {"mask", "masks", "labels", "annotations", "ground_truth", "gt"}
Paths = dict[str, tuple[str, ...]]  # The folders in which each file lies.
Files = dict[str, decoding.Opener]


class ImageSet(Frozen):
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
  levels: decoding.Levels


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


def _unwrapped(paths: Paths) -> Paths:
  """Drops leading folders that only wrap all the others."""
  while len({p[:1] for p in paths.values()}) == 1 and max(map(len, paths.values())) > 1:
    paths = {name: p[1:] for name, p in paths.items()}
  return paths


def _part(folder: str) -> str:
  """Returns "train" for a name such as Training or seg_train, and likewise the rest."""
  words = set(re.findall("[a-z]+", folder.lower()))
  return next((p for p, names in _PARTS.items() if words & set(names.split())), folder)


def _at(paths: Paths, depth: int) -> list[str]:
  return sorted({p[depth] for p in paths.values() if len(p) > depth})


def _depth_of_parts(paths: Paths) -> int | None:
  """Returns how deep the parts' folders lie. A class may be called train, too."""
  for depth in range(max(map(len, paths.values()))):
    folders = list(map(_part, _at(paths, depth)))
    parts = [folder for folder in folders if folder in _PARTS]
    nested = {_part(p[depth]) for p in paths.values() if len(p) > depth + 1}
    if len(set(parts)) > 1 and (nested & set(parts) or 2 * len(parts) >= len(folders)):
      return depth
  return None


def _chosen(source: pathlib.Path, parts: list[str], split: str | None) -> list[str]:
  layout = f"{source} has a folder for each part ({messages.listed(parts)})"
  advice = f"Choose one with {messages.option('split')}."
  if split == "all":
    return parts
  chosen = [] if split else [p for p in parts if _part(p) in _PARTS]
  for name in split.split("+") if split else ():
    found = [name] if name in parts else [p for p in parts if _part(p) == _part(name)]
    if not found:
      raise messages.InputError(f"{layout}, but none for {name!r}. {advice}")
    chosen += found
  if not split or len(chosen) < len(parts):
    advice = f"{messages.option('split', 'all')} reads them all." if split else advice
    warnings.warn(f"{layout}; read {messages.listed(chosen)}. {advice}", stacklevel=2)
  return chosen


def _in_part(paths: Paths, depth: int, part: str) -> Paths:
  """Returns the files of one part, as if its own folder were not there."""
  inside = {name: p for name, p in paths.items() if p[depth : depth + 1] == (part,)}
  return {name: p[:depth] + p[depth + 1 :] for name, p in inside.items()}


def _of_split(
  source: pathlib.Path, paths: Paths, depth: int, split: str | None
) -> Paths:
  """Returns the files of `split`. Their classes lie around the parts, or within."""
  parts = {part: _in_part(paths, depth, part) for part in _at(paths, depth)}
  for part, inside in parts.items():
    if depth and _part(part) == "train" and len(within := _at(inside, depth)) > 1:
      raise messages.InputError(
        f"{source} has folders both around {part!r} and within it, and either could "
        f"be the classes: {messages.listed(_at(inside, 0))}, or "
        f"{messages.listed(within)}. Name one of the outer folders."
      )
  found: Paths = {}
  for part in _chosen(source, list(parts), split):
    inside = parts[part] if depth else _unwrapped(parts[part])
    found |= {name: () if p == (part,) else p for name, p in inside.items()}
  return found


def _classes(
  source: pathlib.Path, names: list[str], split: str | None
) -> dict[str, str]:
  """Maps each file of `split` to its class folder, or to "" if it is in none."""
  if not names:
    raise messages.InputError(f"{source} holds no image files.")
  paths = _unwrapped({name: pathlib.PurePosixPath(name).parts[:-1] for name in names})
  if (depth := _depth_of_parts(paths)) is not None:
    paths = _of_split(source, paths, depth, split)
  folders = {folder.lower() for folder in _at(paths, 0)}
  if folders & _PICTURES and folders & _MASKS:
    raise messages.InputError(
      f"{source} has folders of images and of their masks, where classes should be: "
      f"{messages.listed(_at(paths, 0))}. Name the folder of images."
    )
  # macOS stores accents decomposed.
  return {
    name: unicodedata.normalize("NFC", p[0]) if p else ""
    for name, p in sorted(paths.items())
  }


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
  levels: decoding.Levels | None = None,
  on_disk: bool = False,
) -> ImageSet:
  """Reads a picture, or a folder or archive of them, with or without class folders.

  Stray and hidden files are skipped. EXIF rotation is honoured, and transparency
  becomes white. Pictures deeper than 8 bits share one range of values.

  Args:
    path: The file or folder.
    shape: The `(h, w, c)` to stretch pictures to, with c 1 or 3. By default the
      typical one. A function of the count and the typical shape may choose it.
    split: The part to read, if the set has folders such as train and test.
    levels: The training set's `levels`, to read new deep pictures as it was read.
    on_disk: Whether the scaled images stay in a temporary file until they are needed.

  Raises:
    ValueError: Naming every image that cannot be read, or a limit that is passed.
  """
  path = pathlib.Path(path)
  with _pictures(path) as found:
    classes = _classes(path, list(found), split)
    rows = {name: row for row, name in enumerate(classes)}
    files = {rows[name]: (name, found[name]) for name in found if name in rows}
    x, levels = decoding.decode(path, files, shape, levels, on_disk)
  return ImageSet(x, np.array(list(classes.values())), np.array(list(classes)), levels)
