"""How much each auxiliary row counts as unknown."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from aosr import batching, hosts, messages
from aosr.core import weights
from aosr.detector import scaling
from aosr.frozen import Frozen
from aosr.recipes import Recipe
from aosr.training import ratios

_LEAST_SPREAD, _FARTHEST = 0.02, 6.0  # Of log distances; and in their deviations.


class Weights(Frozen):
  """The weights of T, and the constants of the KuLSIF weighting that made them."""

  values: np.ndarray
  gamma: float = 1.0
  tau: float | None = None
  beta: float | None = None


def distance_coordinate(probes: Any, distances: Any) -> Any:
  """Standardises log distances by those of new known rows; returns `[k, 1]`.

  The Gaussian kernel cannot see the gaps between classes in many dimensions, but it
  resolves this one coordinate finely. A row nearer than is typical counts as typical.

  Args:
    probes: Log distances from held-out known rows to their nearest reference, `[n]`.
    distances: The same for any rows, `[k]`.
  """
  xp = distances.__array_namespace__()
  spread = xp.maximum(xp.nanstd(probes), _LEAST_SPREAD)
  return xp.clip((distances - xp.nanmean(probes)) / spread, 0, _FARTHEST)[:, None]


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
  recipe: Recipe,
  known: np.ndarray,
  auxiliary: np.ndarray,
  distances: Callable[[], tuple[np.ndarray, np.ndarray]],
) -> Weights:
  """Returns the weights that `recipe.weighting` gives the scaled rows of T.

  They, and the scaled `known` rows, are this process's own. `distances` gives the log
  distances to the nearest reference: of rows that stand in for new ones, and of T.
  """
  if callable(recipe.weighting):
    values = np.asarray(recipe.weighting(key, known, auxiliary), np.float32)
    are_sound = np.all((values >= 0) & (values < np.inf))
    if values.shape != (len(auxiliary),) or not are_sound:
      raise messages.InputError(
        f"weighting must return {len(auxiliary)} finite weights of at least 0; got "
        f"shape {values.shape}."
      )
    return Weights(values)
  if recipe.weighting == "none":
    return Weights(np.ones(len(auxiliary)))
  if recipe.weighting == "isolation_forest":
    return Weights(forest_weights(key, known, auxiliary, recipe.drop_fraction or 0))

  if recipe.weighting == "distance_kulsif":
    usual, far = distances()
    known, auxiliary = (distance_coordinate(usual, each)[:, 0] for each in (usual, far))
    ratio: Any = ratios.along_coordinate(known, auxiliary)
  else:
    fitted = ratios.select_kulsif(key, known, auxiliary, rescale=False)
    ratio = functools.partial(ratios.ratio_values, fitted)
  on_known = hosts.gather(ratio(batching.sample(known, scaling.MAX_SAMPLE)))
  on_auxiliary = ratio(auxiliary)
  # Tau needs only a quantile, and percentiles have one shape to compile for any n.
  percentiles = np.percentile(on_known, np.arange(101))
  chosen = weights.weight_parameters(
    percentiles, hosts.gather(on_auxiliary), tau=recipe.tau, beta=recipe.beta
  )
  is_proxy, chosen = recipe.risk != "auxiliary", jax.device_get(chosen)
  transform = weights.unknown_weight if is_proxy else weights.auxiliary_weight
  values = np.asarray(transform(on_auxiliary, tau=chosen.tau, beta=chosen.beta))
  return Weights(values, float(chosen.gamma), float(chosen.tau), float(chosen.beta))
