"""What `compare` compares. A method maps a `Trial` to a function that predicts."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn import ensemble, neighbors

from aosr import estimator, recipes
from aosr.evaluation import baselines, networks, trials
from aosr.evaluation.trials import Trial
from aosr.inputs import labels

_TREES = 200
_OUTLIER_NEIGHBORS = 20
_MAX_BOOSTED = 10_000  # Columns times classes. Beyond it, boosting takes minutes.
_SMOOTHING = 0.1
_OTHERS = "keep_rows", "classifier"  # Arguments that are no parts, and suit a recipe.


class Prediction(NamedTuple):
  """A method's answer for some rows: each one's best class index and unknown score."""

  best_known: np.ndarray
  scores: np.ndarray


Predictor = Callable[[Any], Prediction]
Method = Callable[[Trial], Predictor]


@dataclasses.dataclass(frozen=True)
class Fitted:
  """A recipe's predictor: the estimator, and what gives it its inputs."""

  model: estimator.OpenSetClassifier
  inputs: Callable[[Any], Any]

  def __call__(self, x: Any) -> Prediction:
    found = self.model.predict_frame(self.inputs(x))
    best = labels.indices(self.model.classes_, found["best_known"].to_numpy())
    return Prediction(best, found["unknown_score"].to_numpy())


def recipe(name: str = "default", **parts: Any) -> Method:
  """Returns the method that fits `OpenSetClassifier(recipe=name, **parts)`."""

  def method(trial: Trial) -> Predictor:
    if unexpected := parts.keys() - {
      *recipes.PARTS,
      *trials.ENCODER_SETTINGS,
      *_OTHERS,
    }:
      raise TypeError(f"{unexpected} is not among the parts {recipes.PARTS}.")
    return Fitted(trial.fit(name, parts), functools.partial(trial.inputs, **parts))

  return method


def _scored(
  baseline: baselines.Baseline, network: networks.Network, trial: Trial
) -> Predictor:
  score = baseline(network(trial.x), trial.labels)

  def predict(x: Any) -> Prediction:
    rows = network(x)
    return Prediction(rows.logits.argmax(axis=1), score(rows))

  return predict


def scorer(baseline: baselines.Baseline, **encoder: Any) -> Method:
  """Returns the method that adds a score to the run's closed-set network.

  Args:
    baseline: Like the values of `BASELINES`: it maps the training rows' activations and
      class indices to a function from activations to scores.
    **encoder: encoder, encoder_epochs, label_smoothing, mirror or encoder_weights, if
      this method needs another network than the run's.
  """
  if unexpected := encoder.keys() - set(trials.ENCODER_SETTINGS):
    raise TypeError(f"scorer takes only {trials.ENCODER_SETTINGS}, not {unexpected}.")

  def method(trial: Trial) -> Predictor:
    return _scored(baseline, functools.partial(trial.activations, **encoder), trial)

  return method


def _final_neighbor(trial: Trial, **parts: Any) -> Predictor:
  """Nearest neighbour in the image network that the default recipe ends with."""
  network = networks.of_encoder(trial.fit("default", parts)._state.kind.encoder)
  return _scored(baselines.nearest_neighbor, network, trial)


def _trees(name: str, trial: Trial) -> Predictor:
  """A tree ensemble, whose score is its doubt of the top class."""
  model = ENSEMBLES[name](random_state=trial.seed)
  model.fit(trial.columns(trial.x, gaps=True), trial.labels)

  def predict(x: Any) -> Prediction:
    shares = model.predict_proba(trial.columns(x, gaps=True))
    return Prediction(shares.argmax(axis=1), 1 - shares.max(axis=1))

  return predict


def _local_outlier_factor(trial: Trial) -> Predictor:
  """The local outlier factor (Breunig et al., 2000), with the nearest row's class."""
  count = min(_OUTLIER_NEIGHBORS, len(trial.x) - 1)
  model = neighbors.LocalOutlierFactor(count, algorithm="brute", novelty=True)
  model.fit(trial.columns(trial.x))

  def predict(x: Any) -> Prediction:
    rows = trial.columns(x)
    nearest = model.kneighbors(rows, 1, return_distance=False)[:, 0]
    return Prediction(trial.labels[nearest], -model.score_samples(rows))

  return predict


ENSEMBLES = {
  "random_forest": functools.partial(ensemble.RandomForestClassifier, _TREES),
  "extra_trees": functools.partial(ensemble.ExtraTreesClassifier, _TREES),
  # Without the penalty, it diverges where classes are rare.
  "boosting": functools.partial(
    ensemble.HistGradientBoostingClassifier, l2_regularization=1.0, early_stopping=False
  ),
}
PEERS: dict[str, Method] = {name: functools.partial(_trees, name) for name in ENSEMBLES}
PEERS["local_outlier_factor"] = _local_outlier_factor


def _scorers(inputs: bool, suffix: str = "", **encoder: Any) -> dict[str, Method]:
  return {
    name + suffix: scorer(baseline, **encoder)
    for name, baseline in baselines.BASELINES.items()
    if inputs or not name.startswith("input_")
  }


def standard_methods(trial: Trial, **parts: Any) -> dict[str, Method]:
  """Returns the default with `parts`, the other recipes, and the suitable baselines."""
  methods = {name: recipe(name) for name in recipes.RECIPES}
  methods["default"] = recipe(**parts)
  if isinstance(trial.x, networks.Activations):
    return methods | _scorers(inputs=trial.x.inputs is not None)
  if not trial.training():
    methods |= _scorers(inputs=True) | PEERS
    if trial.columns(trial.x).shape[1] * len(trial.classes) > _MAX_BOOSTED:
      del methods["boosting"]
    return methods

  budget: dict[str, Any] = {"encoder_epochs": trial.equal_epochs(**parts)}
  methods |= {name: recipe(name, **budget) for name in ("theory", "published")}
  methods["final_neighbor"] = functools.partial(_final_neighbor, **parts)
  # Label smoothing helps some scores and hurts others, so each is tried both ways.
  smoothing = trial.training()["label_smoothing"] or _SMOOTHING
  methods |= _scorers(False, **budget, label_smoothing=0.0)
  return methods | _scorers(False, "_smoothed", **budget, label_smoothing=smoothing)
