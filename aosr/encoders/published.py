"""Published models: fetching their files, and reading PyTorch's weights for Flax."""

import dataclasses
import pathlib
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from flax import traverse_util

from aosr.notices import messages

Folder = str | pathlib.Path | None


@dataclasses.dataclass(frozen=True)
class Source:
  """A model on the Hugging Face hub.

  Attributes:
    repository: Its name there.
    revision: A commit, so that a later upload changes nobody's results.
    files: Those that are read.
    megabytes: Their size.
    alternative: Advice for a user who cannot download them.
  """

  repository: str
  revision: str
  files: tuple[str, ...]
  megabytes: int
  alternative: str = ""


def download(source: Source, name: str) -> pathlib.Path:
  """Returns the path of one file in the hub's cache, fetching it if it is not there."""
  import huggingface_hub  # Slow to import, and seldom needed.

  try:
    return pathlib.Path(
      huggingface_hub.hf_hub_download(source.repository, name, revision=source.revision)
    )
  except Exception as error:  # Its HTTP client raises its own types.
    raise messages.InputError(
      f"Could not download {source.repository}, and it is not cached. Copy its "
      f"{', '.join(source.files)} into a folder and pass that as "
      f"{messages.option('encoder_weights')}. {source.alternative}".strip()
    ) from error


def paths(source: Source, folder: Folder) -> list[pathlib.Path]:
  """Returns the source's files: in `folder`, or else from the hub."""
  if folder:
    return [pathlib.Path(folder, name) for name in source.files]
  return [download(source, name) for name in source.files]


def read_params(path: pathlib.Path, renames: Mapping[str, str]) -> dict[str, Any]:
  """Reads a transformer's safetensors file as Flax parameters.

  A tensor keeps its layer's number and the last two parts of its name, so
  `encoder.layer.3.attention.key.weight` becomes `layer3/key/kernel`.

  Args:
    path: The file.
    renames: Regular expressions and their replacements, applied to each name in turn.
      A tensor that is left with no name is dropped.

  Raises:
    ValueError: If the file is damaged, or holds a type that NumPy lacks.
  """
  import safetensors.numpy

  try:
    tensors = safetensors.numpy.load_file(path)
  except (safetensors.SafetensorError, TypeError) as error:
    raise ValueError(error) from error
  params = {}
  for name, tensor in tensors.items():
    for pattern, replacement in renames.items():
      name = re.sub(pattern, replacement, name)
    *scopes, leaf = name.split(".")
    layer = re.search(r"layer\.(\d+)", name)
    prefix = (f"layer{layer[1]}",) if layer else ()
    value = np.asarray(tensor, np.float32)
    if leaf == "weight" and value.ndim > 1:
      kernel = value.transpose(*range(2, value.ndim), 1, 0)
      params[*prefix, scopes[-1], "kernel"] = np.ascontiguousarray(kernel)
    elif leaf in ("weight", "bias"):
      params[*prefix, scopes[-1], leaf.replace("weight", "scale")] = value
    elif leaf:
      params[*prefix, leaf] = value
  return traverse_util.unflatten_dict(params)
