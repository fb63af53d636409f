"""Comparing methods on a protocol, over seeds, at one rate of known rejection."""

import dataclasses
import functools
import pathlib
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from aosr import messages, progress
from aosr.detector import calibration
from aosr.evaluation import metrics, trials
from aosr.evaluation.methods import Fitted, Method, Predictor, standard_methods
from aosr.evaluation.networks import Activations
from aosr.evaluation.trials import Trial
from aosr.inputs import labels

_SHARED = (*trials.ENCODER_SETTINGS, "calibration_fraction", "independent")
Rows = Any  # An array, a DataFrame or `Activations`.
Methods = Mapping[str, Method] | Callable[[Trial], Mapping[str, Method]]


@dataclasses.dataclass(frozen=True, eq=False)
class Protocol:
  """The data of one run. Rows are arrays, DataFrames, or your network's `Activations`.

  Attributes:
    x_train: Rows or images of the known classes.
    y_train: Their labels.
    x_test: Test rows of the known classes.
    y_test: Their labels.
    unknowns: Named sets of unknown rows. Each is joined with the test rows in turn.
    x_calibration: Known-class rows that nothing has trained on. Without them, some of
      the training rows are held out.
  """

  x_train: Rows
  y_train: Any
  x_test: Rows
  y_test: Any
  unknowns: Mapping[str, Rows]
  x_calibration: Rows | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Outcome:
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
    return (
      self.run
      | found
      | {
        "aupr": metrics.aupr(is_new, self.scores),
        "possible_recall": np.mean(self.scores[is_new] > threshold),
      }
    )


def _trial(
  data: Protocol, seed: int, rate: float, work_dir: Any, shared: dict[str, Any]
) -> Trial:
  params = shared | {"known_rejection": rate}
  if data.x_calibration is not None:
    if shared.get("calibration_fraction"):
      raise messages.InputError(
        "calibration_fraction would be ignored: the protocol has x_calibration."
      )
    params |= trials.NO_CALIBRATION
  elif isinstance(data.x_train, Activations):
    raise messages.InputError(
      "Activations need x_calibration: rows that your network did not train on. A "
      "threshold from its training rows would reject too many."
    )
  return Trial(data.x_train, data.y_train, seed, work_dir, **params)


def _calibration(
  trial: Trial, data: Protocol, predict: Predictor, refit: Callable[[Trial], Predictor]
) -> tuple[np.ndarray, float]:
  """Returns a method's sorted scores of rows that are new to it, and its accuracy."""
  if data.x_calibration is not None:
    return np.sort(predict(data.x_calibration).scores), np.nan
  if isinstance(predict, Fitted) and predict.model.calibration_counts_.any():
    own = predict.model._calibration
    return own.overall, own.accuracy or 0.0
  found = [(predict if t is trial else refit(t))(t.held_out) for t in trial.folds]
  named, scores = map(np.concatenate, zip(*found, strict=True))
  accuracy = np.mean(named == np.concatenate([t.held_labels for t in trial.folds]))
  blocks = [each.scores for each in found]
  if trial.in_blocks and (odd := calibration.odd_block(blocks)) is not None:
    scores = np.concatenate(blocks[:odd] + blocks[odd + 1 :])
  return np.sort(scores), accuracy


def _decide(
  trial: Trial,
  data: Protocol,
  name: str,
  predict: Predictor,
  calibrated: tuple[np.ndarray, float],
  rates: Sequence[float],
) -> Iterator[Outcome]:
  held, accuracy = calibrated
  known, indices = predict(data.x_test), labels.indices(trial.classes, data.y_test)
  for unknowns, rows in data.unknowns.items():
    best, scores = map(np.concatenate, zip(known, predict(rows), strict=True))
    truth = np.concatenate([indices, np.full(len(rows), -1)])
    run = {"seed": trial.seed, "method": name, "unknowns": unknowns}
    run["held_out_accuracy"] = accuracy
    for rate in rates:
      p_values = calibration.p_values(held, scores)
      said = np.where(p_values <= rate, -1, best)
      at_rate = run | {"known_rejection": rate}
      yield Outcome(at_rate, trial.classes, truth, said, best, scores)


def outcomes(
  protocol: Callable[[int], Protocol],
  methods: Methods,
  seeds: Iterable[int],
  rates: Sequence[float],
  work_dir: str | pathlib.Path | None = None,
  **shared: Any,
) -> Iterator[Outcome]:
  """Yields the decisions that `compare` measures."""
  if unexpected := set(shared) - set(_SHARED):
    raise TypeError(f"compare takes only {_SHARED} for all methods, not {unexpected}.")
  with tempfile.TemporaryDirectory() as scratch:
    for seed in seeds:
      data = protocol(seed)
      trial = _trial(data, seed, min(rates), work_dir or scratch, shared)
      # All are fitted first, since the trial keeps what it computes of test rows.
      fitted = {name: method(trial) for name, method in _for(methods, trial).items()}
      calibrated = {
        name: _calibration(
          trial, data, predict, functools.partial(_refit, methods, name)
        )
        for name, predict in fitted.items()
      }
      for name, predict in fitted.items():
        yield from _decide(trial, data, name, predict, calibrated[name], rates)


def _for(methods: Methods, trial: Trial) -> Mapping[str, Method]:
  return methods(trial) if callable(methods) else methods


def _refit(methods: Methods, name: str, fold: Trial) -> Predictor:
  return _for(methods, fold)[name](fold)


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
    return {
      **(standard_methods(trial) if methods is None else methods),
      **(extra or {}),
    }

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
