"""Format version 2, key by key. `docs/format.md` says what each key holds."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from aosr.model import calibration, distances, scaling, scoring, terms
from aosr.model.fitted import Examples, Fitted
from aosr.notices import messages
from aosr.tables.schema import Column, Schema

Content = dict[str, Any]
# The keys of each flat record, in the order of its class's fields. So a field may be
# renamed or its class moved, and the file stays the same.
_KEYS: dict[type, tuple[str, ...]] = {
  Schema: (
    "kind",
    "shape",
    "names",
    "columns",
    "any_size",
    "unit_pixels",
    "text",
    "keeps_gaps",
  ),
  Column: ("name", "fill", "categories"),
  scaling.Scaling: (
    "center",
    "scale",
    "squash",
    "matrix",
    "unit_columns",
    "gaps",
    "whitening",
  ),
  scaling.Gaps: ("donors", "flagged"),
  scaling.Whitening: ("directions", "cut"),
  scoring.Coding: ("column", "low", "high", "mean", "gain"),
  scoring.Space: ("projection", "references"),
  distances.References: ("rows", "means", "floor", "pull", "resolution"),
  calibration.Calibration: ("overall", "by_class", "accuracy", "groups"),
}


REPORTS = (
  "settings",
  "metadata",
  "class_counts",
  "pool_weights",
  "pool_unknown_share",
  "copies",
)


def _keyed(record: Any) -> Any:
  if type(record) not in _KEYS:
    return record
  values = (getattr(record, field.name) for field in dataclasses.fields(record))
  return dict(zip(_KEYS[type(record)], map(_keyed, values), strict=True))


def _built(kind: type, content: Content | None) -> Any:
  return content and kind(*(content[key] for key in _KEYS[kind]))


def _scaling(content: Content) -> scaling.Scaling:
  gaps = _built(scaling.Gaps, content["gaps"])
  whitening = _built(scaling.Whitening, content["whitening"])
  return _built(scaling.Scaling, content | {"gaps": gaps, "whitening": whitening})


def _space(content: Content | None) -> scoring.Space | None:
  if content is None:
    return None
  references = _built(distances.References, content["references"])
  return scoring.Space(content["projection"], references)


def _term_content(term: terms.Term) -> Content:
  return {
    "name": term.name,
    "weight": term.weight,
    "trust": term.trust,
    "state": term.state,
    "center": float(term.center),
    "scale": float(term.scale),
  }


def _term(content: Content, own: Mapping[str, Callable[..., Any]]) -> terms.Term:
  name = content["name"]
  if name.startswith(messages.CUSTOM) and name not in own:
    raise messages.InputError(
      f"This model's score has your own term ({name.split(':')[1]}), whose code is not "
      "in the file. Open it with aosr.load(path, scoring=function)."
    )
  built_in = terms.TERMS | {terms.POOL.name: terms.POOL}
  return terms.Term(
    name,
    terms.Own(own[name]) if name in own else built_in[name].function,
    weight=content["weight"],
    trust=content["trust"],
    state=content["state"],
    center=float(content["center"]),
    scale=float(content["scale"]),
  )


def _examples_content(examples: Examples) -> Content:
  names = examples.names and list(examples.names.items())
  return {"positions": examples.positions, "names": names}


def _examples(content: Content) -> Examples:
  return Examples(content["positions"], content["names"] and dict(content["names"]))


def _params(saved: Fitted) -> Content:
  params = {name: messages.described(value) for name, value in saved.params.items()}
  if not isinstance(params["random_state"], int):
    params["random_state"] = saved.reports["settings"]["seed"]
  return params


def write(saved: Fitted) -> Content:
  """Returns the file's content."""
  schema, model, head = saved.schema, saved.model, saved.model.scorer.head
  fitted_columns = schema.columns and [_keyed(column) for column in schema.columns]
  return {
    "params": _params(saved),
    "classes": {"values": saved.classes.tolist(), "dtype": saved.classes.dtype.str},
    "unknown_label": saved.unknown_label,
    "schema": _keyed(schema) | {"columns": fitted_columns},
    "encoder": model.encoder and model.encoder.state(),
    "scaling": _keyed(model.scaling),
    "head": head and [{"kernel": kernel, "bias": bias} for kernel, bias in head.layers],
    "references": _keyed(model.scorer.references),
    "coding": _keyed(model.scorer.coding),
    "coded": _keyed(model.scorer.coded),
    "hidden": _keyed(model.scorer.hidden),
    "means_weight": float(model.scorer.means_weight),
    "terms": [_term_content(term) for term in model.scorer.terms],
    "calibration": _keyed(saved.calibration),
    "examples": saved.examples and _examples_content(saved.examples),
  } | {key: saved.reports[key] for key in REPORTS}


def read(
  content: Content,
  restore_encoder: Callable[[Content | None, tuple[int, ...]], scoring.Encoder | None],
  own_terms: Mapping[str, Callable[..., Any]],
) -> Fitted:
  """Inverts `write`.

  Args:
    content: The file's.
    restore_encoder: Maps the encoder's state and one input's shape to the encoder.
    own_terms: The user's functions, by their saved names.
  """
  form, layers = content["schema"], content["head"]
  fitted_columns = form["columns"] and [_built(Column, c) for c in form["columns"]]
  schema = _built(
    Schema, form | {"shape": tuple(form["shape"]), "columns": fitted_columns}
  )
  scorer = scoring.Scorer(
    layers and scoring.Head([(layer["kernel"], layer["bias"]) for layer in layers]),
    _built(distances.References, content["references"]),
    tuple(_term(term, own_terms) for term in content["terms"]),
    _built(scoring.Coding, content["coding"]),
    _space(content["coded"]),
    _space(content["hidden"]),
    float(content["means_weight"]),
  )
  encoder = restore_encoder(content["encoder"], schema.shape)
  return Fitted(
    content["params"],
    schema,
    scoring.Model(encoder, _scaling(content["scaling"]), scorer),
    _built(calibration.Calibration, content["calibration"]),
    np.array(content["classes"]["values"], content["classes"]["dtype"]),
    content["unknown_label"],
    content["examples"] and _examples(content["examples"]),
    {key: content[key] for key in REPORTS},
  )
