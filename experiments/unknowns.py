"""Labelled unknowns: what they teach of their own classes, and cost on other ones."""

import dataclasses
import functools
from collections.abc import Iterator

import numpy as np
import pandas as pd

import aosr
from aosr.evaluation import comparison, metrics
from experiments import harness, runs, table_sets


@dataclasses.dataclass(frozen=True)
class Config(runs.Config):
  """Of the classes that are not known, half give the labelled unknowns.

  Attributes:
    counts: The numbers of labelled unknowns to try.
    epochs: The default recipe's passes over the rows; 0 leaves its own.
  """

  sets: tuple[str, ...] = (
    *("letter", "digits", "avila", "cnae9", "crop_recommendation", "krkopt"),
    *("mfeat_fourier", "soybean", "texture", "vowel", "clinc25"),
  )
  counts: tuple[int, ...] = (12, 100)
  epochs: float = 0.0


PRESETS = {"cpu": Config(), "paper": Config(seeds=10)}
_MOST_TOLD_CLASSES = 10


def _measure(config: Config, name: str) -> Iterator[runs.Record]:
  for seed in config.seed_range():
    (x, y), (x_test, y_test) = table_sets.train_and_test(config, name, seed)
    rng, known = np.random.default_rng(seed), table_sets.known_classes(name, y, seed)
    unseen = rng.permutation(np.setdiff1d(y, known))
    told = unseen[: min(_MOST_TOLD_CLASSES, len(unseen) // 2)]
    examples = rng.permutation(np.flatnonzero(np.isin(y, told)))
    trains, is_known, is_told = (
      np.isin(y, known),
      *(np.isin(y_test, c) for c in (known, told)),
    )
    by_position = x.iloc if isinstance(x, pd.DataFrame) else x
    for count in (0, *config.counts):
      unknown = by_position[examples[:count]] if count else None
      model = aosr.OpenSetClassifier(random_state=seed, epochs=config.epochs or None)
      scores = model.fit(x[trains], y[trains], unknown=unknown).unknown_score(x_test)
      kinds = {"their classes": is_known | is_told, "other classes": ~is_told}
      for kind, rows in kinds.items():
        auroc = metrics.auroc(~is_known[rows], scores[rows])
        yield {
          "seed": seed,
          "method": f"{count} labelled",
          "unknowns": kind,
          "auroc": auroc,
        }


def run(config: Config) -> None:
  """Fits each set with no labelled unknowns, and with some."""
  results = runs.results(config, functools.partial(_measure, config), table_sets.ALL)
  tables = {"AUROC, the mean over the sets": comparison.table(results, "auroc")}
  for kind, own in results.groupby("unknowns", sort=False):
    tables[f"AUROC on {kind}"] = comparison.table(own, "auroc", "set", "method")
  harness.save_results(config, results, tables)


if __name__ == "__main__":
  harness.main("unknowns", PRESETS, run)
