"""Comparing methods on a protocol, over seeds, at one rate of known rejection."""

import dataclasses
import functools
import pathlib
import tempfile
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from aosr import estimator
from aosr.evaluation import baselines, metrics
from aosr.inputs import labels
from aosr.learning import batches, heads, steps, training
from aosr.model import calibration, scoring
from aosr.notices import progress
from aosr.parallel import rows as row_maps
from aosr.parallel import scoring as on_devices
from aosr.recipe import fine_tuning, fitting, jobs, planning, scaling, settings

_SHARED = (
  "encoder",
  "encoder_epochs",
  "label_smoothing",
  "mirror",
  "calibration_fraction",
)


@dataclasses.dataclass(frozen=True, eq=False)
class Protocol:
  """The data of one run.

  Attributes:
    x_train: Rows or images of the known classes.
    y_train: Their labels.
    x_test: Test rows of the known classes.
    y_test: Their labels.
    unknowns: Named sets of unknown rows. Each is joined with the test rows in turn.
  """

  x_train: np.ndarray
  y_train: np.ndarray
  x_test: np.ndarray
  y_test: np.ndarray
  unknowns: Mapping[str, np.ndarray]


class Prediction(NamedTuple):
  """A method's answer for some rows: each one's best class index and unknown score."""

  best_known: np.ndarray
  scores: np.ndarray


Predictor = Callable[[np.ndarray], Prediction]


class Trial:
  """What a method may learn from in one run. It holds no test data.

  Attributes:
    x: The training rows, without those that calibrate.
    labels: Their class indices.
    seed: The run's seed.
  """

  def __init__(
    self, x: np.ndarray, y: np.ndarray, seed: int, work_dir: Any = None, **params: Any
  ) -> None:
    params["random_state"] = seed
    if x.ndim == 4 and work_dir is not None:
      params["work_dir"] = pathlib.Path(work_dir, f"seed{seed}")
    self._params = estimator.OpenSetClassifier(**params).get_params(deep=False)
    self.plan = planning.plan(self._params, x, y)
    job = self.plan.job
    self.x, self.labels, self.seed = job.x, job.labels, job.seed
    self._fitted: dict[str, scoring.Model] = {}
    self._seen: dict[int, tuple[np.ndarray, baselines.Activations]] = {}

  def fit(self, name: str, parts: dict[str, Any]) -> scoring.Model:
    """Fits a recipe as the estimator would, once, on the run's closed-set encoder."""
    key = repr((name, parts))
    if key not in self._fitted:
      if unexpected := parts.keys() - set(settings.PARTS):
        raise TypeError(f"{unexpected} is not among the parts {settings.PARTS}.")
      params = self._params | {"recipe": name} | parts
      chosen = settings.resolve(params, self.plan.schema, len(self.x))
      job = self.plan.job if parts.keys() & _SHARED else self._closed_set
      self._fitted[key] = fitting.fit(dataclasses.replace(job, settings=chosen)).model
    return self._fitted[key]

  @functools.cached_property
  def _closed_set(self) -> jobs.Job:
    return fine_tuning.with_encoder(self.plan.job)

  def activations(self, x: np.ndarray) -> baselines.Activations:
    """Returns what the run's closed-set network makes of `x`, computed once."""
    if id(x) not in self._seen:
      self._seen[id(x)] = x, self._network(x)  # Holding x keeps its id its own.
    return self._seen[id(x)][1]

  @functools.cached_property
  def _network(self) -> Callable[[np.ndarray], baselines.Activations]:
    encoder: Any = self._closed_set.encoder
    if encoder is None:
      return _closed_set_mlp(self.plan.job)

    def activations(x: np.ndarray) -> baselines.Activations:
      logits, features, _ = encoder.describe(x, "Encoding")
      return baselines.Activations(logits[:, :-1], features)

    return activations


def _closed_set_mlp(job: jobs.Job) -> Callable[[np.ndarray], baselines.Activations]:
  """Trains the default head on standardised columns, with plain cross-entropy."""
  scale = scaling.fit_scaling(job.x, job.labels, kind="standard")
  head = heads.Head(job.num_classes, job.settings.head_widths)
  count = job.step_count(job.settings.epochs, job.settings.batch_size)
  objective = steps.Objective(head, count, job.settings.learning_rate)
  variables = training.train(
    objective, batches.Batches(scale(job.x), job.labels, job.seed)
  )
  describe = functools.partial(head.apply, method="describe")
  run = row_maps.RowMap(jax.tree_util.Partial(describe, variables), 1024)
  return lambda x: baselines.Activations(*run(inputs := scale(x)), inputs)  # type: ignore[call-arg]


Method = Callable[[Trial], Predictor]


def recipe(name: str = "default", **parts: Any) -> Method:
  """Returns the method that fits `OpenSetClassifier(recipe=name, **parts)`."""

  def method(trial: Trial) -> Predictor:
    return functools.partial(_predict, trial.fit(name, parts))

  return method


def _predict(fitted: scoring.Model, x: np.ndarray) -> Prediction:
  """Returns a fitted model's answer."""
  return on_devices.stream(
    fitted,
    x,
    lambda out: Prediction(out.logits[:, :-1].argmax(1), out.class_scores.min(1)),
    "Scoring",
  )


def scorer(baseline: baselines.Baseline) -> Method:
  """Returns the method that adds a score to the run's closed-set network.

  Args:
    baseline: Like the values of `BASELINES`: it maps the training rows' activations and
      class indices to a function from activations to scores.
  """

  def method(trial: Trial) -> Predictor:
    score = baseline(trial.activations(trial.x), trial.labels)

    def predict(x: np.ndarray) -> Prediction:
      rows = trial.activations(x)
      return Prediction(rows.logits.argmax(axis=1), score(rows))

    return predict

  return method


def standard_methods(images: bool) -> dict[str, Method]:
  """Returns the three recipes, and every baseline that suits the input."""
  usable = {
    k: v for k, v in baselines.BASELINES.items() if not (images and "input" in k)
  }
  return {name: recipe(name) for name in settings.RECIPES} | {
    name: scorer(baseline) for name, baseline in usable.items()
  }


def _measure(
  trial: Trial, data: Protocol, predict: Predictor, rates: Iterable[float]
) -> Iterable[dict[str, Any]]:
  plan = trial.plan
  held_out = np.sort(predict(plan.calibration_x)[1])
  known, truth = predict(data.x_test), labels.indices(plan.classes, data.y_test)
  for name, rows in data.unknowns.items():
    best, scores = map(np.concatenate, zip(known, predict(rows), strict=True))
    y_true = np.concatenate([truth, np.full(len(rows), -1)])
    for rate in rates:
      said = np.where(calibration.p_values(held_out, scores) <= rate, -1, best)
      found = metrics.open_set_metrics(
        y_true, said, best, scores, range(len(plan.classes))
      )
      yield {"unknowns": name, "known_rejection": rate, **found}


def compare(
  protocol: Callable[[int], Protocol],
  methods: Mapping[str, Method] | None = None,
  *,
  extra: Mapping[str, Method] | None = None,
  seeds: Iterable[int] = (0, 1, 2),
  known_rejection: float | Iterable[float] = 0.05,
  work_dir: str | pathlib.Path | None = None,
  verbose: bool = False,
  **shared: Any,
) -> pd.DataFrame:
  """Runs each method on each seed's data, and calibrates all on the same rows.

  Args:
    protocol: Maps a seed to its data.
    methods: By name. A method maps a `Trial` to a function from rows to a `Prediction`.
      By default, the three recipes and the baselines.
    extra: Further methods, added to those.
    seeds: One run each.
    known_rejection: One rate, or several.
    work_dir: Keeps image checkpoints, so that a stopped comparison resumes.
    verbose: Whether to show progress bars.
    **shared: encoder, encoder_epochs, label_smoothing, mirror or calibration_fraction,
      for all methods. By default they share the default recipe's closed-set encoder.

  Returns:
    One row for each seed, method, unknown set and rate, with every metric.
  """
  if unexpected := set(shared) - set(_SHARED):
    raise TypeError(f"compare takes only {_SHARED} for all methods, not {unexpected}.")
  rates, records = np.atleast_1d(known_rejection).tolist(), []  # type: ignore[arg-type]
  with tempfile.TemporaryDirectory() as scratch, progress.shown(verbose):
    for seed in seeds:
      data = protocol(seed)
      images = data.x_train.ndim == 4
      params = shared | {"known_rejection": min(rates)}
      trial = Trial(data.x_train, data.y_train, seed, work_dir or scratch, **params)
      chosen = {
        **(standard_methods(images) if methods is None else methods),
        **(extra or {}),
      }
      for name, method in chosen.items():
        for record in _measure(trial, data, method(trial), rates):
          records.append({"seed": seed, "method": name, **record})
  return pd.DataFrame(records)


def table(
  results: pd.DataFrame, metric: str, rows: str = "method", columns: str = "unknowns"
) -> str:
  """Returns a Markdown table of a metric's mean and standard error over seeds."""
  per_seed = results.groupby([rows, columns, "seed"], sort=False)[metric].mean()
  summary = per_seed.groupby([rows, columns], sort=False).agg(["mean", "sem"])

  def cell(row: Any, column: Any) -> str:
    if (row, column) not in summary.index:
      return "not run"
    mean, error = summary.loc[row, column]
    return f"{mean:.3f}" + ("" if np.isnan(error) else f" ± {error:.3f}")

  across = results[columns].unique()
  lines = [[rows, *across], ["---"] * (len(across) + 1)]
  lines += [[row, *(cell(row, c) for c in across)] for row in results[rows].unique()]
  return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)
