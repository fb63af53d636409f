"""Why a row has its score: its nearest reference, and the columns to blame."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn import preprocessing, utils

from aosr.detector import maps
from aosr.detector.encoding import Encoding
from aosr.fitted import Fitted
from aosr.insight import phrasing, scanning

MOST_NAMED = 3
_LEAST_SHARE = 0.1  # Of the first column's effect, for another to be named.
_MOST_TRIED = 32
_BLOCK_ROWS, _CHUNK_ROWS = 128, 2048


class Comparison(NamedTuple):
  """Rows beside their nearest references.

  Attributes:
    nearest: Each row's reference, counted across the classes; -1 if there are none.
    features: The rows' unscaled features, if there are columns to name.
    effects: `[n, fields]`: how far the score falls when one column is put back to its
      value in that reference.
  """

  nearest: np.ndarray
  features: np.ndarray
  effects: np.ndarray


class Comparer:
  """Holds a model's references. Call it on a batch, and the positions of some rows."""

  def __init__(self, fitted: Fitted) -> None:
    self._fitted, self._scaling = fitted, fitted.model.scaling
    self._references = np.concatenate(fitted.references or [np.empty((0, 0))])
    self.fields = fitted.kind.fields(self._scaling.width) if fitted.references else []
    self._starts = [field.features.start for field in self.fields]

  def __call__(self, batch: scanning.Batch, rows: np.ndarray) -> Comparison:
    scaled, nothing = batch.scaled[rows], np.empty((len(rows), 0))
    nearest = self._nearest(scaled, ignored=np.zeros_like(scaled))
    if not (self.fields and len(rows)):
      return Comparison(nearest, nothing, nothing)
    features = np.asarray(self._fitted.kind.encode(batch.inputs[rows]).features, float)
    scores = self._score(features)
    effects = self._effects(features, nearest, scores)

    # One wild cell makes the nearest reference whichever is most extreme in its column,
    # and then other columns take the blame. So search again without the wildest one.
    odd = np.flatnonzero(batch.decisions.is_unknown[rows])
    center = self._scaling.center[None]
    wildest = self._differences(features[odd], center).argmax(axis=1)
    centered = self._scaling(self._replaced(features[odd], wildest, center))
    other = self._nearest(scaled[odd], ignored=scaled[odd] - centered)
    restored = self._replaced(features[odd], wildest, self.examples(other))
    wins = scores[odd] - self._score(restored) > effects[odd].max(axis=1)
    odd = odd[wins]
    nearest[odd] = other[wins]
    effects[odd] = self._effects(features[odd], nearest[odd], scores[odd])
    return Comparison(nearest, features, effects)

  def examples(self, nearest: np.ndarray) -> np.ndarray:
    """Returns the unscaled features of some references."""
    return self._scaling.invert(self._references[nearest])

  def _score(self, features: np.ndarray) -> np.ndarray:
    return self._fitted.run(Encoding(features))[1].class_scores.min(axis=1)

  def _differences(self, features: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Returns how far each field is from that of other rows, on the columns' scale."""
    apart = self._scaling.columns(features) - self._scaling.columns(others)
    sizes = np.where(np.isnan(features), 1.0, np.abs(apart[:, : self._scaling.width]))
    return np.maximum.reduceat(sizes, self._starts, axis=1)

  def _replaced(
    self, features: np.ndarray, fields: np.ndarray, others: np.ndarray
  ) -> np.ndarray:
    """Returns the rows, each with one field taken from another row."""
    field_of = np.digitize(range(features.shape[1]), self._starts) - 1
    return np.where(field_of == fields[:, None], others, features)

  def _effects(
    self, features: np.ndarray, nearest: np.ndarray, scores: np.ndarray
  ) -> np.ndarray:
    """Puts back, in turn, the fields in which each row differs most."""
    examples = self.examples(nearest)
    sizes = self._differences(features, examples)
    effects = np.zeros_like(sizes, float)
    for tried in np.argsort(-sizes, axis=1, kind="stable")[:, :_MOST_TRIED].T:
      rows = np.flatnonzero(sizes[np.arange(len(sizes)), tried] > phrasing.NOISE)
      restored = self._replaced(features[rows], tried[rows], examples[rows])
      effects[rows, tried[rows]] = scores[rows] - self._score(restored)
    return effects

  def _nearest(self, scaled: np.ndarray, ignored: np.ndarray) -> np.ndarray:
    """Returns each row's nearest reference or -1, ignoring a direction of its own."""
    references, nearest = self._references, np.full(len(scaled), -1)
    if not (len(references) and len(scaled)):
      return nearest
    lengths, ignored = np.sum(references**2, axis=1), preprocessing.normalize(ignored)
    scaled = scaled - ignored * np.sum(scaled * ignored, axis=1, keepdims=True)
    for rows in utils.gen_batches(len(scaled), _BLOCK_ROWS):
      along = ignored[rows] @ references.T if ignored[rows].any() else 0
      nearest[rows] = np.argmin(lengths - 2 * scaled[rows] @ references.T - along**2, 1)
    return nearest


def responsible(effects: np.ndarray) -> np.ndarray:
  """Returns each row's three most responsible fields, in order, padded with -1."""
  order = np.argsort(-effects, axis=1, kind="stable")[:, :MOST_NAMED]
  top = np.take_along_axis(effects, order, axis=1)
  return np.where((top > 0) & (top >= _LEAST_SHARE * top[:, :1]), order, -1)


def _reasons(
  batch: scanning.Batch, rows: np.ndarray, compare: Comparer, wording: phrasing.Wording
) -> Iterator[tuple[int, list[Any], str]]:
  """Yields each row's nearest reference, its responsible columns, and their values."""
  nearest, features, effects = compare(batch, rows)
  chosen = responsible(effects)
  quoted = np.c_[chosen, wording.unseen(features)]
  used = np.unique(quoted[quoted >= 0])
  values = {i: wording.values(batch.x, rows, features, i) for i in used}
  examples = compare.examples(nearest) if values else features
  for row, closest in enumerate(batch.decisions.best_known[rows]):
    names = [wording.name(i, values[i][row]) for i in chosen[row] if i >= 0]
    fields = (i for i in dict.fromkeys(quoted[row]) if i >= 0)
    said = (wording.phrase(i, values[i][row], closest, examples[row]) for i in fields)
    yield nearest[row], names, "; ".join(said)


def explain(batch: scanning.Batch) -> pd.DataFrame:
  """Returns a line for each row; `OpenSetClassifier.explain` lists the columns."""
  fitted, kept = batch.fitted, batch.fitted.examples
  tools = Comparer(fitted), phrasing.Wording(fitted)
  chunks = np.array_split(np.arange(len(batch)), len(batch) // _CHUNK_ROWS + 1)
  found = [each for rows in chunks for each in _reasons(batch, rows, *tools)]
  said = pd.DataFrame(found, columns=["nearest", "columns", "reason"])
  nearest = said["nearest"].to_numpy(int)
  return pd.DataFrame(batch.decisions._asdict()).assign(
    best_known=fitted.classes[batch.decisions.best_known],
    nearest=kept.positions[nearest] if kept else -1,
    example=[kept.names[i] for i in nearest] if kept and kept.names else "",
    columns=said["columns"],
    reason=said["reason"] if batch.patches is None else maps.places(batch.patches),
  )
