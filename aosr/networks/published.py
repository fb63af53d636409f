"""Published models: fetching their files, and reading PyTorch's weights."""

import dataclasses
import pathlib
import re
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from aosr import messages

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


@dataclasses.dataclass(frozen=True, eq=False)
class Encoder:
  """A frozen network. A subclass adds `load`, `encode` and `restore`.

  To run without JAX, it also has `encode_in_numpy`. What only a fit needs is imported
  on demand, since the predictor has NumPy alone.
  """

  takes: ClassVar[str]  # "images" or "text".
  name: ClassVar[str]
  source: ClassVar[Source]
  config: Any  # A dataclass. Saved models hold its fields by name.
  params: dict[str, Any] = dataclasses.field(repr=False)

  @classmethod
  def files(cls, folder: Folder) -> list[pathlib.Path]:
    """Returns the paths of its files, having said what they may cost."""
    from aosr import progress

    cost = f"{cls.source.megabytes} MB to download, unless cached"
    origin = f"from {folder}" if folder else cost
    progress.note(f"Using the pretrained encoder {cls.name} ({origin}).")
    if folder:
      return [pathlib.Path(folder, name) for name in cls.source.files]
    return [download(cls.source, name) for name in cls.source.files]

  def __getstate__(self) -> dict[str, Any]:  # What is cached holds devices.
    return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

  def state(self) -> dict[str, Any]:
    """Returns what is saved."""
    config = dataclasses.asdict(self.config)
    return {"kind": self.name, "config": config, "params": self.params}


def require(settings: Mapping[str, Any], usual: Mapping[str, Any]) -> None:
  """Refuses a model whose settings ask for what aosr's network does not do."""
  for name, value in usual.items():
    if settings.get(name, value) != value:
      raise ValueError(f"its {name} is {settings[name]!r}, not {value!r}")


def read_params(path: pathlib.Path, renames: Mapping[str, str]) -> dict[str, Any]:
  """Reads a transformer's safetensors file as nested parameters.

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
  from flax import traverse_util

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
