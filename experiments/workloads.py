"""The benchmark's jobs, ours and the peers'.

Each takes the config and its own arguments, prepares its data, and returns the work to
time and a function that describes the result's accuracy.
"""

import pathlib
import tempfile
import time
import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from scipy import linalg, spatial
from sklearn import ensemble, neighbors, neural_network, preprocessing

import aosr
from aosr.training import ratios, weighting
from experiments import double_moon, table_sets

Job = tuple[Callable[[], Any], Callable[[Any], str]]


def _silent(_: Any) -> str:
  return ""


def _gaussians(config: Any, n: int, m: int, d: int) -> tuple[np.ndarray, np.ndarray]:
  """S is N(0, 0.8^2 I), and T is N(0, I)."""
  rng = np.random.default_rng(config.first_seed)
  return (
    0.8 * rng.standard_normal((config.rows(n), d), np.float32),
    rng.standard_normal((config.rows(m), d), np.float32),
  )


def selected(config: Any, d: int, peer: bool, shift: float = 0.0) -> Job:
  """Choosing and fitting a ratio; the error is from the true one, on fresh rows."""
  s, t = _gaussians(config, 4000, 4000, d)
  s += shift
  fresh = np.random.default_rng(99).standard_normal((config.rows(20_000), d))
  truth = 0.8**-d * np.exp(np.sum(fresh**2 - ((fresh - shift) / 0.8) ** 2, axis=1) / 2)

  def error(ratio: Any) -> str:
    return f"L2 error {np.sqrt(np.mean((np.asarray(ratio(fresh)) - truth) ** 2)):.3f}"

  if not peer:
    return lambda: aosr.select_kulsif(jax.random.key(0), s, t), error
  import densratio

  np.random.seed(0)  # noqa: NPY002  (densratio draws from the global state.)
  s, t = s.astype(float), t.astype(float)
  return lambda: densratio.densratio(s, t, verbose=False).compute_density_ratio, error


def weights(config: Any, rank: int | None) -> Job:
  """The weights of all of T, by Nystrom KuLSIF or, with no rank, the forest."""
  s, t = _gaussians(config, 60_000, 900_000, 10)
  key = jax.random.key(0)
  if rank is None:
    return lambda: weighting.forest_weights(key, s, t, 0.1), _silent

  def work() -> Any:
    ratio = aosr.select_kulsif(key, s, t, bandwidth=2.0, regularization=1e-3, rank=rank)
    values = ratios.ratio_values(ratio, t)
    rule = aosr.weight_parameters(ratios.ratio_values(ratio, s[:20_000]), values)
    return ratio, aosr.unknown_weight(values, tau=rule.tau, beta=rule.beta)

  return work, lambda result: f"residual {result[0].residual:.0e}"


def matmul(config: Any) -> Job:
  """The `2 m rank^2` operations of rank 1,024, as plain float32 products."""
  block = jax.numpy.ones((config.rows(9000), 1024))
  product = jax.jit(lambda x: x @ x[:1].repeat(1024, axis=0))
  return lambda: [product(block).block_until_ready()[0, 0] for _ in range(100)], _silent


def exact(config: Any, peer: bool) -> Job:
  """The exact solve at m = 8,000 and lambda 1e-3, with its kernels."""
  s, t = _gaussians(config, 8000, 8000, 10)

  def reference() -> np.ndarray:
    gram, cross = (
      np.exp(spatial.distance.cdist(t, x, "sqeuclidean") / -8) for x in (t, s)
    )
    gram /= len(t)
    gram[np.diag_indices(len(t))] += 1e-3
    return linalg.cho_solve(
      linalg.cho_factor(gram, overwrite_a=True), cross.mean(axis=1)
    )

  def error(ratio: Any) -> str:
    truth = np.maximum(reference(), 0)
    return (
      f"relative error {np.linalg.norm(ratio(t) - truth) / np.linalg.norm(truth):.0e}"
    )

  if peer:
    return reference, _silent
  return lambda: aosr.kulsif(s, t, bandwidth=2.0, regularization=1e-3), error


def _letter(config: Any) -> tuple[np.ndarray, ...]:
  (x, y), test = table_sets.train_and_test(config, "letter", 0)
  return x[: config.rows(len(x))], y[: config.rows(len(x))], *test


def letter_fit(config: Any, peer: bool) -> Job:
  """A fit on Letter's 16,000 rows."""
  x, y, x_test, y_test = _letter(config)
  model: Any = aosr.OpenSetClassifier()
  if peer:
    warnings.simplefilter("ignore")
    scale = preprocessing.StandardScaler().fit(x).transform
    x, x_test = scale(x), scale(x_test)
    model = neural_network.MLPClassifier(aosr.Head.widths, random_state=0)

  def accuracy(model: Any) -> str:
    best = model.classes_[model.predict_proba(x_test).argmax(axis=1)]
    return f"accuracy {np.mean(best == y_test):.3f}"

  return lambda: model.fit(x, y), accuracy


def letter_predict(config: Any, peer: bool) -> Job:
  """A million Letter-like rows. Ours also reports file size and one row's latency."""
  x, y, *_ = _letter(config)
  rng = np.random.default_rng(0)
  rows = rng.choice(x, config.rows(10**6)) + rng.normal(
    0, 0.5, (config.rows(10**6), x.shape[1])
  )
  # scikit-learn's fast search needs both in one type.
  x, rows = x.astype(np.float32), rows.astype(np.float32)
  if peer:
    search = neighbors.NearestNeighbors(n_neighbors=1).fit(x)
    return lambda: search.kneighbors(rows), _silent
  model = aosr.OpenSetClassifier().fit(x, y)

  def seconds(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start

  def serving(_: Any) -> str:
    latency = np.median([seconds(lambda: model.predict(rows[:1])) for _ in range(200)])
    with tempfile.TemporaryDirectory() as folder:
      model.save(path := pathlib.Path(folder, "model.aosr"))
      size, loading = path.stat().st_size, seconds(lambda: aosr.load(path))
    return (
      f"one row {latency * 1e3:.2f} ms; file {size / 1e6:.2f} MB, loads in "
      f"{loading * 1e3:.0f} ms"
    )

  return lambda: model.predict(rows), serving


def beside_a_forest(config: Any, peer: bool, predicts: bool) -> Job:
  """A fit on Letter, or the prediction of 200,000 rows, with every core in use."""
  x, y, x_test, _ = _letter(config)
  model: Any = aosr.OpenSetClassifier()
  if peer:
    model = ensemble.RandomForestClassifier(n_jobs=-1, random_state=0)
  if not predicts:
    return lambda: model.fit(x, y), _silent
  model.fit(x, y)
  rows = np.random.default_rng(0).choice(x_test, config.rows(200_000))
  return lambda: model.predict(rows), _silent


def _moon_problem(seed: Any) -> tuple[jax.Array, ...]:
  keys = jax.random.split(jax.random.key(seed))
  known, labels = double_moon.moons(keys[0], 500)
  auxiliary = aosr.box_sampler(keys[1], known, 1500)
  ratio = aosr.nystrom_kulsif(
    keys[1], known, auxiliary, bandwidth=0.2, regularization=1e-2, rank=64
  )
  values = aosr.unknown_weight(ratio(auxiliary), tau=0.5, beta=1.0)
  return known, labels, auxiliary, values


def small_fits(config: Any, peer: bool, own_solve: bool) -> Job:
  """32 fits on the double moon, as one sweep or as a loop over the compiled fit."""
  traces, shared = [], None if own_solve else _moon_problem(0)

  def fit(seed: jax.Array, mu: jax.Array) -> Any:
    traces.append(seed)
    known, labels, auxiliary, values = shared or _moon_problem(seed)
    head = aosr.Head(3, (32, 32))
    objective = aosr.Objective(head, config.rows(300), 0.01, mu=mu)
    key = jax.random.key(seed + 100)
    variables = aosr.train_head(key, objective, known, labels, auxiliary, values)
    logits = (head.apply(variables, x) for x in (known, auxiliary))
    return aosr.proxy_risk(next(logits), labels, next(logits), values)

  seeds, mus, one = (
    np.arange(32),
    np.linspace(0.5, 2, 32, dtype=np.float32),
    jax.jit(fit),
  )

  def loop() -> np.ndarray:
    return np.array([one(*pair) for pair in zip(seeds, mus, strict=True)])

  def agreement(risks: np.ndarray) -> str:
    count, gaps = len(traces), np.abs(risks - loop())
    return (
      f"{count} compilation; risks differ from the loop's by {np.median(gaps):.0e} "
      f"(median) to {gaps.max():.0e}"
    )

  return (
    (loop, _silent)
    if peer
    else (lambda: aosr.sweep(fit, seed=seeds, mu=mus), agreement)
  )


def large_fit(config: Any, n: int, d: int, classes: int, m: int | None = None) -> Job:
  """A fit on Gaussian classes."""
  rng, n = np.random.default_rng(0), config.rows(n)
  classes = min(classes, n // 20)
  y = rng.integers(classes, size=n)
  x = rng.standard_normal((n, d), np.float32)
  x += rng.standard_normal((classes, d), np.float32)[y]
  model = aosr.OpenSetClassifier(num_auxiliary=m and config.rows(m))
  return lambda: model.fit(x, y), lambda m: f"accuracy {m.held_out_accuracy_:.3f}"
