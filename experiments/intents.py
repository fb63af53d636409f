"""Out-of-scope detection on three sets of intents, with a frozen or a tuned encoder.

Each set is `NAME.parquet` in the data folder, with the columns `text`, `label` and
`split` (train, val or test).
"""

import dataclasses
import functools
import hashlib
import json
import pathlib
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn import linear_model, metrics, preprocessing

import aosr
from aosr import atomic, evaluation
from aosr.evaluation import baselines, comparison, report
from aosr.inputs import labels
from aosr.networks import registry
from experiments import harness

RATES = (0.05, 0.1)
OUT_OF_SCOPE = "oos"  # CLINC150's label for queries of no intent.
# By the percentage of classes known: the best macro-F1 among the 13 fine-tuned BERT
# methods of github.com/thuiar/TEXTOIR (open_intent_detection/README.md at 07b95b0).
TEXTOIR = {
  "banking77": {25: 0.7701, 50: 0.8253, 75: 0.8611},
  "clinc150": {25: 0.8245, 50: 0.8564, 75: 0.8894},
  "stackoverflow": {25: 0.8283, 50: 0.8691, 75: 0.8684},
}
_THEIRS = "TEXTOIR's best (their figure)"
_NOTE = (
  "TEXTOIR's figures are its own, on its own class splits and with each method's own "
  "threshold. MiniLM's training data include StackExchange."
)
_INVERSE_PENALTIES = (1, 10, 100, 1000)


@dataclasses.dataclass(frozen=True)
class Config(harness.Config):
  """`work_dir` keeps the embeddings; by default the output folder does.

  `known` lists percentages of the classes. `epochs` 0 leaves the recipe's own.
  `encoder_epochs` is for the method "tuned"; all others share the frozen embeddings.
  `methods` keeps only those with these names.
  """

  seeds: int = 5
  sets: tuple[str, ...] = tuple(TEXTOIR)
  known: tuple[int, ...] = (25, 50, 75)
  encoder: str = "minilm"
  encoder_weights: str = ""
  work_dir: str = ""
  epochs: float = 0.0
  encoder_epochs: float = 2.0
  methods: tuple[str, ...] = ()


PRESETS = {"cpu": Config(), "paper": Config(seeds=10)}


class Part(NamedTuple):
  """Embeddings, their labels and their texts."""

  x: np.ndarray
  y: np.ndarray
  texts: np.ndarray

  def of(self, classes: np.ndarray) -> "Part":
    """Returns the rows of some classes."""
    kept = np.isin(self.y, classes)
    return Part(*(field[kept] for field in self))


def _embeddings(config: Config, name: str, texts: pd.Series) -> np.ndarray:
  """Encodes the texts, unless an earlier run left the same ones' embeddings."""
  inputs = json.dumps([config.encoder, config.encoder_weights, texts.tolist()])
  digest = hashlib.sha256(inputs.encode()).hexdigest()[:12]
  path = pathlib.Path(config.work_dir or config.output_dir, f"{name}-{digest}.npy")
  if not path.exists():
    encoder = registry.PRETRAINED[config.encoder].load(config.encoder_weights)
    x = encoder.encode(texts.to_numpy(object), f"Encoding {name}").features
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic.replacing(path) as file:
      np.save(file, x)
  return np.load(path)


def load(config: Config, name: str) -> list[Part]:
  """Returns the train, val and test parts. As in TEXTOIR, all `oos` rows are tests."""
  frame = pd.read_parquet(pathlib.Path(config.data, f"{name}.parquet"))
  x, y = _embeddings(config, name, frame["text"]), frame["label"].to_numpy(str)
  split = np.where(y == OUT_OF_SCOPE, "test", frame["split"])
  fields = x, y, frame["text"].to_numpy(object)
  return [
    Part(*(f[split == part] for f in fields)) for part in ("train", "val", "test")
  ]


def _logistic_regression(validation: Part) -> comparison.Method:
  """Scores by the top probability. The validation rows' accuracy picks the penalty."""

  def method(trial: comparison.Trial) -> comparison.Predictor:
    x, y, _ = validation.of(trial.classes)
    models = (
      linear_model.LogisticRegression(C=c, max_iter=1000).fit(trial.x, trial.labels)
      for c in _INVERSE_PENALTIES
    )
    truth = labels.indices(trial.classes, y)
    best = max(models, key=lambda model: model.score(x, truth))
    return lambda rows: evaluation.Prediction(
      best.predict(rows), -best.predict_proba(rows).max(axis=1)
    )

  return method


def _nearest_by_cosine(rows: np.ndarray, classes: np.ndarray) -> comparison.Predictor:
  def predict(x: np.ndarray) -> evaluation.Prediction:
    nearest, distance = metrics.pairwise_distances_argmin_min(
      preprocessing.normalize(x), preprocessing.normalize(rows)
    )
    return evaluation.Prediction(classes[nearest], distance)

  return predict


def _nearest_mean(trial: comparison.Trial) -> comparison.Predictor:
  means = pd.DataFrame(trial.x).groupby(trial.labels).mean()
  return _nearest_by_cosine(means.to_numpy(np.float32), means.index.to_numpy())


def methods(config: Config, validation: Part) -> dict[str, comparison.Method]:
  """Returns the default, the usual scores of a network, and three on the embeddings."""
  return {
    "default": evaluation.recipe(epochs=config.epochs or None),
    "keep_rows": evaluation.recipe(epochs=config.epochs or None, keep_rows=True),
    **{name: evaluation.scorer(score) for name, score in baselines.BASELINES.items()},
    "logistic_regression": _logistic_regression(validation),
    "cosine_neighbor": lambda trial: _nearest_by_cosine(trial.x, trial.labels),
    "cosine_class_mean": _nearest_mean,
  }


def _known(train: Part, percent: int, seed: int) -> np.ndarray:
  classes = np.random.default_rng(seed).permutation(np.unique(train.y))
  return classes[: round(len(classes) * percent / 100)]


def protocol(
  name: str, parts: list[Part], percent: int, seed: int
) -> comparison.Protocol:
  """Returns one class split. The validation rows of its known classes calibrate."""
  known = _known(parts[0], percent, seed)
  train, validation, test = (part.of(known) for part in parts)
  unknowns = {name: parts[2].x[~np.isin(parts[2].y, known)]}
  return comparison.Protocol(train.x, train.y, test.x, test.y, unknowns, validation.x)


def tuned(
  config: Config, name: str, parts: list[Part], percent: int, seed: int
) -> pd.DataFrame:
  """Fits on the same split's texts, as a user would, and returns a record a rate."""
  known, test = _known(parts[0], percent, seed), parts[2]
  train, validation = (part.of(known) for part in parts[:2])
  model = aosr.OpenSetClassifier(
    encoder=config.encoder,
    encoder_weights=config.encoder_weights or None,
    encoder_epochs=config.encoder_epochs,
    epochs=config.epochs or None,
    random_state=seed,
  )
  model.fit(train.texts, train.y, held_out=(validation.texts, validation.y))
  found, classes = model.predict_frame(test.texts), model.classes_
  truth, best = (labels.indices(classes, y) for y in (test.y, found["best_known"]))
  scores, records = found["unknown_score"].to_numpy(), []
  for rate in RATES:
    said = np.where(found["p_value"] <= rate, -1, best)
    facts = {"seed": seed, "method": "tuned", "unknowns": name, "known_rejection": rate}
    records.append(
      comparison.Outcome(facts, classes, truth, said, best, scores).record()
    )
  return pd.DataFrame(records)


def _tables(results: pd.DataFrame, theirs: pd.DataFrame) -> dict[str, str]:
  tables = {}
  for rate, rows in results.groupby("known_rejection"):
    for metric, shown in (
      ("macro_f1", pd.concat([rows, theirs])),
      ("measured_known_rejection", rows),
    ):
      title = f"{report.MEANINGS[metric][0]} at {rate:.0%}"
      tables[title] = comparison.table(shown, metric)
  for metric in ("auroc", "closed_set_accuracy"):  # The same at each rate.
    tables[report.MEANINGS[metric][0]] = comparison.table(results, metric)
  return tables | {"Notes": _NOTE}


def run(config: Config) -> None:
  """Runs every method on each set, share of known classes and seed."""
  if registry.takes(config.encoder) != "text":
    raise ValueError(f"--encoder must name a text encoder, not {config.encoder!r}.")
  found, theirs = [], []
  for name in config.sets:
    parts = load(config, name)
    every = methods(config, validation=parts[1])
    for percent in config.known:
      cell = f"{name} {percent}%"
      found.append(
        comparison.compare(
          functools.partial(protocol, cell, parts, percent),
          {k: v for k, v in every.items() if k in (config.methods or every)},
          seeds=config.seed_range(),
          known_rejection=RATES,
        )
      )
      if "tuned" in (config.methods or ["tuned"]):
        found += [tuned(config, cell, parts, percent, s) for s in config.seed_range()]
      if f1 := TEXTOIR.get(name, {}).get(percent):
        theirs.append({"unknowns": cell, "method": _THEIRS, "seed": 0, "macro_f1": f1})
  results = pd.concat(found)
  harness.save_results(config, results, _tables(results, pd.DataFrame(theirs)))


if __name__ == "__main__":
  harness.main("intents", PRESETS, run)
