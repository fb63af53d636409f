"""Replacing a file all at once."""

import contextlib
import os
import pathlib
import shutil
import uuid
from collections.abc import Iterator
from typing import BinaryIO

Path = str | os.PathLike[str]


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
  """Yields a file that takes the place of `path` only if the block completes."""
  target = pathlib.Path(path)
  if target.exists() and not target.is_file():  # /dev/stdout must not be renamed over.
    with target.open("wb") as file:
      yield file
    return
  target = target.resolve()
  partial = target.with_name(f".aosr-{uuid.uuid4().hex}.partial")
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
  finally:
    partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
  """Replaces `path` with `text` in UTF-8."""
  with replacing(path) as file:
    file.write(text.encode())
