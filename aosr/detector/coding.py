"""Codes: what the head sees of the columns.

A column's piecewise-linear code (Gorishniy et al., 2022) is one ramp for each of its
quantile bins. It lets a small network, and a distance, split a column as a tree would.
"""

import dataclasses
from typing import Any, Self

import numpy as np

from aosr.detector.encoding import Array
from aosr.detector.scaling import LARGEST

_MAX_RAMPS, _MAX_BINS = 256, 16
_OUTERMOST_ROWS = 3  # So many lie beyond the edges, which then give no extreme away.
_RELEVANCE_BINS = 8
_RELEVANCE_COLUMNS = 256  # At a time, to spare the memory.
_EVIDENCE = 8.0  # A relevance this many times that of chance is halved.


def _bins(z: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
  """Returns the column and the two edges of each quantile bin that is not empty."""
  inset = min(_OUTERMOST_ROWS / len(z), 1 / 4)
  levels = np.linspace(0, 1, count + 1).clip(inset, 1 - inset)
  edges = np.quantile(z, levels, axis=0).T.astype(np.float32)
  column, place = np.nonzero(np.diff(edges, axis=1) > 1e-5)
  return column, edges[column, place], edges[column, place + 1]


def _explained(z: np.ndarray, members: Any) -> np.ndarray:
  """Returns the share of each column's ramps' variance that the class explains."""
  column, low, high = _bins(z, _RELEVANCE_BINS)
  ramps = z[:, column].clip(low, high) / (high - low)
  ramps -= ramps.mean(axis=0)
  between = np.sum((members @ ramps) ** 2 / members.sum(axis=1)[:, None], axis=0)
  total = np.bincount(column, np.sum(ramps**2, axis=0), z.shape[1])
  return np.bincount(column, between, z.shape[1]) / np.maximum(total, 1e-9)


def relevance(z: np.ndarray, labels: np.ndarray) -> np.ndarray:
  """Returns a weight for each column, near 0 for noise, whose mean square is 1."""
  from scipy import sparse  # Predicting needs only NumPy.

  _, index = np.unique(labels, return_inverse=True)
  members = sparse.csr_array((np.ones(len(z), np.float32), (index, np.arange(len(z)))))
  starts = range(_RELEVANCE_COLUMNS, z.shape[1], _RELEVANCE_COLUMNS)
  parts = [_explained(part, members) for part in np.split(z, starts, axis=1)]
  share, by_chance = np.concatenate(parts) + 1e-9, index.max() / len(z)
  shrunk = share**2 / (share + _EVIDENCE * by_chance)
  return np.sqrt(shrunk / shrunk.mean())


@dataclasses.dataclass(frozen=True, eq=False)
class Coding:
  """Maps columns to codes. Each code is one column, clipped, centred and weighted.

  Attributes:
    column: Each code's column.
    low: Its least value before centring.
    high: Its greatest.
    mean: Then subtracted.
    gain: Then multiplies it.
  """

  column: Array
  low: Array
  high: Array
  mean: Array
  gain: Array

  @classmethod
  def fit(cls, z: np.ndarray, labels: np.ndarray) -> Self:
    """Returns the codes of the columns `z`: each whole, and then their ramps."""
    width = z.shape[1]
    count = min(_MAX_BINS, _MAX_RAMPS // width)
    binned, low, high = _bins(z, count if count > 1 else 0)
    ramps = z[:, binned].clip(low, high) / (high - low)
    # The ramps together get as much variance as the columns.
    balance = np.sqrt(z.var(axis=0).sum() / max(ramps.var(axis=0).sum(), 1e-9))
    weight, whole = relevance(z, labels), np.full(width, LARGEST)
    fields = [
      np.r_[-whole, low],
      np.r_[whole, high],
      np.r_[z.mean(axis=0), ramps.mean(axis=0) * (high - low)],
      np.r_[weight, weight[binned] * balance / (high - low)],
    ]
    return cls(np.r_[:width, binned], *(f.astype(np.float32) for f in fields))

  def __call__(self, columns: Array) -> Array:
    xp = columns.__array_namespace__()
    low, high, mean, gain = (
      xp.asarray(field)[None, :]
      for field in (self.low, self.high, self.mean, self.gain)
    )
    values = xp.take(columns, xp.asarray(self.column), axis=1)
    return (xp.minimum(xp.maximum(values, low), high) - mean) * gain
