"""One file of JSON and arrays, with a format version and a checksum. No pickle.

`docs/format.md` describes the layout.
"""

import hashlib
import io
import json
import zipfile
from typing import Any

import numpy as np

from aosr.files import atomic
from aosr.notices import messages

VERSION = 3
_MANIFEST, _CHECKSUM, _ARRAY = "manifest.json", "sha256", "$array"


def _digest(members: dict[str, bytes]) -> bytes:
  digest = hashlib.sha256()
  for name in sorted(members):
    digest.update(name.encode())
    digest.update(members[name])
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
  members[_CHECKSUM] = _digest(members)
  with atomic.replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
    for name, data in members.items():
      archive.writestr(zipfile.ZipInfo(name), data)  # No timestamp: saves repeat.


def read(path: atomic.Path, kind: str) -> tuple[int, dict[str, Any]]:
  """Returns the file's format version, and the content that `write` stored.

  Raises:
    ValueError: If the file is damaged, of another kind, or of a newer format.
  """
  refusal = f"{path} is not an aosr {kind}, or is truncated or damaged"
  with open(path, "rb") as file:
    try:
      with zipfile.ZipFile(file) as archive:
        archive.getinfo(_MANIFEST)
        if any(info.compress_type != zipfile.ZIP_STORED for info in archive.infolist()):
          raise messages.InputError("it has been repacked")  # Also rules out zip bombs.
        members = {name: archive.read(name) for name in archive.namelist()}
      manifest = json.loads(members[_MANIFEST])
      if manifest["format"] != f"aosr-{kind}":
        raise messages.InputError(f"its format is {manifest['format']!r}")
      newer = manifest["version"] > VERSION
    except Exception as error:  # A damaged zip fails in many ways.
      raise messages.InputError(f"{refusal} ({error}).") from error
  if newer:
    raise messages.InputError(
      f"{path} has format version {manifest['version']}, newer than this aosr reads "
      f"({VERSION}). Upgrade aosr."
    )
  if members.pop(_CHECKSUM, None) != _digest(members):
    raise messages.InputError(
      f"{path} was altered or damaged: its checksum does not match."
    )

  def restore(value: dict[str, Any]) -> Any:
    if set(value) != {_ARRAY}:
      return value
    return np.load(io.BytesIO(members[value[_ARRAY]]), allow_pickle=False)

  try:
    manifest = json.loads(members[_MANIFEST], object_hook=restore)
  except ValueError as error:
    raise messages.InputError(f"{refusal} ({error}).") from error
  return manifest["version"], manifest["content"]
