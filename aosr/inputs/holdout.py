"""Choosing the rows that calibrate, so that they stand in for new, unrelated ones."""

import dataclasses
import math

import numpy as np
import pandas as pd

from aosr.detector.calibration import Rule
from aosr.inputs.finding import Relatives

_USUAL_ROWS = 200  # Small data gives a fifth of its rows, up to this; else a tenth.
_MOST_ROWS = 2500
_WANTED_RUNS, _MOST_SHARE_IN_RUNS = 200, 0.25


@dataclasses.dataclass(frozen=True, eq=False)
class Split:
  """The parts that rows play, by position.

  Attributes:
    train: The rows that train, shuffled.
    held: Those that calibrate. Rows that were made from them are in neither.
    units: Each row's unit of related rows.
    in_runs: Whether those are runs.
    whole: If given, these rows train a second model, which takes over the calibration.
  """

  train: np.ndarray
  held: np.ndarray
  units: np.ndarray
  in_runs: bool = False
  whole: np.ndarray | None = None

  def stages(self) -> list["Split"]:
    """Returns the split of each model that is fitted, of which the last is kept."""
    first = dataclasses.replace(self, whole=None)
    if self.whole is None:
      return [first]
    return [first, dataclasses.replace(first, train=self.whole, held=self.held[:0])]


def _size(rows: int, fraction: float | None, needed: int) -> int:
  if fraction is not None:
    return round(fraction * rows)
  usual = int(np.clip(rows // 10, min(rows // 5, _USUAL_ROWS), _MOST_ROWS))
  return max(usual, needed) if needed <= rows // 2 else usual


def _random_units(
  rng: np.random.Generator,
  labels: np.ndarray,
  units: np.ndarray,
  fraction: float | None,
  rule: Rule,
) -> np.ndarray:
  """Marks whole units, drawn at random. One of each class always stays to train."""
  units = pd.factorize(units)[0]
  units = rng.permutation(units.max() + 1)[units]
  last = np.full(labels.max() + 1, -1)
  np.maximum.at(last, labels, units)
  free = ~np.isin(units, last)
  # Per class, those too rare to spare the rows share one stratum.
  own_stratum = rule.per_class & (np.bincount(labels) >= 2 * rule.rows_needed)
  strata = np.where(own_stratum[labels], labels, -1)
  needed = math.ceil(rule.rows_needed * len(labels) / (units.max() + 1))
  held = [
    np.sort(units[stratum & free])[: _size(stratum.sum(), fraction, needed)]
    for stratum in (strata == s for s in np.unique(strata))
  ]
  return np.isin(units, np.concatenate(held))


def _last_runs(
  labels: np.ndarray, runs: np.ndarray, fraction: float | None, rule: Rule
) -> np.ndarray:
  """Marks the end of each class, from the start of a run.

  The ends show drift as later rows will, and tend to be the same people or days.
  """
  share = _size(len(labels), fraction, rule.rows_needed) / len(labels)
  if fraction is None:
    share = max(share, min(_WANTED_RUNS / len(np.unique(runs)), _MOST_SHARE_IN_RUNS))
  held = np.zeros(len(labels), bool)
  for members in pd.Series(labels).groupby(labels).indices.values():
    least = rule.rows_needed * (rule.per_class and len(members) >= 2 * rule.rows_needed)
    tails = len(members) - 1 - np.flatnonzero(np.diff(runs[members]))
    tails = tails[tails >= min(least, tails.max(initial=0))]
    if len(tails) and share:
      held[members[-tails[np.abs(tails - share * len(members)).argmin()] :]] = True
  return held


def split(
  rng: np.random.Generator,
  labels: np.ndarray,
  relatives: Relatives,
  fraction: float | None,
  rule: Rule,
) -> tuple[np.ndarray, np.ndarray]:
  """Returns the positions of the training rows, and of the calibration rows."""
  order, originals = rng.permutation(len(labels)), relatives.originals
  facts = labels[originals], relatives.units[originals], fraction, rule
  held = np.zeros(len(labels), bool)
  held[originals] = (
    _last_runs(*facts) if relatives.in_runs else _random_units(rng, *facts)
  )
  trains = ~held[relatives.sources].any(axis=1)
  return order[trains[order]], order[held[order]]
