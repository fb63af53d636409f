"""A model as one ONNX graph, made by running its own arithmetic on `ndonnx` arrays."""

import dataclasses
import json
from collections.abc import Sequence
from typing import Any

import ndonnx as ndx
import numpy as np
import onnx
from spox import _future as tracing
from spox.opset.ai.onnx import v21 as operators

from aosr import messages
from aosr.detector import maps
from aosr.detector.encoding import Encoding
from aosr.detector.scaling import Scaling
from aosr.fitted import Fitted
from aosr.inputs import guard
from aosr.inputs.kind import Column, Kind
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


def _refuse_clashes(names: set[str]) -> None:
  if names:
    raise messages.InputError(
      f"The column {messages.listed(names)} has a name that the graph needs. Rename "
      "it, and fit again."
    )


class Inputs:
  """The graph's inputs by name. A `Kind` declares those that it needs."""

  def __init__(self, scaling: Scaling) -> None:
    self.named: dict[str, ndx.Array] = {}
    self._scaling, self.width = scaling, scaling.width

  def array(self, name: str, shape: tuple, dtype: Any = ndx.float32) -> ndx.Array:
    """Returns a new input, with that shape for each row."""
    _refuse_clashes({name} & self.named.keys())
    self.named[name] = ndx.argument(shape=("n", *shape), dtype=dtype)
    return self.named[name]

  def numbers(self, shape: tuple, center: np.ndarray, scale: np.ndarray) -> ndx.Array:
    """Returns the input `x`, in a type that is fine enough for such values."""
    return self.array("x", shape, _input_type(center, scale))

  def features(self) -> ndx.Array:
    """Returns an input for the features themselves."""
    x = self.numbers((self.width,), self._scaling.center, self._scaling.scale)
    # A graph cannot refuse a NaN, and a NaN score would be accepted.
    return ndx.where(ndx.isnan(x), ndx.inf, x)

  def columns(self, columns: Sequence[Column]) -> ndx.Array:
    """Returns the features that an input for each column makes."""
    parts = []
    for column in columns:
      if column.categories is not None:
        parts.append(
          column.one_hot(_places(column, self.array(column.name, (), ndx.utf8)))
        )
      elif column.width:
        parts.append(self.array(column.name, (column.width,), ndx.float64))
      else:
        parts.append(self.array(column.name, (), ndx.float64)[:, None])
    return self.joined(*parts)

  def joined(self, *parts: ndx.Array) -> ndx.Array:
    """Returns some features side by side."""
    return ndx.concat([ndx.astype(part, ndx.float64) for part in parts], axis=1)

  def encoded(self, kind: Kind) -> Encoding:
    """Returns what the kind's encoder makes of the inputs that it takes."""
    inputs, encoded = onnx_encoders.start(kind.encoder, kind)
    _refuse_clashes(inputs.keys() & self.named.keys())
    self.named |= inputs
    return encoded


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
  if (size := _GROWTH * _size((fitted.model, fitted.kind.encoder))) > MAX_BYTES:
    raise messages.InputError(
      f"The graph needs {size / 1e9:.1f} GB, and an ONNX file holds at most 2. Fit "
      "with fewer columns or max_references, or serve with aosr.load_predictor."
    )
  inputs = Inputs(fitted.model.scaling)
  scaled, outputs = fitted.model(fitted.kind.graph(inputs))
  if fitted.guard is not None:
    shares = inputs.array("probabilities", (len(fitted.classes),), ndx.float64)
    best = ndx.argmax(shares, axis=1)
    if fitted.guard.decides:
      best = inputs.array("predicted", (), ndx.int64)
    outputs = guard.overrule(outputs, guard.Opinion(shares, best))
  decisions = fitted.decide(outputs)._asdict()
  if scaled.patches is not None:
    term = maps.require(fitted.model.detector.terms, inputs.named["x"])
    sides = inputs.named["x"].dynamic_shape
    decisions["unknown_map"] = maps.draw(term, scaled.patches, sides[1], sides[2])
  _refuse_clashes(inputs.named.keys() & decisions.keys())
  graph = ndx.build(inputs.named, decisions)
  metadata = {
    "classes": fitted.classes.tolist(),
    "unknown_label": fitted.unknown_label,
    "known_rejection": fitted.rule.rate,
  }
  onnx.helper.set_model_props(graph, {k: json.dumps(v) for k, v in metadata.items()})
  return graph
