"""Published models: fetching their files, and reading PyTorch's weights."""

import dataclasses
import pathlib
import re
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np

from aosr import messages
from aosr.networks import runners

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
class Encoder(runners.Encoder):
  """A frozen network. A subclass has `config_type`, and `_read` for its files."""

  takes: ClassVar[str]  # "images" or "text".
  name: ClassVar[str]
  source: ClassVar[Source]
  what: ClassVar[str]  # The models that it can read.
  config_type: ClassVar[type]  # A dataclass. Saved models hold its fields by name.
  config: Any
  params: dict[str, Any] = dataclasses.field(repr=False)

  @classmethod
  def _read(cls, paths: list[pathlib.Path]) -> Self:
    """Reads the source's files, or raises `OSError`, `KeyError` or `ValueError`."""
    raise NotImplementedError

  @classmethod
  def load(cls, folder: Folder = None) -> Self:
    """Reads the published files from `folder`, or from the model hub."""
    from aosr import progress

    source = cls.source
    cost = f"{source.megabytes} MB to download, unless cached"
    origin = f"from {folder}" if folder else cost
    progress.note(f"Using the pretrained encoder {cls.name} ({origin}).")
    paths = [
      pathlib.Path(folder, name) if folder else download(source, name)
      for name in source.files
    ]
    try:
      return cls._read(paths)
    except (OSError, KeyError, ValueError) as error:
      names = ", ".join(source.files)
      raise messages.InputError(
        f"{paths[-1].parent} does not hold {cls.what} {names} ({error})."
      ) from error

  def state(self) -> dict[str, Any]:
    """Returns what is saved."""
    config = dataclasses.asdict(self.config)
    return {"kind": self.name, "config": config, "params": self.params}

  @classmethod
  def restore(cls, state: dict[str, Any], **more: Any) -> Self:
    """Inverts `state`."""
    saved = state["config"].items()
    fields = {k: tuple(v) if isinstance(v, list) else v for k, v in saved}
    return cls(cls.config_type(**fields), state["params"], **more)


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
