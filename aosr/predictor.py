"""`Predictor`: a saved model's answers, with NumPy alone."""

from collections.abc import Callable
from typing import Any

import numpy as np

from aosr.classifiers import own
from aosr.detector.encoding import Encoding, Outputs
from aosr.files import atomic
from aosr.model import answers
from aosr.model.fitted import Fitted
from aosr.notices import messages
from aosr.storage import models
from aosr.tables import columns

_BLOCK_ROWS = 128  # Their distances to all references stay in the cache.


def _matrix(x: Any, width: int, kind: str) -> np.ndarray:
  try:
    rows = np.asarray(x)
    rows = rows if rows.dtype.kind in "biuf" else rows.astype(float)
  except (TypeError, ValueError):
    rows = np.empty(0)
  if rows.shape[1:] != (width,):
    what = "features" if kind == "features" else "the encoder's embeddings"
    raise messages.InputError(f"x must be numbers of shape [n, {width}]: {what}.")
  if not np.isfinite(rows).all():
    raise messages.InputError("x holds NaN or infinity.")
  return rows


class Predictor(answers.Answers):
  """Answers as the estimator that was saved does. Threads and forks may share one.

  Its `x` is an array, or a mapping from column names to sequences or single values.
  A model of text or images takes the encoder's embeddings, `[n, d]`: as `x`, or in the
  text's place if there are other columns.
  """

  def __init__(self, fitted: Fitted) -> None:
    self._adopt(fitted)
    self.known_rejection = fitted.params["known_rejection"]
    self.calibration = fitted.params["calibration"]

  def _features(self, x: Any) -> np.ndarray:
    width = self._model.scaling.width
    table = self._schema.as_table(width)
    if table is None:
      return _matrix(x, width, self._schema.kind)
    if not hasattr(x, "keys"):
      rows = x if isinstance(x, np.ndarray) else np.array(x, object)
      table.check_shape(rows.shape)
      x = dict(zip(table.names or (), rows.T, strict=True))
    return columns.encode(table, x)

  def _map(self, x: Any, reduce: Callable[[Outputs], tuple]) -> tuple:
    features, shares, parts = self._features(x), self._state.probabilities(x), []
    for start in range(0, max(len(features), 1), _BLOCK_ROWS):
      block = slice(start, start + _BLOCK_ROWS)
      _, outputs = self._model(Encoding(features[block]))
      if shares is not None:
        outputs = own.overrule(outputs, shares[block])
      parts.append(reduce(outputs))
    return tuple(map(np.concatenate, zip(*parts, strict=True)))


def load_predictor(path: atomic.Path, *, classifier: Any = None) -> Predictor:
  """Opens a saved model to predict with. It imports only NumPy, and runs no code."""
  return Predictor(
    models.with_classifier(models.load_without_encoder(path), classifier)
  )
