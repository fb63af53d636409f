"""References: what a model keeps of its training rows, to measure distances to."""

from typing import Any, NamedTuple, Self

import numpy as np

from aosr import batching
from aosr.detector.encoding import Array
from aosr.frozen import Frozen

MAX_REFERENCES = 8192
_LEAST_SHARE = 8
_BLOCK_ROWS = 32
_BLOCKS_STEP = 16
_QUERY_ROWS = 256
_PADDING = 1e30  # The squared length of a row that only fills its block.
ROW_SHARE, MEAN_SHARE = 1 / 3, 1 / 4  # A mean of near rows is steadier itself.
_FLOOR, _RESOLUTION = 1e-4, 1e-5
_MEAN_ROWS = 3  # The fewest rows in a mean.
_CANDIDATES = 12
_COPIES_WITHIN = 0.01  # Of the usual squared distance to a row's nearest candidates.
_ROUNDING = 1e-5
_MOST_ROWS = 1024  # Of a class, at a time.


def leading(labels: np.ndarray, num_classes: int, limit: int) -> np.ndarray:
  """Returns the positions of each class's first rows, up to its share of `limit`."""
  most = max(_LEAST_SHARE, limit // num_classes)
  return np.concatenate([rows[:most] for rows in batching.members(labels)])


def _power_of_two(count: int) -> int:
  """Rounds up, so that similar data sets share one compilation."""
  return 1 << int(count - 1).bit_length()


class Layout(NamedTuple):
  """Where rows stand among blocks that each hold one class.

  Attributes:
    source: `[B, b]`: the row at each place.
    is_row: `[B, b]`: false where a place only fills its block.
    members: `[C, m]`: the blocks of each class, with repeats.
  """

  source: Array
  is_row: Array
  members: Array

  @classmethod
  def of(cls, labels: Array, num_classes: int) -> Self:
    """Lays out rows with those class indices."""
    xp, order = labels.__array_namespace__(), labels.argsort(stable=True)
    bounds = xp.searchsorted(labels[order], xp.arange(num_classes + 1))
    starts, counts = bounds[:-1], xp.diff(bounds)
    is_concrete = isinstance(labels, np.ndarray)  # JAX must allow for any labels.
    largest = int(counts.max()) if is_concrete else len(labels)
    size = min(_BLOCK_ROWS, _power_of_two(largest))
    spans = xp.maximum(-(-counts // size), 1)
    ends = xp.cumsum(spans)
    total = int(ends[-1]) if is_concrete else len(labels) // size + num_classes
    blocks = xp.arange(min(_power_of_two(total), total + -total % _BLOCKS_STEP))
    owner = xp.minimum(xp.searchsorted(ends, blocks, side="right"), num_classes - 1)
    firsts = ends - spans
    rank = (blocks - firsts[owner])[:, None] * size + xp.arange(size)[None, :]
    source = order[xp.minimum(starts[owner][:, None] + rank, len(labels) - 1)]
    turns = xp.arange(_power_of_two(-(-largest // size)))[None, :]
    members = firsts[:, None] + turns % spans[:, None]
    return cls(source, rank < counts[owner][:, None], members)

  def arrange(self, values: Array) -> Array:
    """Returns `[B, b, k]` for `[n, k]`, with zeros where there is no row."""
    return values[self.source] * self.is_row[:, :, None]


class References(Frozen):
  """Training rows by class. Call it on `[k, d]` rows to get `[k, C]`.

  The result is the log distance to each class: to its nearest row, which follows its
  shape, blended with that to its mean, which is steadier where the class is one blob.

  Attributes:
    blocks: `[B, b, d + 1]`: rows that lie about the origin, each followed by its
      squared length, so that one product gives the distances. A block has one class.
    members: `[C, m]`: the blocks of each class, with repeats.
    means: `[C, d]`.
    floor: Added to squared distances, so that duplicates have a finite logarithm.
    mean_share: The mean's share in the blend.
    resolution: A squared distance below this share of the squared length is rounding
      error, which differs between machines, and counts as 0.
  """

  blocks: Array
  members: Array
  means: Array
  floor: Array
  mean_share: Array
  resolution: Array

  @classmethod
  def fit(
    cls, x: Array, labels: Array, num_classes: int, mean_share: float = ROW_SHARE
  ) -> Self:
    """Keeps all the float32 points `x`, given their class indices."""
    xp, layout = x.__array_namespace__(), Layout.of(labels, num_classes)
    lengths = xp.sum(x**2, axis=1)
    last = xp.where(layout.is_row, lengths[layout.source], _PADDING)
    blocks = xp.concat([layout.arrange(x), last[:, :, None]], axis=2)
    in_class = xp.astype(xp.arange(num_classes)[:, None] == labels[None, :], x.dtype)
    means = in_class @ x / xp.maximum(in_class.sum(axis=1, keepdims=True), 1)
    usual = xp.nanmedian(xp.where(labels >= 0, lengths, xp.nan))
    rest = xp.where(usual > 0, _FLOOR * usual, 1e-6), mean_share, _RESOLUTION
    return cls(
      blocks, layout.members, means, *(xp.asarray(v, dtype=xp.float32) for v in rest)
    )

  def rows(self, label: int | None = None) -> np.ndarray:
    """Returns the rows of one class, or of each class in turn."""
    blocks = (
      self.blocks if label is None else self.blocks[np.unique(self.members[label])]
    )
    return blocks[blocks[..., -1] < _PADDING][:, :-1]

  def _log(self, x: Array, shortfall: Array) -> Array:
    """Returns log distances, given their squares less the squared lengths of `x`."""
    xp = x.__array_namespace__()
    length = xp.sum(x * x, axis=1, keepdims=True)
    squared = shortfall + length
    squared = xp.where(squared <= length * self.resolution, 0.0, squared)
    return xp.log(squared + self.floor) / 2

  def shortfalls(self, x: Array) -> Array:
    """Returns `[B b, k]`: squared distances to `x`, less the squared lengths of `x`."""
    xp = x.__array_namespace__()
    # Queries come last, so that a minimum runs across vector lanes.
    queries = xp.concat([-2 * x, xp.ones_like(x[:, :1])], axis=1).T
    return xp.asarray(self.blocks.reshape(-1, self.blocks.shape[2])) @ queries

  def to_rows(self, x: Array, shortfalls: Array = None) -> Array:
    """Returns the log distance to each class's nearest row."""
    xp = x.__array_namespace__()
    shortfalls = self.shortfalls(x) if shortfalls is None else shortfalls
    by_block = xp.min(xp.reshape(shortfalls, (*self.blocks.shape[:2], -1)), axis=1)
    by_class = xp.take(by_block, xp.asarray(self.members.reshape(-1)), axis=0)
    least = xp.min(xp.reshape(by_class, (*self.members.shape, -1)), axis=1)
    return self._log(x, least.T)

  def to_means(self, x: Array) -> Array:
    """Returns the log distance to each class's mean."""
    xp = x.__array_namespace__()
    means = xp.asarray(self.means)
    return self._log(x, xp.sum(means * means, axis=1)[None, :] - 2 * (x @ means.T))

  def __call__(self, x: Array, shortfalls: Array = None) -> Array:
    near = self.to_rows(x, shortfalls)
    return near + (self.to_means(x) - near) * self.mean_share

  def to_nearest(self, x: np.ndarray) -> np.ndarray:
    """Returns the log distance to the nearest row of all, for any number of rows."""
    return batching.mapped(lambda z: self.to_rows(np.asarray(z)).min(1), x, _QUERY_ROWS)


def squared_distances(a: Any, b: Any) -> Any:
  """Returns `[len(a), len(b)]`."""
  squares = (-2 * a) @ b.T
  squares += (a**2).sum(axis=1)[:, None]  # In place, NumPy is twice as fast.
  squares += (b**2).sum(axis=1)[None, :]
  return squares


def _triples(x: np.ndarray, units: np.ndarray) -> list[list[int]]:
  """Returns disjoint sets of near rows, in which none are related or all but equal."""
  squares = squared_distances(x, x)
  count = min(_CANDIDATES, len(x) - 1)
  usual = np.median(np.partition(squares[:: len(x) // 64 + 1], count, axis=1)[:, count])
  too_near = _COPIES_WITHIN * usual + _ROUNDING * np.sum(x**2, axis=1)[:, None]
  squares[(squares <= too_near) | (units[:, None] == units)] = np.inf
  taken, found = np.zeros(len(x), squares.dtype), []
  loneliest_first = np.argsort(-squares.min(axis=1))  # They choose while they can.
  for row in loneliest_first:
    if taken[row]:
      continue
    members, reach = [row], squares[row] + taken
    while len(members) < _MEAN_ROWS and reach[other := reach.argmin()] < np.inf:
      members.append(other)
      reach += squares[other]
    if len(members) == _MEAN_ROWS:
      taken[members] = np.inf
      found.append(members)
  return found


def _sets(x: np.ndarray, units: np.ndarray) -> np.ndarray:
  """Numbers a class's sets of rows. A row that is in no triple joins the nearest."""
  parts = np.array_split(np.arange(len(x)), -(-len(x) // _MOST_ROWS))
  triples = [part[i] for part in parts for i in _triples(x[part], units[part])]
  if not triples:  # The class may have three rows, though of fewer units.
    triples = [parts[0][i] for i in _triples(x[parts[0]], parts[0])]
  if not triples:
    return np.zeros(len(x), int)
  sets = np.full(len(x), -1)
  sets[triples] = np.arange(len(triples))[:, None]
  sets[sets < 0] = squared_distances(x[sets < 0], x[triples].mean(axis=1)).argmin(1)
  return sets


class Averaging(Frozen):
  """Call it on any vectors of some rows, to get those of the references.

  Attributes:
    matrix: Sparse, `[references, rows]`.
    labels: Each reference's class index, ascending.
  """

  matrix: Any
  labels: np.ndarray

  @classmethod
  def fit(
    cls, x: np.ndarray, labels: np.ndarray, units: np.ndarray, keep_rows: bool
  ) -> Self:
    """Makes means of three or more classmates that are near in `x`, and unrelated."""
    from scipy import sparse  # Predicting needs only NumPy.

    sets, count = np.empty(len(x), int), 0
    for own in batching.members(labels):
      found = np.arange(len(own)) if keep_rows else _sets(x[own], units[own])
      sets[own], count = count + found, count + found.max() + 1
    sizes, rows = np.bincount(sets), np.arange(len(x))
    matrix = sparse.csr_array((1 / sizes[sets], (sets, rows)), dtype=np.float32)
    if not keep_rows and sizes.min() < _MEAN_ROWS:
      matrix = _disguised(matrix.tolil(), sets, x).tocsr()
    return cls(matrix, labels[np.unique(sets, return_index=True)[1]])

  def __call__(self, vectors: np.ndarray) -> np.ndarray:
    return self.matrix @ vectors


def _disguised(matrix: Any, sets: np.ndarray, x: np.ndarray) -> Any:
  """Moves the mean of too few rows, by half the step between two other neighbours.

  The model holds neither of those, so the step cannot be taken off again.
  """
  for small in np.flatnonzero(np.bincount(sets) < _MEAN_ROWS):
    others = np.flatnonzero(sets != small)
    if len(others):
      center = x[sets == small].mean(axis=0)
      first = others[np.linalg.norm(x[others] - center, axis=1).argmin()]
      apart = np.linalg.norm(x[others] - x[first], axis=1)
      second = others[np.where(apart > 0, apart, np.inf).argmin()]  # And no copy.
      matrix[small, first] += 0.5
      matrix[small, second] -= 0.5
  return matrix
