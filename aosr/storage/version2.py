"""Format version 2, key by key, and its translation into version 3."""

from typing import Any

import numpy as np

from aosr.detector.calibration import Rule

Content = dict[str, Any]
_REPORTS = "settings metadata class_counts pool_weights pool_unknown_share copies"
_TERM_KEYS = "name", "weight", "trust", "center", "scale"


def upgrade(old: Content) -> Content:
  """Returns a model's content as version 3 would hold it."""
  head = old["head"] and {"layers": old["head"], "coding": old["coding"]}
  classifier = {"encoder": old["encoder"], "scaling": old["scaling"], "head": head}
  return {key: old[key] for key in ("schema", "classes", "unknown_label")} | {
    "params": old["params"] | {"keep_rows": True},
    "model": {"classifier": classifier, "detector": _detector(old)},
    "calibration": _calibration(old["calibration"], old["params"]),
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


def _calibration(old: Content, params: Content) -> Content:
  """A new row counted as a whole group, unless they were too few, or per class."""
  if not old["groups"]:
    return old
  rule = Rule.of(params["known_rejection"], params["calibration"])
  size = len(old["overall"]) / old["groups"]
  counts_whole = not rule.per_class and old["groups"] >= rule.rows_needed
  return old | {"worth": 1 / size, "own_rows": size if counts_whole else 1.0}


def _examples(positions: np.ndarray, names: list[tuple[int, str]] | None) -> Content:
  positions, name_of = positions.ravel(), dict(names or ())
  return {"positions": positions, "names": names and [name_of[i] for i in positions]}
