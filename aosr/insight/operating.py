"""What each rate of known rejection would cost and catch, on labelled rows."""

from typing import Any

import numpy as np
import pandas as pd

from aosr import messages
from aosr.detector.calibration import Decisions
from aosr.inputs import labels


def _share(flags: np.ndarray) -> float:
  return float(flags.mean()) if flags.size else np.nan


def points(
  by_rate: dict[float | None, Decisions], classes: np.ndarray, y: Any, normal: Any
) -> pd.DataFrame:
  """Returns a row for each rate; `Answers.operating_points` lists the columns."""
  [usual] = labels.indices(classes, np.array([normal], object))
  if normal is not None and usual < 0:
    raise messages.InputError(
      f"{messages.option('normal', normal)} is none of the model's classes: "
      f"{messages.listed(classes)}."
    )
  # An unseen label may be text among numbers, which `labels.check` would refuse.
  truth, rows = labels.indices(classes, np.ravel(y)), []
  if (count := len(next(iter(by_rate.values())).p_value)) != len(truth):
    raise messages.InputError(f"x has {count} rows but y has {len(truth)} labels.")
  for rate, found in by_rate.items():
    said = np.where(found.is_unknown, -1, found.best_known)
    row = {
      "known_rejection": np.nan if rate is None else rate,
      "measured_known_rejection": _share(said[truth >= 0] < 0),
      "unknown_recall": _share(said[truth < 0] < 0),
      "accepted_accuracy": _share((said == truth)[said >= 0]),
    }
    if normal is not None:
      row["false_alarms"] = _share(said[truth == usual] != usual)
      row["passed_as_normal"] = _share(said[truth != usual] == usual)
    rows.append(row)
  return pd.DataFrame(rows).sort_values("known_rejection", ignore_index=True)
