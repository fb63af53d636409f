"""Encoders: networks that run over many inputs, in JAX or in NumPy.

What only a fit needs is imported on demand, since the predictor has NumPy alone.
"""

import dataclasses
import functools
import pathlib
import re
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import numpy as np

from aosr import batching, messages, progress
from aosr.detector.encoding import Array, Encoding
from aosr.frozen import Frozen
from aosr.networks.operations import Params

Network = Callable[[Any, Params, Any], Any]  # Pure; of settings, weights and rows.
Runner = Callable[..., Any]  # Maps rows, and a description for a progress bar.
Folder = str | pathlib.Path | None


@functools.lru_cache(16)  # Equal settings get the same function, which compiles once.
def _bound(network: Network, settings: Any) -> Callable[[Params, Array], Any]:
  import jax

  # TensorFloat-32 will do for features. Only the distances between them need more.
  return jax.default_matmul_precision("high")(functools.partial(network, settings))


def in_jax(network: Network, settings: Any, params: Params, *how: Any) -> Runner:
  """Returns the network as a `devices.RowMap`, whose other arguments follow."""
  import jax

  from aosr import devices

  return devices.RowMap(jax.tree_util.Partial(_bound(network, settings), params), *how)


class Encoder(Frozen):
  """A network and its weights. A subclass has `_network` and `state`."""

  _jax_rows = 4  # In a batch. More of a transformer's are hardly faster.

  def _network(self) -> tuple[Network, Any, Params]:
    """Returns the function, which gives a tuple of arrays, its settings and weights."""
    raise NotImplementedError

  def prepare(self, x: np.ndarray, /) -> np.ndarray:
    """Makes the network's inputs of one batch, on the host."""
    return x

  def _numpy_rows(self, x: np.ndarray) -> int:
    return 1

  @functools.cached_property
  def _in_jax(self) -> Runner:
    return in_jax(*self._network(), self._jax_rows, self.prepare)

  def _in_numpy(self, x: np.ndarray, _: str | None = None) -> tuple[np.ndarray, ...]:
    network, settings, params = self._network()
    run = functools.partial(network, settings, params)
    return batching.mapped(lambda rows: run(self.prepare(rows)), x, self._numpy_rows(x))

  def _encode(self, run: Runner, x: Any, description: str | None) -> Encoding:
    return Encoding(*run(x, description))

  def encode(self, x: Any, description: str | None = None) -> Encoding:
    """Returns a row of features for each input. A description shows progress."""
    return self._encode(self._in_jax, x, description)

  def encode_in_numpy(self, x: Any) -> Encoding:
    """Returns the same without JAX."""
    return self._encode(self._in_numpy, x, None)

  def __getstate__(self) -> dict[str, Any]:  # What is cached holds devices.
    return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}


class Published(Encoder):
  """A frozen network from the Hugging Face hub. A subclass has `_read`."""

  name: ClassVar[str]
  takes: ClassVar[str]  # "images" or "text".
  what: ClassVar[str]  # The models that it can read.
  repository: ClassVar[str]
  revision: ClassVar[str]  # A commit, so that a later upload changes nobody's results.
  files: ClassVar[tuple[str, ...]]
  megabytes: ClassVar[int]
  alternative: ClassVar[str] = ""  # Advice for a user who cannot download the files.
  config_type: ClassVar[type]  # A dataclass. Saved models hold its fields by name.
  config: Any
  params: Params = dataclasses.field(repr=False)

  @classmethod
  def _read(cls, paths: list[pathlib.Path]) -> Self:
    """Reads the files, or raises `OSError`, `KeyError` or `ValueError`."""
    raise NotImplementedError

  @classmethod
  def load(cls, folder: Folder = None) -> Self:
    """Reads the published files from `folder`, or from the model hub."""
    cost = f"{cls.megabytes} MB to download, unless cached"
    origin = f"from {folder}" if folder else cost
    progress.note(f"Using the pretrained encoder {cls.name} ({origin}).")
    paths = [pathlib.Path(folder, f) if folder else download(cls, f) for f in cls.files]
    try:
      return cls._read(paths)
    except (OSError, KeyError, ValueError) as error:
      wanted = f"{cls.what} {', '.join(cls.files)}"
      raise messages.InputError(
        f"{paths[-1].parent} does not hold {wanted} ({error})."
      ) from error

  def state(self) -> dict[str, Any]:
    """Returns what is saved."""
    config = dataclasses.asdict(self.config)
    return {"kind": self.name, "config": config, "params": self.params}

  @classmethod
  def restore(cls, state: dict[str, Any], *more: Any) -> Self:
    """Inverts `state`."""
    saved = state["config"].items()
    fields = {k: tuple(v) if isinstance(v, list) else v for k, v in saved}
    return cls(cls.config_type(**fields), state["params"], *more)


def download(model: type[Published], name: str) -> pathlib.Path:
  """Returns the path of one file in the hub's cache, fetching it if it is not there."""
  from huggingface_hub import hf_hub_download

  try:
    path = hf_hub_download(model.repository, name, revision=model.revision)
  except Exception as error:  # Its HTTP client raises its own types.
    raise messages.InputError(
      f"Could not download {model.repository}, and it is not cached. Copy its "
      f"{', '.join(model.files)} into a folder and pass that as "
      f"{messages.option('encoder_weights')}. {model.alternative}".strip()
    ) from error
  return pathlib.Path(path)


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
