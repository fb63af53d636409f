"""Fitting the space in which features are sampled, weighted and compared."""

import dataclasses

import numpy as np
from numpy.typing import ArrayLike
from sklearn import metrics

from aosr.model.scaling import Scaling
from aosr.notices import messages

KINDS = ("robust", "standard")
MAX_SAMPLE = 20_000
_MAX_WHITENED_COLUMNS = 256
_MAX_PAIRS = 3000
_TEXTURE_WEIGHT = 0.2


def spread_sample(x: np.ndarray, limit: int) -> np.ndarray:
  """Returns at most `limit` rows of `x`; the same places for arrays of one length."""
  if len(x) <= limit:
    return x
  return x[np.random.default_rng(0).choice(len(x), limit, replace=False)]


def _positive(scale: np.ndarray) -> np.ndarray:
  """Gives constant columns the scale that is typical of the others."""
  varying = scale > 0
  return np.where(varying, scale, np.median(scale[varying]) if varying.any() else 1)


def _whitening(rows: np.ndarray, shrinkage: float) -> np.ndarray:
  """Returns the symmetric matrix that evens out the second moments of `rows`."""
  values, vectors = np.linalg.eigh(rows.T.astype(float) @ rows / len(rows))
  if values.mean() <= 0:
    return np.eye(len(values))
  return (
    vectors / np.sqrt(np.maximum(values, 0) + shrinkage * values.mean()) @ vectors.T
  )


def _neighbor_differences(z: np.ndarray, labels: np.ndarray) -> np.ndarray:
  """Returns steps from rows to the nearest other row of their class."""
  differences = [np.zeros((1, z.shape[1]))]
  for label in np.unique(labels):
    rows = z[labels == label][: 2 * _MAX_PAIRS]
    if len(rows) > 1:
      queries = rows[: -(-_MAX_PAIRS * len(rows) // len(z))]
      distances = metrics.pairwise.euclidean_distances(queries, rows, squared=True)
      np.fill_diagonal(distances, np.inf)
      differences.append(queries - rows[distances.argmin(axis=1)])
  return np.concatenate(differences)


def fit_scaling(x: ArrayLike, labels: ArrayLike, *, kind: str = "robust") -> Scaling:
  """Fits the scaling of a table or of embeddings, on at most 20,000 rows.

  Args:
    x: Training rows, `[n, d]`.
    labels: Their classes, `[n]`.
    kind: "standard" gives each column mean 0 and variance 1. "robust" divides each
      by its central range, compresses long tails, and then shrinks the directions in
      which close rows of one class differ. That last step fades as d grows.
  """
  if kind not in KINDS:
    raise messages.InputError(f"kind must be one of {KINDS}, not {kind!r}.")
  x = spread_sample(np.asarray(x), MAX_SAMPLE).astype(float)
  labels = spread_sample(np.asarray(labels), MAX_SAMPLE)
  extent = np.ptp(x, axis=0)
  if kind == "standard":
    deviation = (x / _positive(extent)).std(axis=0) * extent  # Squares could overflow.
    return Scaling(x.mean(axis=0), _positive(deviation))
  low, center, high = np.quantile(x, [0.01, 0.5, 0.99], axis=0)
  scaling = Scaling(
    center, _positive(np.where(high > low, high - low, extent) / 4), True
  )
  if x.shape[1] > _MAX_WHITENED_COLUMNS:
    return scaling
  z = scaling(x)
  # More columns leave each direction less well estimated, so they are shrunk more.
  shrinkage = max(0.03, (x.shape[1] / 64) ** 2)
  matrix = _whitening(_neighbor_differences(z, labels), shrinkage)
  size = np.sqrt((z @ matrix).var(axis=0).mean())
  return dataclasses.replace(scaling, matrix=matrix / (size if size > 1e-9 else 1))


def fit_image_scaling(x: np.ndarray, features: int) -> Scaling:
  """Fits the space of an encoder's outputs: its features, then its texture statistics.

  The features are compared by angle. The texture is whitened and given a small weight,
  so that it matters only when it is unusual.
  """
  scaling = Scaling(np.zeros(x.shape[1]), np.ones(x.shape[1]), unit_columns=features)
  z = scaling(x).astype(float)
  texture = z[:, features:] - z[:, features:].mean(axis=0)
  matrix = _whitening(texture, 1e-3) * _TEXTURE_WEIGHT / np.sqrt(texture.shape[1])
  return dataclasses.replace(scaling, center=z.mean(axis=0), matrix=matrix)
