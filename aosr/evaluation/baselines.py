"""The usual unknown scores over a closed-set network. Higher is more unknown.

Each maps the training rows' `Activations` and class indices to a function from
`Activations` to scores. `docs/comparing.md` says where their settings come from.
"""

import functools
from collections.abc import Callable

import numpy as np
from scipy import spatial, special, stats
from sklearn import metrics, neighbors, preprocessing

from aosr import messages
from aosr.evaluation.networks import Activations

Score = Callable[[Activations], np.ndarray]
Baseline = Callable[[Activations, np.ndarray], Score]
_TINY = 1e-12
_LARGEST_EXPONENT = 50


def softmax_probability(train: Activations, labels: np.ndarray) -> Score:
  """The log odds against the top class (Hendrycks and Gimpel, 2017)."""

  def score(rows: Activations) -> np.ndarray:
    # It ranks as the top probability does, but does not saturate at 1.
    padded = np.pad(rows.logits, ((0, 0), (1, 0)), constant_values=-1e30)
    ordered = np.sort(padded, axis=1)
    return special.logsumexp(ordered[:, :-1], axis=1) - ordered[:, -1]

  return score


def max_logit(train: Activations, labels: np.ndarray) -> Score:
  """Minus the top logit (Vaze et al., 2022)."""
  return lambda rows: -rows.logits.max(axis=1)


def energy(train: Activations, labels: np.ndarray) -> Score:
  """Minus the log-sum-exp of the logits (Liu et al., 2020)."""
  return lambda rows: -special.logsumexp(rows.logits, axis=1)


def gen(
  train: Activations, labels: np.ndarray, *, gamma: float = 0.1, top: int = 100
) -> Score:
  """The generalised entropy of the `top` probabilities (Liu, Lochman, Zach, 2023)."""

  def score(rows: Activations) -> np.ndarray:
    ordered = np.sort(special.softmax(rows.logits.astype(float), axis=1), axis=1)
    rest = 1 - ordered
    rest[:, -1] = ordered[:, :-1].sum(axis=1)  # The subtraction would round to 0.
    return ((ordered * rest)[:, -top:] ** gamma).sum(axis=1)

  return score


def _class_means(x: np.ndarray, labels: np.ndarray) -> np.ndarray:
  classes = range(labels.max() + 1)
  return np.stack([x[labels == c].mean(axis=0, dtype=float) for c in classes])


def openmax(
  train: Activations, labels: np.ndarray, *, top: int = 3, tail: int = 20
) -> Score:
  """OpenMax's log odds of unknown (Bendale and Boult, 2016). `top` is its alpha."""
  right = train.logits.argmax(axis=1) == labels
  right |= ~np.isin(labels, labels[right])  # A class with no right row uses them all.
  logits, labels = train.logits[right], labels[right]
  means = _class_means(logits, labels)
  fits = []
  for c, mean in enumerate(means):
    far = np.sort(np.linalg.norm(logits[labels == c] - mean, axis=1))[-tail:] + 1e-6
    fits.append(stats.weibull_min.fit(far, floc=0) if np.ptp(far) else (50, 0, far[0]))
  top = min(top, len(means))

  def score(rows: Activations) -> np.ndarray:
    distances = metrics.pairwise.euclidean_distances(rows.logits, means)
    with np.errstate(over="ignore"):
      outlying = stats.weibull_min.cdf(distances, *np.transpose(fits))
    rank = np.argsort(np.argsort(-rows.logits, axis=1), axis=1)
    moved = rows.logits * outlying * np.maximum(top - rank, 0) / top
    return moved.sum(axis=1) - special.logsumexp(rows.logits - moved, axis=1)

  return score


def _last_layer(train: Activations) -> tuple[np.ndarray, np.ndarray]:
  """Returns the kernel and the bias that map features to logits."""
  if train.last_layer is not None:
    kernel, bias = train.last_layer
    return np.asarray(kernel, float), np.asarray(bias, float)
  with_ones = np.c_[train.features, np.ones(len(train))]
  solved = np.linalg.lstsq(with_ones, train.logits, rcond=1e-6)[0]
  return solved[:-1], solved[-1]


def react(train: Activations, labels: np.ndarray, *, quantile: float = 0.9) -> Score:
  """The energy once features are capped at a training quantile (Sun et al., 2021)."""
  kernel, bias = _last_layer(train)
  cap = np.quantile(train.features, quantile)

  def score(rows: Activations) -> np.ndarray:
    return -special.logsumexp(np.minimum(rows.features, cap) @ kernel + bias, axis=1)

  return score


def ash(train: Activations, labels: np.ndarray, *, pruned: float = 0.65) -> Score:
  """ASH-S: the energy of the largest features, scaled up (Djurisic et al., 2023)."""
  kernel, bias = _last_layer(train)
  count = min(round(pruned * len(kernel)), len(kernel) - 1)

  def score(rows: Activations) -> np.ndarray:
    kept = rows.features.astype(float)
    before = kept.sum(axis=1, keepdims=True)
    np.put_along_axis(kept, np.argsort(kept, axis=1)[:, :count], 0, axis=1)
    ratio = before / np.maximum(kept.sum(axis=1, keepdims=True), _TINY)
    scaled = kept * np.exp(np.minimum(ratio, _LARGEST_EXPONENT))
    return -special.logsumexp(scaled @ kernel + bias, axis=1)

  return score


def vim(train: Activations, labels: np.ndarray, *, principal: float = 0.5) -> Score:
  """The energy, plus the features' length off their main subspace (Wang et al., 2022).

  That subspace has the share `principal` of the directions that training rows span.
  """
  kernel, bias = _last_layer(train)
  origin = -bias @ np.linalg.pinv(kernel)
  centered = train.features - origin
  values, vectors = np.linalg.eigh(centered.T @ centered)
  spanned = np.sum(values > _TINY * values[-1])
  minor = vectors[:, : len(values) - int(principal * spanned)]

  def residual(rows: Activations) -> np.ndarray:
    return np.linalg.norm((rows.features - origin) @ minor, axis=1)

  scale = train.logits.max(axis=1).mean() / max(residual(train).mean(), _TINY)
  return lambda rows: scale * residual(rows) - special.logsumexp(rows.logits, axis=1)


def fdbd(train: Activations, labels: np.ndarray) -> Score:
  """Minus the mean distance to the decision boundaries (Liu and Qin, 2024).

  It is divided by the distance to the mean training features.
  """
  kernel, _ = _last_layer(train)
  normals = np.maximum(spatial.distance.cdist(kernel.T, kernel.T), _TINY)
  center = train.features.mean(axis=0, dtype=float)
  others = max(len(normals) - 1, 1)

  def score(rows: Activations) -> np.ndarray:
    leads = rows.logits.max(axis=1, keepdims=True) - rows.logits
    boundaries = (leads / normals[rows.logits.argmax(axis=1)]).sum(axis=1) / others
    spread = np.linalg.norm(rows.features - center, axis=1)
    return -boundaries / np.maximum(spread, _TINY)

  return score


def _nearest(rows: np.ndarray, references: np.ndarray) -> np.ndarray:
  return metrics.pairwise_distances_argmin_min(rows, references)[1]


def _gaussians(x: np.ndarray, labels: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
  """Returns the least squared distance to a class mean, under one shared covariance."""
  means = _class_means(x, labels)
  residuals = x - means[labels]
  values, vectors = np.linalg.eigh(residuals.T @ residuals / len(x))
  whiten = vectors / np.sqrt(np.maximum(values, 0) + 1e-6 * values.mean() + _TINY)
  return lambda rows: _nearest(rows @ whiten, means @ whiten) ** 2


def mahalanobis(train: Activations, labels: np.ndarray) -> Score:
  """The Mahalanobis distance to the nearest class's features (Lee et al., 2018)."""
  distance = _gaussians(train.features, labels)
  return lambda rows: distance(rows.features)


def relative_mahalanobis(train: Activations, labels: np.ndarray) -> Score:
  """That distance minus the one to all features together (Ren et al., 2021)."""
  own, background = (_gaussians(train.features, y) for y in (labels, 0 * labels))
  return lambda rows: own(rows.features) - background(rows.features)


def nearest_neighbor(train: Activations, labels: np.ndarray, *, k: int = 1) -> Score:
  """The distance to the k-th nearest normalised training row (Sun et al., 2022)."""
  search = neighbors.NearestNeighbors(n_neighbors=min(k, len(train)), algorithm="brute")
  search.fit(preprocessing.normalize(train.features))

  def score(rows: Activations) -> np.ndarray:
    return search.kneighbors(preprocessing.normalize(rows.features))[0][:, -1]

  return score


def _on_inputs(fit: Callable[[np.ndarray, np.ndarray], Callable]) -> Baseline:
  """Returns the baseline that fits a distance on a table's standardised columns."""

  def baseline(train: Activations, labels: np.ndarray) -> Score:
    if train.inputs is None:
      raise messages.InputError("The input baselines are for tables, not images.")
    distance = fit(train.inputs, labels)
    return lambda rows: distance(rows.inputs)

  return baseline


BASELINES: dict[str, Baseline] = {
  "softmax_probability": softmax_probability,
  "max_logit": max_logit,
  "energy": energy,
  "gen": gen,
  "openmax": openmax,
  "openmax_10": functools.partial(openmax, top=10),
  "react": react,
  "ash": ash,
  "vim": vim,
  "fdbd": fdbd,
  "mahalanobis": mahalanobis,
  "relative_mahalanobis": relative_mahalanobis,
  "nearest_neighbor": nearest_neighbor,
  "nearest_neighbor_50": functools.partial(nearest_neighbor, k=50),
  "input_mahalanobis": _on_inputs(_gaussians),
  "input_nearest_neighbor": _on_inputs(lambda x, _: lambda rows: _nearest(rows, x)),
}
