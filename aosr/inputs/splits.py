"""Choosing the rows that stand in for new ones: held out, or fold by fold."""

import math
import warnings
from typing import Any

import numpy as np
import pandas as pd

from aosr import batching, hosts
from aosr.detector.calibration import FOLDS, Rule
from aosr.frozen import Frozen
from aosr.inputs import duplicates, finding
from aosr.inputs.finding import Relatives

_USUAL_ROWS = 200  # Small data gives a fifth of its rows, up to this; else a tenth.
_MOST_ROWS = 2500
_LEAST_UNITS = 500  # Fewer cannot spare a hundred, so the folds calibrate.
_WANTED_RUNS, _MOST_SHARE_IN_RUNS = 200, 0.25


class Split(Frozen):
  """The parts that rows play.

  Attributes:
    train: The positions of the rows that train, shuffled.
    held: Of those that calibrate. Rows that were made from them are in neither.
    units: Each row's unit of related rows. Those of added rows are negative.
    folds: Each row's, as a `Job` has them.
    in_runs: Whether the units are runs, and the folds in the order of the file.
    by_folds: Whether the folds calibrate, so that no row is held out.
    copies: The number of rows that are left out as copies.
    said: A sentence on the related rows, if there are any.
    needs_attention: Whether it asks something of the user, as runs alone do not.
  """

  train: np.ndarray
  held: np.ndarray
  units: np.ndarray
  folds: np.ndarray
  in_runs: bool
  by_folds: bool
  copies: int
  said: str | None
  needs_attention: bool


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
  for members in batching.members(labels):
    least = rule.rows_needed * (rule.per_class and len(members) >= 2 * rule.rows_needed)
    tails = len(members) - 1 - np.flatnonzero(np.diff(runs[members]))
    tails = tails[tails >= min(least, tails.max(initial=0))]
    if len(tails) and share:
      held[members[-tails[np.abs(tails - share * len(members)).argmin()] :]] = True
  return held


def hold_out(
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


def _folds(
  rng: np.random.Generator, labels: np.ndarray, units: np.ndarray, in_runs: bool
) -> np.ndarray:
  """Returns each class's fifths in the file's order, or else deals out whole units."""
  if in_runs:
    fifths = batching.ranks(labels) * FOLDS // np.bincount(labels)[labels]
    folds = (fifths + 2) % FOLDS  # Fewer than all begin with a fifth near the end.
  else:
    _, firsts, unit = np.unique(units, return_index=True, return_inverse=True)
    order = np.lexsort([rng.random(len(firsts)), labels[firsts]])
    folds = (np.argsort(order) % FOLDS)[unit]
  # A class must have rows to train on, whichever fold is left out.
  is_spread = pd.Series(folds).groupby(labels).transform("nunique") > 1
  return np.where(is_spread, folds, -1)


def split(
  points: Any, labels: np.ndarray, groups: Any, given: int, recipe: Any, holds_out: bool
) -> Split:
  """Finds the related rows, and gives every row its part.

  Args:
    points: The rows' sketch, in the order of the file.
    labels: Their class indices.
    groups: The user's, if any.
    given: How many of the rows may calibrate. The others were added.
    recipe: Of the fit.
    holds_out: False if the user has calibration rows of their own.
  """
  kept, rng = np.arange(len(labels)), np.random.default_rng([recipe.seed, 1])
  if not recipe.independent:
    kept = kept[~duplicates.copies(rng, points, labels)]
  if groups is not None and holds_out:
    spans = pd.Series(groups[:given]).groupby(labels[:given]).nunique()
    if not hosts.total(np.sum(spans > 1)):
      warnings.warn(
        "Each class is within one group, so no group can be spared to calibrate. Rows "
        "of the same groups do, and new groups may be rejected more often.",
        stacklevel=5,
      )
      groups = None
  usual, added = kept[kept < given], kept[kept >= given]
  if recipe.independent or groups is not None:
    relatives = Relatives.of_units(usual if groups is None else groups[usual])
  else:
    some = points if len(usual) == len(labels) else points[usual]
    relatives = finding.find(some, labels[usual])

  fraction = recipe.calibration_fraction if holds_out else 0
  is_small = hosts.total(len(np.unique(relatives.units))) < _LEAST_UNITS
  in_runs = bool(hosts.total(relatives.in_runs))
  by_folds = fraction is None and recipe.can_refit and (in_runs or is_small)
  rng, fraction = np.random.default_rng(recipe.seed), 0 if by_folds else fraction
  parts = hold_out(rng, labels[usual], relatives, fraction, recipe.rule)
  train, held = (usual[part] for part in parts)
  if len(added):
    train = rng.permutation(np.concatenate([train, added]))

  units = -1 - np.arange(len(labels))
  units[usual] = relatives.units
  own = np.full(len(usual), -1)
  originals = np.intersect1d(relatives.originals, parts[0])
  facts = labels[usual][originals], relatives.units[originals], relatives.in_runs
  own[originals] = _folds(rng, *facts)
  folds = np.full((len(labels), 3), -1)
  folds[usual] = np.c_[own, own[relatives.sources]]
  folds[added] = _folds(rng, labels[added], added, in_runs=False)[:, None]
  copies = len(labels) - len(kept)
  said = finding.sentence(relatives, copies, len(labels), by_folds)
  asks = len(relatives.originals) + len(added) < len(labels) or bool(relatives.period)
  return Split(train, held, units, folds, in_runs, by_folds, copies, said, asks)
