"""The default recipe on tables and embeddings: against baselines, or part by part."""

import dataclasses
import functools

import pandas as pd

from aosr.evaluation import baselines, comparison
from experiments import harness, table_sets


@dataclasses.dataclass(frozen=True)
class Config(harness.Config):
  """`study` is baselines or parts. `epochs` 0 leaves the recipe's own."""

  seeds: int = 5
  sets: tuple[str, ...] = table_sets.MAIN
  study: str = "baselines"
  epochs: float = 0.0


PRESETS = {
  "cpu": Config(),
  "paper": Config(seeds=10, sets=table_sets.MAIN + table_sets.FURTHER),
}
_WITHOUT = {
  "no weights": {"weighting": "none"},
  "KuLSIF on the features": {"weighting": "kulsif"},
  "U: the box": {"sampler": "box"},
  "standard scaling": {"scaling": "standard"},
}


def methods(config: Config) -> dict[str, comparison.Method]:
  """Returns the study's methods."""
  epochs = config.epochs or None
  default = {"default": comparison.recipe(epochs=epochs)}
  if config.study == "baselines":
    return default | {k: comparison.scorer(v) for k, v in baselines.BASELINES.items()}
  if config.study != "parts":
    raise ValueError(f"--study must be baselines or parts, not {config.study!r}.")
  terms = ("head", "distance", "margin")
  return {
    **default,
    **{
      name: comparison.recipe(epochs=epochs, **parts)
      for name, parts in _WITHOUT.items()
    },
    **{
      f"no {t} term": comparison.recipe(
        epochs=epochs, scoring=[k for k in terms if k != t]
      )
      for t in terms
    },
  }


def run(config: Config) -> None:
  """Runs the study on each set, and adds the mean over sets."""
  results = pd.concat(
    comparison.compare(
      functools.partial(table_sets.protocol, config, name),
      methods(config),
      seeds=config.seed_range(),
    )
    for name in config.sets
  )
  keys = ["method", "seed", "known_rejection"]
  mean = results.groupby(keys, sort=False, as_index=False).mean(numeric_only=True)
  harness.save_comparison(config, pd.concat([results, mean.assign(unknowns="mean")]))


if __name__ == "__main__":
  harness.main("tabular", PRESETS, run)
