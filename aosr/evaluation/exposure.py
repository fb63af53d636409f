"""Rivals that train on the default's own T, unweighted, with the default's budget."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from aosr.core import risks
from aosr.evaluation import baselines, methods
from aosr.evaluation.networks import Activations
from aosr.evaluation.trials import Trial


@dataclasses.dataclass(frozen=True)
class _Risk:
  """`R_S + mu R_u` under a rival's loss, which makes no use of the unknown logit."""

  weight: float
  margins: tuple[float, float] | None = None

  @property
  def __name__(self) -> str:  # A checkpoint knows a risk by its name.
    return repr(self)

  def loss(self, logits: jax.Array, labels: jax.Array) -> jax.Array:
    known, is_known = logits[:, :-1], labels < logits.shape[1] - 1
    plain = risks.cross_entropy(known, labels * is_known)
    if self.margins is None:
      return jnp.where(is_known, plain, -jax.nn.log_softmax(known).mean(axis=1))
    energy, (low, high) = -jax.nn.logsumexp(known, axis=1), self.margins
    on_known = plain + self.weight * jax.nn.relu(energy - low) ** 2
    return jnp.where(is_known, on_known, jax.nn.relu(high - energy) ** 2)

  def __call__(self, *rows: jax.Array, **options: Any) -> jax.Array:
    return risks.proxy_risk(*rows, **options | {"loss": self.loss})


def _method(risk: _Risk, score: str, parts: dict[str, Any]) -> methods.Method:
  own = {"risk": risk, "mu": risk.weight, "weighting": "none", "scoring": "head"}

  def method(trial: Trial) -> methods.Predictor:
    model = trial.fit("default", parts | own)
    scores = baselines.BASELINES[score](None, trial.labels)

    def predict(x: Any) -> methods.Prediction:
      logits = model.logits(trial.inputs(x, **parts))[:, :-1]
      return methods.Prediction(logits.argmax(1), scores(Activations(logits, logits)))

    return predict

  return method


def outlier_exposure(
  weight: float = 0.5, score: str = "softmax_probability", **parts: Any
) -> methods.Method:
  """Returns Outlier Exposure (Hendrycks et al., 2019): T learns equal class shares.

  Args:
    weight: Of the loss on T.
    score: One of the `BASELINES` that needs only logits.
    **parts: As for `recipe`.
  """
  return _method(_Risk(weight), score, parts)


def energy_regularization(
  weight: float = 0.1, margins: tuple[float, float] = (-7, -3), **parts: Any
) -> methods.Method:
  """Returns energy regularisation (Liu et al., 2020), scored by the energy.

  Args:
    weight: Of the two squared hinge losses.
    margins: Known rows' energy is pushed below the first, and T's above the second.
    **parts: As for `recipe`.
  """
  return _method(_Risk(weight, margins), "energy", parts)
