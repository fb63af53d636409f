"""Telling the unknown rows of an unlabelled pool from its known ones."""

from typing import Any

import numpy as np
from scipy import special, stats
from sklearn.neighbors import NearestNeighbors

from aosr import batching, hosts
from aosr.core import weights as core_weights
from aosr.frozen import Frozen
from aosr.training import jobs, ratios, weighting

_NEIGHBORS = 10
_MOST_SEARCHED = 8192
_LEAST_GROUP = 20
_LEVEL = 0.01
_PRIOR_ROWS = 3  # They shrink the mean of a class that has few probes.
_LOW = 0.25  # A quantile of the scores below which few unknowns lie.
_SUSPECT_ABOVE = 0.8, 0.95  # The lower quantile has power with few probes.


class Pool(Frozen):
  """Each row's weight as an unknown, from 0 to 1, and the estimated unknown share."""

  weights: np.ndarray
  unknown_share: float


def _neighbors(known: np.ndarray, rows: np.ndarray) -> np.ndarray:
  """Returns each row's nearest others: a row by its index, and a `known` one by -1."""
  pick = np.random.default_rng(0).permutation(len(rows))[:_MOST_SEARCHED]
  searched = np.concatenate([rows[pick], known[:_MOST_SEARCHED]])
  search = NearestNeighbors(algorithm="brute").fit(searched)
  found = search.kneighbors(rows, min(_NEIGHBORS + 1, len(searched)), False)
  found = np.concatenate([pick, np.full(len(searched) - len(pick), -1)])[found]
  other = found != np.arange(len(rows))[:, None]
  other[other.all(axis=1), -1] = False
  return found[other].reshape(len(rows), -1)


def _centred(class_scores: np.ndarray, probes: int) -> np.ndarray:
  """Returns each row's least score, less what is usual for its nearest class.

  Otherwise a known class that scores high, and is common in the pool, would look new.
  """
  nearest, scores = class_scores.argmin(axis=1), class_scores.min(axis=1)
  members = nearest[:probes] == np.arange(class_scores.shape[1])[:, None]
  excess = members @ (scores[:probes] - scores[:probes].mean())
  return scores - (excess / (members.sum(axis=1) + _PRIOR_ROWS))[nearest]


def _evidence(scores: np.ndarray, nearby: np.ndarray, probes: int) -> np.ndarray:
  """Raises the scores of rows whose neighbours score high: a new class is a cluster."""
  evidence = own = (scores - scores[:probes].mean()) / max(scores[:probes].std(), 0.02)
  closeness = np.arange(1, nearby.shape[1] + 1) ** -0.5
  closeness /= closeness.sum()
  for _ in range(10):
    known = evidence[:probes]
    excess = (evidence - np.quantile(known, 0.95)) / max(known.std(), 0.02)
    suspicion = np.append(special.expit(2 * excess), 0)
    evidence = own + 4 * suspicion[nearby] @ closeness
  return evidence


def _rank_sums(scores: np.ndarray, nearby: np.ndarray) -> np.ndarray:
  """Adds up the ranks of a row and of its neighbours, of which known ones have none.

  Unlike `_evidence`, it cannot tell a probe from a pool row, so a test on it is exact.
  """
  ranks = stats.rankdata(scores) / len(scores)
  return ranks + np.append(ranks, 0)[nearby].mean(axis=1)


def _has_excess(known: np.ndarray, pooled: np.ndarray) -> bool:
  """Says whether more of the pool is suspect than chance explains.

  If not, its suspects are just unusual known rows, and learning them would do harm.
  """
  p_values = []
  for top in np.quantile(np.concatenate([known, pooled]), _SUSPECT_ABOVE):
    counts = [[np.sum(x > top), np.sum(x <= top)] for x in (pooled, known)]
    p_values.append(stats.fisher_exact(counts, alternative="greater").pvalue)
  return min(p_values) < _LEVEL / len(p_values)


def weigh(
  trained: np.ndarray, rows: np.ndarray, scores: np.ndarray, count: int, in_runs: bool
) -> Pool:
  """Weights the pool by the KuLSIF ratio of known rows to pool rows.

  Args:
    trained: Scaled rows that a model has trained on.
    rows: Scaled known rows that it has not, the probes, and then this process's pool.
    scores: Its class scores of those. The least, spread among neighbours, are what
      the ratio is fitted along.
    count: The number of probes.
    in_runs: Whether the probes are of other runs than the model's rows.
  """
  scores = _centred(scores, count)
  if in_runs:  # The pool may share the model's runs, and its known rows score lower.
    low_known, low_pooled = (np.quantile(s, _LOW) for s in np.split(scores, [count]))
    scores = np.r_[scores[:count] + min(0, low_pooled - low_known), scores[count:]]
  nearby = _neighbors(trained, rows)
  evidence = _evidence(scores, nearby, count)
  known, pooled = map(hosts.gather, np.split(evidence, [count]))
  # Few unknowns lie below most known rows, so the pool's rows there count its known.
  cut = np.quantile(known, 0.8)
  share = max(0.0, 1 - np.mean(pooled <= cut) / np.mean(known <= cut))
  # All hosts have the same probes, so each counts its own part of them.
  own = np.arange(count)[hosts.index() :: hosts.count()]
  rank_sums = np.split(_rank_sums(scores, nearby), [count])
  if not _has_excess(hosts.gather(rank_sums[0][own]), hosts.gather(rank_sums[1])):
    return Pool(np.zeros(len(rows) - count, np.float32), float(share))
  # Ranks spread the rows evenly, so that no outlier has a kernel to itself.
  order = np.sort(np.concatenate([known, pooled]))
  place = (np.searchsorted(order, evidence) + 0.5) / len(order)
  coordinate = np.clip(stats.norm.ppf(place), -0.5, 2)
  ratio = ratios.along_coordinate(*np.split(coordinate, [count]))
  # Where the ratio is r, a pool row is known with probability r (1 - share).
  chance_known = ratio(coordinate[count:]) * (1 - share)
  values = core_weights.unknown_weight(chance_known, tau=0.35, beta=100.0)
  return Pool(np.minimum(np.asarray(values) / 100, 1), float(share))


def join(
  auxiliary: Any, weights: weighting.Weights, rows: Any, own: np.ndarray
) -> tuple[np.ndarray, weighting.Weights]:
  """Adds rows to T. If their `own` weights average 5%, they get half its mass."""
  mass = max(weights.values.sum(), 1) / max(own.sum(), len(rows) / 20, _LEAST_GROUP)
  values = np.concatenate([weights.values, mass * own])
  values *= len(values) / len(auxiliary)
  return np.concatenate([auxiliary, rows]), weights.replace(values=values)


def sure_unknowns(job: jobs.Job, pool: Pool | None) -> list[Any]:
  """Returns a sample of the pool's rows of full weight, and of labelled unknowns."""
  found, most = [], job.recipe.max_references // 4 + 1
  if pool is not None:
    places = np.random.default_rng(0).permutation(np.flatnonzero(pool.weights >= 1))
    if hosts.total(len(places)) >= _LEAST_GROUP:
      found.append(job.pool[places[: hosts.share(most)]])
  if job.unknown is not None:
    found.append(batching.sample(job.unknown, most))
  return found


def joining(job: jobs.Job, pool: Pool | None) -> list[tuple[Any, np.ndarray]]:
  """Returns the rows that join a network's T, each set with its own weights."""
  found = [] if pool is None else [(job.pool, pool.weights)]
  if job.unknown is not None:
    found.append((job.unknown, np.ones(len(job.unknown))))
  return found
