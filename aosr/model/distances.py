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

  def __call__(self, x: Array) -> Array:
    xp = x.__array_namespace__()
    rows, means = xp.asarray(self.rows), xp.asarray(self.means)
    length = xp.sum(x * x, axis=1, keepdims=True)
    # Queries come last, so that the minimum runs across vector lanes.
    queries = xp.concat([-2 * x, xp.ones_like(length)], axis=1).T
    to_row = xp.min(rows @ queries, axis=1).T + length
    to_mean = length + xp.sum(means * means, axis=1)[None, :] - 2 * (x @ means.T)
    noise = length * self.resolution
    near, central = (
      xp.log(xp.where(squared <= noise, 0.0, squared) + self.floor) / 2
      for squared in (to_row, to_mean)
    )
    return near + (central - near) * self.pull
