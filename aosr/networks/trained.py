"""An encoder that is trained on the user's own images."""

import dataclasses
import functools
from typing import Any

import numpy as np

from aosr import messages
from aosr.detector.encoding import Array, Encoding
from aosr.networks import architectures, pixels, runners
from aosr.networks.operations import Params

_BATCH_ROWS = 64
_NUMPY_PIXELS = 2**13  # Of one batch. NumPy copies every window of a convolution.


def _describe(how: tuple[Any, bool], variables: Params, x: Array) -> tuple[Array, ...]:
  """Runs a Flax network, or one by its name, on `x` and perhaps its mirror image."""
  network, mirror = how
  if isinstance(network, str):
    run = functools.partial(architectures.describe, network, variables)
  else:
    run = functools.partial(network.apply, variables, method="describe")
  if not mirror:
    return run(x)
  return tuple((a + b) / 2 for a, b in zip(run(x), run(x[:, :, ::-1, :]), strict=True))


@dataclasses.dataclass(frozen=True, eq=False)
class TrainedEncoder:
  """A network trained on the user's images.

  Attributes:
    network: The `ImageClassifier`, with its C+1 logits. Without JAX, its name.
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

  def standardize(self, images: np.ndarray) -> np.ndarray:
    """Returns the network's inputs."""
    count, height, width, channels = images.shape
    # NumPy is several times faster along whole lines than along three channels.
    lines = pixels.unit_range(images).reshape(count, height, width * channels)
    lines -= np.tile(self.mean, width)
    lines /= np.tile(self.deviation, width)
    return lines.reshape(images.shape)

  @functools.cached_property
  def _map(self) -> runners.Runner:
    how = self.network, self.mirror
    return runners.in_jax(_describe, how, self.variables, _BATCH_ROWS, self.standardize)

  def __getstate__(self) -> dict[str, Any]:  # What is cached holds devices.
    return {name: value for name, value in vars(self).items() if name != "_map"}

  def describe(
    self, images: np.ndarray, description: str | None = None
  ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the logits, the features and the texture statistics."""
    return self._map(images, description)

  def _encoding(self, logits: Array, features: Array, texture: Array) -> Encoding:
    if not self.fine_tuned:
      return Encoding(logits[:, :-1])
    xp = logits.__array_namespace__()
    return Encoding(xp.concat([features, texture], axis=1), logits)

  def encode(self, x: np.ndarray, description: str | None = None) -> Encoding:
    """Returns the features, and once it is fine-tuned the logits."""
    return self._encoding(*self.describe(x, description))

  def forward(self, variables: Params, x: Array) -> Encoding:
    """Returns the same of standardised images, given variables in their library."""
    return self._encoding(*_describe((self.network, self.mirror), variables, x))

  def encode_in_numpy(self, x: np.ndarray) -> Encoding:
    """Returns the same without JAX."""
    rows = max(1, _NUMPY_PIXELS // (x.shape[1] * x.shape[2]))
    return runners.in_numpy(
      lambda images: self.forward(self.variables, self.standardize(images)), x, rows
    )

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


def named(state: dict[str, Any]) -> TrainedEncoder:
  """Inverts `state` without JAX, so the network is only a name."""
  fields = dataclasses.fields(TrainedEncoder)
  return TrainedEncoder(**{field.name: state[field.name] for field in fields})


def restore(
  state: dict[str, Any], module: Any, shape: tuple[int, ...]
) -> TrainedEncoder:
  """Inverts `state`, given the user's module if it had one, and one image's shape."""
  import jax

  from aosr.networks import convnets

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
  return named(state | {"network": network})
