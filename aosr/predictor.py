"""`Predictor`: a saved model's answers, without JAX."""

from typing import Any

from aosr import answers, atomic
from aosr.fitted import Fitted
from aosr.storage import models


class Predictor(answers.Answers):
  """Answers as the estimator that was saved does. Threads and forks may share one.

  It takes what the estimator takes. A table may also be a mapping from column names to
  sequences or single values, and a frozen encoder's embeddings, `[n, d]`, may stand for
  texts or images.
  """

  _in_numpy = True

  def __init__(self, fitted: Fitted) -> None:
    self._adopt(fitted)
    self.known_rejection = fitted.params["known_rejection"]
    self.calibration = fitted.params["calibration"]


def load_predictor(
  path: atomic.Path, *, classifier: Any = None, probabilities: str | None = None
) -> Predictor:
  """Opens a saved model to predict with. It needs no JAX, and runs no saved code."""
  fitted = models.load_without_jax(path)
  return Predictor(models.with_classifier(fitted, classifier, probabilities))
