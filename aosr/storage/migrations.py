"""Each earlier format version of a model, translated key by key into the next."""

from typing import Any

import numpy as np

from aosr.detector import calibration

Content = dict[str, Any]
_UNCHANGED = (
  *("params", "settings", "metadata", "classes", "class_counts", "unknown_label"),
  *("pool_weights", "pool_unknown_share"),
)
_REPORTS = "settings metadata class_counts pool_weights pool_unknown_share copies"
_TERM_KEYS = "name", "weight", "trust", "center", "scale"
# Version 1 stored no levels, and read all deep pictures in one way.
_LEVELS_OF_1 = {"integer": [0, 65535], "float": [0, 255]}
_RENAMED_IN_4 = {
  "gaps": "imputer",
  "pull": "mean_share",
  "trust": "slack",
  "own": "function",
  "worth": "effective_share",
  "own_rows": "new_row",
}


def _from_version_1(old: Content) -> Content:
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
    "calibration": _tied_raised(old["calibration"]),
    "examples": None,
    "copies": 0,
  }


def _tied_raised(old: Content) -> Content:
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


def _from_version_2(old: Content) -> Content:
  """Returns a model's content as version 3 would hold it."""
  head = old["head"] and {"layers": old["head"], "coding": old["coding"]}
  classifier = {"encoder": old["encoder"], "scaling": old["scaling"], "head": head}
  return {key: old[key] for key in ("schema", "classes", "unknown_label")} | {
    "params": old["params"] | {"keep_rows": True},
    "model": {"classifier": classifier, "detector": _detector(old)},
    "calibration": _grouped(old["calibration"], old["params"]),
    "examples": old["examples"] and _examples(**old["examples"]),
    "reports": {key: old[key] for key in _REPORTS.split()} | {"related": None},
  }


def _references(old: Content) -> Content:
  """Each class had as many rows as the others, which makes one block."""
  kept = {key: old[key] for key in ("means", "floor", "pull")}
  blocks = {"blocks": old["rows"], "members": np.arange(len(old["rows"]))[:, None]}
  return kept | blocks | {"resolution": old.get("resolution", 0.0)}


def _detector(old: Content) -> Content:
  plain = old["references"] and {"projection": None, "references": old["references"]}
  spaces = {"features": plain, "codes": old["coded"], "hidden": old["hidden"]}
  pooled = [term["state"] for term in old["terms"] if term["name"] == "pool"]
  return {
    "terms": [{key: term[key] for key in _TERM_KEYS} for term in old["terms"]],
    "spaces": {
      field: space | {"references": _references(space["references"])}
      for field, space in spaces.items()
      if space
    },
    "unknowns": _references(pooled[0]) if pooled else None,
    "means_weight": old["means_weight"],
  }


def _grouped(old: Content, params: Content) -> Content:
  """A new row counted as a whole group, unless they were too few, or per class."""
  if not old["groups"]:
    return old
  rule = calibration.Rule.of(params["known_rejection"], params["calibration"])
  size = len(old["overall"]) / old["groups"]
  counts_whole = not rule.per_class and old["groups"] >= rule.rows_needed
  return old | {"worth": 1 / size, "own_rows": size if counts_whole else 1.0}


def _examples(positions: np.ndarray, names: list[tuple[int, str]] | None) -> Content:
  positions, name_of = positions.ravel(), dict(names or ())
  return {"positions": positions, "names": names and [name_of[i] for i in positions]}


def _renamed(old: Any) -> Any:
  if isinstance(old, dict):
    return {_RENAMED_IN_4.get(key, key): _renamed(item) for key, item in old.items()}
  return list(map(_renamed, old)) if isinstance(old, list) else old


def _input(schema: Content, encoder: Content | None) -> Content:
  """Version 3 had one schema for all kinds, and the encoder beside the head."""
  state = schema | {"encoder": encoder, "keeps_missing": schema["keeps_gaps"]}
  if schema["kind"] == "images":
    return state | {"crops": True}
  if digest := schema.get("digest"):
    return state | {"kind": "sparse", "chosen": digest}
  return state


def _from_version_3(old: Content) -> Content:
  """Returns a model's content as version 4 would hold it."""
  classifier, detector = old["model"]["classifier"], _renamed(old["model"]["detector"])
  detector["terms"] = [{"floor": None} | term for term in detector["terms"]]
  metadata = old["reports"]["metadata"]
  if old["schema"]["kind"] == "images" and "table" in metadata:
    metadata = {"levels": _LEVELS_OF_1} | metadata
  missing = None
  if gaps := classifier["scaling"].get("gaps"):  # It says only which features had any.
    missing = np.zeros(len(classifier["scaling"]["center"]))
    missing[gaps["flagged"]] = np.nan
  kept = "params", "classes", "unknown_label", "examples"
  return {key: old[key] for key in kept} | {
    "reports": old["reports"] | {"metadata": metadata, "missing_shares": missing},
    "input": _input(old["schema"], classifier["encoder"]),
    "model": {
      "scaling": _renamed(classifier["scaling"]),
      "detector": detector | (classifier["head"] or {}),
      "missing_values": old["model"].get("hollows"),
    },
    "calibration": _renamed(old["calibration"]),
    "guard": old.get("guarded"),
    "holds_rows": old["params"]["keep_rows"]
    or bool((old["examples"] or {}).get("names")),
  }


UPGRADES = _from_version_1, _from_version_2, _from_version_3
