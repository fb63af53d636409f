"""Format version 1, key by key, and its translation into version 2."""

from typing import Any

import numpy as np

from aosr.detector import calibration

Content = dict[str, Any]
_UNCHANGED = (
  *("params", "settings", "metadata", "classes", "class_counts", "unknown_label"),
  *("pool_weights", "pool_unknown_share"),
)


def upgrade(old: Content) -> Content:
  """Returns a model's content as version 2 would hold it."""
  references = old["scorer"]["references"]
  return {key: old[key] for key in _UNCHANGED} | {
    "schema": _schema(old["schema"]),
    "encoder": _encoder(old["encoder"]),
    "scaling": old["scaling"] | {"gaps": None, "whitening": None},
    "coding": None,
    "coded": None,
    "hidden": None,
    "means_weight": 1.0,
    "head": _head(old["scorer"]["variables"]),
    "references": references and references | {"resolution": 0.0},
    "terms": _terms(old["scorer"]["fusion"], old["scorer"]["unknowns"]),
    "calibration": _calibration(old["calibration"]),
    "examples": None,
    "copies": 0,
  }


def _calibration(old: Content) -> Content:
  """Raises only the scores that tie, so that all other decisions stay as they were."""

  def raised(scores: np.ndarray) -> np.ndarray:
    tied = np.isin(scores, scores[1:][np.diff(scores) == 0])
    return np.sort(scores + np.float32(calibration.TIE_MARGIN) * tied)

  return {
    "overall": raised(old["overall"]),
    "by_class": [raised(scores) for scores in old["by_class"]],
    "accuracy": old["accuracy"],
    "groups": None,
  }


def _schema(old: Content) -> Content:
  if old["columns"] is not None:
    kind = "table"
  else:
    kind = "images" if len(old["shape"]) == 3 else "features"
  return old | {"kind": kind, "text": None, "keeps_gaps": False}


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
  plain: Content = {"weight": 1.0, "trust": None, "state": {}}
  if fusion is None:
    return [plain | {"name": "head", "center": 0.0, "scale": 1.0}]
  margin = "logit_margin" if fusion["logit_margin"] else "margin"
  terms = [
    plain | {"name": "head", "trust": 4.0},
    plain | {"name": "distance"},
    plain | {"name": margin, "trust": 4.0 if fusion["logit_margin"] else None},
  ]
  if unknowns is not None:
    terms.append(plain | {"name": "pool", "weight": 2.0, "state": unknowns})
  standard = zip(terms, fusion["center"], fusion["scale"], strict=True)
  return [term | {"center": center, "scale": scale} for term, center, scale in standard]
