"""The built-in networks in Flax, which trains them, and the classifier over one."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from aosr.networks import architectures, modules


class _BuiltIn(nn.Module):
  """The `architectures.Layers` that train. Its `name` is that of a network."""

  train: bool
  axis_name: str | None

  @nn.compact
  def __call__(self, x: jax.Array) -> tuple[jax.Array, jax.Array]:
    return architectures.NETWORKS[str(self.name)](self, x)

  @nn.nowrap
  def conv(
    self, x: jax.Array, width: int, size: int = 3, stride: int = 1, plain: bool = False
  ) -> jax.Array:
    padding = "VALID" if plain else "SAME"
    return nn.Conv(width, (size, size), stride, padding, use_bias=plain)(x)

  @nn.nowrap
  def dense(self, x: jax.Array, width: int, bias: bool = True) -> jax.Array:
    return nn.Dense(width, use_bias=bias)(x)

  @nn.nowrap
  def norm(self, x: jax.Array) -> jax.Array:
    return nn.BatchNorm(
      use_running_average=not self.train,
      momentum=0.9,
      epsilon=architectures.NORM_EPSILON,
      axis_name=self.axis_name,
    )(x)

  @nn.nowrap
  def dropout(self, x: jax.Array, rate: float) -> jax.Array:
    return nn.Dropout(rate, deterministic=not self.train)(x)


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
      features, first = _BuiltIn(train, self.axis_name, name=self.encoder)(x)
      texture = architectures.channel_means(first)
    else:
      features = self.encoder(x, train)
      texture = jnp.concatenate([x.mean(axis=(1, 2)), x.std(axis=(1, 2))], axis=1)
    return nn.Dense(self.outputs, name="logits")(features), features, texture

  def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
    return self.describe(x, train)[0]
