"""Calibration rows: choosing them, and what their scores promise."""

import warnings

import numpy as np
from scipy import stats

from aosr.model import scoring
from aosr.model.calibration import Calibration, Rule
from aosr.notices import messages
from aosr.parallel import hosts
from aosr.parallel import scoring as on_devices


def check_counts(rule: Rule, classes: np.ndarray, counts: np.ndarray) -> None:
  """Warns if there are too few calibration rows to reject; per class, raises."""
  need = (
    f"known_rejection={rule.rate} needs at least {rule.rows_needed} calibration rows"
  )
  if rule.per_class and (short := counts < rule.rows_needed).any():
    raise messages.InputError(
      f"Per class, {need} of every class, so about {2 * rule.rows_needed} rows to "
      f"fit on. These have too few: {messages.listed(classes[short])}. Add rows, "
      "raise known_rejection, or calibrate overall."
    )
  if counts.sum() < rule.rows_needed:
    warnings.warn(
      f"{need}, and there are {counts.sum()}, so nothing will be rejected. Add rows, "
      "raise known_rejection, or calibrate on more rows.",
      stacklevel=4,
    )


def interval(rule: Rule, counts: np.ndarray, confidence: float) -> tuple[float, float]:
  """Returns the central interval of one model's own rejection rate."""
  if rule.rate is None:
    raise messages.InputError("With known_rejection=None there is no promised rate.")
  if not 0 < confidence < 1:
    raise messages.InputError(
      f"confidence must be above 0 and below 1, not {confidence!r}."
    )
  if rule.per_class:
    # Another class may accept a row, so only the upper end is known.
    return 0.0, max(_interval(rows, rule.rate, confidence)[1] for rows in set(counts))
  return _interval(counts.sum(), rule.rate, confidence)


def _interval(rows: int, rate: float, confidence: float) -> tuple[float, float]:
  """The rate is the k-th least of `rows` uniform values, so it has a Beta law."""
  k = np.sum(np.arange(1, rows + 1) / (rows + 1) <= rate)
  if k == 0:
    return 0.0, 0.0
  low, high = stats.beta.interval(confidence, k, rows + 1 - k)
  return float(low), float(high)


def _size(rows: int, fraction: float | None, needed: int) -> int:
  if fraction is not None:
    return round(fraction * rows)
  usual = int(np.clip(rows // 10, min(rows // 5, 200), 2500))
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
  strata = (labels == c for c in np.unique(labels)) if rule.per_class else [labels >= 0]
  held = [
    np.sort(units[stratum & free])[: _size(stratum.sum(), fraction, rule.rows_needed)]
    for stratum in strata
  ]
  calibrates = np.isin(units, np.concatenate(held))[order]
  return order[~calibrates], order[calibrates]


def measure(fitted: scoring.Model, x: np.ndarray, labels: np.ndarray) -> Calibration:
  """Scores the calibration rows of all processes."""
  logits, scores = on_devices.stream(fitted, x, tuple, "Calibrating")
  correct = logits[:, :-1].argmax(axis=1) == labels
  own = scores[np.arange(len(labels)), labels]
  least, own, labels, correct = map(
    hosts.gather, (scores.min(axis=1), own, labels, correct)
  )
  by_class = [np.sort(own[labels == c]) for c in range(scores.shape[1])]
  return Calibration(
    np.sort(least), by_class, float(correct.mean()) if len(own) else None
  )
