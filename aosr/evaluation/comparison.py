"""Comparing methods on a protocol, over seeds, at one rate of known rejection."""

import pathlib
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from aosr import messages, progress
from aosr.detector import calibration
from aosr.evaluation import metrics, trials
from aosr.evaluation.methods import Estimator, Method, Predictor, standard_methods
from aosr.evaluation.networks import Activations
from aosr.evaluation.protocols import Protocol
from aosr.evaluation.trials import Trial
from aosr.frozen import Frozen
from aosr.inputs import labels

_SHARED = (*trials.ENCODER_SETTINGS, "calibration_fraction", "independent")
Methods = Callable[[Trial], Mapping[str, Method]]


class Outcome(Frozen):
  """One method's decisions on the test rows and one unknown set, at one rate.

  Attributes:
    run: The seed, method, unknown set, held-out accuracy and rate, by name.
    classes: The known labels. The next three are indices into them; -1 is unknown.
    truth: Each row's class.
    said: The decision.
    best_known: The best known class.
    scores: The unknown scores.
  """

  run: dict[str, Any]
  classes: np.ndarray
  truth: np.ndarray
  said: np.ndarray
  best_known: np.ndarray
  scores: np.ndarray

  def record(self) -> dict[str, Any]:
    """Returns the run with every metric."""
    answers = self.said, self.best_known, self.scores
    found = metrics.open_set_metrics(self.truth, *answers, range(len(self.classes)))
    is_new, rate = self.truth < 0, self.run["known_rejection"]
    threshold = np.quantile(self.scores[~is_new], 1 - rate)
    found["aupr"] = metrics.aupr(is_new, self.scores)
    found["possible_recall"] = np.mean(self.scores[is_new] > threshold)
    return self.run | found


def _calibration_settings(data: Protocol, shared: dict[str, Any]) -> dict[str, Any]:
  """Returns what makes a trial hold no rows out, if the protocol has its own."""
  if data.x_calibration is None and isinstance(data.x_train, Activations):
    raise messages.InputError(
      "Activations need x_calibration: rows that your network did not train on. A "
      "threshold from its training rows would reject too many."
    )
  if data.x_calibration is None:
    return {}
  if shared.get("calibration_fraction"):
    raise messages.InputError(
      "calibration_fraction would be ignored: the protocol has x_calibration."
    )
  return {"known_rejection": None, "calibration_fraction": 0}


def _calibration(
  trial: Trial, data: Protocol, methods: Methods, name: str, predict: Predictor
) -> tuple[np.ndarray, float]:
  """Returns a method's sorted scores of rows that are new to it, and its accuracy."""
  if data.x_calibration is not None:
    return np.sort(predict(data.x_calibration).scores), np.nan
  own = predict.trial.fit().calibration if isinstance(predict, Estimator) else None
  if own is not None and own.accuracy is not None:
    return own.overall, own.accuracy
  found = [methods(fold)[name](fold)(fold.held_out) for fold in trial.folds]
  named, blocks = zip(*found or [predict(trial.held_out)], strict=True)
  truth = np.concatenate([fold.held_labels for fold in trial.folds or [trial]])
  odd = calibration.odd_block(list(blocks)) if trial.split.in_runs else None
  scores = np.concatenate([block for i, block in enumerate(blocks) if i != odd])
  return np.sort(scores), np.mean(np.concatenate(named) == truth)


def outcomes(
  protocol: Callable[[int], Protocol],
  methods: Methods,
  seeds: Iterable[int],
  rates: Sequence[float],
  work_dir: str | pathlib.Path | None = None,
  **shared: Any,
) -> Iterator[Outcome]:
  """Yields the decisions that `compare` measures."""
  trials.check_names("For all methods, compare", shared, _SHARED)
  with tempfile.TemporaryDirectory() as scratch:
    for seed in seeds:
      data = protocol(seed)
      params = shared | {"known_rejection": min(rates)}
      params |= _calibration_settings(data, shared)
      trial = Trial(data.x_train, data.y_train, seed, work_dir or scratch, **params)
      # All are fitted first, since the trial keeps what it computes of test rows.
      fitted = {name: method(trial) for name, method in methods(trial).items()}
      held = [_calibration(trial, data, methods, *each) for each in fitted.items()]
      indices = labels.indices(trial.classes, data.y_test)
      for (name, predict), (usual, accuracy) in zip(fitted.items(), held, strict=True):
        known = predict(data.x_test)
        for unknowns, rows in data.unknowns.items():
          best, scores = map(np.concatenate, zip(known, predict(rows), strict=True))
          truth = np.concatenate([indices, np.full(len(rows), -1)])
          for rate in rates:
            said = np.where(calibration.p_values(usual, scores) <= rate, -1, best)
            run = {"seed": seed, "method": name, "unknowns": unknowns}
            run |= {"held_out_accuracy": accuracy, "known_rejection": rate}
            yield Outcome(run, trial.classes, truth, said, best, scores)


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
      By default, the three recipes and the baselines that suit the input.
    extra: Further methods, added to those.
    seeds: One run each.
    known_rejection: One rate, or several.
    work_dir: Keeps image checkpoints, so that a stopped comparison resumes.
    verbose: Whether to show progress bars.
    **shared: encoder, encoder_epochs, label_smoothing, mirror, encoder_weights,
      calibration_fraction or independent, for every method that does not set its own.

  Returns:
    One row for each seed, method, unknown set and rate, with every metric.
  """

  def chosen(trial: Trial) -> dict[str, Method]:
    usual = standard_methods(trial) if methods is None else methods
    return {**usual, **(extra or {})}

  rates = np.atleast_1d(known_rejection).tolist()  # type: ignore[arg-type]
  with progress.shown(verbose):
    found = outcomes(protocol, chosen, seeds, rates, work_dir, **shared)
    return pd.DataFrame([outcome.record() for outcome in found])


def mean_and_error(values: pd.Series, sign: str = "") -> str:
  """Returns the mean of one value a seed, and its standard error if there is one."""
  if values.empty:
    return "not run"
  error = "" if np.isnan(values.sem()) else f" ± {values.sem():.3f}"
  return f"{values.mean():{sign}.3f}{error}"


def markdown(header: Sequence[Any], rows: Iterable[Sequence[Any]]) -> str:
  """Returns a Markdown table."""
  lines = [header, ["---"] * len(header), *rows]
  return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def table(
  results: pd.DataFrame, metric: str, rows: str = "method", columns: str = "unknowns"
) -> str:
  """Returns a Markdown table of a metric's mean and standard error over seeds."""
  cells = {
    place: mean_and_error(runs.groupby("seed")[metric].mean())
    for place, runs in results.groupby([rows, columns], sort=False)
  }
  across = results[columns].unique()
  lines = [
    [row, *(cells.get((row, column), "not run") for column in across)]
    for row in results[rows].unique()
  ]
  return markdown([rows, *across], lines)


def paired_differences(
  results: pd.DataFrame, metric: str, against: str = "default", confidence: float = 0.95
) -> pd.DataFrame:
  """Returns each method's metric less that of `against`, on the same seeds.

  Args:
    results: From `compare`.
    metric: One of its columns.
    against: One of its methods.
    confidence: Of Student's t interval over the seeds, which is NaN for one seed.

  Returns:
    A row for each other `method`, set of `unknowns` and `known_rejection`, with the
    number of `seeds`, the mean `difference`, and its interval from `low` to `high`.
  """
  run = ["unknowns", "known_rejection"]
  values = results.pivot_table(metric, [*run, "seed"], "method", sort=False)
  if against not in values:
    raise messages.InputError(
      f"against={against!r} is none of the methods: {messages.listed(values.columns)}."
    )
  differences = values.drop(columns=against).sub(values[against], axis=0).stack()
  found = differences.groupby(["method", *run], sort=False).agg(
    ["count", "mean", "sem"]
  )
  margin = stats.t.ppf((1 + confidence) / 2, found["count"] - 1) * found["sem"]
  mean = found["mean"]
  columns = {"difference": mean, "low": mean - margin, "high": mean + margin}
  return pd.DataFrame({"seeds": found["count"], **columns}).reset_index()
