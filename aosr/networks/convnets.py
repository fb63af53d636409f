"""The networks that are trained on a user's images, each described once.

A description calls layers: the saved `Layers` here, which need no JAX, or their like in
`modules`, which train. It returns the features, and its first layer's output. The
layers' order is part of the saved format, so a released architecture never changes.
"""

import collections
import math
from collections.abc import Callable
from typing import Any

from aosr import messages
from aosr.detector.encoding import Array
from aosr.networks import operations
from aosr.networks.operations import Params

NORM_EPSILON = 1e-5


class Layers:
  """Trained layers, for one pass. Each call takes the next one of its kind."""

  def __init__(self, params: Params, statistics: Params) -> None:
    self._params, self._statistics = params, statistics
    self._counts = collections.Counter[str]()

  def _next(self, kind: str) -> Params:
    name = f"{kind}_{self._counts[kind]}"  # As Flax names it.
    self._counts[kind] += 1
    return self._params[name] | self._statistics.get(name, {})

  def conv(
    self, x: Array, width: int, size: int = 3, stride: int = 1, plain: bool = False
  ) -> Array:
    """A padded convolution with no bias; or if `plain`, an unpadded one with a bias."""
    layer = self._next("Conv")
    lacking = [max(size - 1 - (side - 1) % stride, 0) for side in x.shape[1:3]]
    padding = [(0, 0) if plain else (n // 2, n - n // 2) for n in lacking]
    y = operations.convolve(x, layer["kernel"], stride, padding)
    return y + layer["bias"] if plain else y

  def dense(self, x: Array, width: int, bias: bool = True) -> Array:
    """A linear layer."""
    return operations.dense(x, self._next("Dense"))

  def norm(self, x: Array) -> Array:
    """Batch normalisation."""
    layer, xp = self._next("BatchNorm"), x.__array_namespace__()
    gain = layer["scale"] / xp.sqrt(layer["var"] + NORM_EPSILON)
    return (x - layer["mean"]) * gain + layer["bias"]

  def dropout(self, x: Array, rate: float) -> Array:
    """Drops values, but only while training."""
    return x


def _relu(x: Array) -> Array:
  xp = x.__array_namespace__()
  return xp.where(x <= 0, 0.0, x)  # Unlike that of `maximum`, its gradient at 0 is 0.


def _pool(x: Array) -> Array:
  """2x2 max pooling. On a CPU its gradient is ten times faster than `nn.max_pool`'s."""
  if min(x.shape[1:3]) < 2:
    return x
  xp, h, w = x.__array_namespace__(), x.shape[1] // 2 * 2, x.shape[2] // 2 * 2
  lines = (xp.maximum(x[:, i:h:2, 0:w:2, :], x[:, i:h:2, 1:w:2, :]) for i in (0, 1))
  return xp.maximum(*lines)


def _flat(x: Array) -> Array:
  return operations.reshape(x, 1, (math.prod(x.shape[1:]),))


def channel_means(x: Array) -> Array:
  """Maps `[n, h, w, c]` to `[n, c]`."""
  return x.__array_namespace__().mean(x, axis=(1, 2))


def tiny(nn: Layers, x: Array) -> tuple[Array, Array]:
  """Four convolutions and a dense layer, for digit-sized images."""
  stride = 2 if min(x.shape[1:3]) > 16 else 1
  x = first = _relu(nn.norm(nn.conv(x, 32, 5, stride)))
  x = _relu(nn.norm(_pool(nn.conv(x, 48))))
  x = _relu(nn.norm(nn.conv(x, 64)))
  x = _relu(nn.norm(_pool(nn.conv(x, 64))))
  return _relu(nn.norm(nn.dense(_flat(x), 128, bias=False))), first


def small(nn: Layers, x: Array) -> tuple[Array, Array]:
  """Six convolutions at 32x32, and one more each time the size doubles."""
  x = first = _relu(nn.norm(_pool(nn.conv(x, 32))))
  while min(x.shape[1:3]) > 24:
    x = _relu(nn.norm(nn.conv(x, 48, 3, 2)))
  x = _relu(nn.norm(nn.conv(x, 48)))
  x = _relu(nn.norm(_pool(nn.conv(x, 96))))
  x = x + _relu(nn.norm(nn.conv(x, 96)))
  x = _relu(nn.norm(_pool(nn.conv(x, 160))))
  return channel_means(_relu(nn.norm(nn.conv(x, 192)))), first


def paper_mnist(nn: Layers, x: Array) -> tuple[Array, Array]:
  """The authors' MNIST network: five unpadded convolutions, then a linear layer."""
  if min(x.shape[1:3]) < 18:
    raise messages.InputError("The paper_mnist encoder needs images of at least 18x18.")
  x = first = _relu(nn.conv(x, 100, plain=True))
  for _ in range(2):
    x = _relu(nn.conv(x, 100, plain=True))
    x = _pool(_relu(nn.conv(x, 100, plain=True)))
  return nn.dense(_flat(x), 500), first


def resnet18(nn: Layers, x: Array) -> tuple[Array, Array]:
  """ResNet-18 (He et al., 2016), with the 3x3 stem that is usual for small images."""
  x = first = _relu(nn.norm(nn.conv(x, 64)))
  for width in (64, 64, 128, 128, 256, 256, 512, 512):
    stride = 1 if width == x.shape[-1] else 2
    y = _relu(nn.norm(nn.conv(x, width, 3, stride)))
    y = nn.norm(nn.conv(y, width))
    if stride == 2:
      x = nn.norm(nn.conv(x, width, 1, stride))
    x = _relu(x + y)
  return channel_means(x), first


def vgg(nn: Layers, x: Array) -> tuple[Array, Array]:
  """The VGG of the authors' class splits."""
  x = first = _relu(nn.norm(nn.conv(x, 64)))
  for block in ((64,), (128,) * 2, (256,) * 4):
    for width in block:
      x = _relu(nn.norm(nn.conv(x, width)))
    x = nn.dropout(_pool(x), 0.2)
  x = _flat(x)
  for _ in range(2):
    x = _relu(nn.dense(x, 1024))
  return x, first


NETWORKS: dict[str, Callable[[Any, Array], tuple[Array, Array]]] = {
  network.__name__: network for network in (tiny, small, paper_mnist, resnet18, vgg)
}


def describe(name: str, variables: Params, x: Array) -> tuple[Array, Array, Array]:
  """Returns what `ImageClassifier.describe` does, for NumPy or `ndonnx` arrays."""
  params, statistics = variables["params"], variables.get("batch_stats", {})
  features, first = NETWORKS[name](Layers(params[name], statistics.get(name, {})), x)
  return operations.dense(features, params["logits"]), features, channel_means(first)
