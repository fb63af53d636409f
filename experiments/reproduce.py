"""The published recipe on MNIST with the authors' network and settings, by argmax.

Three networks (the sets) meet two heads (the methods), so that a gap to the authors'
figures can be traced to one of them. Each trains on all 60,000 images.

  authors: their network, trained as they do.
  paper_mnist: their network, trained as the library does, without label smoothing.
  tiny: the library's network for digits, trained likewise.

  published: the library's recipe, on the network's logits.
  authors_head: their head, step for step. It is slow without an accelerator.

The last tables give, for each seed, how well two scores with no head tell the unknowns
apart: one from the logits, which are all that a head sees, and one from the features.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

import aosr
from aosr.evaluation import baselines, comparison, metrics, networks
from experiments import authors, harness, image_sets, runs

NETWORKS = ("authors", "paper_mnist", "tiny")
_SCORES = ("max_logit", "mahalanobis")
Head = Callable[[np.ndarray], np.ndarray]


@dataclasses.dataclass(frozen=True)
class Config(runs.Config):
  """The defaults are the authors' settings.

  Attributes:
    sets: The networks.
    encoder_epochs: A network's passes over the images.
    epochs: The head's passes on the open-set risk.
    feedback_gain: The authors' beta, which steers the share of rejections.
    drop_fraction: The authors' t, the share of the weights set to 0.
    num_auxiliary: m, the size of T.
  """

  sets: tuple[str, ...] = NETWORKS
  encoder_epochs: float = 5.0
  epochs: float = 25.0
  feedback_gain: float = 0.1
  drop_fraction: float = 0.1
  num_auxiliary: int = 240_000


PRESETS = {"cpu": Config(sets=("tiny",), methods=("published",)), "paper": Config()}


def _network(
  config: Config, name: str, data: comparison.Protocol, seed: int
) -> networks.Network:
  x, y, epochs = data.x_train, data.y_train, config.encoder_epochs
  if name == "authors":
    return authors.train_network(x, y, epochs, seed)
  settings = {"encoder": name, "encoder_epochs": epochs, "label_smoothing": 0.0}
  return comparison.Trial(x, y, seed, calibration_fraction=0, **settings).activations


def _published(config: Config, logits: np.ndarray, y: np.ndarray, seed: int) -> Head:
  model = aosr.OpenSetClassifier(
    recipe="published",
    known_rejection=None,
    calibration_fraction=0,
    head_widths=(),
    epochs=config.epochs * 27 / 25,  # Two in 27 of these are closed-set.
    feedback_gain=config.feedback_gain,
    drop_fraction=config.drop_fraction,
    num_auxiliary=config.num_auxiliary,
    random_state=seed,
  )
  return model.fit(logits, y).logits


def _authors_head(config: Config, logits: np.ndarray, y: np.ndarray, seed: int) -> Head:
  rows = authors.auxiliary_rows(
    logits, config.num_auxiliary, config.drop_fraction, seed
  )
  return authors.train_head(logits, y, rows, config.feedback_gain, config.epochs, seed)


_HEADS = {"published": _published, "authors_head": _authors_head}


def _one_seed(config: Config, name: str, seed: int) -> Iterator[runs.Record]:
  data = image_sets.mnist(config, seed)
  network, classes = _network(config, name, data, seed), np.unique(data.y_train)
  train, known = network(data.x_train), network(data.x_test)
  scores = {k: baselines.BASELINES[k](train, data.y_train) for k in _SCORES}
  heads = {
    method: fit(config, train.logits, data.y_train, seed)
    for method, fit in runs.chosen(config, _HEADS).items()
  }
  for unknowns, images in data.unknowns.items():
    new, truth = network(images), np.r_[data.y_test, np.full(len(images), -1)]
    shared = {
      key: metrics.auroc(truth < 0, np.r_[score(known), score(new)])
      for key, score in scores.items()
    }
    shared["accuracy"] = np.mean(known.logits.argmax(axis=1) == data.y_test)
    for method, head in heads.items():
      said = head(np.concatenate([known.logits, new.logits])).argmax(axis=1)
      yield shared | {
        "seed": seed,
        "method": method,
        "unknowns": unknowns,
        "macro_f1": metrics.macro_f1(truth, said, classes),
        "rejected": metrics.known_rejection(truth, said, classes),
      }


def _measure(config: Config, name: str) -> list[runs.Record]:
  return [r for seed in config.seed_range() for r in _one_seed(config, name, seed)]


def _tables(results: pd.DataFrame) -> dict[str, str]:
  seed = ", seed " + results["seed"].astype(str)
  pair = results["set"] + " + " + results["method"]
  rows = results.assign(pair=pair, run=pair + seed, network=results["set"] + seed)
  return {
    "Macro-F1 by argmax": comparison.table(rows, "macro_f1", "pair"),
    "Known rejection": comparison.table(rows, "rejected", "set", "method"),
    "The network's accuracy": comparison.table(rows, "accuracy", "set", "method"),
    "Macro-F1 of each seed": comparison.table(rows, "macro_f1", "run"),
    **{f"AUROC of {key}": comparison.table(rows, key, "network") for key in _SCORES},
  }


def run(config: Config) -> None:
  """Trains each network, and each head on its logits."""
  results = runs.results(config, functools.partial(_measure, config), NETWORKS)
  harness.save_results(config, results, _tables(results))


if __name__ == "__main__":
  harness.main("reproduce", PRESETS, run)
