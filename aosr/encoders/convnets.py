"""The networks that are trained on images, and the classifier over one.

Layer names are part of the saved format, so a released architecture never changes.
"""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from aosr.encoders import modules
from aosr.notices import messages


def _pool(x: jax.Array) -> jax.Array:
  """2x2 max pooling. On a CPU its gradient is ten times faster than `nn.max_pool`'s."""
  if min(x.shape[1:3]) < 2:
    return x
  h, w = x.shape[1] // 2 * 2, x.shape[2] // 2 * 2
  top, bottom = (jnp.maximum(x[:, i:h:2, 0:w:2], x[:, i:h:2, 1:w:2]) for i in (0, 1))
  return jnp.maximum(top, bottom)


def _conv(x: jax.Array, width: int, size: int = 3, stride: int = 1) -> jax.Array:
  return nn.Conv(width, (size, size), stride, use_bias=False)(x)


class Encoder(nn.Module):
  """A built-in encoder: it returns features, and its first layer's channel means.

  Attributes:
    axis_name: The mapped axis over which batch statistics are shared, if any.
  """

  axis_name: str | None = None

  @nn.nowrap
  def norm(self, x: jax.Array, train: bool) -> jax.Array:
    """Batch normalisation, over all devices."""
    return nn.BatchNorm(not train, momentum=0.9, axis_name=self.axis_name)(x)


class Tiny(Encoder):
  """Four convolutions and a dense layer, for digit-sized images."""

  @nn.compact
  def __call__(self, x: jax.Array, train: bool) -> tuple[jax.Array, jax.Array]:
    stride = 2 if min(x.shape[1:3]) > 16 else 1
    x = first = nn.relu(self.norm(_conv(x, 32, 5, stride), train))
    x = nn.relu(self.norm(_pool(_conv(x, 48)), train))
    x = nn.relu(self.norm(_conv(x, 64), train))
    x = nn.relu(self.norm(_pool(_conv(x, 64)), train))
    x = nn.Dense(128, use_bias=False)(x.reshape(len(x), -1))
    return nn.relu(self.norm(x, train)), first.mean(axis=(1, 2))


class Small(Encoder):
  """Six convolutions at 32x32, and one more each time the size doubles."""

  @nn.compact
  def __call__(self, x: jax.Array, train: bool) -> tuple[jax.Array, jax.Array]:
    x = first = nn.relu(self.norm(_pool(_conv(x, 32)), train))
    while min(x.shape[1:3]) > 24:
      x = nn.relu(self.norm(_conv(x, 48, 3, 2), train))
    x = nn.relu(self.norm(_conv(x, 48), train))
    x = nn.relu(self.norm(_pool(_conv(x, 96)), train))
    x += nn.relu(self.norm(_conv(x, 96), train))
    x = nn.relu(self.norm(_pool(_conv(x, 160)), train))
    x = nn.relu(self.norm(_conv(x, 192), train))
    return x.mean(axis=(1, 2)), first.mean(axis=(1, 2))


class PaperMnist(Encoder):
  """The authors' MNIST network: five unpadded convolutions, then a linear layer."""

  @nn.compact
  def __call__(self, x: jax.Array, train: bool) -> tuple[jax.Array, jax.Array]:
    if min(x.shape[1:3]) < 18:
      raise messages.InputError(
        "The paper_mnist encoder needs images of at least 18x18."
      )
    x = first = nn.relu(nn.Conv(100, (3, 3), padding="VALID")(x))
    for _ in range(2):
      x = nn.relu(nn.Conv(100, (3, 3), padding="VALID")(x))
      x = _pool(nn.relu(nn.Conv(100, (3, 3), padding="VALID")(x)))
    return nn.Dense(500)(x.reshape(len(x), -1)), first.mean(axis=(1, 2))


class ResNet18(Encoder):
  """ResNet-18 (He et al., 2016), with the 3x3 stem that is usual for small images."""

  @nn.compact
  def __call__(self, x: jax.Array, train: bool) -> tuple[jax.Array, jax.Array]:
    x = first = nn.relu(self.norm(_conv(x, 64), train))
    for width in (64, 64, 128, 128, 256, 256, 512, 512):
      stride = 1 if width == x.shape[-1] else 2
      y = nn.relu(self.norm(_conv(x, width, 3, stride), train))
      y = self.norm(_conv(y, width), train)
      if stride == 2:
        x = self.norm(_conv(x, width, 1, stride), train)
      x = nn.relu(x + y)
    return x.mean(axis=(1, 2)), first.mean(axis=(1, 2))


class Vgg(Encoder):
  """The VGG of the authors' class splits."""

  @nn.compact
  def __call__(self, x: jax.Array, train: bool) -> tuple[jax.Array, jax.Array]:
    x = first = nn.relu(self.norm(_conv(x, 64), train))
    for block in ((64,), (128,) * 2, (256,) * 4):
      for width in block:
        x = nn.relu(self.norm(_conv(x, width), train))
      x = nn.Dropout(0.2, deterministic=not train)(_pool(x))
    x = x.reshape(len(x), -1)
    for _ in range(2):
      x = nn.relu(nn.Dense(1024)(x))
    return x, first.mean(axis=(1, 2))


NETWORKS: dict[str, Callable[..., Encoder]] = {
  "tiny": Tiny,
  "small": Small,
  "paper_mnist": PaperMnist,
  "resnet18": ResNet18,
  "vgg": Vgg,
}


class ImageClassifier(nn.Module):
  """An encoder and a linear layer of `outputs` logits (C+1 of them).

  Attributes:
    encoder: A built-in encoder's name, or a Linen or NNX module from images to
      features. `docs/images.md` says how it is called.
    outputs: The number of logits.
    axis_name: The mapped axis over which built-in encoders share batch statistics.
  """

  encoder: Any
  outputs: int
  axis_name: str | None = None

  def __post_init__(self) -> None:
    if not isinstance(self.encoder, str | modules.Own):
      self.encoder = modules.Own(self.encoder)
    super().__post_init__()

  @nn.compact
  def describe(
    self, x: jax.Array, train: bool = False
  ) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Returns the logits, the features, and a few statistics of low-level texture."""
    if isinstance(self.encoder, str):
      encoder = NETWORKS[self.encoder](self.axis_name, name=self.encoder)
      features, texture = encoder(x, train)
    else:
      features = self.encoder(x, train)
      texture = jnp.concatenate([x.mean(axis=(1, 2)), x.std(axis=(1, 2))], axis=1)
    return nn.Dense(self.outputs, name="logits")(features), features, texture

  def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
    return self.describe(x, train)[0]
