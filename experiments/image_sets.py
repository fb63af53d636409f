"""Finding the image experiments' data, and running a comparison on it."""

import dataclasses
import functools
import pathlib
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from sklearn import linear_model, preprocessing

import aosr
from aosr import evaluation
from aosr.evaluation import comparison, methods, plots
from aosr.readers import image_files, numpy_files, unknown_sets
from experiments import harness, runs, summaries

_STOCK_NAMES = {"svhn": "svhn_cropped"}
_SUFFIXES = (".npz", "", ".zip", ".tar.gz", ".tar")
_SHEET_COLUMNS = 12
Field = Callable[[comparison.Trial], dict[str, comparison.Method]]


@dataclasses.dataclass(frozen=True)
class Config(runs.Config):
  """An empty or zero value leaves the library's own.

  Attributes:
    encoder: The name of the network that every method trains.
    encoder_epochs: The default recipe's closed-set passes over the images. Every other
      method's network gets these and the default's open-set passes together.
    epochs: The passes in each recipe's open-set stage.
    default_epochs: Those of the default recipe, if they are to differ.
    feedback_gain: The published recipe's beta, which steers its share of rejections.
    drop_fraction: The published recipe's t, the share of its weights set to 0.
    num_auxiliary: m, the size of T, for the published and the theory recipe.
    known_rejection: The rates to calibrate at.
    most_images: A random subset of each split's training, test and unknown images has
      at most these sizes. By default all are used.
    work_dir: Keeps checkpoints; by default `work` in the output folder.
  """

  encoder: str = ""
  encoder_epochs: float = 0.0
  epochs: float = 0.0
  default_epochs: float = 0.0
  feedback_gain: float = 0.1
  drop_fraction: float = 0.1
  num_auxiliary: int = 0
  known_rejection: tuple[float, ...] = (0.05,)
  most_images: tuple[int, ...] = (10**6,) * 3
  work_dir: str = ""

  def shared(self, name: str) -> dict[str, Any]:
    """Returns what all methods on the named protocol share."""
    return {
      "work_dir": pathlib.Path(self.work_dir or f"{self.output_dir}/work", name),
      "encoder": self.encoder or None,
      "encoder_epochs": self.encoder_epochs or None,
    }

  def field(self, trial: comparison.Trial) -> dict[str, comparison.Method]:
    """Returns the recipes, two ablations and the baselines, all with one budget."""
    epochs, own = self.epochs or None, self.default_epochs or self.epochs or None
    paper: dict[str, Any] = {
      "epochs": epochs,
      "num_auxiliary": self.num_auxiliary or None,
      "encoder_epochs": trial.using(epochs=own).equal_epochs(),
    }
    authors = {"feedback_gain": self.feedback_gain, "drop_fraction": self.drop_fraction}
    return methods.standard_methods(trial, epochs=own) | {
      "mu=0": methods.recipe(epochs=own, mu=0.0, weighting="none"),
      "no weights": methods.recipe(epochs=own, weighting="none"),
      "theory": methods.recipe("theory", **paper),
      "theory_smoothed": methods.recipe("theory", **paper, label_smoothing=0.1),
      "published": methods.recipe("published", **paper, **authors),
    }


def _cosine_neighbor(trial: comparison.Trial) -> comparison.Predictor:
  """The nearest training embedding by angle, and its class."""
  references = preprocessing.normalize(trial.inputs(trial.x))

  def predict(x: np.ndarray) -> evaluation.Prediction:
    cosines = preprocessing.normalize(trial.inputs(x)) @ references.T
    return evaluation.Prediction(trial.labels[cosines.argmax(1)], -cosines.max(1))

  return predict


def _linear_probe(trial: comparison.Trial) -> comparison.Predictor:
  """Logistic regression on the embeddings, scored by its top logit."""
  model = linear_model.LogisticRegression(max_iter=1000)
  model.fit(trial.inputs(trial.x), trial.labels)

  def predict(x: np.ndarray) -> evaluation.Prediction:
    logits = model.decision_function(trial.inputs(x))
    logits = np.c_[-logits, logits] if logits.ndim == 1 else logits
    return evaluation.Prediction(logits.argmax(1), -logits.max(1))

  return predict


def pretrained_field(trial: comparison.Trial) -> dict[str, comparison.Method]:
  """Returns the default and the baselines that suit a frozen encoder's embeddings."""
  left_out = ("theory", "published", *summaries.TREES)
  usual = {
    k: v for k, v in methods.standard_methods(trial).items() if k not in left_out
  }
  usual["keep_rows"] = methods.recipe(keep_rows=True)
  return usual | {"cosine_neighbor": _cosine_neighbor, "linear_probe": _linear_probe}


def local(folder: str, name: str) -> pathlib.Path | None:
  """Returns the file or folder of that name in `folder`, if there is one."""
  paths = (pathlib.Path(folder, name + suffix) for suffix in _SUFFIXES)
  return next((path for path in paths if path.exists()), None)


@functools.lru_cache(8)
def read(path: pathlib.Path, split: str) -> tuple[np.ndarray, Any]:
  """Reads one split of an `.npz` file, or a whole folder or archive of images."""
  if path.suffix == ".npz":
    return numpy_files.read_arrays(path, split)[:2]
  found = image_files.read_images(path)
  return found.x, found.labels


def load(config: harness.Config, name: str, split: str) -> tuple[np.ndarray, Any]:
  """Reads a set from the data folder, or else fetches it with TFDS."""
  if path := local(config.data, name):
    return read(path.resolve(), split)
  stock = _STOCK_NAMES.get(name, name)
  return aosr.data.load_images(stock, split, data_dir=config.data_dir or None)


def mnist(config: harness.Config, seed: int) -> comparison.Protocol:
  """Returns the appendix's Table 2."""
  digits, labels = load(config, "mnist", "test")
  unknowns = {
    "Omniglot": unknown_sets.omniglot(load(config, "omniglot", "test")[0], seed),
    "MNIST-Noise": unknown_sets.noisy_background(digits, seed),
    "Noise": unknown_sets.noise(digits.shape, seed + 1),
  }
  return comparison.Protocol(*load(config, "mnist", "train"), digits, labels, unknowns)


def measure(
  config: runs.Config,
  name: str,
  protocol: Callable[[int], comparison.Protocol],
  field: Field,
  **options: Any,
) -> list[runs.Record]:
  """Runs the comparison, and writes a sheet of the first seed's sample images."""

  def shown(seed: int) -> comparison.Protocol:
    data = protocol(seed)
    if seed == config.first_seed:
      sheet = {f"{name} (known)": data.x_test, **data.unknowns}
      samples = {k: unknown_sets.subset(x, 0, _SHEET_COLUMNS) for k, x in sheet.items()}
      harness.save_figure(config, f"samples_{name}", plots.plot_images(samples))
    return data

  return [found.record() for found in runs.compare(config, shown, field, **options)]


def measure_trained(
  config: Config, name: str, protocol: Callable[[int], comparison.Protocol]
) -> list[runs.Record]:
  """Runs `measure` with networks that are trained from scratch."""

  def limited(seed: int) -> comparison.Protocol:
    data, (train, test, unknown) = protocol(seed), config.most_images

    def some(rows: np.ndarray, size: int) -> np.ndarray:
      return unknown_sets.subset(rows, seed, size)

    trains = some(data.x_train, train), some(data.y_train, train)
    tests = some(data.x_test, test), some(data.y_test, test)
    others = {name: some(x, unknown) for name, x in data.unknowns.items()}
    return comparison.Protocol(*trains, *tests, others)

  options = {"rates": config.known_rejection, **config.shared(name)}
  return measure(config, name, limited, config.field, **options)


def save(config: harness.Config, results: pd.DataFrame) -> None:
  """Writes a comparison's records, tables and chart."""
  tables = summaries.leads(results) | summaries.metric_tables(
    results, sets_in_rows=False
  )
  summaries.save(config, results, tables | summaries.paired(results))
