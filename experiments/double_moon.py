"""The double moon: decision regions, and Figure 10(b), accuracy against head width.

The appendix does not say what its test unknowns are. Here they are uniform on
[-2, 3] x [-1.5, 2], farther than four noise deviations from both arcs, and as many as
the known test points. Predictions follow the paper's argmax rule.

Each width is trained with KuLSIF's weights, with the authors' weights in their place,
and with the authors' whole training: those weights, their feedback and their rate.
"""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from matplotlib import figure
from scipy import spatial
from sklearn import datasets

import aosr
from aosr import progress
from aosr.evaluation import comparison, plots
from aosr.training import steps, weighting
from experiments import harness

_NOISE = 0.1
_GAIN, _DROP_FRACTION = 0.15, 0.1  # The authors' beta and t.
# Each model's title and arguments.
_MODELS: dict[str, tuple[str, dict[str, Any]]] = {
  "closed_set": (
    "Closed-set training",
    {"recipe": "theory", "weighting": "none", "mu": 0, "known_rejection": None},
  ),
  "published": (
    "Published recipe, argmax",
    {"recipe": "published", "feedback_gain": _GAIN, "known_rejection": None},
  ),
  "default": ("Default recipe, 1% rejection", {"known_rejection": 0.01}),
}


@dataclasses.dataclass(frozen=True)
class Config(harness.Config):
  """The head is `hidden`, then a layer of each of `widths` in turn, then 3 logits.

  Attributes:
    rows: n, the number of training points.
    widths: The widths of the second-to-last layer to try.
    hidden: The widths of the layers before it.
    steps: The head's training steps.
    regions: The models whose regions are drawn: closed_set, published and default.
    epochs: Their passes over the rows; 0 leaves each recipe's own.
  """

  seeds: int = 100
  rows: int = 2000
  widths: tuple[int, ...] = (8, 16, 32, 64, 128, 256)
  hidden: tuple[int, ...] = (16,)
  steps: int = 600
  regions: tuple[str, ...] = tuple(_MODELS)
  epochs: float = 0.0


PRESETS = {
  "cpu": Config(),
  "paper": Config(hidden=(64, 64, 32, 32, 16, 16, 8), steps=3000),
}


def moons(key: jax.Array, count: int) -> tuple[jax.Array, jax.Array]:
  """Draws scikit-learn's two moons."""
  angle_key, noise_key = jax.random.split(key)
  angle, labels = (
    jnp.pi * jax.random.uniform(angle_key, (count,)),
    jnp.arange(count) % 2,
  )
  arc = jnp.stack([jnp.cos(angle), jnp.sin(angle)], axis=1)
  points = jnp.where(labels[:, None] == 0, arc, jnp.array([[1, 0.5]]) - arc)
  return points + _NOISE * jax.random.normal(noise_key, (count, 2)), labels


def _test_set(count: int) -> tuple[np.ndarray, np.ndarray]:
  known, labels = datasets.make_moons(count, noise=_NOISE, random_state=12345)
  box = np.random.default_rng(0).uniform([-2, -1.5], [3, 2], (4 * count, 2))
  gaps, _ = spatial.KDTree(datasets.make_moons(2000)[0]).query(box)
  unknown = box[gaps > 4 * _NOISE][:count]
  return np.concatenate([known, unknown]), np.concatenate(
    [labels, np.full(len(unknown), 2)]
  )


def _problem(config: Config, seed: jax.Array) -> dict[str, jax.Array]:
  """Draws one run's data and weights, which every width then shares."""
  keys = jax.random.split(jax.random.key(seed), 3)
  known, labels = moons(keys[0], config.rows)
  auxiliary = aosr.box_sampler(keys[1], known, 3 * config.rows)
  ratio = aosr.nystrom_kulsif(
    keys[2], known, auxiliary, bandwidth=0.15, regularization=1e-3, rank=128
  )
  values = ratio(auxiliary)
  rule = aosr.weight_parameters(ratio(known), values)
  weights = aosr.unknown_weight(values, tau=rule.tau, beta=rule.beta)
  return {
    "seed": seed,
    "known": known,
    "labels": labels,
    "auxiliary": auxiliary,
    "weights": weights,
  }


def _forest_weights(problems: dict[str, np.ndarray]) -> np.ndarray:
  runs = zip(problems["seed"], problems["known"], problems["auxiliary"], strict=True)
  return np.stack(
    [
      weighting.forest_weights(jax.random.key(i), s, t, _DROP_FRACTION)
      for i, s, t in runs
    ]
  )


def _accuracy(
  config: Config, width: int, as_authors: bool, seed: jax.Array, **rows: jax.Array
) -> jax.Array:
  head = aosr.Head(3, (*config.hidden, width))
  objective = aosr.Objective(head, config.steps, 0.02)
  if as_authors:  # Five of their 35 epochs are closed-set.
    own = {"feedback_gain": _GAIN, "plain_steps": config.steps // 7}
    objective = objective.replace(learning_rate=1e-3, optimizer=steps.plain_adam, **own)
  variables = aosr.train_head(jax.random.key(seed), objective, **rows, batch_size=64)
  x, y = _test_set(1000)
  return jnp.mean(jnp.argmax(head.apply(variables, x), axis=1) == y)  # type: ignore[arg-type]


def _regions(config: Config) -> figure.Figure:
  x, y = datasets.make_moons(config.rows, noise=_NOISE, random_state=config.first_seed)
  if not set(config.regions) <= set(_MODELS):
    raise ValueError(f"--regions must be among {', '.join(_MODELS)}.")
  model = functools.partial(
    aosr.OpenSetClassifier, random_state=config.first_seed, epochs=config.epochs or None
  )
  chosen = [_MODELS[name] for name in config.regions]
  predictors = {title: model(**own).fit(x, y).predict for title, own in chosen}
  return plots.plot_regions(predictors, x, y)


def run(config: Config) -> None:
  """Draws the regions, and sweeps the seeds at each width."""
  if config.regions:
    harness.save_figure(config, "regions", _regions(config))
  seeds = np.array(config.seed_range())
  problems, frames = aosr.sweep(functools.partial(_problem, config), seed=seeds), []
  forest = problems | {"weights": _forest_weights(problems)}
  trainings = {
    "KuLSIF's weights": (False, problems),
    "the authors' weights": (False, forest),
    "the authors' training": (True, forest),
  }
  for width in progress.each("Widths", config.widths):
    fits = [functools.partial(_accuracy, config, width, own) for own in (False, True)]
    for name, (as_authors, rows) in trainings.items():
      found = {"accuracy": aosr.sweep(fits[as_authors], **rows), "seed": seeds}
      frames.append(pd.DataFrame(found | {"width": width, "method": name}))
  results = pd.concat(frames)
  table = comparison.table(results, "accuracy", "method", "width")
  harness.save_results(config, results, {"Accuracy over three labels, by width": table})
  fig = figure.Figure((5, 3.3), layout="constrained")
  axes = fig.subplots()
  for name, runs in results.groupby("method", sort=False):
    found = runs.groupby("width")["accuracy"].agg(["mean", "sem"]).reset_index()
    axes.errorbar(*found.to_numpy().T, marker="o", capsize=3, label=name)
  axes.legend()
  axes.set_xscale("log", base=2)
  axes.set_xticks(config.widths, map(str, config.widths))
  axes.set(xlabel="width of the second-to-last layer", ylabel="accuracy")
  harness.save_figure(config, "figure_10b", fig)


if __name__ == "__main__":
  harness.main("double_moon", PRESETS, run)
