"""Signals: windows beside MiniRocket, logs beside simple features, and events."""

import dataclasses
import functools
import pathlib
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from sklearn import linear_model, neighbors, pipeline, preprocessing

import aosr
from aosr.evaluation import comparison, metrics
from aosr.insight import events
from experiments import harness, runs, table_sets

WINDOWS = ("acsf1", "cricket_x", "epilepsy", "natops", "spoken_digits", "swedish_leaf")
LOGS = ("emg_gestures", "skab_pump", "watch_exercises")
PLANT = "tennessee_eastman"
# The window of each study of events. The plant is sampled every twelve minutes.
EVENTS = {
  "plant_rows": (PLANT, None),
  "plant_windows": (PLANT, 8),
  "pump_rows": ("skab_pump", None),
  "pump_windows": ("skab_pump", 64),
}
_NORMAL = {"emg_gestures": "0", "skab_pump": "normal", PLANT: "normal"}
_TEST_SHARE, _WINDOW = 0.3, 64
_FLAGS, _AMONG = 5, 10
Answer = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]  # Classes and scores.


@dataclasses.dataclass(frozen=True)
class Config(runs.Config):
  """Each seed draws 60% of the classes as known, and 30% of a log's recordings to test.

  Attributes:
    sets: Of windows, in `series/`; logs, in `logs/`; and studies of events. The
      methods ridge and nearest_neighbor need aeon.
  """

  seeds: int = 5
  sets: tuple[str, ...] = (*WINDOWS, *LOGS, *EVENTS)


PRESETS = {"cpu": Config(), "paper": Config(seeds=10)}


def _default(x: np.ndarray, y: np.ndarray, seed: int) -> Answer:
  model = aosr.OpenSetClassifier(encoder="signals", random_state=seed).fit(x, y)
  return lambda new: (model.logits(new)[:, :-1].argmax(1), model.unknown_score(new))


def _minirocket(seed: int) -> list[Any]:
  from aeon.transformations.collection import convolution_based

  channels_first = preprocessing.FunctionTransformer(lambda x: x.mT.copy())
  return [channels_first, convolution_based.MiniRocket(random_state=seed)]


def _ridge(x: np.ndarray, y: np.ndarray, seed: int) -> Answer:
  """As aeon's MiniRocketClassifier. The score is minus the highest output."""
  scaler = preprocessing.StandardScaler(with_mean=False)
  ridge = linear_model.RidgeClassifierCV(np.logspace(-3, 3, 10))
  model = pipeline.make_pipeline(*_minirocket(seed), scaler, ridge).fit(x, y)

  def answer(new: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    outputs = model.decision_function(new)
    outputs = np.c_[-outputs, outputs] if outputs.ndim == 1 else outputs
    return outputs.argmax(axis=1), -outputs.max(axis=1)

  return answer


def _nearest_neighbor(x: np.ndarray, y: np.ndarray, seed: int) -> Answer:
  features = pipeline.make_pipeline(*_minirocket(seed), preprocessing.StandardScaler())
  search = neighbors.NearestNeighbors(n_neighbors=1).fit(features.fit_transform(x))

  def answer(new: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    distances, nearest = search.kneighbors(features.transform(new))
    return np.unique(y, return_inverse=True)[1][nearest[:, 0]], distances[:, 0]

  return answer


def _windows(config: Config, name: str) -> Iterator[runs.Record]:
  with np.load(pathlib.Path(config.data, f"series/{name}.npz")) as file:
    x, x_test = (file[key].astype(np.float32) for key in ("x_train", "x_test"))
    y, y_test = file["y_train"], file["y_test"]
  methods = {
    "default": _default,
    "ridge": _ridge,
    "nearest_neighbor": _nearest_neighbor,
  }
  for method, fit in runs.chosen(config, methods).items():
    fit(x[::4], y[::4], 0)  # So that nothing is compiled while it is timed.
    for seed in config.seed_range():
      known = np.sort(table_sets.known_classes(name, y, seed))
      seen, is_new = np.isin(y, known), ~np.isin(y_test, known)
      started = time.process_time()
      answer = fit(x[seen], y[seen], seed)
      seconds = time.process_time() - started
      best, scores = answer(x_test)
      yield {
        "seed": seed,
        "method": method,
        "auroc": metrics.auroc(is_new, scores),
        "accuracy": np.mean((known[best] == y_test)[~is_new]),
        "fit_cpu_seconds": seconds,
      }


@dataclasses.dataclass(frozen=True)
class Log:
  """Channels in time order, with each row's label and recording."""

  x: pd.DataFrame
  y: pd.Series
  groups: pd.Series

  def take(self, rows: pd.Series) -> "Log":
    """Returns the marked rows."""
    return Log(self.x[rows], self.y[rows], self.groups[rows])


def _split(config: Config, name: str, seed: int) -> tuple[Log, Log, np.ndarray]:
  """Returns the training rows, with no label where it is withheld; and the test rows.

  Last are the known classes. Each class has some recordings in either part, if it can.
  """
  folder, rng = "tables" if name == PLANT else "logs", np.random.default_rng(seed)
  frame = pd.read_parquet(pathlib.Path(config.data, folder, f"{name}.parquet"))
  y, normal = frame.pop("label").astype(str), _NORMAL.get(name)
  if name == PLANT:  # Each class was simulated twice.
    is_test = frame.pop("split") == "test"
    groups = y
  else:
    groups = frame.pop("group")
    faults = (
      y.mask(y == normal, "").groupby(groups).max().sample(frac=1, random_state=rng)
    )
    by_fault = faults.groupby(faults)
    place = (by_fault.cumcount() + 0.5) / by_fault.transform("size")
    is_test = groups.isin(faults.index[place <= _TEST_SHARE])
  known = table_sets.known_classes(
    name, y[(y != normal) & ~is_test].to_numpy(str), seed
  )
  known = np.append(known, [normal] if normal else []).astype(str)
  # A recording that holds no known fault never trains, so all such ones test.
  is_new = ~y.isin(known)
  if name == "skab_pump":
    is_test |= is_new.groupby(groups).transform("any")
  train = Log(frame, y.mask(is_new), groups).take(~is_test)
  return train, Log(frame, y, groups).take(is_test), known


def _fit(train: Log, window: int | None, seed: int) -> aosr.OpenSetClassifier:
  """Fits a log. Single rows cannot be calibrated on groups that are classes."""
  is_whole = train.groups.groupby(train.y).nunique().max() == 1
  groups = None if is_whole and window is None else train.groups
  model = aosr.OpenSetClassifier(window=window, random_state=seed)
  return model.fit(train.x, train.y, groups=groups)


def _moments(log: Log) -> Log:
  """Returns each window's mean and deviation, or else the first whole one's."""
  rolling = log.x.groupby(log.groups).rolling(_WINDOW)
  both = pd.concat([rolling.mean(), rolling.std().add_suffix("_deviation")], axis=1)
  x = both.groupby(level=0).bfill().droplevel(0).reindex(log.x.index)
  return Log(x, log.y, log.groups)


def _logs(config: Config, name: str) -> Iterator[runs.Record]:
  for seed in config.seed_range():
    train, test, known = _split(config, name, seed)
    # The baseline too trains on no window that holds a withheld row.
    rolling = train.y.isna().groupby(train.groups).rolling(_WINDOW)
    is_clean = (rolling.sum() == 0).droplevel(0).reindex(train.y.index)
    is_clean &= is_clean.cumsum() % max(1, is_clean.sum() // 2048) == 0
    methods = {
      "default": (train, test, _WINDOW),
      "mean_and_deviation": (_moments(train).take(is_clean), _moments(test), None),
    }
    for method, (own, new, window) in runs.chosen(config, methods).items():
      found = _fit(own, window, seed).predict_frame(new.x, groups=new.groups)
      is_new = ~new.y.isin(known)
      yield {
        "seed": seed,
        "method": method,
        "auroc": metrics.auroc(is_new, found["unknown_score"]),
        "accuracy": (found["best_known"] == new.y)[~is_new].mean(),
        "known_rejected": found["is_unknown"][~is_new].mean(),
        "unknown_caught": found["is_unknown"][is_new].mean(),
      }


def five_of_ten(flags: np.ndarray, groups: Any) -> pd.DataFrame:
  """Returns the stretches in which five of a recording's last ten rows are flagged."""
  lines = []
  for own in events.by_recording(groups, len(flags)):
    counts = pd.Series(flags[own]).rolling(_AMONG, min_periods=1).sum()
    lines += [(own[a], own[b - 1]) for a, b in events.stretches(counts >= _FLAGS)]
  return pd.DataFrame(lines, columns=["raised", "end"], dtype=int)


def _events(config: Config, study: str) -> Iterator[runs.Record]:
  name, window = EVENTS[study]
  for seed in config.seed_range():
    train, test, known = _split(config, name, seed)
    model, is_known = _fit(train, window, seed), test.y.isin(known)
    faults = np.where(is_known, -1, pd.factorize(test.y)[0])
    flags = model.is_unknown(test.x, groups=test.groups)
    methods = {
      "default": model.events(test.x, groups=test.groups),
      "five_of_ten": five_of_ten(flags, test.groups),
    }
    for method, found in runs.chosen(config, methods).items():
      record = {"seed": seed, "method": method}
      if method == "default":
        record["false_expected"] = is_known.sum() / model.rows_per_false_event_
      yield record | events.measure(found, faults, test.groups, window or 1)


def _measure(config: Config, name: str) -> Iterator[runs.Record]:
  return (_windows if name in WINDOWS else _logs if name in LOGS else _events)(
    config, name
  )


def run(config: Config) -> None:
  """Runs each set's study, and writes a table for each of its measures."""
  measure = functools.partial(_measure, config)
  results, tables = runs.results(config, measure, Config.sets), {}
  for study, sets in {"Windows": WINDOWS, "Logs": LOGS, "Events": EVENTS}.items():
    own = results[results["set"].isin(sets)].dropna(axis=1, how="all")
    if own.empty:
      continue
    means = own.groupby(["method", "seed"], sort=False).mean(numeric_only=True)
    own = pd.concat([own, means.reset_index().assign(set="mean")])
    for metric in means:
      tables[f"{study}: {metric}"] = comparison.table(own, metric, "set", "method")
  harness.save_results(config, results, tables)


if __name__ == "__main__":
  harness.main("signals", PRESETS, run)
