"""Calibration rows: choosing them, and scoring them."""

import math

import numpy as np

from aosr.model import scoring
from aosr.model.calibration import TIE_MARGIN, Calibration, Rule
from aosr.parallel import hosts
from aosr.parallel import scoring as on_devices

_USUAL_ROWS = 200  # Small data gives a fifth of its rows, up to this; else a tenth.
_MOST_ROWS = 2500


def _size(rows: int, fraction: float | None, needed: int) -> int:
  if fraction is not None:
    return round(fraction * rows)
  usual = int(np.clip(rows // 10, min(rows // 5, _USUAL_ROWS), _MOST_ROWS))
  return max(usual, needed) if needed <= rows // 2 else usual


def split(
  rng: np.random.Generator,
  labels: np.ndarray,
  groups: np.ndarray | None,
  fraction: float | None,
  rule: Rule,
) -> tuple[np.ndarray, np.ndarray]:
  """Returns the indices of the training rows, shuffled, and of the calibration rows.

  Whole groups are held out at random. One group of each class always stays to train.
  """
  order = rng.permutation(len(labels))
  units = np.arange(len(labels)) if groups is None else groups
  units = rng.permutation(units.max() + 1)[units]
  last = np.full(labels.max() + 1, -1)
  np.maximum.at(last, labels, units)
  free = ~np.isin(units, last)
  # Per class, those too rare to spare the rows share one stratum.
  own_stratum = rule.per_class & (np.bincount(labels) >= 2 * rule.rows_needed)
  strata = np.where(own_stratum[labels], labels, -1)
  needed = math.ceil(rule.rows_needed * len(labels) / len(np.unique(units)))
  held = [
    np.sort(units[stratum & free])[: _size(stratum.sum(), fraction, needed)]
    for stratum in (strata == s for s in np.unique(strata))
  ]
  calibrates = np.isin(units, np.concatenate(held))[order]
  return order[~calibrates], order[calibrates]


def measure(
  model: scoring.Model, x: np.ndarray, labels: np.ndarray, groups: int | None = None
) -> Calibration:
  """Scores the calibration rows of all processes, which may form some `groups`."""
  logits, scores = on_devices.stream(model, x, tuple, "Calibrating")
  scores = scores + np.float32(TIE_MARGIN)
  correct = logits[:, :-1].argmax(axis=1) == labels
  own = scores[np.arange(len(labels)), labels]
  least, own, labels, correct = map(
    hosts.gather, (scores.min(axis=1), own, labels, correct)
  )
  by_class = [np.sort(own[labels == c]) for c in range(scores.shape[1])]
  accuracy = float(correct.mean()) if len(own) else None
  return Calibration(np.sort(least), by_class, accuracy, groups)
