"""Codes: what the head sees of the columns.

A column's piecewise-linear code (Gorishniy et al., 2022) is one ramp for each of its
quantile bins. It lets a kernel, or a small network, split a column as a tree would.
"""

from typing import Self

from aosr.detector.encoding import Array
from aosr.detector.scaling import LARGEST, quantiles
from aosr.frozen import Frozen

_MAX_RAMPS, _MAX_BINS = 256, 16
_OUTERMOST_ROWS = 3  # So many lie beyond the edges, which then give no extreme away.
_NARROWEST = 1e-5  # A bin that is no wider is empty.
_MOST_ROWS = 8192
_RELEVANCE_BINS = 8
_RELEVANCE_COLUMNS = 256  # At a time, to spare the memory.
_RARE_ROWS = 32  # A column is rare if so many rows may well all be at its median.
_EVIDENCE = 8.0  # A relevance this many times that of chance is halved.


def _ramps(z: Array, is_row: Array, count: int) -> tuple[Array, Array, Array, Array]:
  """Returns each quantile bin's edges and slope, `[count, d]`, and the clipped `z`."""
  xp = z.__array_namespace__()
  inset = xp.minimum(_OUTERMOST_ROWS / xp.sum(is_row), 1 / 4)
  levels = xp.clip(xp.linspace(0, 1, count + 1), inset, 1 - inset)
  edges = xp.astype(quantiles(xp.where(is_row, z, xp.nan), levels), xp.float32)
  low, high = edges[:-1], edges[1:]
  slope = xp.where(high - low > _NARROWEST, 1 / xp.maximum(high - low, _NARROWEST), 0)
  return low, high, slope, xp.clip(z[:, None, :], low[None], high[None])


def _mean(values: Array, is_row: Array) -> Array:
  xp = values.__array_namespace__()
  shares = xp.astype(is_row[:, 0], xp.float32)
  return xp.tensordot(shares / shares.sum(), values, axes=1)


def _variance(values: Array, is_row: Array) -> Array:
  return _mean((values - _mean(values, is_row)[None]) ** 2, is_row)


def _explained(z: Array, members: Array) -> Array:
  """Returns the share of each column's ramps' variance that the class explains."""
  xp, is_row = z.__array_namespace__(), members.any(axis=1, keepdims=True)
  *_, slope, ramps = _ramps(z, is_row, _RELEVANCE_BINS)
  ramps = (ramps - _mean(ramps, is_row)[None]) * slope[None]
  sizes = xp.maximum(members.sum(axis=0), 1)[:, None, None]
  between = xp.tensordot(members.T, ramps, axes=1) ** 2 / sizes / members.sum()
  total = _mean(ramps**2, is_row).sum(axis=0)
  return between.sum(axis=(0, 1)) / xp.maximum(total, 1e-9)


def relevance(z: Array, labels: Array, num_classes: int) -> Array:
  """Returns a weight for each column, near 0 for noise, whose mean square is 1."""
  xp = z.__array_namespace__()
  members = xp.astype(labels[:, None] == xp.arange(num_classes)[None, :], xp.float32)
  starts = range(0, z.shape[1], _RELEVANCE_COLUMNS)
  parts = [_explained(z[:, i : i + _RELEVANCE_COLUMNS], members) for i in starts]
  share, by_chance = xp.concat(parts) + 1e-9, (num_classes - 1) / members.sum()
  shrunk = share**2 / (share + _EVIDENCE * by_chance)
  # A column that seldom leaves its median adds little noise, and its rare values say
  # much, as words do. So it is not faded.
  at_median = _mean(xp.astype(z == 0, xp.float32), labels[:, None] >= 0)
  squares = xp.maximum(shrunk / shrunk.max(), at_median**_RARE_ROWS)
  return xp.sqrt(squares / squares.mean())


class Coding(Frozen):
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
  def fit(cls, z: Array, labels: Array, num_classes: int) -> Self:
    """Returns the codes of the columns `z`: each whole, and then their ramps."""
    xp, width = z.__array_namespace__(), z.shape[1]
    z, labels = z[:_MOST_ROWS], labels[:_MOST_ROWS]
    is_row, count = labels[:, None] >= 0, min(_MAX_BINS, _MAX_RAMPS // width)
    low, high, slope, ramps = _ramps(z, is_row, count if count > 1 else 0)
    # The ramps together get as much variance as the columns.
    of_ramps = xp.sum(_variance(ramps, is_row) * slope**2)
    balance = xp.sqrt(xp.sum(_variance(z, is_row)) / xp.maximum(of_ramps, 1e-9))
    weight = relevance(z, labels, num_classes)[None, :]
    whole = xp.full((1, width), LARGEST, dtype=xp.float32)
    fields = [
      (-whole, low),
      (whole, high),
      (_mean(z, is_row)[None, :], _mean(ramps, is_row)),
      (weight, weight * balance * slope),
    ]
    column = xp.tile(xp.arange(width), 1 + len(low))
    return cls(column, *(xp.concat(field).reshape(-1) for field in fields))

  def __call__(self, columns: Array) -> Array:
    xp = columns.__array_namespace__()
    low, high, mean, gain = (
      xp.asarray(field)[None, :]
      for field in (self.low, self.high, self.mean, self.gain)
    )
    values = xp.take(columns, xp.asarray(self.column), axis=1)
    return (xp.minimum(xp.maximum(values, low), high) - mean) * gain
