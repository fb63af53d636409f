"""Model files. Each dataclass of a `Fitted` is saved as its fields, by name."""

import dataclasses
import types
import typing
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from aosr import archive, atomic, messages
from aosr.detector.encoding import Encoder
from aosr.detector.terms import Term
from aosr.fitted import Fitted
from aosr.networks import registry
from aosr.storage import version1, version2

Content = dict[str, Any]


def _content(value: Any) -> Any:
  """Returns JSON values and arrays. Of a function only the name is left."""
  if hasattr(value, "predict_proba"):
    return messages.described(value)
  if hasattr(value, "encode") and hasattr(value, "state"):
    return value.state()
  if dataclasses.is_dataclass(value):
    value = {f.name: getattr(value, f.name) for f in dataclasses.fields(value)}
  if isinstance(value, dict):
    return {key: _content(item) for key, item in value.items()}
  if isinstance(value, list | tuple):
    return [_content(item) for item in value]
  return messages.described(value) if callable(value) else value


def _built(kind: Any, content: Any, makers: dict[Any, Callable[[Any], Any]]) -> Any:
  """Inverts `_content`. The code's annotations, never the file, say what is built."""
  origin, inner = typing.get_origin(kind), typing.get_args(kind)
  if kind in makers:
    return makers[kind](content)
  if origin in (types.UnionType, typing.Union):
    is_plain = len(inner) > 2 or (content is None and inner[0] not in makers)
    return content if is_plain else _built(inner[0], content, makers)
  if origin is dict:
    return {key: _built(inner[1], item, makers) for key, item in content.items()}
  if origin in (list, Sequence, tuple):
    items = [_built(inner[0], item, makers) for item in content]
    return tuple(items) if origin is tuple else items
  if isinstance(kind, type) and dataclasses.is_dataclass(kind):
    hints = typing.get_type_hints(kind)
    return kind(**{key: _built(hints[key], content[key], makers) for key in content})
  return content


def save(path: atomic.Path, fitted: Fitted) -> None:
  """Writes the newest version, atomically."""
  params = {name: messages.described(value) for name, value in fitted.params.items()}
  if not isinstance(params["random_state"], int):
    params["random_state"] = fitted.reports["settings"]["seed"]
  classes = {"values": fitted.classes.tolist(), "dtype": fitted.classes.dtype.str}
  content = _content(dataclasses.replace(fitted, params=params))
  archive.write(path, "model", content | {"classes": classes})


def _term(content: Content, unused: list[Callable[..., Any]]) -> Term:
  """Gives a user's term its function. Those of one name are taken in their order."""
  name, own = content["name"], None
  if name.startswith(messages.CUSTOM):
    names = [messages.described(function) for function in unused]
    if name not in names:
      raise messages.InputError(
        f"This model's score has your own term ({name.split(':')[1]}), whose code is "
        "not in the file. Open it with aosr.load(path, scoring=function)."
      )
    own = unused.pop(names.index(name))
  center, scale = float(content["center"]), float(content["scale"])
  return dataclasses.replace(Term(**content), center=center, scale=scale, own=own)


def load(
  path: atomic.Path,
  restore_encoder: Callable[[Any, tuple[int, ...]], Any] = lambda *_: None,
  own_terms: Sequence[Callable[..., Any]] = (),
) -> Fitted:
  """Opens any version.

  Args:
    path: The file.
    restore_encoder: Maps the encoder's state and one input's shape to the encoder. By
      default there is none.
    own_terms: The user's functions.
  """
  version, content = archive.read(path, "model")
  unused = list(own_terms)
  makers: dict[Any, Callable[[Any], Any]] = {
    Encoder: lambda state: restore_encoder(state, tuple(content["schema"]["shape"])),
    Term: lambda term: _term(term, unused),
  }
  try:
    for upgrade in (version1.upgrade, version2.upgrade)[version - 1 :]:
      content = upgrade(content)
    classes = np.array(content["classes"]["values"], content["classes"]["dtype"])
    return _built(Fitted, content | {"classes": classes}, makers)
  except (KeyError, TypeError) as error:
    raise messages.InputError(
      f"{path} is not a whole aosr model ({error!r})."
    ) from error


def with_classifier(fitted: Fitted, classifier: Any) -> Fitted:
  """Gives a loaded model the user's classifier, whose code is not in the file."""
  guarded = fitted.guarded
  name = guarded.classifier if guarded else None
  if name is not None and classifier is None:
    raise messages.InputError(
      f"This model guards your own classifier ({name.split(':')[1]}), which is not in "
      "the file. Open it in Python, and pass the trained one as classifier."
    )
  if name is None and classifier is not None:
    raise messages.InputError("This model needs no classifier; leave the argument out.")
  guarded = guarded and dataclasses.replace(guarded, classifier=classifier)
  params = fitted.params | {"classifier": classifier}
  return dataclasses.replace(fitted, params=params, guarded=guarded)


def load_without_jax(path: atomic.Path) -> Fitted:
  """Opens a model for NumPy or ONNX. A user's frozen function is left out of it."""
  fitted = load(path, registry.restore_without_jax)
  if fitted.has_trained_encoder and fitted.model.classifier.encoder is None:
    name = fitted.reports["settings"]["encoder"].removeprefix(messages.CUSTOM)
    raise messages.InputError(
      f"{path} holds your own network ({name}), which only JAX runs. Serve it with "
      "aosr.load(path, encoder=module), or fit with a built-in encoder."
    )
  return fitted


def load_without_encoder(path: atomic.Path) -> Fitted:
  """Opens a model that takes features: its own, or a frozen encoder's embeddings."""
  fitted = load(path)
  if fitted.has_trained_encoder:
    raise messages.InputError(
      f"{path} holds an encoder that was trained on your data, so it takes no "
      "embeddings."
    )
  return fitted
