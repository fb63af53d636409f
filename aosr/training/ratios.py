"""KuLSIF on the host: choosing its settings and solver, and refusing a bad solve."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike
from scipy import spatial
from sklearn import utils

from aosr import devices, hosts, messages
from aosr.core import cross_validation, solvers
from aosr.core.kernels import DensityRatio

MAX_RESIDUAL = 0.01
BANDWIDTH = 0.5  # Along a standardised coordinate.
_QUANTILES = 256
_MAX_EXACT_ROWS = 1500
_MAX_SEARCH_ROWS = 4096
_BANDWIDTH_FACTORS = 2.0 ** np.array([-5, -4, -3, -2, -1.5, -1, -0.5, 0, 1])
_REGULARIZATIONS = 10.0 ** np.arange(-4, 0.1, 0.5)


def lemma2_regularization(n: int, m: int, *, delta: float = 0.1) -> float:
  """Returns `min(n, m) ** (delta - 1)`, the least lambda that Lemma 2 allows."""
  if not 0 < delta < 1:
    raise messages.InputError(f"delta must be above 0 and below 1, not {delta!r}.")
  return float(min(n, m) ** (delta - 1))


@functools.cache
def _sharded_solver(rank: int) -> Callable[..., DensityRatio]:
  def solve(key: jax.Array, s: Any, t: Any, settings: dict[str, Any]) -> DensityRatio:
    shards = {"known_mask": s[1], "auxiliary_mask": t[1], "axis_name": devices.AXIS}
    key = jax.random.wrap_key_data(key)
    return solvers.nystrom_kulsif(key, s[0], t[0], rank=rank, **shards, **settings)

  return devices.collective(solve)


def _grid(name: str, values: ArrayLike) -> np.ndarray:
  grid = np.atleast_1d(values)
  has_numbers = grid.dtype.kind in "iuf" and grid.size
  if not (has_numbers and np.all((grid > 0) & (grid < np.inf))):
    raise messages.InputError(f"{name} must be positive numbers, not {values!r}.")
  return grid.astype(float)


def _search_sample(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
  """Returns shuffled rows of all processes that fill the folds evenly."""
  x = hosts.gather(x[rng.choice(len(x), min(len(x), _MAX_SEARCH_ROWS), replace=False)])
  order = np.random.default_rng(0).permutation(len(x))[:_MAX_SEARCH_ROWS]
  per_fold = max(len(order) // cross_validation.FOLDS, 1)
  return x[np.resize(order, per_fold * cross_validation.FOLDS)]


def select_kulsif(
  key: jax.Array,
  known: ArrayLike,
  auxiliary: ArrayLike,
  *,
  bandwidth: float | Sequence[float] | None = None,
  regularization: float | Sequence[float] | str | None = None,
  solver: str = "auto",
  rank: int = 512,
  rescale: bool | None = None,
) -> DensityRatio:
  """Estimates known density over auxiliary density, with settings from the data.

  It runs on the host, and sums over all devices and processes.

  Args:
    key: Chooses the folds and the centres. The same in all processes.
    known: The sample S, `[n, d]`.
    auxiliary: The sample T, `[m, d]`.
    bandwidth: One value, or several to cross-validate. By default nine, from 1/32 to
      twice the median distance between known rows.
    regularization: Likewise; by default nine, from 1e-4 to 1. "lemma2" takes
      `lemma2_regularization(n, m)`.
    solver: "exact", "nystrom", or "auto" for exact up to 1,500 rows in all.
    rank: The number of Nystrom centres.
    rescale: Whether to multiply the solution by the constant that undoes the penalty's
      shrinkage. By default, only if `regularization` is not given.

  Returns:
    The ratio with the least held-out objective among those that solve accurately.

  Raises:
    ValueError: On bad input, on an exact solve too large for memory, and if no solve
      has a residual within 0.01.
  """
  known = np.asarray(utils.check_array(known, input_name="known"))
  auxiliary = np.asarray(utils.check_array(auxiliary, input_name="auxiliary"))
  if known.shape[1] != auxiliary.shape[1]:
    raise messages.InputError(
      f"known has {known.shape[1]} columns but auxiliary has {auxiliary.shape[1]}."
    )
  if solver not in ("auto", "exact", "nystrom"):
    raise messages.InputError(f"solver must be auto, exact or nystrom, not {solver!r}.")
  dtype = jax.dtypes.canonicalize_dtype(np.result_type(known, auxiliary, np.float32))
  known, auxiliary = (x.astype(dtype, copy=False) for x in (known, auxiliary))
  n, m = int(hosts.total(len(known))), int(hosts.total(len(auxiliary)))
  use_exact = solver == "exact" or (solver == "auto" and n + m <= _MAX_EXACT_ROWS)
  if use_exact:
    solvers.check_size(m, dtype.itemsize)
  rescale = regularization is None if rescale is None else rescale
  if isinstance(regularization, str) and regularization == "lemma2":
    regularization = lemma2_regularization(n, m)

  settings = _ranked_settings(key, known, auxiliary, bandwidth, regularization, rescale)
  rank = min(rank, n + m)
  fitted = _first_accurate(key, known, auxiliary, settings, None if use_exact else rank)
  if not rescale:
    return fitted
  scale = cross_validation.best_scale(
    hosts.total(ratio_values(fitted, known).sum()) / n,
    hosts.total(np.square(ratio_values(fitted, auxiliary)).sum()) / m,
  )
  return dataclasses.replace(fitted, coefficients=fitted.coefficients * float(scale))


def quantiles(x: Any) -> Any:
  """Returns `[256, 1]` even quantiles of some values, in NumPy or in JAX."""
  xp = x.__array_namespace__()
  levels = (xp.arange(_QUANTILES) + 0.5) / _QUANTILES
  return xp.astype(xp.quantile(x, levels), xp.float32)[:, None]


def along_coordinate(
  known: np.ndarray, auxiliary: np.ndarray
) -> Callable[[np.ndarray], np.ndarray]:
  """Fits the ratio along one standardised coordinate, and returns it as a function.

  On a line, a few quantiles of a sample are as good as all of it. So the solve has one
  shape for all data, and compiles once.
  """
  s, t = (quantiles(hosts.gather(x))[:, 0] for x in (known, auxiliary))
  grid = np.linspace(min(s[0], t[0]), max(s[-1], t[-1]), _QUANTILES, dtype=np.float32)
  # Many equal rows can spoil float32's solve; more regularization then mends it.
  settings = [(BANDWIDTH, regularization) for regularization in (1e-3, 1e-2, 1e-1)]
  fitted = _first_accurate(None, s[:, None], t[:, None], settings, None)
  values = np.asarray(fitted(grid[:, None]))
  return lambda x: np.interp(x, grid, values)


def _first_accurate(
  key: Any,
  known: np.ndarray,
  auxiliary: np.ndarray,
  settings: list[tuple[float, float]],
  rank: int | None,
) -> DensityRatio:
  """Tries each bandwidth and regularization in turn; with no rank, exactly."""
  for bandwidth, regularization in settings:
    pair = {"bandwidth": bandwidth, "regularization": regularization}
    if rank is None:
      fitted = solvers.kulsif(hosts.gather(known), hosts.gather(auxiliary), **pair)
    else:
      keys, pairs = devices.replicate((jax.random.key_data(key), pair))
      shards = devices.shard(known), devices.shard(auxiliary)
      fitted = devices.unreplicate(_sharded_solver(rank)(keys, *shards, pairs))
    if float(fitted.residual) <= MAX_RESIDUAL:
      return fitted
  raise messages.InputError(
    f"The KuLSIF solve failed: its residual is {float(fitted.residual):.2g} in "
    f"{known.dtype} at bandwidth {bandwidth:.3g} and regularization "
    f"{regularization:.3g}. Raise the regularization, or pass float64 rows with JAX's "
    "float64 turned on."
  )


def _ranked_settings(
  key: jax.Array,
  known: np.ndarray,
  auxiliary: np.ndarray,
  bandwidth: ArrayLike | None,
  regularization: ArrayLike | None,
  rescale: bool,
) -> list[tuple[float, float]]:
  """Returns the best bandwidth with its best regularization, then each larger one."""
  rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
  known, auxiliary = _search_sample(known, rng), _search_sample(auxiliary, rng)
  if bandwidth is None:
    gaps = spatial.distance.pdist(known[:256])
    bandwidth = _BANDWIDTH_FACTORS * (np.median(gaps[gaps > 0]) if gaps.any() else 1)
  widths = _grid("bandwidth", bandwidth)
  lambdas = _REGULARIZATIONS if regularization is None else regularization
  lambdas = np.sort(_grid("regularization", lambdas))
  row = column = 0
  if len(widths) * len(lambdas) > 1:
    grids = widths.astype(known.dtype), lambdas.astype(known.dtype)
    folds = np.asarray(
      cross_validation.held_out_objective(key, known, auxiliary, *grids, rescale)
    )
    row, column = divmod(_best(np.concatenate(folds, axis=1)), len(lambdas))
  return [(float(widths[row]), float(value)) for value in lambdas[column:]]


def _best(losses: np.ndarray) -> int:
  """Picks a setting by its `[folds, settings]` losses, but not for one lucky fold."""
  # Most of a fold's noise is common to the good settings, so it is taken out first.
  leaders = losses[:, np.argsort(losses.mean(axis=0))[:10]]
  excess = losses - np.nanmean(leaders, axis=1, keepdims=True)
  bound = excess.mean(axis=0) + excess.std(axis=0, ddof=1) / np.sqrt(len(losses))
  return int(np.nan_to_num(bound, nan=np.inf).argmin())


def ratio_values(fitted: DensityRatio, x: np.ndarray) -> np.ndarray:
  """Evaluates a ratio on any number of rows, over the local devices."""
  return devices.RowMap(fitted, 8192)(x.astype(fitted.centers.dtype, copy=False))
