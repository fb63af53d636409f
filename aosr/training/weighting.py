"""How much each auxiliary row counts as unknown."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np

from aosr import hosts, messages
from aosr.core import weights as core_weights
from aosr.detector import scaling
from aosr.detector.references import References
from aosr.detector.sample import Sample
from aosr.training import ratios
from aosr.training.settings import Settings

_LEAST_SPREAD, _FARTHEST = 0.02, 6.0  # Of log distances; and in their deviations.


@dataclasses.dataclass(frozen=True, eq=False)
class Weights:
  """The weights of T, and the constants of the KuLSIF weighting that made them."""

  values: np.ndarray
  gamma: float = 1.0
  tau: float | None = None
  beta: float | None = None


def distance_coordinate(probes: np.ndarray, distances: np.ndarray) -> np.ndarray:
  """Standardises log distances by those of new known rows; returns `[k, 1]`.

  The Gaussian kernel cannot see the gaps between classes in many dimensions, but it
  resolves this one coordinate finely. A row nearer than is typical counts as typical.

  Args:
    probes: Log distances from held-out known rows to their nearest reference, `[n]`.
    distances: The same for any rows, `[k]`.
  """
  standard = (distances - np.mean(probes)) / max(np.std(probes), _LEAST_SPREAD)
  return np.clip(standard, 0, _FARTHEST)[:, None]


def forest_weights(
  key: jax.Array, known: np.ndarray, auxiliary: np.ndarray, drop_fraction: float
) -> np.ndarray:
  """The authors' weights."""
  from sklearn import ensemble  # Slow to import, and only one recipe needs it.

  seed = int(jax.random.randint(key, (), 0, 2**31 - 1))
  sample = max(1, int(0.9 * len(known)))
  forest = ensemble.IsolationForest(max_samples=sample, random_state=seed).fit(known)
  scores = forest.score_samples(auxiliary)
  values = scores.max() - scores  # The authors' min-max scale cancels below.
  values[np.argsort(values)[: int(drop_fraction * len(values))]] = 0
  return values / values.mean() if values.any() else values


def weigh(
  key: jax.Array,
  settings: Settings,
  sample: Sample,
  known: np.ndarray,
  auxiliary: np.ndarray,
) -> Weights:
  """Returns the weights that `settings.weighting` gives the scaled rows of T.

  They, and the scaled `known` rows, are this process's own.
  """
  if callable(settings.weighting):
    values = np.asarray(settings.weighting(key, known, auxiliary), np.float32)
    are_sound = np.all((values >= 0) & (values < np.inf))
    if values.shape != (len(auxiliary),) or not are_sound:
      raise messages.InputError(
        f"weighting must return {len(auxiliary)} finite weights of at least 0; got "
        f"shape {values.shape}."
      )
    return Weights(values)
  if settings.weighting == "none":
    return Weights(np.ones(len(auxiliary)))
  if settings.weighting == "isolation_forest":
    return Weights(forest_weights(key, known, auxiliary, settings.drop_fraction or 0))

  if settings.weighting == "distance_kulsif":
    exact = dataclasses.replace(sample, keeps_rows=True)  # No model keeps these.
    rows, kept = sample.rows.features, exact.chosen(with_probes=False)
    references = References.fit(rows[kept], sample.labels[kept], sample.num_classes)
    usual, far = map(references.to_nearest, (rows[sample.probes], auxiliary))
    known, auxiliary = (distance_coordinate(usual, each)[:, 0] for each in (usual, far))
    ratio: Any = ratios.along_coordinate(known, auxiliary)
  else:
    fitted = ratios.select_kulsif(key, known, auxiliary, rescale=False)
    ratio = functools.partial(ratios.ratio_values, fitted)
  on_known = hosts.gather(ratio(scaling.spread_sample(known)))
  on_auxiliary = ratio(auxiliary)
  # Tau needs only a quantile, and percentiles have one shape to compile for any n.
  percentiles = np.percentile(on_known, np.arange(101))
  chosen = core_weights.weight_parameters(
    percentiles, hosts.gather(on_auxiliary), tau=settings.tau, beta=settings.beta
  )
  transform = core_weights.unknown_weight
  if settings.risk == "auxiliary":
    transform = core_weights.auxiliary_weight
  chosen = jax.device_get(chosen)
  values = np.asarray(transform(on_auxiliary, tau=chosen.tau, beta=chosen.beta))
  return Weights(values, float(chosen.gamma), float(chosen.tau), float(chosen.beta))
