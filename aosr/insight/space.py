"""The space in which rejected rows are grouped.

The model's own space is made to tell known from unknown. Two further steps make new
classes compact in it: shrinking the directions in which a known class varies, and then
those in which neighbours among the rejected rows differ.
"""

import dataclasses

import numpy as np
from sklearn import decomposition, metrics, neighbors

_WIDEST_WHITENED = 256
_COMPONENTS = 32
_TINY = 1e-12


def _whitening(steps: np.ndarray, shrinkage: float) -> np.ndarray:
  """Returns the matrix that evens out the second moments of `steps`."""
  values, vectors = np.linalg.eigh(steps.T @ steps / len(steps))
  return vectors / np.sqrt(values.clip(0) + shrinkage * values.mean() + _TINY)


def nearest_others(rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
  """Returns the distances to each row's nearest other rows, and their positions."""
  count = min(count, len(rows) - 1)
  search = neighbors.NearestNeighbors(n_neighbors=count, algorithm="brute")
  return search.fit(rows).kneighbors()


def lost_spread(known: list[np.ndarray]) -> float:
  """Estimates how far rows lie from the means that stand for them, by class.

  In many dimensions, that is as far as one mean of three rows lies from the next.
  """
  steps = [nearest_others(rows, 1)[0] for rows in known if len(rows) > 1]
  return float(np.median(np.concatenate(steps))) if steps else 0.0


@dataclasses.dataclass(frozen=True, eq=False)
class ClassSpace:
  """Centred on the known classes, which are round in it. Call it on scaled rows.

  Attributes:
    center: The mean of the known classes.
    matrix: Whitens a class, unless there are too many features to estimate it.
    diameter: The usual distance between two rows of one known class.
    separation: The usual cosine distance from a known class to the next.
  """

  center: np.ndarray
  matrix: np.ndarray | None
  diameter: float
  separation: float = 1.0

  @classmethod
  def of(cls, known: list[np.ndarray], are_means: bool) -> "ClassSpace":
    """Fits the space to each known class's rows, or to means of a few of them."""
    width, most = known[0].shape[1], max(map(len, known))
    means = np.array([rows.mean(axis=0, dtype=float) for rows in known])
    center, matrix = means.mean(axis=0), None
    steps = [rows - mean for rows, mean in zip(known, means, strict=True)]
    if width <= _WIDEST_WHITENED:
      alike = np.concatenate([np.resize(rows, (most, width)) for rows in steps])
      # More features leave each direction less well estimated.
      matrix = _whitening(alike, 0.05 + (width / 64) ** 2)
      steps = [rows @ matrix for rows in steps]
    variance = np.mean([np.sum(rows**2) / len(rows) for rows in steps])
    variance += lost_spread(steps) ** 2 if are_means else 0
    space = cls(center, matrix, float(np.sqrt(2 * variance)))
    if len(means) == 1:
      return space
    apart = metrics.pairwise.cosine_distances(space(means))
    np.fill_diagonal(apart, np.inf)
    separation = float(np.median(apart.min(axis=1)))
    return dataclasses.replace(space, separation=separation)

  def __call__(self, scaled: np.ndarray) -> np.ndarray:
    centered = scaled - self.center
    return centered if self.matrix is None else centered @ self.matrix


def local_projection(rows: np.ndarray) -> np.ndarray:
  """Returns a matrix of up to 32 columns that brings neighbours among `rows` closer."""
  matrix = np.eye(rows.shape[1]) if rows.shape[1] <= _COMPONENTS else _principal(rows)
  rows = rows @ matrix
  steps = np.concatenate(rows[:, None] - rows[nearest_others(rows, 3)[1]])
  # Long steps are shortened, or a few far rows would decide the whole space.
  lengths = np.linalg.norm(steps, axis=1, keepdims=True)
  steps /= np.maximum(lengths, np.median(lengths) + _TINY)
  return matrix @ _whitening(steps, 0.1)


def _principal(rows: np.ndarray) -> np.ndarray:
  with np.errstate(invalid="ignore"):  # Copies of one row have no variance to share.
    pca = decomposition.PCA(min(_COMPONENTS, len(rows)), random_state=0).fit(rows)
  return pca.components_.T
