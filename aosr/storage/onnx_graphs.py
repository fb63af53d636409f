"""A model as one ONNX graph, made by running its own arithmetic on `ndonnx` arrays."""

import dataclasses
import json
from typing import Any

import ndonnx as ndx
import numpy as np
import onnx
from spox import _future as tracing
from spox.opset.ai.onnx import v21 as operators

from aosr import messages
from aosr.detector.encoding import Encoding
from aosr.fitted import Fitted
from aosr.inputs import own
from aosr.inputs.schema import Column, Schema
from aosr.storage import onnx_encoders, patterns

MAX_BYTES = 2 * 10**9  # A little under what one ONNX file can hold.
_GROWTH = 1.25  # The graph holds some arrays in float64.
_ROUNDING = 1e-3  # Of a column's spread.
_FAR = 100  # Spreads from the centre, within which float32 must do.


def _places(column: Column, cells: ndx.Array) -> ndx.Array:
  """Returns each cell's place among the categories."""
  places = ndx.asarray(Column.UNSEEN)
  for pattern, place in patterns.of(column.categories or ()):
    found = operators.regex_full_match(cells.unwrap_spox(), pattern=pattern)
    places = ndx.where(ndx.asarray(found), place, places)
  return places


def _input_type(center: np.ndarray, scale: np.ndarray) -> Any:
  """Returns float32, unless its rounding would show beside some column's spread."""
  with np.errstate(over="ignore", invalid="ignore"):
    step = np.spacing(np.float32(np.abs(center) + _FAR * scale))
  spread = np.where(scale > 0, scale, np.abs(center) + (center == 0))
  is_fine = step <= _ROUNDING * spread
  return ndx.float32 if is_fine.all() else ndx.float64


def _columns(table: Schema) -> tuple[dict[str, ndx.Array], ndx.Array]:
  """Returns an input for each column, and the features that they make."""
  inputs, parts = {}, []
  for column in table.columns or ():
    shape: Any = ("n", column.width) if column.width else ("n",)
    dtype = ndx.float64 if column.categories is None else ndx.utf8
    cells = inputs[column.name] = ndx.argument(shape=shape, dtype=dtype)
    if column.categories is None:
      parts.append(cells if column.width else cells[:, None])
    else:
      parts.append(column.one_hot(_places(column, cells)))
  return inputs, table.joined(parts)


def _refuse_clashes(names: set[str]) -> None:
  if names:
    raise messages.InputError(
      f"The column {messages.listed(names)} has a name that the graph needs. Rename "
      "it, and fit again."
    )


def _inputs(fitted: Fitted) -> onnx_encoders.Start:
  """Returns the graph's inputs by name, and the features that they make."""
  schema, scaling = fitted.schema, fitted.model.scaling
  if (encoder := fitted.model.classifier.encoder) is not None:
    inputs, encoded = onnx_encoders.start(encoder, schema)
    if not schema.columns:
      return inputs, encoded
    others, features = _columns(schema)
    _refuse_clashes(others.keys() & inputs.keys())
    embeddings = ndx.astype(encoded.features, ndx.float64)
    return others | inputs, Encoding(ndx.concat([features, embeddings], axis=1))
  if table := schema.as_table(scaling.width):
    inputs, features = _columns(table)
    return inputs, Encoding(features)
  dtype = _input_type(scaling.center, scaling.scale)
  x = ndx.argument(shape=("n", scaling.width), dtype=dtype)
  # A graph cannot refuse a NaN, and a NaN score would be accepted.
  return {"x": x}, Encoding(ndx.where(ndx.isnan(x), ndx.inf, x))


def _size(part: Any) -> int:
  """Returns the bytes in all the arrays of a model's part."""
  if dataclasses.is_dataclass(part):
    return sum(_size(getattr(part, field.name)) for field in dataclasses.fields(part))
  if isinstance(part, list | tuple | dict):
    return sum(map(_size, part.values() if isinstance(part, dict) else part))
  return getattr(part, "nbytes", 0)


# By default each constant would start a session of ONNX Runtime: three times slower.
@tracing.value_prop_backend(tracing.ValuePropBackend.REFERENCE)
def build(fitted: Fitted) -> onnx.ModelProto:
  """Returns the graph to a model's decisions, through its encoder if it has one."""
  if fitted.schema.digest is not None:
    raise messages.InputError(
      "A model of a sparse matrix or AnnData cannot be exported to ONNX. Serve it with "
      "aosr.load_predictor."
    )
  if (size := _GROWTH * _size(fitted.model)) > MAX_BYTES:
    raise messages.InputError(
      f"The graph needs {size / 1e9:.1f} GB, and an ONNX file holds at most 2. Fit "
      "with fewer columns or max_references, or serve with aosr.load_predictor."
    )
  inputs, encoded = _inputs(fitted)
  _, outputs = fitted.model(encoded)
  if fitted.guarded is not None:
    shape = "n", len(fitted.classes)
    inputs["probabilities"] = ndx.argument(shape=shape, dtype=ndx.float64)
    outputs = own.overrule(outputs, inputs["probabilities"])
  decisions = fitted.calibration.decide(outputs, fitted.rule)._asdict()
  _refuse_clashes(inputs.keys() & decisions.keys())
  graph = ndx.build(inputs, decisions)
  metadata = {
    "classes": fitted.classes.tolist(),
    "unknown_label": fitted.unknown_label,
    "known_rejection": fitted.rule.rate,
  }
  onnx.helper.set_model_props(graph, {k: json.dumps(v) for k, v in metadata.items()})
  return graph
