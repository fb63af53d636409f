"""Replacing a file all at once."""

import contextlib
import os
import pathlib
import shutil
import uuid
from collections.abc import Iterator
from typing import BinaryIO

Path = str | os.PathLike[str]
_partials: set[pathlib.Path] = set()


def discard_partials() -> None:
  """Removes the files being written, for a process that is about to end abruptly."""
  for partial in list(_partials):
    with contextlib.suppress(OSError):
      partial.unlink()


@contextlib.contextmanager
def _partial_beside(target: pathlib.Path) -> Iterator[pathlib.Path]:
  """Yields a new name, whose file does not outlive the block."""
  partial = target.with_name(f".aosr-{uuid.uuid4().hex}.partial")
  _partials.add(partial)
  try:
    yield partial
  finally:
    with contextlib.suppress(OSError):
      partial.unlink()
    _partials.discard(partial)


def check(path: Path) -> None:
  """Raises the OSError that replacing `path` would, and changes nothing."""
  target = pathlib.Path(path)
  if target.exists() and not target.is_file():
    return
  # Not `tempfile`, which on Windows retries for hours in a folder that denies writing.
  with _partial_beside(target.resolve()) as partial:
    partial.open("xb").close()
  if target.exists():
    target.open("ab").close()


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
  """Yields a file that takes the place of `path` only if the block completes."""
  target = pathlib.Path(path)
  if target.exists() and not target.is_file():  # /dev/stdout must not be renamed over.
    with target.open("wb") as file:
      yield file
    return
  target = target.resolve()
  with _partial_beside(target) as partial:
    try:
      with partial.open("xb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())
      if target.exists():
        shutil.copymode(target, partial)
      partial.replace(target)
    except OSError as error:
      if error.errno and error.filename in (None, str(partial)):
        error.filename = os.fspath(path)
      raise


def write_text(path: Path, text: str) -> None:
  """Replaces `path` with `text` in UTF-8."""
  with replacing(path) as file:
    file.write(text.encode(errors="replace"))  # A file's name need not be valid text.
