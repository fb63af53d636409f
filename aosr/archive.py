"""One file of JSON and arrays, with a format version and a checksum. No pickle.

`docs/format.md` describes the layout.
"""

import hashlib
import io
import json
import zipfile
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from aosr import atomic, messages

VERSION = 4
_MANIFEST, _CHECKSUM, _ARRAY = "manifest.json", "sha256", "$array"


def _digest(names: Iterable[str], read: Callable[[str], bytes]) -> bytes:
  digest = hashlib.sha256()
  for name in sorted(names):
    digest.update(name.encode())
    digest.update(read(name))
  return digest.hexdigest().encode()


def write(path: atomic.Path, kind: str, content: dict[str, Any]) -> None:
  """Atomically writes `content`: nested JSON values and numeric arrays."""
  members: dict[str, bytes] = {}

  def store(value: Any) -> Any:
    if isinstance(value, np.generic):
      return value.item()
    name, buffer = f"arrays/{len(members)}.npy", io.BytesIO()
    np.save(buffer, np.asarray(value), allow_pickle=False)
    members[name] = buffer.getvalue()
    return {_ARRAY: name}

  manifest = {"format": f"aosr-{kind}", "version": VERSION, "content": content}
  members[_MANIFEST] = json.dumps(manifest, default=store).encode()
  members[_CHECKSUM] = _digest(members, members.__getitem__)
  with atomic.replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
    for name, data in members.items():
      archive.writestr(zipfile.ZipInfo(name), data)  # No timestamp: saves repeat.


def _unpacked(archive: zipfile.ZipFile, value: dict[str, Any]) -> Any:
  """Reads an array straight into its place, so that weights are held only once."""
  if set(value) != {_ARRAY}:
    return value
  with archive.open(value[_ARRAY]) as member:
    return np.lib.format.read_array(member, allow_pickle=False)


def read(path: atomic.Path, kind: str) -> tuple[int, dict[str, Any]]:
  """Returns the file's format version, and the content that `write` stored.

  Raises:
    ValueError: If the file is damaged, of another kind, or of a newer format.
  """
  with open(path, "rb") as file:
    try:
      archive = zipfile.ZipFile(file)
      archive.getinfo(_MANIFEST)
      if any(info.compress_type != zipfile.ZIP_STORED for info in archive.infolist()):
        raise ValueError("it has been repacked")  # Also rules out zip bombs.
      text = archive.read(_MANIFEST)
      manifest = json.loads(text)
      if manifest["format"] != f"aosr-{kind}":
        raise ValueError(f"its format is {manifest['format']!r}")
      if (version := manifest["version"]) > VERSION:
        raise messages.InputError(
          f"{path} has format version {version}, newer than this aosr reads "
          f"({VERSION}). Upgrade aosr."
        )
      names = set(archive.namelist()) - {_CHECKSUM}
      if archive.read(_CHECKSUM) != _digest(names, archive.read):
        raise messages.InputError(
          f"{path} was altered or damaged: its checksum does not match."
        )
      manifest = json.loads(text, object_hook=lambda value: _unpacked(archive, value))
    except messages.InputError:
      raise
    except Exception as error:  # A damaged zip fails in many ways.
      raise messages.InputError(
        f"{path} is not an aosr {kind}, or is truncated or damaged ({error})."
      ) from error
  return version, manifest["content"]
