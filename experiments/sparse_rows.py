"""Wide and sparse rows: what idle columns cost in accuracy, and in time and memory.

cells: pbmc_cells as the table that it is.
cells+even, cells+uneven, cells+shuffled: the same, padded to 20,000 sparse columns of
  noise. Each is 5% filled; or from 0.01% to 20%; or is a real gene, shuffled.
ROWSxCOLUMNS: a fit on a matrix that is 5% filled, in a new process.
"""

import concurrent.futures
import dataclasses
import functools
import multiprocessing
import pathlib
import resource
import sys
import tempfile
import time
from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy import sparse

import aosr
from aosr import evaluation
from aosr.evaluation import comparison
from experiments import harness, runs, table_sets

_PADDED_WIDTH = 20_000
_CELLS = ("cells", "cells+even", "cells+uneven", "cells+shuffled")
_SHAPES = ("100000x30000", "50000x30000", "25000x30000", "500x2000")
_STRIDE = 20  # One cell is filled among each run of this many columns.
_CLASSES, _TELLING_CELLS = 10, 100


@dataclasses.dataclass(frozen=True)
class Config(runs.Config):
  """Each seed draws a class split and the noise. A shape runs only the first seed.

  Attributes:
    sets: The cells, or shapes such as 100000x30000.
    epochs: The default recipe's passes over the rows; 0 leaves its own.
  """

  sets: tuple[str, ...] = (*_SHAPES[:3], *_CELLS)
  epochs: float = 0.0


PRESETS = {"cpu": Config(), "paper": Config(seeds=10)}


def padded(x: np.ndarray, noise: str, rng: np.random.Generator) -> sparse.csr_array:
  """Appends columns that say nothing of the class."""
  shape = len(x), _PADDED_WIDTH - x.shape[1]
  if noise == "shuffled":
    idle = rng.permuted(x[:, rng.integers(x.shape[1], size=shape[1])], axis=0)
  else:
    filled = 0.05 if noise == "even" else np.geomspace(1e-4, 0.2, shape[1])
    idle = (rng.random(shape) < filled) * rng.choice(x[x > 0], shape)
  return sparse.csr_array(np.hstack([x, idle]))


def _fitted(
  config: Config, seed: int, x: Any, y: np.ndarray
) -> tuple[Any, runs.Record]:
  model = aosr.OpenSetClassifier(random_state=seed, epochs=config.epochs or None)
  start = time.process_time()
  model.fit(x, y)
  seconds = time.process_time() - start
  with tempfile.TemporaryDirectory() as folder:
    model.save(path := pathlib.Path(folder, "model.aosr"))
    size = path.stat().st_size / 1e6
  costs = {"CPU seconds": seconds, "model MB": size}
  return model, {"seed": seed, "method": "default"} | costs


def _cells(config: Config, name: str, seed: int) -> runs.Record:
  data = table_sets.protocol(config, "pbmc_cells", seed)
  parts = [data.x_train, data.x_test, data.unknowns["pbmc_cells"]]
  if noise := name.partition("+")[2]:
    x = padded(np.vstack(parts), noise, np.random.default_rng([seed, 1]))
    places = np.split(np.arange(x.shape[0]), np.cumsum([len(p) for p in parts[:2]]))
    parts = [x[rows] for rows in places]
  model, record = _fitted(config, seed, parts[0], data.y_train)
  known, new = map(model.predict_frame, parts[1:])
  is_new = np.repeat([False, True], [len(known), len(new)])
  return record | {
    "AUROC": evaluation.auroc(is_new, np.r_[known.unknown_score, new.unknown_score]),
    "known rejected": known.is_unknown.mean(),
    "new caught": new.is_unknown.mean(),
    "accuracy": np.mean(known.best_known == np.asarray(data.y_test)),
  }


def _shape(config: Config, name: str, seed: int) -> runs.Record:
  """Fits ten classes, which differ in which of the first columns they fill."""
  (rows, width), rng = map(int, name.split("x")), np.random.default_rng(seed)
  y, shape = rng.integers(_CLASSES, size=rows), (rows, width // _STRIDE)
  columns = rng.integers(_STRIDE, size=shape, dtype=np.int32)
  favoured = rng.integers(_STRIDE, size=(_CLASSES, _TELLING_CELLS))[y]
  first = columns[:, :_TELLING_CELLS]
  np.copyto(first, favoured, where=rng.random(first.shape) < 0.3)
  columns += np.arange(0, width, _STRIDE, dtype=np.int32)
  values = rng.standard_exponential(columns.size, np.float32)
  starts = np.arange(rows + 1, dtype=np.int32) * shape[1]
  x = sparse.csr_array((values, columns.ravel(), starts), (rows, width))
  model, record = _fitted(config, seed, x, y)
  unit = 1 if sys.platform == "darwin" else 1024
  peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9
  return record | {"peak GB": peak, "accuracy": model.held_out_accuracy_}


def _measure(config: Config, name: str) -> Iterable[runs.Record]:
  if name in _CELLS:
    return [_cells(config, name, seed) for seed in config.seed_range()]
  spawn = multiprocessing.get_context("spawn")
  with concurrent.futures.ProcessPoolExecutor(1, spawn) as worker:
    return [worker.submit(_shape, config, name, config.first_seed).result()]


def run(config: Config) -> None:
  """Runs each set, and tabulates each measure."""
  measure = functools.partial(_measure, config)
  results = runs.results(config, measure, (*_CELLS, *_SHAPES))
  tables = {
    metric: comparison.table(results.dropna(subset=metric), metric, "set", "method")
    for metric in results.columns.drop(["set", "seed", "method"])
  }
  harness.save_results(config, results, tables)


if __name__ == "__main__":
  harness.main("sparse_rows", PRESETS, run)
