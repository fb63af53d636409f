"""Flagging rows so that few of those flagged are known."""

import numbers
from typing import Any

import numpy as np

from aosr.notices import messages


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
