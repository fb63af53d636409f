"""An encoder that is trained on the user's own images."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from aosr.detector.encoding import Encoding
from aosr.encoders import convnets
from aosr.images import pixels
from aosr.notices import messages
from aosr.parallel import streaming


@functools.lru_cache(16)
def _describer(network: convnets.ImageClassifier, mirror: bool) -> Callable[..., Any]:
  def describe(variables: dict[str, Any], x: jax.Array) -> Any:
    views = [x, x[:, :, ::-1]] if mirror else [x]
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
    fine_tuned: Whether the proxy risk trained it. If so it is the classifier too, and
      its features end with texture statistics. If not, they are its C known logits.
  """

  network: convnets.ImageClassifier
  variables: dict[str, Any]
  mean: np.ndarray
  deviation: np.ndarray
  mirror: bool
  fine_tuned: bool = False

  def standardize(self, images: np.ndarray) -> np.ndarray:
    """Returns the network's inputs."""
    count, height, width, channels = images.shape
    # NumPy is several times faster along whole lines than along three channels.
    lines = pixels.unit_range(images).reshape(count, height, width * channels)
    lines -= np.tile(self.mean, width)
    lines /= np.tile(self.deviation, width)
    return lines.reshape(images.shape)

  @functools.cached_property
  def _map(self) -> streaming.RowMap:
    fn = jax.tree_util.Partial(_describer(self.network, self.mirror), self.variables)
    return streaming.RowMap(fn, 64, self.standardize)

  def __getstate__(self) -> dict[str, Any]:
    return streaming.picklable(self)

  def describe(
    self, images: np.ndarray, description: str | None = None
  ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the logits, the features and the texture statistics."""
    return self._map(images, description)

  def encode(self, x: np.ndarray, description: str | None = None) -> Encoding:
    """Returns the features, and once it is fine-tuned the logits."""
    logits, features, texture = self.describe(x, description)
    if not self.fine_tuned:
      return Encoding(logits[:, :-1])
    return Encoding(np.concatenate([features, texture], axis=1), logits)

  def state(self) -> dict[str, Any]:
    """Returns what is saved. Of a user's module that is the name, and not the code."""
    return {
      "kind": "trained",
      "network": messages.described(self.network.encoder),
      "variables": self.variables,
      "mean": self.mean,
      "deviation": self.deviation,
      "mirror": self.mirror,
      "fine_tuned": self.fine_tuned,
    }


def restore(
  state: dict[str, Any], module: Any, shape: tuple[int, ...]
) -> TrainedEncoder:
  """Inverts `state`, given the user's module if it had one, and one image's shape."""
  variables = state["variables"]
  outputs = len(variables["params"]["logits"]["bias"])
  encoder = state["network"] if module is None else module
  network = convnets.ImageClassifier(encoder, outputs)
  if module is not None:
    fresh = jax.eval_shape(network.init, jax.random.key(0), np.zeros((1, *shape), "f4"))
    if jax.tree.map(np.shape, fresh) != jax.tree.map(np.shape, variables):
      raise messages.InputError(
        "The encoder's layers do not match the saved variables."
      )
  pixel_statistics = state["mean"], state["deviation"]
  return TrainedEncoder(
    network, variables, *pixel_statistics, state["mirror"], state["fine_tuned"]
  )
