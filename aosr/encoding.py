"""From images to features: trained networks, the pretrained encoder, or a function."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from aosr.encoders import dinov2
from aosr.inputs import pixels
from aosr.learning import devices, networks, steps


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
    return (pixels.unit_range(images) - self.mean) / self.deviation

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
class FunctionEncoder:
  """A user's frozen function from a batch of float images to features."""

  function: Callable[[np.ndarray], Any]

  def __call__(self, images: np.ndarray, description: str | None = None) -> np.ndarray:
    batches = np.split(images, range(256, len(images), 256))
    features = np.concatenate([self.function(pixels.unit_range(x)) for x in batches])
    if (
      features.ndim != 2
      or len(features) != len(images)
      or not np.isfinite(features).all()
    ):
      raise ValueError("encoder must return one row of finite features for each image.")
    return features


Encoder = TrainedEncoder | dinov2.PretrainedEncoder | FunctionEncoder
