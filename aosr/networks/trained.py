"""An encoder that is trained on the user's own images."""

import dataclasses
import functools
from typing import Any

import numpy as np

from aosr import messages
from aosr.detector.encoding import Array, Encoding
from aosr.networks import architectures, pixels, runners
from aosr.networks.operations import Params

_NUMPY_PIXELS = 2**13  # Of one batch. NumPy copies every window of a convolution.


def _in_flax(encoder: Any, variables: Params) -> Any:
  from aosr.networks import convnets  # The predictor has no Flax.

  return convnets.ImageClassifier(encoder, len(variables["params"]["logits"]["bias"]))


def _describe(how: tuple[Any, bool], variables: Params, x: Array) -> tuple[Array, ...]:
  """Runs a network on `x`, and perhaps its mirror image. In JAX, Flax runs it."""
  network, mirror = how
  if x.__array_namespace__().__name__ == "jax.numpy":
    run = functools.partial(_in_flax(network, variables).apply, method="describe")
  else:
    run = functools.partial(architectures.describe, network)
  if not mirror:
    return run(variables, x)
  views = (run(variables, view) for view in (x, x[:, :, ::-1, :]))
  return tuple((a + b) / 2 for a, b in zip(*views, strict=True))


@dataclasses.dataclass(frozen=True, eq=False)
class TrainedEncoder(runners.Encoder):
  """A network trained on the user's images.

  Attributes:
    network: The `ImageClassifier`, with its C+1 logits; or if it was loaded and is
      built in, its name.
    variables: Its Flax variables.
    mean: Of each channel, over the training images.
    deviation: Likewise.
    mirror: Whether outputs are averaged over an image and its mirror image.
    fine_tuned: Whether the proxy risk trained it. If so it is the classifier too, and
      its features end with texture statistics. If not, they are its C known logits.
  """

  network: Any
  variables: dict[str, Any]
  mean: np.ndarray
  deviation: np.ndarray
  mirror: bool
  fine_tuned: bool = False
  _jax_rows = 64

  def standardize(self, images: np.ndarray) -> np.ndarray:
    """Returns the network's inputs."""
    count, height, width, channels = images.shape
    # NumPy is several times faster along whole lines than along three channels.
    lines = pixels.unit_range(images).reshape(count, height, width * channels)
    lines -= np.tile(self.mean, width)
    lines /= np.tile(self.deviation, width)
    return lines.reshape(images.shape)

  prepare = standardize

  def _network(self) -> tuple[runners.Network, Any, Params]:
    encoder = getattr(self.network, "encoder", self.network)
    return _describe, (encoder, self.mirror), self.variables

  def _numpy_rows(self, x: np.ndarray) -> int:
    return max(1, _NUMPY_PIXELS // (x.shape[1] * x.shape[2]))

  def describe(
    self, images: np.ndarray, description: str | None = None
  ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the logits, the features and the texture statistics."""
    return self._in_jax(images, description)

  def _encoding(self, logits: Array, features: Array, texture: Array) -> Encoding:
    if not self.fine_tuned:
      return Encoding(logits[:, :-1])
    xp = logits.__array_namespace__()
    return Encoding(xp.concat([features, texture], axis=1), logits)

  def _encode(self, run: runners.Runner, x: Any, description: str | None) -> Encoding:
    return self._encoding(*run(x, description))

  def forward(self, variables: Params, x: Array) -> Encoding:
    """Encodes standardised images, given variables in their library."""
    return self._encoding(*_describe((self.network, self.mirror), variables, x))

  def state(self) -> dict[str, Any]:
    """Returns what is saved. Of a user's module that is the name, and not the code."""
    return {
      "kind": "trained",
      "network": messages.described(getattr(self.network, "encoder", self.network)),
      "variables": self.variables,
      "mean": self.mean,
      "deviation": self.deviation,
      "mirror": self.mirror,
      "fine_tuned": self.fine_tuned,
    }


def named(state: dict[str, Any]) -> TrainedEncoder:
  """Inverts `state`, with the network as its name."""
  fields = dataclasses.fields(TrainedEncoder)
  return TrainedEncoder(**{field.name: state[field.name] for field in fields})


def with_module(
  saved: TrainedEncoder, module: Any, shape: tuple[int, ...]
) -> TrainedEncoder:
  """Gives a loaded encoder the user's module, which takes images of that shape."""
  import jax

  network = _in_flax(module, saved.variables)
  fresh = jax.eval_shape(network.init, jax.random.key(0), np.zeros((1, *shape), "f4"))
  if jax.tree.map(np.shape, fresh) != jax.tree.map(np.shape, saved.variables):
    raise messages.InputError("The encoder's layers do not match the saved variables.")
  return dataclasses.replace(saved, network=network)
