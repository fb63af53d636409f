"""The paper's rates, measured where the ratio and every risk are known exactly.

Both domains have 32 cells. U is uniform, r is constant in each cell and 0 at both ends,
and the share of class 1 rises across the cells between. The finite domain is the cells'
centres, where r lies in the kernel's space. The continuous one is the whole interval,
where r jumps and so cannot. A hypothesis is three thresholds; the loss is 0-1; m = n.
"""

import dataclasses
import functools
import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from matplotlib import figure

import aosr
from aosr import progress, theory
from aosr.training import ratios
from experiments import harness

_CELLS, _BETA, _FINE = 32, 1.0, 16
_PANELS = {
  "l2_error": "L2 error of w (Lemma 2)",
  "norm": "Norm of w (Lemma 2)",
  "auxiliary_gap": "Auxiliary risk's gap (Theorem 3)",
  "total_gap": "Gap of gamma R_T (Lemma 5)",
  "unknown_gap": "Gap of gamma' R_u (Lemma 6)",
  "proxy_gap": "Proxy risk's gap",
  "auxiliary_excess": "Excess risk, auxiliary (Theorem 5)",
  "proxy_excess": "Excess risk, proxy (Theorem 6)",
}


@dataclasses.dataclass(frozen=True)
class Config(harness.Config):
  """Every size is run with every seed.

  Attributes:
    sizes: The values of n, the number of known rows, and so of m.
    taus: The thresholds of the weights. The first has no bias; others show the floor.
  """

  seeds: int = 32
  sizes: tuple[int, ...] = (100, 300, 1000, 3000, 10_000, 30_000, 100_000)
  taus: tuple[float, ...] = (0.1, 0.2, 0.4)


PRESETS = {"cpu": Config(), "paper": Config(seeds=256)}


def _domain() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
  """Returns r, the known data's joint distribution, and the hypotheses."""
  ratio = np.pad(np.r_[0.3, 0.3, np.full(16, 1.925), 0.3, 0.3], 6)
  second = np.clip((np.arange(_CELLS) - 6) / 19.6, 0, 1)
  joint = ratio[:, None] / _CELLS * np.stack([1 - second, second], axis=1)
  cuts = np.array(list(itertools.combinations_with_replacement(range(_CELLS + 1), 3)))
  passed = (np.arange(_CELLS)[None, None] >= cuts[:, :, None]).sum(axis=1)
  return ratio, joint, np.array([2, 0, 1, 2])[passed]


def _measure(
  config: Config, n: int, continuous: bool, seed: jax.Array
) -> dict[str, jax.Array]:
  ratio, joint, hypotheses = map(jnp.asarray, _domain())
  loss, uniform = theory.zero_one_loss(2), jnp.full(_CELLS, 1 / _CELLS)
  keys = jax.random.split(jax.random.fold_in(jax.random.key(seed), n), 4)
  pairs = jax.random.choice(keys[0], 2 * _CELLS, (n,), p=joint.ravel())
  cells = jnp.stack([pairs // 2, jax.random.randint(keys[1], (n,), 0, _CELLS)])
  seen = jnp.bincount(pairs, length=2 * _CELLS).reshape(_CELLS, 2) / n
  solve = functools.partial(
    aosr.nystrom_kulsif, keys[2], regularization=ratios.lemma2_regularization(n, n)
  )
  if continuous:
    s, t = (cells + jax.random.uniform(keys[3], (2, n)))[..., None]
    fitted = solve(s, t, bandwidth=1.0, rank=96)
    grid = (jnp.arange(_CELLS * _FINE) + 0.5) / _FINE
    on_auxiliary = fitted(t)
  else:  # Repeated points are one row each, weighted by their count.
    grid = jnp.arange(_CELLS) + 0.5
    counts = {
      "known_mask": n * seen.sum(1),
      "auxiliary_mask": jnp.bincount(cells[1], length=_CELLS),
    }
    fitted = solve(
      grid[:, None], grid[:, None], bandwidth=0.5, rank=2 * _CELLS, **counts
    )
    on_auxiliary = fitted(grid[:, None])[cells[1]]
  gram = aosr.gaussian_kernel(
    fitted.centers, fitted.centers, bandwidth=fitted.bandwidth
  )

  density, q = theory.ideal_auxiliary_weights(ratio, uniform, beta=_BETA)
  risk = functools.partial(theory.unknown_risk, hypotheses, loss=loss)
  q_unknown, p_unknown = (ratio == 0) / 12, (jnp.arange(_CELLS) >= 26) / 6
  true_q, true_p = (
    theory.alpha_risk(hypotheses, joint, mass, loss, alpha=q.alpha)
    for mass in (q_unknown, p_unknown)
  )
  known = theory.known_risk(hypotheses, seen, loss)

  def at(tau: jax.Array) -> dict[str, jax.Array]:
    total, unknown = (
      risk(
        jnp.bincount(cells[1], weight(on_auxiliary, tau=tau, beta=_BETA), length=_CELLS)
        / n
      )
      for weight in (aosr.auxiliary_weight, aosr.unknown_weight)
    )
    auxiliary = q.gamma * (known + jnp.maximum(total - risk(seen.sum(1)), 0))
    proxy = q.gamma * (known + unknown)
    transition = theory.transition_mass(ratio, uniform, tau=tau)
    return {
      "tau": tau,
      "l2_error": jnp.sqrt(
        jnp.mean((fitted(grid[:, None]) - ratio[grid.astype(int)]) ** 2)
      ),
      "norm": jnp.sqrt(fitted.coefficients @ gram @ fitted.coefficients),
      "auxiliary_gap": jnp.abs(auxiliary - true_q).max(),
      "total_gap": jnp.abs(q.gamma * total - risk(density * uniform)).max(),
      "unknown_gap": jnp.abs(q.gamma_prime * unknown - risk(q_unknown)).max(),
      "proxy_gap": jnp.abs(proxy - true_q).max(),
      "auxiliary_excess": true_p[auxiliary.argmin()] - true_p.min(),
      "proxy_excess": true_p[proxy.argmin()] - true_p.min(),
      "bias_bound": theory.auxiliary_bias(transition, beta=_BETA, gamma=q.gamma),
      "residual": fitted.residual,
    }

  return jax.vmap(at)(jnp.array(config.taus))


def slope(runs: pd.DataFrame) -> tuple[float, float, float]:
  """Returns the log-log slope of the mean, with a 95% bootstrap interval over repeats.

  `runs` has a row for each repeat and a column for each n. Means of 0 are left out.
  """

  def fit(values: np.ndarray) -> float:
    mean = values.mean(axis=0)
    kept = mean > 0
    if kept.sum() < 2:
      return np.nan
    return np.polyfit(np.log(runs.columns[kept]), np.log(mean[kept]), 1)[0]

  values, rng = runs.to_numpy(), np.random.default_rng(0)
  resampled = [fit(rng.choice(values, len(values))) for _ in range(400)]
  low, high = np.nanquantile(resampled, [0.025, 0.975])
  return fit(values), low, high


def _curve(axes: Any, rows: pd.DataFrame, metric: str, label: str) -> str:
  runs = rows.pivot_table(metric, "seed", "n")
  text = "{:.2f} ({:.2f} to {:.2f})".format(*slope(runs))
  mean = runs.mean().where(runs.mean() > 0)
  axes.errorbar(
    runs.columns, mean, runs.sem(), marker="o", ms=3, label=f"{label}: {text}"
  )
  axes.set(xscale="log", yscale="log", xlabel="n")
  axes.legend(fontsize=8, frameon=False)
  return text


def run(config: Config) -> None:
  """Sweeps the repeats at each size, and plots the rates and the floor."""
  seeds, frames = np.array(config.seed_range()), []
  with progress.bar("Sizes", 2 * len(config.sizes)) as bar:
    for domain, n in itertools.product(("finite", "continuous"), config.sizes):
      found = aosr.sweep(
        functools.partial(_measure, config, n, domain == "continuous"), seed=seeds
      )
      frame = pd.DataFrame({name: values.ravel() for name, values in found.items()})
      frames.append(
        frame.assign(domain=domain, n=n, seed=seeds.repeat(len(config.taus)))
      )
      bar.update()
  results = pd.concat(frames)
  if not results["residual"].max(skipna=False) <= ratios.MAX_RESIDUAL:
    raise ValueError("A KuLSIF solve was inaccurate. Set JAX_ENABLE_X64=1.")

  fig = figure.Figure((13, 6.4), layout="constrained")
  unbiased = results[np.isclose(results["tau"], config.taus[0])].groupby(
    "domain", sort=False
  )
  lines = ["| Quantity | finite | continuous |", "| --- | --- | --- |"]
  for axes, (metric, title) in zip(
    fig.subplots(2, 4).ravel(), _PANELS.items(), strict=True
  ):
    axes.set_title(title, size=10)
    slopes = [_curve(axes, rows, metric, str(domain)) for domain, rows in unbiased]
    lines.append(f"| {title} | {' | '.join(slopes)} |")
  harness.save_figure(config, "rates", fig)
  harness.save_results(
    config, results, {"Slopes, with 95% intervals": "\n".join(lines)}
  )

  fig = figure.Figure((6, 4), layout="constrained")
  axes = fig.subplots()
  for i, (tau, rows) in enumerate(
    results[results["domain"] == "finite"].groupby("tau")
  ):
    _curve(axes, rows, "total_gap", f"tau = {tau:.2g}, slope")
    if rows["bias_bound"].max() > 0:
      axes.axhline(rows["bias_bound"].max(), color=f"C{i}", linestyle="--", linewidth=1)
  axes.set_title("Lemma 5's gap on the finite domain; dashed, its bias term", size=10)
  harness.save_figure(config, "floor", fig)


if __name__ == "__main__":
  harness.main("convergence", PRESETS, run)
