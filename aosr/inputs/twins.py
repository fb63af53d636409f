"""Telling copied rows from rows that repeat by nature.

A row's *twin* is another row equal to it. A calibration row with a twin among the
training rows scores lower than a new row without one, so copies break the promise. But
in discrete data new rows have twins too, and the calibration rows should keep theirs.
"""

from typing import Any

import numpy as np
import pandas as pd

_TRIALS = 20_000
_TRIAL_ENTRIES = 2**22
_LEAST_TRIALS = 50
_CHANCE_FACTORS = 12  # Fewer counts than this may share a factor by chance.
_FEW_PATTERNS = 100
_MOST_COPIES = 8
# By the natural share of its twins, data is discrete; or has no copies, within error.
_DISCRETE_FROM, _NATURAL_FROM = 0.2, 0.97
_LATTICE_FROM = 0.05  # The share of made rows that are found, where rows fill a grid.


def _keys(x: np.ndarray) -> np.ndarray:
  """Returns a number for each row, which only its twins share."""
  return np.fromiter((hash(row.tobytes()) for row in x), np.int64)


def _variables(x: np.ndarray) -> np.ndarray:
  """Numbers the columns; a run of 0/1 columns that exclude each other counts as one."""
  starts, taken = [], np.ones(len(x), bool)
  for column in x.T:
    is_flag = np.all((column == 0) | (column == 1) | np.isnan(column))
    on = (column == 1) | (not is_flag)
    starts.append((taken & on).any())
    taken = on if starts[-1] else taken | on
  return np.cumsum(starts)


def _trials(
  rng: np.random.Generator, x: np.ndarray, labels: np.ndarray, keys: np.ndarray
) -> pd.DataFrame:
  """Returns, by variable, how often a made row is `found`, and its source `twinned`.

  A row that takes one variable from another row of its class is much like a new row.
  How often it is found among the rows does not depend on how often they were copied.
  """
  twinned = pd.Series(keys).duplicated(keep=False).to_numpy()
  source = rng.integers(len(x), size=min(_TRIALS, _TRIAL_ENTRIES // x.shape[1]))
  order, sizes = np.argsort(labels, kind="stable"), np.bincount(labels)
  own = labels[source]
  donor = order[np.cumsum(sizes)[own] - 1 - rng.integers(sizes[own])]
  variables = _variables(x[source])
  chosen = rng.choice(np.unique(variables), len(source))
  made = _keys(np.where(chosen[:, None] == variables, x[donor], x[source]))
  trials = pd.DataFrame({"found": np.isin(made, keys), "twinned": twinned[source]})
  is_new = (made != keys[source]) & (made != keys[donor])
  by_variable = trials[is_new].groupby(chosen[is_new])
  return by_variable.mean()[by_variable.size() >= _LEAST_TRIALS]


def _natural_share(means: pd.DataFrame) -> float:
  """Estimates the share of the twinned rows that would have a twin with no copying."""
  if not means["found"].any():
    return 0.0
  # A variable that depends on others makes unlikely rows, so the freer ones decide.
  share = (means["found"] / means["twinned"].clip(1e-9)).quantile(0.8)
  return 1.0 if share > _NATURAL_FROM else share


def _patterns(keys: np.ndarray, labels: np.ndarray) -> pd.DataFrame:
  """Gives each row its pattern (it and its twins in its class), and their count."""
  rows = pd.DataFrame({"pattern": pd.factorize(keys + labels)[0], "label": labels})
  by_pattern = rows.groupby("pattern")["label"]
  return rows.assign(count=by_pattern.transform("size"), rank=by_pattern.cumcount())


def _multiples(rows: pd.DataFrame) -> np.ndarray:
  """Marks the copies in classes whose counts all have one factor, as k copies leave."""
  counts = rows[rows["rank"] == 0].groupby("label")["count"]
  factor = counts.agg(np.gcd.reduce).where(counts.size() >= _CHANCE_FACTORS, 1)
  return np.array(rows["rank"] >= rows["count"] // rows["label"].map(factor))


def _are_common_answers(x: np.ndarray, patterns: pd.DataFrame) -> bool:
  """Says whether discrete rows repeat because some are far likelier than others.

  Copying treats a class's rows alike, so their counts vary no more than Poisson's do.
  """
  values = max(
    len(np.unique(column[~np.isnan(column)])) for column in x[patterns.index].T
  )
  counts = patterns.groupby("label")["count"]
  spread = (patterns["count"] - counts.transform("mean")).abs().mean()
  by_copying = np.sqrt(counts.transform("mean") - 1).mean()
  return values**2 <= len(patterns) * _MOST_COPIES and spread > by_copying


def _excess(
  rng: np.random.Generator, x: np.ndarray | None, labels: np.ndarray, keys: np.ndarray
) -> np.ndarray:
  """Reduces the rarest patterns to a row each, until the share of twins is natural."""
  twinned = pd.Series(keys).duplicated(keep=False).to_numpy()
  if not twinned.any():
    return twinned
  natural = 0.0 if x is None else _natural_share(_trials(rng, x, labels, keys))
  rows = _patterns(keys, labels)
  patterns = rows[rows["rank"] == 0].sample(frac=1, random_state=rng)
  if x is not None and natural < _DISCRETE_FROM and _are_common_answers(x, patterns):
    return np.zeros(len(rows), bool)
  most: Any = _MOST_COPIES
  if natural < _DISCRETE_FROM and len(patterns) >= _FEW_PATTERNS:
    # Whole classes may have been oversampled. One very common row is no copy, though.
    most *= patterns.groupby("label")["count"].transform("median")
  suspects = patterns[patterns["count"].between(2, most)].sort_values("count")
  reduced = suspects["count"].cumsum() - suspects["count"]
  rows_left = len(rows) - reduced + np.arange(len(suspects))
  excessive = (twinned.sum() - reduced) / rows_left > natural * twinned.mean()
  copied = rows["pattern"].isin(suspects["pattern"][excessive]) & (rows["rank"] > 0)
  return copied.to_numpy()


def fill_a_grid(x: np.ndarray, labels: np.ndarray) -> bool:
  """Says whether rows are so discrete that they lie close, and in line, by nature."""
  found = _trials(np.random.default_rng(0), x, labels, _keys(x))["found"]
  return bool(found.quantile(0.8) > _LATTICE_FROM)


def copies(rng: np.random.Generator, x: np.ndarray, labels: np.ndarray) -> np.ndarray:
  """Marks the rows to leave out, so that twins are as common as new rows find them."""
  keys = _keys(x)
  if len(pd.unique(keys)) == len(keys):
    return np.zeros(len(keys), bool)
  copied = _multiples(_patterns(keys, labels))
  rest = np.flatnonzero(~copied)
  cells = x[rest] if x.ndim == 2 else None
  copied[rest] = _excess(rng, cells, labels[rest], keys[rest])
  return copied
