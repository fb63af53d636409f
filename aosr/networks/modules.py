"""The Flax classifier of images, over a built-in network or a user's own module."""

import contextlib
import dataclasses
import functools
import hashlib
import inspect
import sys
from collections.abc import Callable, Mapping
from typing import Any

import flax.core
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from aosr import messages
from aosr.networks import convnets

Variables = dict[str, Any]
SCOPE = "encoder"  # Where its variables lie, within each of the network's collections.
# The usual names of a module's switch, each with its value while training.
_SWITCHES = {
  "train": True,
  "training": True,
  "is_training": True,
  "deterministic": False,
  "use_running_average": False,
}


class _BuiltIn(nn.Module):
  """Does as `convnets.Layers`, and trains. Its `name` is that of a network."""

  train: bool
  axis_name: str | None

  @nn.compact
  def __call__(self, x: jax.Array) -> tuple[jax.Array, jax.Array]:
    return convnets.NETWORKS[str(self.name)](self, x)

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
      epsilon=convnets.NORM_EPSILON,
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
    if not isinstance(self.encoder, str | Own):
      self.encoder = Own(self.encoder)
    super().__post_init__()

  @nn.compact
  def describe(self, x: jax.Array, train: bool = False) -> tuple[jax.Array, ...]:
    """Returns the logits, the features, and a few statistics of low-level texture."""
    if isinstance(self.encoder, str):
      features, first = _BuiltIn(train, self.axis_name, name=self.encoder)(x)
      texture = convnets.channel_means(first)
    else:
      features = self.encoder(x, train)
      texture = jnp.concatenate([x.mean(axis=(1, 2)), x.std(axis=(1, 2))], axis=1)
    return nn.Dense(self.outputs, name="logits")(features), features, texture

  def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
    return self.describe(x, train)[0]


def holding(encoder: Any, variables: Variables) -> ImageClassifier:
  """Returns the classifier over `encoder` that those variables are for."""
  return ImageClassifier(encoder, len(variables["params"]["logits"]["bias"]))


def _nnx() -> Any:
  from flax import nnx  # Slow to import, and seldom needed.

  return nnx


def is_module(encoder: Any) -> bool:
  """Says whether `encoder` is a Flax module, or by mistake a module's class."""
  kind = encoder if isinstance(encoder, type) else type(encoder)
  if issubclass(kind, nn.Module | Own):
    return True
  # Whoever has an NNX module has imported NNX, which not every JAX can import.
  nnx = sys.modules.get("flax.nnx")
  return nnx is not None and issubclass(kind, nnx.Module)


def _switches(names: Any, train: bool) -> dict[str, Any]:
  return {name: on == train for name, on in _SWITCHES.items() if name in names}


def _arguments(module: Any) -> Mapping[str, Any]:
  return inspect.signature(module.__call__).parameters


def _call_linen(module: nn.Module, x: jax.Array, train: bool) -> Any:
  """A switch may be a field or an argument; Flax refuses one that is set as both."""
  fields = [f.name for f in dataclasses.fields(module)]
  flags = [name for name in fields if isinstance(getattr(module, name, None), bool)]
  arguments = _switches(_arguments(module).keys() - flags, train)
  return module.copy(name=SCOPE, **_switches(flags, train))(x, **arguments)


def _name(path: tuple[Any, ...]) -> str:
  """Names an NNX variable by its attributes, which every Flax version gives alike."""
  return ".".join(str(p.key) for p in path if isinstance(p, jax.tree_util.DictKey))


def _nnx_variables(module: Any) -> Variables:
  """Returns the parameters, and the other floats such as batch statistics, by name."""
  states = _nnx().state(module, _nnx().Param, ...)
  return {
    collection: {
      _name(path): leaf
      for path, leaf in jax.tree.leaves_with_path(state)
      if jnp.issubdtype(jax.typeof(leaf).dtype, jnp.floating)
    }
    for collection, state in zip(("params", "batch_stats"), states, strict=True)
  }


class _FromNnx(nn.Module):
  """Holds an NNX module's variables, and calls a copy of the module that has them."""

  own: "Own"
  axis_name: str | None = None

  @nn.compact
  def __call__(self, x: jax.Array, train: bool) -> Any:
    nnx, weights = _nnx(), self.own.weights
    graph, state = nnx.split(self.own.module)
    held = {
      name: self.variable(collection, name, jnp.zeros, np.shape(value))
      for collection, values in weights.items()
      for name, value in values.items()
    }

    def current(path: tuple[Any, ...], leaf: Any) -> Any:
      if _name(path) in held:
        return jnp.asarray(held[_name(path)].value)  # NNX may assign in place.
      if train and jnp.issubdtype(jax.typeof(leaf).dtype, jax.dtypes.prng_key):
        return jax.random.split(self.make_rng("dropout"), leaf.shape)
      return leaf

    module = nnx.merge(graph, jax.tree.map_with_path(current, state))
    module.train() if train else module.eval()
    if axis := self.axis_name:
      module.set_attributes(nnx.BatchNorm, axis_name=axis, raise_if_not_found=False)
    arguments: dict[str, Any] = _switches(_arguments(module), train)
    if "rngs" in _arguments(module):
      arguments["rngs"] = nnx.Rngs(self.make_rng("dropout") if train else 0)
    features = module(x, **arguments)
    if train:
      after = _nnx_variables(module)["batch_stats"]
      for name in weights["batch_stats"]:
        held[name].value = after[name]
    return features


def synchronized(axis_name: str | None) -> contextlib.AbstractContextManager[None]:
  """Makes each Flax `BatchNorm` take its statistics over all devices of that axis."""

  def call(method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
    layer = context.module
    if isinstance(layer, nn.BatchNorm | _FromNnx) and layer.axis_name is None:
      object.__setattr__(layer, "axis_name", axis_name)  # It is this pass's own copy.
    return method(*args, **kwargs)

  is_alone = axis_name is None or jax.lax.axis_size(axis_name) == 1
  return contextlib.nullcontext() if is_alone else nn.intercept_methods(call)


class Own:
  """A copy of a user's module, so that theirs never changes.

  Compilation is cached by equality. A module that cannot be hashed, such as one with a
  list as a field, is equal to no other.

  Attributes:
    module: The copy.
    weights: Those that it came with, by collection. An unbound Linen module has none.
  """

  def __init__(self, module: Any) -> None:
    self.__name__ = getattr(module, "__name__", type(module).__name__)
    if isinstance(module, type):
      raise messages.InputError(
        f"encoder is the class {self.__name__}. Pass an instance: {self.__name__}(...)."
      )
    self.weights: Variables = {}
    if not isinstance(module, nn.Module):
      module = _nnx().clone(module)
      self.weights = _nnx_variables(module)
    elif module.scope is not None:
      module, variables = module.unbind()
      self.weights = flax.core.unfreeze(dict(variables))
    self.module = module

  @functools.cached_property
  def _identity(self) -> Any:
    try:
      hash(self.module)
    except TypeError:
      return object()
    return self.module

  def __hash__(self) -> int:
    return hash(self._identity)

  def __eq__(self, other: object) -> bool:
    return isinstance(other, Own) and self._identity == other._identity

  def digest(self) -> str | None:
    """Returns a fingerprint of the weights, if it came with any."""
    leaves = jax.tree.leaves(jax.tree.map(_as_float32, self.weights))
    # Coarse, since one seed's weights differ in their last bits between machines.
    signs = b"".join(np.packbits(leaf > 0).tobytes() for leaf in leaves)
    return hashlib.sha256(signs).hexdigest()[:16] if leaves else None

  def __call__(self, x: jax.Array, train: bool) -> jax.Array:
    """Returns `[n, d]` features. Call it within a compact Linen method."""
    if isinstance(self.module, nn.Module):
      features = _call_linen(self.module, x, train)
    else:
      features = _FromNnx(self, name=SCOPE)(x, train)
    if not isinstance(features, jax.Array) or features.shape[:1] != (len(x),):
      raise messages.InputError(
        f"encoder must return one array with a row for each image, but for {len(x)} "
        f"images {self.__name__} returned {jax.tree.map(np.shape, features)}."
      )
    return features.reshape(len(x), -1).astype(x.dtype)


def _as_float32(x: Any) -> np.ndarray:
  x = np.asarray(x)
  return x.astype(np.float32) if jnp.issubdtype(x.dtype, jnp.floating) else x


def _check(network: ImageClassifier, variables: Variables, x: jax.Array) -> None:
  """Traces a training step's gradient, and a prediction."""
  others, rngs = list(variables.keys() - {"params"}), {"dropout": jax.random.key(0)}

  def total(params: Any) -> jax.Array:
    step = functools.partial(network.apply, train=True, rngs=rngs, mutable=others)
    return step(variables | {"params": params}, x)[0].sum()

  jax.grad(total)(variables["params"])
  network.apply(variables, x)


def start(network: Any, key: jax.Array, shape: tuple[int, ...]) -> Variables:
  """Returns the variables that a network over an `Own` encoder starts from.

  Raises:
    ValueError: If the module could not train on images of that shape, or then predict.
  """
  own, x = network.encoder, np.zeros((3, *shape), np.float32)
  try:
    variables = dict(jax.jit(network.init)(key, x))
    for collection, values in own.weights.items():
      if values and collection in variables:
        variables[collection][SCOPE] = values
    variables = jax.tree.map(_as_float32, variables)
    jax.eval_shape(functools.partial(_check, network), variables, x)
  except messages.InputError:
    raise
  except Exception as error:  # The user's code may raise anything.
    raise messages.InputError(
      f"The encoder {own.__name__} cannot train and predict on images of shape "
      f"{shape}: {type(error).__name__}: {error}\nIt is called with the images, and "
      f"with any of {', '.join(_SWITCHES)} that it takes. Batch norm and dropout must "
      "follow that switch, and the only random stream is 'dropout'."
    ) from error
  return variables


def matched(module: Any, variables: Variables, shape: tuple[int, ...]) -> Own:
  """Returns a user's module, if saved variables fit it on images of that shape."""
  network = holding(module, variables)
  fresh = jax.eval_shape(network.init, jax.random.key(0), np.zeros((1, *shape), "f4"))
  if jax.tree.map(np.shape, fresh) != jax.tree.map(np.shape, variables):
    raise messages.InputError("The encoder's layers do not match the saved variables.")
  return network.encoder
