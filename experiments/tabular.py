"""The default recipe on tables and embeddings: against baselines, or part by part."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any

from sklearn import pipeline, preprocessing

from aosr.evaluation import comparison, methods
from aosr.recipes import KERNEL_TERMS
from experiments import harness, runs, summaries, table_sets


@dataclasses.dataclass(frozen=True)
class Config(runs.Config):
  """Each seed draws a class split, with 60% of the classes known.

  Attributes:
    sets: The tables and embeddings. The paper preset lists them all.
    study: baselines compares the default with other methods; parts changes or leaves
      out one of its parts at a time.
    protocol: shuffled splits the rows at random. later tests on each class's last rows,
      and by default takes the tables that are in the order of their collection. kept
      splits at random, and leaves the training rows in the file's order.
    epochs: If not 0, the default trains a dense head for so many passes.
  """

  seeds: int = 5
  sets: tuple[str, ...] = table_sets.REAL_TABLES + table_sets.EMBEDDINGS
  study: str = "baselines"
  protocol: str = "shuffled"
  epochs: float = 0.0


PRESETS = {"cpu": Config(), "paper": Config(seeds=10, sets=table_sets.ALL)}
_PROTOCOLS = "shuffled", "later", "kept"
_CHANGES: dict[str, dict[str, Any]] = {
  "mu=0": {"mu": 0.0},
  "no weights": {"weighting": "none"},
  "U is the box": {"sampler": "box"},
  "standard scaling": {"scaling": "standard"},
  "a dense head": {"head_widths": (128, 128)},
  **{
    f"no {term} term": {"scoring": [other for other in KERNEL_TERMS if other != term]}
    for term in KERNEL_TERMS
  },
}


def guarded(peer: str, epochs: float, trial: comparison.Trial) -> comparison.Predictor:
  """The default around one of the tree ensembles, which gets the columns as a peer."""
  columns = preprocessing.FunctionTransformer(lambda x: trial.columns(x, gaps=True))
  trees = methods.ENSEMBLES[peer](random_state=trial.seed)
  classifier = pipeline.make_pipeline(columns, trees)
  return methods.recipe(classifier=classifier, epochs=epochs or None)(trial)


def rivals(
  epochs: float,
  trial: comparison.Trial,
  trees: bool = True,
  around: str = "random_forest",
) -> dict[str, comparison.Method]:
  """Returns the baselines, and the default: plain, with rows, and `around` a peer."""
  left_out = ["theory", "published", *([] if trees else [*summaries.TREES, "guarded"])]
  every = methods.standard_methods(trial, epochs=epochs or None)
  every["keep_rows"] = methods.recipe(keep_rows=True, epochs=epochs or None)
  every["guarded"] = functools.partial(guarded, around, epochs)
  return {name: method for name, method in every.items() if name not in left_out}


def parts(epochs: float, trial: comparison.Trial) -> dict[str, comparison.Method]:
  """Returns the default, and a method for each change to it."""
  usual: dict[str, Any] = {"epochs": epochs or None}
  changed = {title: methods.recipe(**usual, **part) for title, part in _CHANGES.items()}
  return {
    "default": methods.recipe(**usual),
    "paper": methods.recipe("theory"),
    **changed,
  }


def _measure(config: Config, name: str) -> Iterable[runs.Record]:
  protocol = functools.partial(table_sets.protocol, config, name, order=config.protocol)
  study = functools.partial(parts, config.epochs)
  if config.study == "baselines":  # Trees take minutes on embeddings.
    trees = name not in table_sets.EMBEDDINGS
    study = functools.partial(rivals, config.epochs, trees=trees)
  return [outcome.record() for outcome in runs.compare(config, protocol, study)]


def run(config: Config) -> None:
  """Runs the study on each set."""
  if config.study not in ("baselines", "parts"):
    raise ValueError(f"--study must be baselines or parts, not {config.study!r}.")
  if config.protocol not in _PROTOCOLS:
    raise ValueError(f"--protocol must be among {_PROTOCOLS}, not {config.protocol!r}.")
  if config.protocol == "later" and config.sets in (p.sets for p in PRESETS.values()):
    config = dataclasses.replace(config, sets=table_sets.ORDERED)
  results = runs.results(config, functools.partial(_measure, config), table_sets.ALL)
  averaged, tables = summaries.with_mean(results), {}
  if config.study == "baselines":
    tables = summaries.leads(results)
  if "default" in set(results["method"]):
    tables["Change in AUROC"] = summaries.changes(averaged, "auroc")
    tables["Change in accuracy"] = summaries.changes(averaged, "closed_set_accuracy")
  if "default" in set(results["method"]):
    told = results[results["method"] == "default"]
    told = told.assign(error=told["held_out_accuracy"] - told["closed_set_accuracy"])
    title = "Held-out accuracy minus the real one"
    tables[title] = comparison.table(told, "error", "unknowns", "method")
  if config.study == "parts":
    tables |= summaries.paired(averaged)
  tables |= summaries.metric_tables(averaged, sets_in_rows=True)
  summaries.save(config, results, tables)


if __name__ == "__main__":
  harness.main("tabular", PRESETS, run)
