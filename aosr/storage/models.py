"""Model files of every version."""

from typing import Any

from aosr.files import archive, atomic
from aosr.model.fitted import Fitted
from aosr.notices import messages
from aosr.storage import version1, version2


def save(path: atomic.Path, saved: Fitted) -> None:
  """Writes the newest version, atomically."""
  archive.write(path, "model", version2.write(saved))


def load(path: atomic.Path, **code: Any) -> Fitted:
  """Opens any version. `code` holds what `version2.read` needs besides the content."""
  version, content = archive.read(path, "model")
  try:
    return version2.read(version1.upgrade(content) if version == 1 else content, **code)
  except (KeyError, TypeError) as error:
    raise messages.InputError(
      f"{path} is not a whole aosr model ({error!r})."
    ) from error


def load_without_code(path: atomic.Path) -> Fitted:
  """Opens all of a model but its encoder, which would need JAX."""
  return load(path, restore_encoder=lambda *_: None, own_terms={})


def load_without_encoder(path: atomic.Path) -> Fitted:
  """Opens a model that takes features: its own, or a frozen encoder's embeddings."""
  fitted = load_without_code(path)
  if fitted.reports["settings"]["encoder_epochs"] is not None:
    raise messages.InputError(
      f"{path} holds a network that was trained on images, which only JAX runs. Use "
      "aosr.load or aosr predict, or fit on a pretrained encoder's embeddings."
    )
  return fitted
