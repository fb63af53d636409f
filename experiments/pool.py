"""What an unlabelled pool adds: none, one with 20% unknowns, and one with no unknowns.

The pool's known rows are 30% of the training rows, which every fit then goes without.
Its unknown rows come from the training part of the other classes, never from the test.
"""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

import aosr
from aosr.evaluation import comparison, metrics
from experiments import harness, image_sets, table_sets


@dataclasses.dataclass(frozen=True)
class Config(harness.Config):
  """`sets` may also hold mnist, as images. `epochs` 0 leaves the recipe's own."""

  sets: tuple[str, ...] = ("letter", "dry_bean", "digits", "clinc50")
  image_rows: int = 6000
  epochs: float = 0.0


PRESETS = {
  "cpu": Config(),
  "paper": Config(seeds=10, sets=(*table_sets.MAIN, "mnist"), image_rows=60_000),
}


def _one(config: Config, name: str, seed: int) -> list[dict[str, Any]]:
  if name == "mnist":
    x, y = (
      part[: config.image_rows] for part in image_sets.load(config, name, "train")
    )
    x_test, y_test = image_sets.load(config, name, "test")
  else:
    (x, y), (x_test, y_test) = table_sets.train_and_test(config, name, seed)
  classes, rng = table_sets.known_classes(name, y, seed), np.random.default_rng(seed)
  known, pooled = np.isin(y, classes), rng.random(len(y)) < 0.3
  clean = x[known & pooled]
  mixed = np.concatenate([clean, rng.permutation(x[~known])[: len(clean) // 4]])
  records = []
  for title, pool in {
    "no pool": None,
    "20% unknown": mixed,
    "no unknowns": clean,
  }.items():
    model = aosr.OpenSetClassifier(random_state=seed, epochs=config.epochs or None)
    model.fit(x[known & ~pooled], y[known & ~pooled], unlabeled=pool)
    auroc = metrics.auroc(~np.isin(y_test, classes), model.unknown_score(x_test))
    share = model.pool_unknown_share_
    records.append(
      {"seed": seed, "pool": title, "set": name, "auroc": auroc, "share": share}
    )
  return records


def run(config: Config) -> None:
  """Fits three times for each set and split."""
  runs = [(name, seed) for name in config.sets for seed in config.seed_range()]
  results = pd.DataFrame([record for each in runs for record in _one(config, *each)])
  tables = {
    "AUROC": comparison.table(results, "auroc", "pool", "set"),
    "Estimated unknown share": comparison.table(
      results.dropna(), "share", "pool", "set"
    ),
  }
  harness.save_results(config, results, tables)


if __name__ == "__main__":
  harness.main("pool", PRESETS, run)
