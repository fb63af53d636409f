"""What an unlabelled pool adds: none, one with 20% unknowns, and one with no unknowns.

The pool's known rows are 30% of the training rows, which every fit then goes without.
Its unknown rows come from the training part of the other classes, never from the test.
So where rows come in runs, the pool shares the training rows' runs.
"""

import dataclasses
from typing import Any

import numpy as np

import aosr
from aosr.evaluation import comparison, metrics
from experiments import harness, image_sets, runs, table_sets


@dataclasses.dataclass(frozen=True)
class Config(runs.Config):
  """The methods are the three fits.

  Attributes:
    sets: Any of `experiments.tabular`'s sets, or mnist as images.
    image_rows: How many of MNIST's training images to use.
    epochs: The default recipe's passes over the rows; 0 leaves its own.
  """

  sets: tuple[str, ...] = ("letter", "dry_bean", "digits", "clinc50")
  image_rows: int = 6000
  epochs: float = 0.0


_MORE = ("letter", "dry_bean", "digits", *table_sets.EMBEDDINGS, "mnist")
PRESETS = {
  "cpu": Config(),
  "paper": Config(seeds=10, sets=_MORE, image_rows=60_000),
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
  clean = np.flatnonzero(known & pooled)
  mixed = np.r_[clean, rng.permutation(np.flatnonzero(~known))[: len(clean) // 4]]
  fits = {
    "no pool": None,
    "20% unknown": mixed,
    "no unknowns": clean,
  }
  records = []
  for title, rows in runs.chosen(config, fits).items():
    pool = None if rows is None else x.take(rows, axis=0)
    model = aosr.OpenSetClassifier(random_state=seed, epochs=config.epochs or None)
    model.fit(x[known & ~pooled], y[known & ~pooled], unlabeled=pool)
    auroc = metrics.auroc(~np.isin(y_test, classes), model.unknown_score(x_test))
    share = model.pool_unknown_share_
    weight = None if pool is None else np.mean(model.pool_weights_)
    measured = {"auroc": auroc, "share": share, "weight": weight}
    records.append({"seed": seed, "method": title} | measured)
  return records


def run(config: Config) -> None:
  """Fits three times for each set and split."""

  def measure(name: str) -> list[runs.Record]:
    return [r for seed in config.seed_range() for r in _one(config, name, seed)]

  results = runs.results(config, measure, (*table_sets.ALL, "mnist"))
  pooled = results.dropna()
  tables = {
    "AUROC": comparison.table(results, "auroc", "method", "set"),
    "Estimated unknown share": comparison.table(pooled, "share", "method", "set"),
    "The pool's mean weight": comparison.table(pooled, "weight", "method", "set"),
  }
  harness.save_results(config, results, tables)


if __name__ == "__main__":
  harness.main("pool", PRESETS, run)
