"""`Predictor`: a saved model's answers, without JAX."""

from collections.abc import Callable
from typing import Any

import numpy as np

from aosr import answers, atomic, messages
from aosr.detector.encoding import Encoding, Outputs
from aosr.fitted import Fitted
from aosr.inputs import cells, columns, digests, own, wide
from aosr.inputs.schema import Schema
from aosr.networks import pixels
from aosr.storage import models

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


def _images(schema: Schema, x: Any) -> np.ndarray:
  images = np.asarray(x)
  if images.ndim != 4 or images.dtype.kind not in "biuf" or 0 in images.shape[1:]:
    raise messages.InputError(
      f"x must be images [n, h, w, c], not {images.dtype} of shape {images.shape}. For "
      "one image, pass x[None]; for grey ones, x[..., None]."
    )
  pixels.check_layout(images.shape)
  schema.check_shape(images.shape)
  if not np.isfinite(images).all():
    raise messages.InputError("x holds NaN or infinity.")
  if schema.unit_pixels:
    pixels.warn_if_unscaled(images)
  return images


def _text_cells(schema: Schema, x: Any) -> Any:
  """Returns what stands in the text's place: texts, or their embeddings."""
  if not hasattr(x, "keys") or getattr(x, "ndim", 2) == 1:  # A Series has keys too.
    return x
  found = x[list(x)[columns.text_place(schema, x)]]
  return found if _is_sequence(found) else [found]


def _is_sequence(value: Any) -> bool:
  return hasattr(value, "__len__") and not isinstance(value, str | bytes)


def _are_texts(given: Any, width: int) -> bool:
  """Tells texts from embeddings, which are many sequences of numbers, or just one."""
  if not _is_sequence(given):
    raise messages.InputError("Pass a list of texts, even if there is only one.")
  if any(map(_is_sequence, given)):
    return False
  is_number = (isinstance(cell, float | np.floating) and cell == cell for cell in given)
  return len(given) != width or not all(is_number)


class Predictor(answers.Answers):
  """Answers as the estimator that was saved does. Threads and forks may share one.

  Its `x` is an array, a list of texts, or a mapping from column names to sequences or
  single values. A frozen encoder's embeddings, `[n, d]`, may stand for texts or images.
  """

  def __init__(self, fitted: Fitted) -> None:
    self._adopt(fitted)
    self.known_rejection = fitted.params["known_rejection"]
    self.calibration = fitted.params["calibration"]

  def _table(self, x: Any) -> Any:
    """Returns a table that was given as rows, as a mapping."""
    if hasattr(x, "keys"):
      return x
    rows = x if isinstance(x, np.ndarray) else np.array(x, object)
    self._schema.check_shape(rows.shape)
    return dict(zip(self._schema.names or (), rows.T, strict=True))

  def _with_texts(self, encoder: Any, given: Any, x: Any) -> Encoding:
    """Returns the features of the other columns, and then the texts' embeddings."""
    places, texts = cells.distinct(given)
    embeddings = encoder.encode_in_numpy([texts[place] for place in places]).features
    if not self._schema.columns:
      return Encoding(embeddings)
    others = columns.encode(self._schema, x)
    if len(others) != len(embeddings):
      lengths = sorted([len(others), len(embeddings)])
      raise messages.InputError(f"The columns differ in length: {lengths}.")
    return Encoding(np.concatenate([others, embeddings], axis=1))

  def _encoded(self, x: Any) -> Encoding:
    schema, width = self._schema, self._model.scaling.width
    encoder: Any = self._model.classifier.encoder
    if schema.digest is not None:
      return Encoding(digests.encode(schema, x))
    x = wide.for_dense_model(schema, x)
    if table := schema.as_table(width):
      x = self._table(x)
    if encoder and schema.kind == "text":
      given = _text_cells(schema, x)
      if _are_texts(given, encoder.width):
        return self._with_texts(encoder, given, x)
    is_trained = self._state.has_trained_encoder
    if encoder and schema.kind == "images" and (is_trained or np.ndim(x) != 2):
      return encoder.encode_in_numpy(_images(schema, x))
    features = columns.encode(table, x) if table else _matrix(x, width, schema.kind)
    return Encoding(features)

  def _map(self, x: Any, reduce: Callable[[Outputs], tuple]) -> tuple:
    rows, shares, parts = self._encoded(x), self._state.probabilities(x), []
    for start in range(0, max(len(rows.features), 1), _BLOCK_ROWS):
      block = slice(start, start + _BLOCK_ROWS)
      _, outputs = self._model(rows.take(block))
      if shares is not None:
        outputs = own.overrule(outputs, shares[block])
      parts.append(reduce(outputs))
    return tuple(map(np.concatenate, zip(*parts, strict=True)))


def load_predictor(path: atomic.Path, *, classifier: Any = None) -> Predictor:
  """Opens a saved model to predict with. It needs no JAX, and runs no saved code."""
  return Predictor(models.with_classifier(models.load_without_jax(path), classifier))
