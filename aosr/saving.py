"""A fitted estimator as JSON and arrays, and back. `docs/format.md` lists the keys."""

import dataclasses
from typing import Any

import jax
import numpy as np

from aosr import encoding, holdout, model, recipes, scaling
from aosr.core import scores
from aosr.encoders import dinov2
from aosr.inputs import columns, schemas
from aosr.learning import networks

_SCORER_PARTS = {
  "references": scores.References,
  "fusion": scores.Fusion,
  "unknowns": scores.References,
}


def _fields(value: Any) -> dict[str, Any] | None:
  if value is None:
    return None
  return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def _build(kind: Any, fields: dict[str, Any] | None, *tuples: str) -> Any:
  """Inverts `_fields`; JSON has turned the named tuples into lists."""
  if fields is None:
    return None
  return kind(**fields | {k: tuple(fields[k]) for k in tuples if fields[k] is not None})


def _encoder_state(encoder: encoding.Encoder | None) -> dict[str, Any] | None:
  if isinstance(encoder, encoding.TrainedEncoder):
    network = recipes.describe(encoder.network.encoder)
    return {"kind": "trained", **(_fields(encoder) or {}), "network": network}
  if isinstance(encoder, dinov2.PretrainedEncoder):
    return {
      "kind": "dinov2",
      "config": _fields(encoder.config),
      "params": encoder.params,
    }
  if encoder is None:
    return None
  return {"kind": "function", "network": recipes.describe(encoder.function)}


def _encoder(
  state: dict[str, Any] | None, given: Any, outputs: int, shape: tuple[int, ...]
) -> encoding.Encoder | None:
  name = (state or {}).get("network", "")
  if name.startswith("custom:") and given is None:
    raise ValueError(
      f"This model was fitted with your own encoder ({name.removeprefix('custom:')}), "
      "whose code is not in the file. Open it with aosr.load(path, encoder=module)."
    )
  if given is not None and not name.startswith("custom:"):
    raise ValueError("This model needs no encoder of yours; leave the argument out.")
  if state is None:
    return None
  state = dict(state)
  kind = state.pop("kind")
  if kind == "function":
    return encoding.FunctionEncoder(given)
  if kind == "dinov2":
    config = _build(dinov2.Config, state["config"], "crop", "mean", "deviation")
    return dinov2.PretrainedEncoder(config, state["params"])
  network = networks.ImageClassifier(name if given is None else given, outputs)
  if given is not None:
    fresh = jax.eval_shape(network.init, jax.random.key(0), np.zeros((1, *shape), "f4"))
    if jax.tree.map(np.shape, fresh) != jax.tree.map(np.shape, state["variables"]):
      raise ValueError("The encoder's layers do not match the saved variables.")
  state["network"] = network
  return encoding.TrainedEncoder(**state)


def state_of(
  schema: schemas.Schema, fitted: model.Model, calibration: holdout.Calibration
) -> dict[str, Any]:
  """Returns the three parts of a fitted estimator as plain containers."""
  scorer = fitted.scorer
  return {
    "schema": dataclasses.asdict(schema),
    "encoder": _encoder_state(fitted.encoder),
    "scaling": _fields(fitted.scaling),
    "scorer": (_fields(scorer) or {})
    | {name: _fields(getattr(scorer, name)) for name in _SCORER_PARTS},
    "calibration": _fields(calibration),
  }


def parts_of(
  state: dict[str, Any], encoder: Any
) -> tuple[schemas.Schema, model.Model, holdout.Calibration]:
  """Inverts `state_of`. `encoder` is the user's own, if the model had one."""
  fitted_columns = state["schema"]["columns"]
  fitted_columns = fitted_columns and [columns.Column(**c) for c in fitted_columns]
  schema = _build(
    schemas.Schema, state["schema"] | {"columns": fitted_columns}, "shape"
  )
  nested = {k: _build(kind, state["scorer"][k]) for k, kind in _SCORER_PARTS.items()}
  scorer = _build(model.Scorer, state["scorer"] | nested, "widths")
  fitted = model.Model(
    _encoder(state["encoder"], encoder, scorer.outputs, schema.shape),
    scaling.Scaling(**state["scaling"]),
    scorer,
  )
  return schema, fitted, holdout.Calibration(**state["calibration"])
