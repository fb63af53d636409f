"""Format version 1, key by key, and its translation into version 2."""

from typing import Any

Content = dict[str, Any]
_UNCHANGED = (
  *("params", "settings", "metadata", "classes", "class_counts", "unknown_label"),
  *("pool_weights", "pool_unknown_share", "scaling", "calibration"),
)


def upgrade(old: Content) -> Content:
  """Returns a model's content as version 2 would hold it."""
  return {key: old[key] for key in _UNCHANGED} | {
    "schema": _schema(old["schema"]),
    "encoder": _encoder(old["encoder"]),
    "head": _head(old["scorer"]["variables"]),
    "references": old["scorer"]["references"],
    "terms": _terms(old["scorer"]["fusion"], old["scorer"]["unknowns"]),
  }


def _schema(old: Content) -> Content:
  if old["columns"] is not None:
    return old | {"kind": "table"}
  return old | {"kind": "images" if len(old["shape"]) == 3 else "features"}


def _encoder(old: Content | None) -> Content | None:
  if old is not None and old["kind"] == "dinov2":
    return {"kind": "dinov2-small", "config": old["config"], "params": old["params"]}
  return old


def _head(variables: Content | None) -> list[Content] | None:
  if variables is None:
    return None
  layers = variables["params"]
  return [layers[f"Dense_{depth}"] for depth in range(len(layers))]


def _terms(fusion: Content | None, unknowns: Content | None) -> list[Content]:
  """Version 1 knew its terms by position: head, distance, margin and pool."""
  plain = {"weight": 1.0, "bounded": False, "state": {}}
  if fusion is None:
    return [plain | {"name": "head", "center": 0.0, "scale": 1.0}]
  margin = "logit_margin" if fusion["logit_margin"] else "margin"
  terms = [
    plain | {"name": "head", "bounded": True},
    plain | {"name": "distance"},
    plain | {"name": margin, "bounded": fusion["logit_margin"]},
  ]
  if unknowns is not None:
    terms.append(plain | {"name": "pool", "weight": 2.0, "state": unknowns})
  standard = zip(terms, fusion["center"], fusion["scale"], strict=True)
  return [term | {"center": center, "scale": scale} for term, center, scale in standard]
