"""Network intrusions: NSL-KDD's own test file, after training on its 20% file.

The test file has attacks that training lacks, and its known kinds have drifted. A false
alarm is a normal flow that is called an attack or unknown.
"""

import dataclasses
import functools
import pathlib
from collections.abc import Iterator

import numpy as np
import pandas as pd

from aosr.evaluation import comparison
from experiments import harness, runs, table_sets, tabular


@dataclasses.dataclass(frozen=True)
class Config(runs.Config):
  """A seed changes the calibration rows and the training, but not the classes.

  Attributes:
    known_rejection: The rate to calibrate at.
    epochs: The default recipe's passes over the rows; 0 leaves its own.
  """

  seeds: int = 5
  sets: tuple[str, ...] = ("kdd",)
  known_rejection: float = 0.01
  epochs: float = 0.0


PRESETS = {"cpu": Config(), "paper": Config(seeds=10)}
_TITLES = {
  "auroc": "AUROC",
  "closed_set_accuracy": "closed-set accuracy",
  "false_alarms": "false alarms on normal flows",
  "unknown_recall": "new attacks called unknown",
  "missed_attacks": "attacks called normal",
}


def _read(config: Config, part: str) -> table_sets.Part:
  folder = pathlib.Path(config.data, "tables")
  names = (folder / "kdd_columns.txt").read_text().split()
  frame = pd.read_csv(folder / f"kdd_{part}.txt.gz", names=names)
  return table_sets.labelled(frame.drop(columns="difficulty"), "attack")


def alarms(outcome: comparison.Outcome) -> dict[str, float]:
  """Returns the shares of normal flows with an alarm, and of attacks with none."""
  (normal,) = np.flatnonzero(outcome.classes == "normal")
  alarm, attack = outcome.said != normal, outcome.truth != normal
  return {
    "false_alarms": alarm[~attack].mean(),
    "missed_attacks": 1 - alarm[attack].mean(),
  }


def _measure(config: Config, name: str) -> Iterator[runs.Record]:
  train, test = _read(config, "train"), _read(config, "test")
  data = table_sets.split(name, train, test, np.unique(train[1]))
  methods = functools.partial(tabular.rivals, config.epochs, around="boosting")
  for found in runs.compare(config, lambda _: data, methods, [config.known_rejection]):
    yield found.record() | alarms(found)


def run(config: Config) -> None:
  """Compares the default with every baseline."""
  results = runs.results(config, functools.partial(_measure, config), ["kdd"])
  cells = results.rename(columns=_TITLES).melt(["method", "seed"], [*_TITLES.values()])
  table = comparison.table(cells, "value", columns="variable")
  title = f"NSL-KDD's test file, at {results['known_rejection'].iloc[0]:.0%}"
  harness.save_results(config, results, {title: table})


if __name__ == "__main__":
  harness.main("intrusions", PRESETS, run)
