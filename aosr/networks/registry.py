"""Every encoder by name: how to get one for a fit, and back from a saved model."""

from typing import Any

from aosr import messages
from aosr.detector.encoding import Encoder
from aosr.networks import architectures, dinov2, functions, joined, sentences, trained

# Each is a `Encoder` that also has `takes` (the kind of input), `load(folder)`
# and `restore(state)`. Its name here is the `kind` in its state.
PRETRAINED: dict[str, Any] = {
  "dinov2-small": dinov2.PretrainedEncoder,
  "minilm": sentences.MiniLM,
  "minilm-multilingual": sentences.MultilingualMiniLM,
}


def names() -> tuple[str, ...]:
  """Returns the names that `encoder=` takes."""
  return (*architectures.NETWORKS, *PRETRAINED)


def is_trained(encoder: Any) -> bool:
  """Says whether `encoder` is trained on the user's data, rather than frozen."""
  from aosr.networks import modules  # It needs Flax, which the predictor lacks.

  if isinstance(encoder, str):
    return encoder in architectures.NETWORKS
  return modules.is_module(encoder)


def is_pretrained(encoder: Any) -> bool:
  """Says whether `encoder` names published weights."""
  return isinstance(encoder, str) and encoder in PRETRAINED


def takes(encoder: Any) -> str:
  """Returns the kind of input that `encoder` is for."""
  return PRETRAINED[encoder].takes if is_pretrained(encoder) else "images"


def _for_rows(encoder: Any) -> Encoder:
  return joined.TextAndColumns(encoder) if encoder.takes == "text" else encoder


def frozen(encoder: Any, folder: Any) -> Encoder:
  """Returns a pretrained encoder by name, or else wraps a user's function."""
  if is_pretrained(encoder):
    return _for_rows(PRETRAINED[encoder].load(folder))
  return functions.FunctionEncoder(encoder)


def restore(
  state: dict[str, Any] | None, own: Any, shape: tuple[int, ...]
) -> Encoder | None:
  """Rebuilds a saved encoder, given the user's `own` if the model had one."""
  name = (state or {}).get("network", "")
  if name.startswith(messages.CUSTOM) and own is None:
    raise messages.InputError(
      f"This model was fitted with your own encoder ({name.split(':')[1]}), whose code "
      "is not in the file. Open it with aosr.load(path, encoder=module)."
    )
  if own is not None and not name.startswith(messages.CUSTOM):
    raise messages.InputError(
      "This model needs no encoder of yours; leave the argument out."
    )
  if state is None:
    return None
  if state["kind"] == "function":
    return functions.FunctionEncoder(own)
  if state["kind"] == "trained":
    return trained.restore(state, own, shape)
  return _for_rows(PRETRAINED[state["kind"]].restore(state))


def restore_without_jax(state: dict[str, Any] | None, shape: tuple[int, ...]) -> Any:
  """Rebuilds a saved encoder for NumPy or ONNX; None if it is the user's own code."""
  if state is None:
    return None
  if state["kind"] in PRETRAINED:
    return PRETRAINED[state["kind"]].restore(state)
  is_built_in = state.get("network") in architectures.NETWORKS
  return trained.named(state) if is_built_in else None
