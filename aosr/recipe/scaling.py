"""Fitting the space in which features are sampled, weighted and compared."""

import dataclasses
import functools

import numpy as np
import threadpoolctl
from numpy.typing import ArrayLike

from aosr.model.scaling import Scaling, Whitening
from aosr.notices import messages

KINDS = ("robust", "standard")
MAX_SAMPLE = 20_000
_SPAN = 4.0  # A column's central range, once scaled.
_SHRINKAGE = 0.1
_MAX_PAIRS = 3000
_MAX_DIRECTIONS = 512
_TEXTURE_WEIGHT = 0.2
_TEXTURE_SHRINKAGE = 1e-3


def spread_sample(x: np.ndarray, limit: int) -> np.ndarray:
  """Returns at most `limit` rows of `x`; the same places for arrays of one length."""
  if len(x) <= limit:
    return x
  return x[np.random.default_rng(0).choice(len(x), limit, replace=False)]


def fit_columns(x: np.ndarray, kind: str) -> Scaling:
  """Puts each column on one scale, from the cells that are no gaps."""
  x = np.where(np.isnan(x).all(axis=0), 0.0, x.astype(float))
  quantile = np.nanquantile if np.isnan(x).any() else np.quantile  # The first is slow.
  least, low, median, high, most = quantile(x, [0, 0.01, 0.5, 0.99, 1], axis=0)
  extent = most - least
  if kind == "robust":
    return Scaling(
      median, np.where(high > low, high - low, extent) / _SPAN, squash=True
    )
  unit = (x - median) / np.where(extent > 0, extent, 1)  # Raw squares could overflow.
  mean, deviation = np.nanmean(unit, axis=0), np.nanstd(unit, axis=0)
  return Scaling(median + mean * extent, deviation * extent)


@functools.cache
def _blas() -> threadpoolctl.ThreadpoolController:
  return threadpoolctl.ThreadpoolController().select(user_api="blas")


def principal(rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
  """Returns the largest second moments of `rows`, and their directions `[d, count]`."""
  is_wide = rows.shape[1] > len(rows)
  products = rows @ rows.T if is_wide else rows.T @ rows
  # Its threads wait for each other so often that a busy machine slows it 100-fold.
  with _blas().limit(limits=1):
    values, vectors = np.linalg.eigh(products.astype(float))
  values, vectors = values[-count:].clip(0), vectors[:, -count:].astype(np.float32)
  if is_wide:
    vectors = rows.T @ vectors / np.sqrt(values + 1e-6 * values[-1] + 1e-12)
  return values / len(rows), vectors.astype(np.float32)


def fit_whitening(
  z: np.ndarray, labels: np.ndarray, groups: np.ndarray | None = None
) -> Whitening:
  """Evens out the steps from rows to the nearest of their class in another group."""
  groups = np.arange(len(z)) if groups is None else groups
  steps = [np.zeros_like(z[:1])]
  for label in np.unique(labels):
    members = np.flatnonzero(labels == label)[:_MAX_PAIRS]
    queries = members[: -(-_MAX_PAIRS * len(members) // len(z))]
    distances = np.sum(z[members] ** 2, axis=1) - 2 * z[queries] @ z[members].T
    distances[groups[queries, None] == groups[members]] = np.inf
    steps.append(z[queries] - z[members[distances.argmin(axis=1)]])
  rows = np.concatenate(steps)
  values, directions = principal(rows, _MAX_DIRECTIONS)
  # More columns to a row leave each direction less well known, so it is cut less.
  floor = (_SHRINKAGE + z.shape[1] / len(z)) * np.mean(rows**2) + 1e-12
  cut = 1 - np.sqrt(floor / (values + floor))
  return Whitening(directions, cut.astype(np.float32))


def fit_scaling(x: ArrayLike, labels: ArrayLike, *, kind: str = "robust") -> Scaling:
  """Fits the scaling of a table or of embeddings, on at most 20,000 rows.

  Args:
    x: Training rows, `[n, d]`.
    labels: Their classes, `[n]`.
    kind: "standard" gives each column mean 0 and variance 1. "robust" divides each
      by its central range, compresses long tails, and then shrinks the directions in
      which close rows of one class differ.
  """
  if kind not in KINDS:
    raise messages.InputError(f"kind must be one of {KINDS}, not {kind!r}.")
  x = spread_sample(np.asarray(x), MAX_SAMPLE)
  scaling = fit_columns(x, kind)
  if kind == "standard":
    return scaling
  labels = spread_sample(np.asarray(labels), MAX_SAMPLE)
  return dataclasses.replace(scaling, whitening=fit_whitening(scaling(x), labels))


def fit_image_scaling(x: np.ndarray, features: int) -> Scaling:
  """Fits the space of an encoder's outputs: its features, then its texture statistics.

  The features are compared by angle. The texture is whitened and given a small weight,
  so that it matters only when it is unusual.
  """
  scaling = Scaling(np.zeros(x.shape[1]), np.ones(x.shape[1]), unit_columns=features)
  z = scaling(x).astype(float)
  texture = z[:, features:] - z[:, features:].mean(axis=0)
  values, vectors = np.linalg.eigh(texture.T @ texture / len(texture))
  spread = np.sqrt(values.clip(0) + _TEXTURE_SHRINKAGE * (values.mean() or 1))
  matrix = vectors / spread @ vectors.T * _TEXTURE_WEIGHT / np.sqrt(len(values))
  return dataclasses.replace(scaling, center=z.mean(axis=0), matrix=matrix)
