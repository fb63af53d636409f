"""Flagging rows so that few of those flagged are known."""

import numbers
import warnings
from typing import Any

import numpy as np

from aosr import messages
from aosr.fitted import Fitted
from aosr.insight import known

# So many rows beyond all calibration rows are no luck.
_TIMES_CHANCE, _MORE_ROWS = 3, 5


def check(level: Any) -> None:
  """Refuses a level that is no share."""
  if not (isinstance(level, numbers.Real) and 0 < float(level) < 1):
    raise messages.InputError(
      f"{messages.option('false_discovery')} must be above 0 and below 1, not "
      f"{level!r}."
    )


def flag(p_values: np.ndarray, level: float) -> np.ndarray:
  """Returns the Benjamini-Hochberg selection at `level`.

  Conformal p-values share their calibration rows, but depend on each other only
  positively, so the procedure's bound holds (Bates et al., 2023).
  """
  from scipy import stats  # Slow to import, and a plain prediction does without.

  check(level)
  return stats.false_discovery_control(p_values) <= level


def flag_for(fitted: Fitted, p_values: np.ndarray, level: float) -> np.ndarray:
  """`flag`, with a warning if the calibration rows are too few to flag the oddest."""
  flagged, rows = flag(p_values, level), min(known.calibration_sizes(fitted))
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
