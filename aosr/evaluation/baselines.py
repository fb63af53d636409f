"""The usual unknown scores over a closed-set network. Higher is more unknown.

Each maps the training rows' `Activations` and class indices to a function from
`Activations` to scores.
"""

import dataclasses
from collections.abc import Callable

import numpy as np
from scipy import special, stats
from sklearn import metrics, preprocessing


@dataclasses.dataclass(frozen=True, eq=False)
class Activations:
  """What a closed-set network makes of some rows.

  Attributes:
    logits: Of the known classes, `[n, C]`.
    features: The layer before them, `[n, k]`.
    inputs: A table's standardised columns; None for images.
  """

  logits: np.ndarray
  features: np.ndarray
  inputs: np.ndarray | None = None


Score = Callable[[Activations], np.ndarray]
Baseline = Callable[[Activations, np.ndarray], Score]


def softmax_probability(train: Activations, labels: np.ndarray) -> Score:
  """The log odds against the top class (Hendrycks and Gimpel, 2017)."""

  def score(rows: Activations) -> np.ndarray:
    # It ranks as the top probability does, but does not saturate at 1.
    ordered = np.sort(
      np.pad(rows.logits, ((0, 0), (1, 0)), constant_values=-1e30), axis=1
    )
    return special.logsumexp(ordered[:, :-1], axis=1) - ordered[:, -1]

  return score


def max_logit(train: Activations, labels: np.ndarray) -> Score:
  """Minus the top logit (Vaze et al., 2022)."""
  return lambda rows: -rows.logits.max(axis=1)


def energy(train: Activations, labels: np.ndarray) -> Score:
  """Minus the log-sum-exp of the logits (Liu et al., 2020)."""
  return lambda rows: -special.logsumexp(rows.logits, axis=1)


def _class_means(x: np.ndarray, labels: np.ndarray) -> np.ndarray:
  return np.stack(
    [x[labels == c].mean(axis=0, dtype=float) for c in range(labels.max() + 1)]
  )


def openmax(train: Activations, labels: np.ndarray) -> Score:
  """OpenMax's log odds of unknown (Bendale and Boult, 2016), with tails of 20 rows."""
  right = train.logits.argmax(axis=1) == labels
  right |= ~np.isin(labels, labels[right])  # A class with no right row uses them all.
  logits, labels = train.logits[right], labels[right]
  means = _class_means(logits, labels)
  fits = []
  for c, mean in enumerate(means):
    tail = np.sort(np.linalg.norm(logits[labels == c] - mean, axis=1))[-20:] + 1e-6
    fits.append(
      stats.weibull_min.fit(tail, floc=0) if np.ptp(tail) else (50, 0, tail[0])
    )
  top = min(10, len(means))

  def score(rows: Activations) -> np.ndarray:
    distances = metrics.pairwise.euclidean_distances(rows.logits, means)
    with np.errstate(over="ignore"):
      outlying = stats.weibull_min.cdf(distances, *np.transpose(fits))
    rank = np.argsort(np.argsort(-rows.logits, axis=1), axis=1)
    moved = rows.logits * outlying * np.maximum(top - rank, 0) / top
    return moved.sum(axis=1) - special.logsumexp(rows.logits - moved, axis=1)

  return score


def _gaussians(x: np.ndarray, labels: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
  """Returns the least squared distance to a class mean, under one shared covariance."""
  means = _class_means(x, labels)
  residuals = x - means[labels]
  values, vectors = np.linalg.eigh(residuals.T @ residuals / len(x))
  whiten = vectors / np.sqrt(np.maximum(values, 0) + 1e-6 * values.mean() + 1e-12)
  return lambda rows: _nearest(rows @ whiten, means @ whiten) ** 2


def _nearest(rows: np.ndarray, references: np.ndarray) -> np.ndarray:
  return metrics.pairwise_distances_argmin_min(rows, references)[1]


def mahalanobis(train: Activations, labels: np.ndarray) -> Score:
  """The Mahalanobis distance to the nearest class's features (Lee et al., 2018)."""
  distance = _gaussians(train.features, labels)
  return lambda rows: distance(rows.features)


def relative_mahalanobis(train: Activations, labels: np.ndarray) -> Score:
  """That distance minus the one to all features together (Ren et al., 2021)."""
  own, background = (_gaussians(train.features, y) for y in (labels, 0 * labels))
  return lambda rows: own(rows.features) - background(rows.features)


def nearest_neighbor(train: Activations, labels: np.ndarray) -> Score:
  """The distance to the nearest normalised training features (Sun et al., 2022)."""
  references = preprocessing.normalize(train.features)
  return lambda rows: _nearest(preprocessing.normalize(rows.features), references)


def _inputs(rows: Activations) -> np.ndarray:
  if rows.inputs is None:
    raise ValueError("The input baselines are for tables and embeddings, not images.")
  return rows.inputs


def input_mahalanobis(train: Activations, labels: np.ndarray) -> Score:
  """`mahalanobis` on the standardised inputs."""
  distance = _gaussians(_inputs(train), labels)
  return lambda rows: distance(_inputs(rows))


def input_nearest_neighbor(train: Activations, labels: np.ndarray) -> Score:
  """The distance to the nearest training row, on the standardised inputs."""
  return lambda rows: _nearest(_inputs(rows), _inputs(train))


BASELINES: dict[str, Baseline] = {
  baseline.__name__: baseline
  for baseline in (
    softmax_probability,
    max_logit,
    energy,
    openmax,
    mahalanobis,
    relative_mahalanobis,
    nearest_neighbor,
    input_mahalanobis,
    input_nearest_neighbor,
  )
}
