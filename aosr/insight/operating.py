"""Where to reject: by what each rate costs, or by the false discovery rate."""

import numbers
import warnings
from typing import Any

import numpy as np
import pandas as pd

from aosr import messages
from aosr.detector.calibration import Decisions
from aosr.fitted import Fitted

_TIMES_CHANCE, _MORE_ROWS = 3, 5  # So many beyond all calibration rows are no luck.


def _share(flags: np.ndarray) -> float:
  return float(flags.mean()) if flags.size else np.nan


def points(
  by_rate: dict[float | None, Decisions], classes: np.ndarray, y: Any, normal: Any
) -> pd.DataFrame:
  """Returns a row for each rate; `Predictor.operating_points` lists the columns."""
  from aosr.inputs import labels  # It needs JAX, which `predict` starts without.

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


def check_false_discovery(level: Any) -> None:
  """Refuses a level that is no share."""
  if not (isinstance(level, numbers.Real) and 0 < float(level) < 1):
    name = messages.option("false_discovery")
    raise messages.InputError(f"{name} must be above 0 and below 1, not {level!r}.")


def flag(fitted: Fitted, p_values: np.ndarray, level: float) -> np.ndarray:
  """Returns the Benjamini-Hochberg selection, and warns if it cannot flag the oddest.

  Conformal p-values share their calibration rows, but depend on each other only
  positively, so the procedure's bound holds (Bates et al., 2023).
  """
  from scipy import stats  # Slow to import, and a plain prediction does without.

  check_false_discovery(level)
  flagged = stats.false_discovery_control(p_values) <= level
  rows = min(fitted.calibration.sizes(fitted.rule))
  least = 1 / (rows + 1)
  beyond = np.sum((p_values <= least) & ~flagged)
  if beyond > (least <= level) * (_TIMES_CHANCE * least * len(p_values) + _MORE_ROWS):
    needed = int(np.ceil(len(p_values) / beyond / level - 1))
    warnings.warn(
      f"{beyond:,} rows lie beyond all {rows:,} calibration rows, but to flag them, "
      f"{messages.option('false_discovery', level)} needs at least {needed:,} "
      "calibration rows. Calibrate on more, or raise that share.",
      stacklevel=3,
    )
  return flagged
