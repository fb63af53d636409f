"""From images to features: trained networks, the pretrained encoder, or a function."""

import dataclasses
import functools
import pathlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from aosr.learning import devices, dinov2, networks, steps


def unit_range(images: np.ndarray) -> np.ndarray:
  """Returns float32 pixels: uint8 is divided by 255, and other types are kept."""
  if images.dtype == np.uint8:
    return images / np.float32(255)
  return np.clip(images, -1e9, 1e9, dtype=float).astype(np.float32)


@functools.cache
def _describer(network: networks.ImageClassifier, mirror: bool) -> Callable[..., Any]:
  def describe(variables: steps.Variables, x: jax.Array) -> Any:
    views = [x, x[:, :, ::-1]] if mirror else [x]
    with jax.default_matmul_precision("highest"):
      outputs = [network.apply(variables, view, method="describe") for view in views]
    return jax.tree.map(lambda *parts: jnp.mean(jnp.stack(parts), axis=0), *outputs)

  return describe


@dataclasses.dataclass(frozen=True, eq=False)
class TrainedEncoder:
  """A network trained on the user's images.

  Attributes:
    network: The encoder with its C+1 logits.
    variables: Its Flax variables.
    mean: Of each channel, over the training images.
    deviation: Likewise.
    mirror: Whether outputs are averaged over an image and its mirror image.
    fine_tuned: Whether the proxy risk trained it. If so it yields logits, features and
      texture statistics side by side; if not, its C known-class logits.
  """

  network: networks.ImageClassifier
  variables: steps.Variables
  mean: np.ndarray
  deviation: np.ndarray
  mirror: bool
  fine_tuned: bool = False

  def standardize(self, images: np.ndarray) -> np.ndarray:
    """Returns the network's inputs."""
    return (unit_range(images) - self.mean) / self.deviation

  @functools.cached_property
  def _map(self) -> devices.RowMap:
    fn = jax.tree_util.Partial(_describer(self.network, self.mirror), self.variables)
    return devices.RowMap(fn, 64, self.standardize)

  def __getstate__(self) -> dict[str, Any]:
    return devices.picklable(self)

  def describe(
    self, images: np.ndarray, description: str | None = None
  ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the logits, the features and the texture statistics."""
    return self._map(images, description)

  def __call__(self, images: np.ndarray, description: str | None = None) -> np.ndarray:
    outputs = self.describe(images, description)
    return np.concatenate(outputs, axis=1) if self.fine_tuned else outputs[0][:, :-1]


@dataclasses.dataclass(frozen=True, eq=False)
class PretrainedEncoder:
  """DINOv2, frozen. It takes images of any size, grey or colour."""

  config: dinov2.Config
  params: dict[str, Any]

  @functools.cached_property
  def _map(self) -> devices.RowMap:
    fn = jax.tree_util.Partial(dinov2.embedder(self.config), self.params)
    return devices.RowMap(
      fn, 4, lambda x: dinov2.preprocess(self.config, unit_range(x))
    )

  def __getstate__(self) -> dict[str, Any]:
    return devices.picklable(self)

  def __call__(self, images: np.ndarray, description: str | None = None) -> np.ndarray:
    return self._map(images, description)


def load_pretrained(folder: str | pathlib.Path | None = None) -> PretrainedEncoder:
  """Returns frozen DINOv2-small: call it on `[n, h, w, c]` images for `[n, 384]`.

  Args:
    folder: Holds the model's `config.json`, `preprocessor_config.json` and
      `model.safetensors`. By default they come from the Hugging Face hub, or its cache.
  """
  return PretrainedEncoder(*dinov2.load(folder))


@dataclasses.dataclass(frozen=True, eq=False)
class FunctionEncoder:
  """A user's frozen function from a batch of float images to features."""

  function: Callable[[np.ndarray], Any]

  def __call__(self, images: np.ndarray, description: str | None = None) -> np.ndarray:
    batches = np.split(images, range(256, len(images), 256))
    features = np.concatenate([self.function(unit_range(x)) for x in batches])
    if (
      features.ndim != 2
      or len(features) != len(images)
      or not np.isfinite(features).all()
    ):
      raise ValueError("encoder must return one row of finite features for each image.")
    return features


Encoder = TrainedEncoder | PretrainedEncoder | FunctionEncoder
