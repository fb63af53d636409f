"""Tables made hard on purpose, for the default and for tree ensembles.

A set is a table's name, a plus sign, and one of these harms; or else a wide shape.

  noise: its first ten columns and 200 of Gaussian noise, with 4,000 training rows.
  wrong_labels: 30% of the training labels become another known class.
  blanks: 10% of the test cells are blank, and none in training.
  ROWSxCOLUMNS: the seconds and peak memory of fitting and predicting, in a new process.
"""

import concurrent.futures
import dataclasses
import functools
import multiprocessing
import resource
import sys
import time
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from sklearn import ensemble

import aosr
from aosr.evaluation import comparison, methods
from experiments import harness, runs, summaries, table_sets

_KEPT_COLUMNS, _NOISE_COLUMNS, _NOISY_ROWS = 10, 200, 4000
_WRONG_SHARE, _BLANK_SHARE = 0.3, 0.1
_SHAPES = ("500x10000", "100x20000")


@dataclasses.dataclass(frozen=True)
class Config(runs.Config):
  """Each seed draws a class split and the harm.

  Attributes:
    sets: Such as letter+noise, or one of the wide shapes.
    epochs: The default recipe's passes over the rows; 0 leaves its own.
  """

  seeds: int = 5
  sets: tuple[str, ...] = (
    *_SHAPES,  # First, since a new process starts with its parent's peak memory.
    "letter+noise",
    "letter+wrong_labels",
    "digits+wrong_labels",
    "letter+blanks",
    "dry_bean+blanks",
  )
  epochs: float = 0.0


PRESETS = {"cpu": Config(), "paper": Config(seeds=10)}


def _each(data: comparison.Protocol, train: Any, test: Any) -> comparison.Protocol:
  """Applies one function to the training rows, and another to all test rows."""
  return dataclasses.replace(
    data,
    x_train=train(data.x_train),
    x_test=test(data.x_test),
    unknowns={name: test(x) for name, x in data.unknowns.items()},
  )


def noise(data: comparison.Protocol, rng: np.random.Generator) -> comparison.Protocol:
  """Buries a few columns in noise."""

  def buried(x: Any) -> pd.DataFrame:
    names = [f"noise{i}" for i in range(_NOISE_COLUMNS)]
    added = pd.DataFrame(rng.normal(size=(len(x), len(names))), columns=names)
    kept = pd.DataFrame(x).iloc[:, :_KEPT_COLUMNS].reset_index(drop=True)
    return kept.rename(columns=str).join(added)

  rows = rng.permutation(len(data.y_train))[:_NOISY_ROWS]
  data = _each(data, buried, buried)
  return dataclasses.replace(
    data, x_train=data.x_train.iloc[rows], y_train=data.y_train[rows]
  )


def wrong_labels(
  data: comparison.Protocol, rng: np.random.Generator
) -> comparison.Protocol:
  """Gives some training rows, and so some calibration rows, another known class."""
  classes, index = np.unique(data.y_train, return_inverse=True)
  wrong = rng.random(len(index)) < _WRONG_SHARE
  index = index + wrong * rng.integers(1, len(classes), len(index))
  return dataclasses.replace(data, y_train=classes[index % len(classes)])


def blanks(data: comparison.Protocol, rng: np.random.Generator) -> comparison.Protocol:
  """Blanks cells at prediction only."""
  return _each(
    data,
    pd.DataFrame,
    lambda x: pd.DataFrame(x).mask(rng.random(x.shape) < _BLANK_SHARE),
  )


_HARMS = {harm.__name__: harm for harm in (noise, wrong_labels, blanks)}
_SETS = (*(f"{t}+{harm}" for t in table_sets.REAL_TABLES for harm in _HARMS), *_SHAPES)


def _cost(config: Config, shape: str, method: str, seed: int) -> runs.Record:
  """Fits five classes that differ in 100 columns, and predicts as many new rows."""
  (rows, width), rng = map(int, shape.split("x")), np.random.default_rng(seed)
  y = np.arange(2 * rows) % 5
  x = rng.standard_normal((2 * rows, width), np.float32)
  x[:, :100] += rng.normal(size=(5, 100))[y]
  model: Any = ensemble.RandomForestClassifier(random_state=seed)
  if method == "default":
    model = aosr.OpenSetClassifier(random_state=seed, epochs=config.epochs or None)
  start = time.perf_counter()
  said = model.fit(x[:rows], y[:rows]).predict(x[rows:])
  seconds = time.perf_counter() - start
  unit = 1 if sys.platform == "darwin" else 1024
  peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9
  measured = {
    "seconds": seconds,
    "peak GB": peak,
    "accuracy": np.mean(said == y[rows:]),
  }
  return {"seed": seed, "method": method} | measured


def _costs(config: Config, shape: str) -> Iterable[runs.Record]:
  spawn = multiprocessing.get_context("spawn")
  for seed in config.seed_range():
    for method in runs.chosen(config, dict.fromkeys(["default", "random_forest"])):
      with concurrent.futures.ProcessPoolExecutor(1, spawn) as worker:
        yield worker.submit(_cost, config, shape, method, seed).result()


def _measure(config: Config, name: str) -> Iterable[runs.Record]:
  if name in _SHAPES:
    return _costs(config, name)
  table, harm = name.split("+")

  def protocol(seed: int) -> comparison.Protocol:
    data = table_sets.protocol(config, table, seed)
    return _HARMS[harm](data, np.random.default_rng([seed, 1]))

  chosen = {"default": methods.recipe(epochs=config.epochs or None)}
  chosen |= {rival: methods.PEERS[rival] for rival in summaries.TREES}
  outcomes = runs.compare(config, protocol, lambda _: chosen)
  return [outcome.record() | {"unknowns": name} for outcome in outcomes]


def run(config: Config) -> None:
  """Runs each harm, and measures each wide shape."""
  results = runs.results(config, functools.partial(_measure, config), _SETS)
  wide, tables = results["set"].isin(_SHAPES), dict[str, str]()
  if not wide.all():
    tables |= summaries.leads(results[~wide])
    tables |= summaries.metric_tables(results[~wide], sets_in_rows=True)
  for metric in ("seconds", "peak GB", "accuracy") if wide.any() else ():
    title = f"Wide shapes: {metric}"
    tables[title] = comparison.table(results[wide], metric, "set", "method")
  harness.save_results(config, results, tables)


if __name__ == "__main__":
  harness.main("robustness", PRESETS, run)
