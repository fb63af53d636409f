"""What `compare` compares. A method maps a `Trial` to a function that predicts."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from sklearn import ensemble, neighbors

from aosr import recipes
from aosr.core import risks
from aosr.detector.terms import Evidence
from aosr.evaluation import baselines, networks, trials
from aosr.evaluation.trials import Trial
from aosr.frozen import Frozen

_TREES = 200
_OUTLIER_NEIGHBORS = 20
_MAX_BOOSTED = 10_000  # Columns times classes. Beyond it, boosting takes minutes.
_SMOOTHING = 0.1
_OF_A_RECIPE = *recipes.PARTS, "encoder_weights", "keep_rows", "classifier"


class Prediction(NamedTuple):
  """A method's answer for some rows: each one's best class index and unknown score."""

  best_known: np.ndarray
  scores: np.ndarray


Predictor = Callable[[Any], Prediction]
Method = Callable[[Trial], Predictor]


class Estimator(Frozen, eq=True):
  """A recipe's predictor. Its trial holds the arguments, and the fit."""

  trial: Trial

  def __call__(self, x: Any) -> Prediction:
    fitted = self.trial.fit()
    return Prediction(*fitted.decide(fitted.collect(x, rows=self.trial.rows(x)))[:2])


def recipe(name: str = "default", **parts: Any) -> Method:
  """Returns the method that fits `OpenSetClassifier(recipe=name, **parts)`."""
  trials.check_names("recipe", parts, _OF_A_RECIPE)

  def method(trial: Trial) -> Predictor:
    own = trial.using(recipe=name, **parts)
    own.fit()
    return Estimator(own)

  return method


def _scored(
  baseline: baselines.Baseline, network: networks.Network, trial: Trial
) -> Predictor:
  score = baseline(network(trial.x), trial.labels)
  return lambda x: Prediction((rows := network(x)).logits.argmax(axis=1), score(rows))


def scorer(baseline: baselines.Baseline, **encoder: Any) -> Method:
  """Returns the method that adds a score to the run's closed-set network.

  Args:
    baseline: Like the values of `BASELINES`: it maps the training rows' activations and
      class indices to a function from activations to scores.
    **encoder: encoder, encoder_epochs, label_smoothing, mirror or encoder_weights, if
      this method needs another network than the run's.
  """
  trials.check_names("scorer", encoder, trials.ENCODER_SETTINGS)
  return lambda trial: _scored(baseline, trial.using(**encoder).activations, trial)


def _final_neighbor(trial: Trial, **parts: Any) -> Predictor:
  """Nearest neighbour in the image network that the default recipe ends with."""
  encoder = trial.using(recipe="default", **parts).fit().kind.encoder
  return _scored(baselines.nearest_neighbor, networks.of_encoder(encoder), trial)


class _Exposure(Frozen, eq=True):
  """A rival's risk and score, which make no use of the unknown logit."""

  weight: float
  margins: tuple[float, float] | None = None

  @property
  def __name__(self) -> str:  # A checkpoint knows a risk by its name.
    return repr(self)

  def _loss(self, logits: jax.Array, labels: jax.Array) -> jax.Array:
    known, is_known = logits[:, :-1], labels < logits.shape[1] - 1
    plain = risks.cross_entropy(known, labels * is_known)
    if self.margins is None:
      return jnp.where(is_known, plain, -jax.nn.log_softmax(known).mean(axis=1))
    energy, (low, high) = -jax.nn.logsumexp(known, axis=1), self.margins
    on_known = plain + self.weight * jax.nn.relu(energy - low) ** 2
    return jnp.where(is_known, on_known, jax.nn.relu(high - energy) ** 2)

  def __call__(self, *rows: jax.Array, **options: Any) -> jax.Array:
    return risks.proxy_risk(*rows, **options | {"loss": self._loss})

  def _score(self, rows: Evidence) -> jax.Array:
    known = rows.logits[:, :-1]
    energy = -jax.nn.logsumexp(known, axis=1)
    return energy if self.margins else energy + known.mean(axis=1)

  def method(self, parts: dict[str, Any]) -> Method:
    own: dict[str, Any] = {"risk": self, "mu": self.weight, "scoring": [self._score]}
    return recipe(weighting="none", **own, **parts)


def outlier_exposure(weight: float = 0.1, **parts: Any) -> Method:
  """Returns Outlier Exposure (Hendrycks et al., 2019) on the default's T and budget.

  The loss on T, times `weight`, is the cross-entropy against equal class shares, and
  the score is minus that. `parts` are as for `recipe`.
  """
  return _Exposure(weight).method(parts)


def energy_regularization(
  weight: float = 0.02, margins: tuple[float, float] = (-7, -3), **parts: Any
) -> Method:
  """Returns energy regularisation (Liu et al., 2020) on the default's T and budget.

  Squared hinge losses, times `weight`, push the energy of known rows below the first
  margin, and that of T above the second. The score is the energy.
  """
  return _Exposure(weight, margins).method(parts)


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


def standard_methods(trial: Trial, **parts: Any) -> dict[str, Method]:
  """Returns the default with `parts`, the other recipes, and the suitable baselines."""
  methods = {name: recipe(name) for name in recipes.RECIPES}
  methods["default"] = recipe(**parts)
  every = {name: scorer(baseline) for name, baseline in baselines.BASELINES.items()}
  of_networks = [name for name in every if not name.startswith("input_")]
  if isinstance(trial.x, networks.Activations):
    suitable = of_networks if trial.x.inputs is None else every
    return methods | {name: every[name] for name in suitable}
  if not trial.training():
    methods |= every | PEERS
    if trial.columns(trial.x).shape[1] * len(trial.classes) > _MAX_BOOSTED:
      del methods["boosting"]
    return methods

  budget: dict[str, Any] = {"encoder_epochs": trial.using(**parts).equal_epochs()}
  methods |= {name: recipe(name, **budget) for name in ("theory", "published")}
  for rival in (outlier_exposure, energy_regularization):
    methods[rival.__name__] = rival(**parts)
  methods["final_neighbor"] = functools.partial(_final_neighbor, **parts)
  # Label smoothing helps some scores and hurts others, so each is tried both ways.
  smoothing = trial.training()["label_smoothing"] or _SMOOTHING
  for suffix, share in (("", 0.0), ("_smoothed", smoothing)):
    for name in of_networks:
      baseline = baselines.BASELINES[name]
      methods[name + suffix] = scorer(baseline, **budget, label_smoothing=share)
  return methods
