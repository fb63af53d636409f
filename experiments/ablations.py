"""The paper's settings on MNIST, in turn: m (Figure 10(a)), beta, t, weights, risk.

Each row is scored twice: by the paper's argmax rule, and at a calibrated rate.
"""

import dataclasses
import pathlib
from typing import Any

import numpy as np
from matplotlib import figure

import aosr
from aosr.evaluation import comparison, metrics
from experiments import harness, image_sets, runs


@dataclasses.dataclass(frozen=True)
class Config(runs.Config):
  """The encoder has no label smoothing. A zero value leaves the library's own.

  Attributes:
    encoder: The name of the network whose logits every variant sees.
    encoder_epochs: Its passes over the images.
    epochs: The passes of each variant's head.
    known_rejection: The rate to calibrate at.
    multiples: The values of m / n to try.
    gains: The values of the authors' beta to try.
    drop_fractions: The values of the authors' t to try.
    work_dir: Keeps checkpoints. With that of `experiments.mnist`, the baselines'
      network is not trained again. By default `work` in the output folder.
  """

  sets: tuple[str, ...] = ("mnist",)
  encoder: str = ""
  encoder_epochs: float = 0.0
  epochs: float = 0.0
  known_rejection: float = 0.05
  multiples: tuple[int, ...] = (3, 5, 10, 15)
  gains: tuple[float, ...] = (0.01, 0.1, 0.64)
  drop_fractions: tuple[float, ...] = (0.001, 0.3)
  work_dir: str = ""


PRESETS = {
  "cpu": Config(),
  "paper": Config(seeds=5, encoder="paper_mnist", encoder_epochs=5.0),
}


def variants(config: Config, n: int) -> dict[str, dict[str, Any]]:
  """Returns each variant's parts."""
  published = {"recipe": "published", "head_widths": ()}
  theory = {"recipe": "theory"}
  return {
    **{
      f"published: m = {k}n": published | {"num_auxiliary": k * n}
      for k in config.multiples
    },
    **{
      f"published: beta = {g}": published | {"feedback_gain": g} for g in config.gains
    },
    **{
      f"published: t = {t}": published | {"drop_fraction": t}
      for t in config.drop_fractions
    },
    "published: KuLSIF weights": published | {"weighting": "kulsif"},
    "published: no weights": published | {"weighting": "none"},
    "theory: proxy risk": theory,
    "theory: auxiliary risk": theory | {"risk": "auxiliary"},
  }


def _one_seed(config: Config, seed: int) -> list[dict[str, Any]]:
  data = image_sets.mnist(config, seed)
  trial = comparison.Trial(
    data.x_train,
    data.y_train,
    seed,
    pathlib.Path(config.work_dir or f"{config.output_dir}/work", "mnist"),
    encoder=config.encoder or None,
    encoder_epochs=config.encoder_epochs or None,
    label_smoothing=0.0,
  )
  # The recipes' features are the encoder's logits, so every variant can share them.
  x, y = trial.activations(trial.x).logits, trial.labels
  fresh = trial.activations(trial.held_out).logits
  fresh_labels = fresh.argmax(axis=1)  # Overall calibration makes no use of them.
  known = trial.activations(data.x_test).logits
  records = []
  for name, parts in runs.chosen(config, variants(config, len(x))).items():
    model = aosr.OpenSetClassifier(
      known_rejection=None,
      calibration_fraction=0,
      independent=True,
      epochs=config.epochs or None,
      random_state=seed,
      **parts,
    ).fit(x, y)
    model.calibrate(fresh, fresh_labels)
    for unknowns, images in data.unknowns.items():
      rows = np.concatenate([known, trial.activations(images).logits])
      truth = np.concatenate([data.y_test, np.full(len(images), -1)])
      for rate in (None, config.known_rejection):
        said = model.set_params(known_rejection=rate).predict(rows)
        scores = {
          "macro_f1": metrics.macro_f1(truth, said, model.classes_),
          "rejected": metrics.known_rejection(truth, said, model.classes_),
        }
        run = {"seed": seed, "method": name, "unknowns": unknowns}
        records.append(
          run | {"rule": "argmax" if rate is None else "calibrated"} | scores
        )
  return records


def run(config: Config) -> None:
  """Runs every variant, and draws Figure 10(a)."""

  def measure(_: str) -> list[runs.Record]:
    return [r for seed in config.seed_range() for r in _one_seed(config, seed)]

  results = runs.results(config, measure, ["mnist"])
  argmax, calibrated = (
    results[results["rule"] == rule] for rule in ("argmax", "calibrated")
  )
  tables = {
    "Macro-F1 by the argmax rule": comparison.table(argmax, "macro_f1"),
    "Known rejection by the argmax rule": comparison.table(
      argmax, "rejected", columns="rule"
    ),
    f"Macro-F1 at {config.known_rejection:.0%}": comparison.table(
      calibrated, "macro_f1"
    ),
  }
  harness.save_results(config, results, tables)
  fig = figure.Figure((5, 3.3), layout="constrained")
  axes = fig.subplots()
  sizes = argmax[argmax["method"].str.contains("m = ")]
  for name, rows in sizes.groupby("unknowns", sort=False):
    f1 = rows.groupby("method", sort=False)["macro_f1"]
    multiples = f1.mean().index.str.extract(r"(\d+)n$")[0].astype(int)
    axes.errorbar(multiples, f1.mean(), f1.sem(), marker="o", capsize=3, label=name)
  axes.set(xlabel="m / n", ylabel="macro-F1", xticks=config.multiples)
  axes.legend()
  harness.save_figure(config, "figure_10a", fig)


if __name__ == "__main__":
  harness.main("ablations", PRESETS, run)
