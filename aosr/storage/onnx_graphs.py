"""A model as one ONNX graph, made by running its own arithmetic on `ndonnx` arrays."""

import json
import re
import unicodedata
from typing import Any

import ndonnx as ndx
import onnx
from spox.opset.ai.onnx import v21 as operators

from aosr.detector.encoding import Encoding
from aosr.model.fitted import Fitted
from aosr.notices import messages
from aosr.tables.schema import Column


def _pattern(category: str) -> str:
  """Returns an RE2 pattern for a category in any case, and with spaces around it."""
  forms = {category, unicodedata.normalize("NFD", category)}
  forms |= {form.replace("ss", "ß") for form in forms}  # Case folding spells it out.
  choices = [re.sub(r"[!-/:-@[-^`{-~]", r"\\\g<0>", form) for form in sorted(forms)]
  whole = r"(\.0+)?" if re.fullmatch(r"-?\d+", category) else ""
  return rf"(?i)[\s\pZ]*({'|'.join(choices)}){whole}[\s\pZ]*"


def _places(column: Column, cells: ndx.Array) -> ndx.Array:
  """Returns each cell's place among the categories."""

  def matches(text: str) -> ndx.Array:
    found = operators.regex_full_match(cells.unwrap_spox(), pattern=_pattern(text))
    return ndx.asarray(found)

  places = ndx.where(matches(""), ndx.asarray(Column.GAP), Column.UNSEEN)
  for place, category in enumerate(column.categories or ()):
    places = ndx.where(matches(category), place, places)
  return places


def _inputs(fitted: Fitted) -> tuple[dict[str, ndx.Array], ndx.Array]:
  """Returns the graph's inputs by name, and the features that they make."""
  width = fitted.model.scaling.width
  if not (table := fitted.schema.as_table(width)):
    x = ndx.argument(shape=("n", width), dtype=ndx.float32)
    # A graph cannot refuse a NaN, and a NaN score would be accepted.
    return {"x": x}, ndx.where(ndx.isnan(x), ndx.inf, x)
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


def build(fitted: Fitted) -> onnx.ModelProto:
  """Returns the graph from a model's columns or embeddings to its decisions."""
  inputs, features = _inputs(fitted)
  _, outputs = fitted.model(Encoding(features))
  decisions = fitted.calibration.decide(outputs, fitted.rule)._asdict()
  if clashes := inputs.keys() & decisions.keys():
    raise messages.InputError(
      f"The column {messages.listed(clashes)} has the name of an output. Rename it, "
      "and fit again."
    )
  graph = ndx.build(inputs, decisions)
  metadata = {
    "classes": fitted.classes.tolist(),
    "unknown_label": fitted.unknown_label,
    "known_rejection": fitted.rule.rate,
  }
  onnx.helper.set_model_props(graph, {k: json.dumps(v) for k, v in metadata.items()})
  return graph
