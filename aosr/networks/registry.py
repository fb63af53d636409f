"""Every encoder by name: how to get one for a fit, and back from a saved model."""

from collections.abc import Callable
from typing import Any

import numpy as np

from aosr import batching, messages
from aosr.detector.encoding import Encoding
from aosr.frozen import Frozen
from aosr.networks import convnets, dinov2, pixels, sentences, trained

# Each is a `encoders.Published`. Its name here is the `kind` in its state.
PRETRAINED: dict[str, Any] = {
  "dinov2-small": dinov2.PretrainedEncoder,
  "minilm": sentences.MiniLM,
  "minilm-multilingual": sentences.MultilingualMiniLM,
}
_FUNCTION_ROWS = 256


class FunctionEncoder(Frozen):
  """A user's frozen function, from a batch of float images to features."""

  function: Callable[[np.ndarray], Any]

  def encode(self, x: np.ndarray, description: str | None = None) -> Encoding:
    """Calls the function a batch at a time, and checks what it returns."""
    batches = (np.asarray(x[part]) for part in batching.slices(len(x), _FUNCTION_ROWS))
    features = np.concatenate([self.function(pixels.unit_range(b)) for b in batches])
    if features.ndim != 2 or len(features) != len(x) or not np.isfinite(features).all():
      raise messages.InputError(
        "encoder must return one row of finite features for each input."
      )
    return Encoding(features)

  def state(self) -> dict[str, Any]:
    """Returns the function's name; its code is not saved."""
    return {"kind": "function", "network": messages.described(self.function)}


def names() -> tuple[str, ...]:
  """Returns the names that `encoder=` takes."""
  return (*convnets.NETWORKS, *PRETRAINED)


def is_trained(encoder: Any) -> bool:
  """Says whether `encoder` is trained on the user's data, rather than frozen."""
  from aosr.networks import modules  # It needs Flax, which the predictor lacks.

  if isinstance(encoder, str):
    return encoder in convnets.NETWORKS
  return modules.is_module(encoder)


def is_pretrained(encoder: Any) -> bool:
  """Says whether `encoder` names published weights."""
  return isinstance(encoder, str) and encoder in PRETRAINED


def takes(encoder: Any) -> str:
  """Returns the kind of input that `encoder` is for."""
  return PRETRAINED[encoder].takes if is_pretrained(encoder) else "images"


def frozen(encoder: Any, folder: Any) -> Any:
  """Returns a pretrained encoder by name, or else wraps a user's function."""
  if is_pretrained(encoder):
    return PRETRAINED[encoder].load(folder)
  return FunctionEncoder(encoder)


def restore(state: dict[str, Any] | None, own: Any, shape: tuple[int, ...]) -> Any:
  """Rebuilds a saved encoder, given the user's `own` if the model had one."""
  if (saved := restore_without_jax(state)) or state is None:
    if own is not None:
      raise messages.InputError(
        "This model needs no encoder of yours; leave the argument out."
      )
    return saved
  if own is None:
    raise messages.InputError(
      f"This model was fitted with your own encoder ({state['network'].split(':')[1]}),"
      " whose code is not in the file. Open it with aosr.load(path, encoder=module)."
    )
  if state["kind"] == "function":
    return FunctionEncoder(own)
  from aosr.networks import modules

  return _trained(state | {"network": modules.matched(own, state["variables"], shape)})


def _trained(state: dict[str, Any]) -> trained.TrainedEncoder:
  return trained.TrainedEncoder(**{k: v for k, v in state.items() if k != "kind"})


def restore_without_jax(state: dict[str, Any] | None, *_: Any) -> Any:
  """Rebuilds one of aosr's encoders, for any runtime; None for the user's own code."""
  if state is None or state.get("network", "").startswith(messages.CUSTOM):
    return None
  kind = state["kind"]
  return _trained(state) if kind == "trained" else PRETRAINED[kind].restore(state)
