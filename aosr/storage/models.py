"""Model files. `docs/format.md` describes their content."""

import dataclasses
import types
import typing
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from aosr import archive, atomic, messages
from aosr.detector import (
  calibration,
  coding,
  confidence,
  missing,
  references,
  scaling,
  scoring,
  whitening,
)
from aosr.detector.terms import Term
from aosr.fitted import Examples, Fitted
from aosr.inputs import duplicates, forms, guard, sparse, tables
from aosr.inputs.kind import KINDS, Column, Kind
from aosr.networks import filters, registry
from aosr.storage import migrations

Content = dict[str, Any]
# The keys under which each part's fields are saved, in the order of those fields.
_KEYS: dict[type, str] = {
  Fitted: "params input model calibration classes unknown_label examples reports "
  "guard holds_rows",
  Examples: "positions names ranges",
  scoring.Model: "scaling detector missing_values",
  scaling.Scaling: "center scale squash matrix unit_columns imputer whitening",
  missing.Imputer: "donors flagged",
  missing.Correction: "weights knots no_text rejects_empty",
  whitening.Whitening: "directions cut",
  scoring.Detector: "terms spaces coding kernel layers unknowns means_weight sharpness",
  scoring.Space: "projection references",
  scoring.Kernel: "coefficients auxiliary auxiliary_coefficients bandwidth",
  coding.Coding: "column low high mean gain",
  references.References: "blocks members means floor mean_share resolution",
  Term: "name weight slack center scale floor function",
  calibration.Calibration: "overall by_class accuracy effective_share new_row "
  "groups confidence rare_below time_order spacing out_of_fold",
  confidence.Confidence: "scores doubts",
  guard.Guard: "classifier prefix fingerprints form places decides probe",
  duplicates.Fingerprints: "prints rows twinned",
  forms.Form: "library names categories fallback",
  Column: "name fill categories",
  sparse.Selection: "kept mean spread never_empty filled",
  filters.Filters: "length dilations weights biases",
}


def _fields(part: type) -> dict[str, str]:
  """Maps a part's keys to its fields."""
  names = (field.name for field in dataclasses.fields(part))
  return dict(zip(_KEYS[part].split(), names, strict=True))


def _content(value: Any) -> Any:
  """Returns JSON values and arrays. Of code only the name is left."""
  if isinstance(value, Kind):
    return {"kind": value.name} | {
      key: value.encoder.state() if key == "encoder" else _content(getattr(value, key))
      for key in value.saved
    }
  if type(value) in _KEYS:
    value = {key: getattr(value, name) for key, name in _fields(type(value)).items()}
  if isinstance(value, dict):
    return {key: _content(item) for key, item in value.items()}
  if isinstance(value, list | tuple):
    return [_content(item) for item in value]
  is_code = callable(value) or hasattr(value, "predict_proba")
  return messages.described(value) if is_code else value


def _built(part: Any, content: Any, makers: dict[Any, Callable[[Any], Any]]) -> Any:
  """Inverts `_content`. The code's annotations, never the file, say what is built."""
  origin, inner = typing.get_origin(part), typing.get_args(part)
  if content is None:
    return None
  if part in makers:
    return makers[part](content)
  if origin is tuple:
    return tuple(content)
  if origin in (types.UnionType, typing.Union):
    return _built(inner[0], content, makers)
  if origin is dict:
    return {key: _built(inner[1], item, makers) for key, item in content.items()}
  if origin in (list, Sequence):
    return [_built(inner[0], item, makers) for item in content]
  if part not in _KEYS:
    return content
  hints, fields = typing.get_type_hints(part), _fields(part)
  return part(
    **{fields[k]: _built(hints[fields[k]], v, makers) for k, v in content.items()}
  )


def save(path: atomic.Path, fitted: Fitted) -> None:
  """Writes the newest version, atomically."""
  params = {name: messages.described(value) for name, value in fitted.params.items()}
  if not isinstance(params["random_state"], int):
    params["random_state"] = fitted.reports["settings"]["seed"]
  classes = {"values": fitted.classes.tolist(), "dtype": fitted.classes.dtype.str}
  content = _content(fitted.replace(params=params))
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
  return Term(
    name, content["weight"], content["slack"], center, scale, content["floor"], own
  )


def _kind(state: Content, restore_encoder: Any = None) -> Kind:
  if state["kind"] not in KINDS:
    raise messages.InputError(
      f"This model takes inputs of the kind {state['kind']!r}. Import the module that "
      "defines it first."
    )
  kind = KINDS[state["kind"]]
  hints = typing.get_type_hints(kind)
  fields = {
    key: _built(hints[key], state[key], {tables.Table: _kind}) for key in kind.saved
  }
  if "encoder" in fields:
    fields["encoder"] = restore_encoder(fields["encoder"], fields["shape"])
  return kind(**fields).completed()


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
    Kind: lambda state: _kind(state, restore_encoder),
    Term: lambda term: _term(term, unused),
  }
  try:
    for upgrade in migrations.UPGRADES[version - 1 :]:
      content = upgrade(content)
    classes = np.array(content["classes"]["values"], content["classes"]["dtype"])
    return _built(Fitted, content | {"classes": classes}, makers)
  except (KeyError, TypeError) as error:
    raise messages.InputError(
      f"{path} is not a whole aosr model ({error!r})."
    ) from error


def with_classifier(
  fitted: Fitted, classifier: Any, prefix: str | None = None
) -> Fitted:
  """Gives a loaded model the user's classifier, or the `prefix` of its columns."""
  own = fitted.guard
  if own is None or (own.classifier is None and classifier is not None):
    if classifier is not None or prefix is not None:
      raise messages.InputError(
        "This model needs no classifier; leave the argument out."
      )
    return fitted
  if prefix := prefix or own.prefix:
    own = own.replace(classifier=None, prefix=prefix)
  elif classifier is None:
    raise messages.InputError(
      f"This model guards your own classifier ({own.classifier.split(':')[1]}), which "
      "is not in the file. In Python, pass the trained one as classifier. Or add its "
      f"probabilities as columns, and name them in {messages.option('probabilities')}."
    )
  else:
    own = own.given(classifier, fitted.kind, fitted.classes)
  params = fitted.params | {"classifier": own.classifier, "probabilities": own.prefix}
  return fitted.replace(params=params, guard=own)


def load_without_jax(path: atomic.Path) -> Fitted:
  """Opens a model for NumPy or ONNX. A user's frozen function is left out of it."""
  fitted = load(path, registry.restore_without_jax)
  if fitted.has_trained_encoder and fitted.kind.encoder is None:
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
