"""The default's arithmetic, for NumPy and JAX alike: a metric, and a kernel regression.

Rows are in random order, and one whose label is -1 takes no part.
"""

from typing import Any

import jax
import numpy as np
import scipy.linalg

from aosr import batching
from aosr.detector import whitening
from aosr.detector.encoding import Array
from aosr.detector.references import Layout, squared_distances
from aosr.detector.scoring import Kernel, laplace

RIDGES = 0.01, 0.1, 1.0
# What the distance to a class's mean counts, beside that to its nearest reference.
MEAN_SHARES = {"features": 0.1, "codes": 0.0}
_METRIC_ROWS, _GRADIENT_ROWS, _GRADIENT_OUTPUTS = 1500, 400, 16
_MOST_CODES, _LEAST_WIDTH = 512, 64
_BANDWIDTH_ROWS, _BLOCK_ROWS = 256, 128
_SHARPNESSES = 2 ** np.arange(0, 4.75, 0.25)


def _one_hot(labels: Array, num_classes: int) -> Array:
  xp = labels.__array_namespace__()
  return xp.astype(labels[:, None] == xp.arange(num_classes)[None, :], xp.float32)


def _gram(points: Array, bandwidth: Array) -> Array:
  """Returns the kernel matrix. Far rows need float64, or in JAX a rule for rounding."""
  if not isinstance(points, np.ndarray):
    squares = squared_distances(points, points)
    is_apart = squares > 2e-6 * (points**2).sum(axis=1, keepdims=True)
    return laplace(squares * is_apart, bandwidth)
  gram, wide = np.empty((len(points),) * 2, np.float32), points.astype(float)
  for part in batching.slices(len(points), _BLOCK_ROWS):  # A block stays in the cache.
    gram[part] = laplace(np.float32(squared_distances(wide[part], wide)), bandwidth)
  return gram


def _bandwidth(points: Array, labels: Array) -> Array:
  """Returns the median distance between rows that differ."""
  xp, step = points.__array_namespace__(), -(-len(points) // _BANDWIDTH_ROWS)
  points, is_row = points[::step], labels[::step] >= 0
  squares = squared_distances(points, points)
  counts = is_row[:, None] & is_row[None, :] & (squares > 1e-4 * squares.mean() + 1e-9)
  median = xp.nanmedian(xp.where(counts | ~counts.any(), squares, xp.nan))
  return xp.sqrt(xp.maximum(median, 1e-6))


def _ridge_solve(gram: Array, targets: Array, weights: Array, ridge: Array) -> Array:
  """Minimises `sum_i weights_i |f(x_i) - targets_i|^2 + ridge |f|^2`, for f = K a."""
  xp = gram.__array_namespace__()
  linalg: Any = scipy.linalg if xp is np else jax.scipy.linalg
  system = xp.diag(xp.astype(ridge / xp.maximum(weights, 1e-12), xp.float32))
  system += gram

  def solve(system: Array, targets: Array) -> Array:
    factor = linalg.cho_factor(system.T, overwrite_a=True, check_finite=False)
    return linalg.cho_solve(factor, targets, check_finite=False)

  return whitening.one_at_a_time(solve, system, targets)


def _gradient_products(points: Array, labels: Array, num_classes: int) -> Array:
  """Returns the summed outer products of a kernel regression's gradients, `[k, k]`."""
  xp, bandwidth = points.__array_namespace__(), _bandwidth(points, labels)
  targets, weights = _one_hot(labels, num_classes), xp.astype(labels >= 0, xp.float32)
  if num_classes > _GRADIENT_OUTPUTS:  # Random mixes of classes have the same products.
    mixes = np.random.default_rng(0).standard_normal((num_classes, _GRADIENT_OUTPUTS))
    targets = targets @ np.linalg.qr(mixes)[0].astype(np.float32)
  coefficients = _ridge_solve(_gram(points, bandwidth), targets, weights, RIDGES[0])
  at = points[:_GRADIENT_ROWS]
  squares = squared_distances(at, points)
  is_apart = (squares > 1e-4 * bandwidth**2) & (labels[:_GRADIENT_ROWS, None] >= 0)
  slopes = laplace(squares, bandwidth) * is_apart / xp.sqrt(xp.maximum(squares, 1e-12))
  weighted = (coefficients[:, :, None] * points[:, None, :]).reshape(len(points), -1)
  towards = (slopes @ weighted).reshape(len(at), -1, points.shape[1])
  gradients = towards - (slopes @ coefficients)[:, :, None] * at[:, None, :]
  flat = gradients.reshape(-1, points.shape[1])
  return flat.T @ flat


def fit_metric(
  codes: Array,
  labels: Array,
  units: Array,
  num_classes: int,
  whitens: Array,
  rows: int = 0,
) -> Array:
  """Returns the projection `[codes, k]` in which the kernel measures distances.

  It whitens, if `whitens` is 1, and then stretches the directions along which the class
  changes: one round of a recursive feature machine (Radhakrishnan et al., 2024). `rows`
  is as for the whitening.
  """
  xp = codes.__array_namespace__()
  even = whitening.Whitening.fit(codes, labels, units, rows)
  even = whitening.Whitening(even.directions, whitens * even.cut)
  labels = labels[:_METRIC_ROWS]
  points = even(codes[:_METRIC_ROWS]) * (labels[:, None] >= 0)
  _, basis = whitening.principal(points, _MOST_CODES)
  points = points @ basis
  values, vectors = whitening.eigh(_gradient_products(points, labels, num_classes))
  # With one class, or none to be learnt, every direction counts alike.
  has_classes = (num_classes > 1) & (values.mean() > 0)
  values = xp.where(has_classes, values / (values.mean() + 1e-30), 1.0)
  stretch = vectors * values[None, :] ** 0.25
  _, widest = whitening.principal(points @ stretch, max(_LEAST_WIDTH, 2 * num_classes))
  return even((basis @ stretch @ widest).T).T


def fit_kernels(
  points: Array,
  labels: Array,
  num_classes: int,
  auxiliary: Array,
  weights: Array,
  ridges: Array,
) -> list[Kernel]:
  """Minimises the proxy risk under the squared loss, once for each of the `ridges`.

  With f the C known outputs, that is `R_S + R_u + ridge |f|^2 / n`. A row of T has the
  target 0, which is all unknown.

  Args:
    points: The n references, in the metric's space.
    labels: Their class indices.
    num_classes: C.
    auxiliary: Rows of T in that space.
    weights: Each one's weight, with mu, over the size of T.
    ridges: The penalties.
  """
  xp, bandwidth = points.__array_namespace__(), _bandwidth(points, labels)
  is_row, layout = xp.astype(labels >= 0, xp.float32), Layout.of(labels, num_classes)
  gram = _gram(xp.concat([points, auxiliary]), bandwidth)
  unknown = xp.full(len(auxiliary), -1)
  targets = _one_hot(xp.concat([labels, unknown]), num_classes)
  masses = xp.concat([is_row, xp.astype(weights, xp.float32) * is_row.sum()])
  solutions = (_ridge_solve(gram, targets, masses, ridge) for ridge in ridges)
  return [
    Kernel(
      layout.arrange(solved[: len(points)]).reshape(-1, num_classes),
      auxiliary,
      solved[len(points) :],
      float(bandwidth) if xp is np else bandwidth,  # As it comes back from a file.
    )
    for solved in solutions
  ]


def squared_errors(outputs: Array, labels: Array) -> Array:
  """Returns each row's loss, given the kernel's `[n, C+1]` outputs."""
  known = outputs[:, :-1]
  return ((known - _one_hot(labels, known.shape[1])) ** 2).sum(axis=1) * (labels >= 0)


def sharpness(outputs: Array, labels: Array) -> Array:
  """Returns the factor on out-of-fold outputs whose softmax fits the labels best."""
  xp, known = outputs.__array_namespace__(), outputs[:, :-1]
  known = known - known.max(axis=1, keepdims=True)
  own = xp.sum(known * _one_hot(labels, known.shape[1]), axis=1)
  losses = [
    xp.sum((xp.log(xp.exp(s * known).sum(axis=1)) - s * own) * (labels >= 0))
    for s in _SHARPNESSES.tolist()[::-1]  # A tie goes to the sharpest.
  ]
  return xp.asarray(_SHARPNESSES[::-1], dtype=xp.float32)[xp.argmin(xp.stack(losses))]
