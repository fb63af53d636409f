"""An encoder that is trained on the user's own images."""

import functools
from typing import Any

import numpy as np

from aosr import messages
from aosr.detector.encoding import Array, Encoding
from aosr.networks import convnets, encoders, pixels
from aosr.networks.operations import Params

_NUMPY_PIXELS = 2**13  # Of one batch. NumPy copies every window of a convolution.


def _describe(how: tuple[Any, bool], variables: Params, x: Array) -> tuple[Array, ...]:
  """Runs a network on `x`, and perhaps its mirror image. In JAX, Flax runs it."""
  network, mirror = how
  run: Any = functools.partial(convnets.describe, network)
  if x.__array_namespace__().__name__ == "jax.numpy":
    from aosr.networks import modules

    run = functools.partial(
      modules.holding(network, variables).apply, method="describe"
    )
  if not mirror:
    return run(variables, x)
  views = (run(variables, view) for view in (x, x[:, :, ::-1, :]))
  return tuple((a + b) / 2 for a, b in zip(*views, strict=True))


class TrainedEncoder(encoders.Encoder):
  """A network trained on the user's images. Saved models hold these names.

  Attributes:
    network: A built-in one's name, or a `modules.Own`.
    variables: Those of an `ImageClassifier` over it, with C+1 logits.
    mean: Of each channel, over the training images.
    deviation: Likewise.
    mirror: Whether outputs are averaged over an image and its mirror image.
    fine_tuned: Whether the proxy risk trained it. If so it is the classifier too, and
      its features end with texture statistics. If not, they are its C known logits.
  """

  network: Any
  variables: Params
  mean: np.ndarray
  deviation: np.ndarray
  mirror: bool
  fine_tuned: bool = False
  _jax_rows = 64

  def prepare(self, images: np.ndarray) -> np.ndarray:
    """Standardises the pixels."""
    count, height, width, channels = images.shape
    # NumPy is several times faster along whole lines than along three channels.
    lines = pixels.unit_range(images).reshape(count, height, width * channels)
    lines -= np.tile(self.mean, width)
    lines /= np.tile(self.deviation, width)
    return lines.reshape(images.shape)

  @property
  def outputs(self) -> int:
    """The number of logits in its `Encoding`."""
    return len(self.variables["params"]["logits"]["bias"]) * self.fine_tuned

  def _network(self) -> tuple[encoders.Network, Any, Params]:
    return _describe, (self.network, self.mirror), self.variables

  def _numpy_rows(self, x: np.ndarray) -> int:
    return max(1, _NUMPY_PIXELS // (x.shape[1] * x.shape[2]))

  def describe(self, images: np.ndarray, description: str | None = None) -> Any:
    """Returns the logits, the features and the texture statistics."""
    return self._in_jax(images, description)

  def _encoding(self, logits: Array, features: Array, texture: Array) -> Encoding:
    if not self.fine_tuned:
      return Encoding(logits[:, :-1])
    xp = logits.__array_namespace__()
    return Encoding(xp.concat([features, texture], axis=1), logits)

  def _encode(self, run: encoders.Runner, x: Any, description: str | None) -> Encoding:
    return self._encoding(*run(x, description))

  def forward(self, variables: Params, x: Array) -> Encoding:
    """Encodes standardised images, given variables in their library."""
    return self._encoding(*_describe((self.network, self.mirror), variables, x))

  def state(self) -> dict[str, Any]:
    """Returns what is saved. Of a user's module that is the name, and not the code."""
    name = messages.described(self.network)
    return {"kind": "trained"} | self.__getstate__() | {"network": name}
