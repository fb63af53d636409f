"""References: the training rows that a model keeps, to measure distances to."""

import dataclasses

from aosr.model.arrays import Array


@dataclasses.dataclass(frozen=True, eq=False)
class References:
  """Training rows by class. Call it on `[k, d]` rows to get `[k, C]`.

  The result is the log distance to each class: to its nearest row, which follows its
  shape, blended with that to its mean, which is steadier where the class is one blob.

  Attributes:
    rows: `[C, r, d + 1]`: rows that lie about the origin, each followed by its squared
      length, so that one product gives the distances. A small class repeats its rows.
    means: `[C, d]`.
    floor: Added to squared distances, so that duplicates have a finite logarithm.
    pull: The mean's share in the blend.
    resolution: A squared distance below this share of the squared length is rounding
      error, which differs between machines, and counts as 0.
  """

  rows: Array
  means: Array
  floor: Array
  pull: Array
  resolution: Array = 0.0

  def _log(self, x: Array, shortfall: Array) -> Array:
    """Returns log distances, given their squares less the squared lengths of `x`."""
    xp = x.__array_namespace__()
    length = xp.sum(x * x, axis=1, keepdims=True)
    squared = shortfall + length
    squared = xp.where(squared <= length * self.resolution, 0.0, squared)
    return xp.log(squared + self.floor) / 2

  def to_rows(self, x: Array) -> Array:
    """Returns the log distance to each class's nearest row."""
    xp = x.__array_namespace__()
    # Queries come last, so that the minimum runs across vector lanes.
    queries = xp.concat([-2 * x, xp.ones_like(x[:, :1])], axis=1).T
    classes, each, width = self.rows.shape
    products = xp.asarray(self.rows.reshape(-1, width)) @ queries
    by_class = xp.reshape(products, (classes, each, -1))
    return self._log(x, xp.min(by_class, axis=1).T)

  def to_means(self, x: Array) -> Array:
    """Returns the log distance to each class's mean."""
    xp = x.__array_namespace__()
    means = xp.asarray(self.means)
    return self._log(x, xp.sum(means * means, axis=1)[None, :] - 2 * (x @ means.T))

  def __call__(self, x: Array) -> Array:
    near = self.to_rows(x)
    return near + (self.to_means(x) - near) * self.pull
