"""Whether a batch has more low p-values than chance allows, and how many more."""

import numpy as np
from scipy import stats

from aosr.detector.calibration import Calibration, Decisions, Rule

LEVEL = 0.01
_STRICTER = 5
_ORDINARY = 0.2  # Few unknown rows have a p-value above this.


def _flags(found: Decisions, rule: Rule) -> list[np.ndarray]:
  """Marks the rejected rows, and those rejected at a fifth of the rate.

  A few unknowns barely move the first count, but stand out in the second.
  """
  if rule.rate is None:
    return [found.is_unknown]
  return [found.is_unknown, found.p_value <= rule.rate / _STRICTER]


def _least(chances: list[float]) -> float:
  """Joins several tests' p-values, by Bonferroni's bound."""
  return float(min(1.0, len(chances) * min(chances)))


def against_promise(found: Decisions, calibration: Calibration, rule: Rule) -> float:
  """Returns the chance of so many rejections, were all rows like the calibration rows.

  The model's own rate has a Beta law, so the count is beta-binomial. Per class, the
  class whose rate is least certain decides.
  """
  assert rule.rate is not None

  def chance(flags: np.ndarray, rate: float) -> float:
    # Related rows say only as much as their units do.
    count = int(flags.sum() * calibration.worth)
    rows = int(np.ceil(len(flags) * calibration.worth))
    laws = (stats.betabinom(rows, k, n - k) for _, k, n in calibration.laws(rule, rate))
    return max((law.pmf(np.arange(count, rows + 1)).sum() for law in laws), default=1)

  rates = rule.rate, rule.rate / _STRICTER
  return _least(list(map(chance, _flags(found, rule), rates)))


def against_baseline(found: Decisions, baseline: Decisions, rule: Rule) -> float:
  """Returns the chance of so many rejections, were both batches of one source."""
  chances = []
  for now, before in zip(_flags(found, rule), _flags(baseline, rule), strict=True):
    counts = [[flags.sum(), (~flags).sum()] for flags in (now, before)]
    chances.append(stats.fisher_exact(counts, alternative="greater").pvalue)
  return _least(chances)


def unknown_share(found: Decisions, baseline: Decisions | None) -> float:
  """Estimates the share of unknowns from how many ordinary rows are missing.

  This is Storey's estimate. Unknowns that look ordinary are not counted.
  """
  expected = (
    1 - _ORDINARY if baseline is None else np.mean(baseline.p_value > _ORDINARY)
  )
  ordinary = np.mean(found.p_value > _ORDINARY)
  return float(max(0.0, 1 - ordinary / expected)) if expected else 0.0
