"""Why a row has its score: its nearest reference, and the columns to blame."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn import preprocessing

from aosr.detector import maps
from aosr.detector.encoding import Encoding
from aosr.fitted import Fitted
from aosr.insight import known, phrasing, scanning

MOST_NAMED = 3
_LEAST_SHARE = 0.1  # Of the first column's effect, for another to be named.
_MOST_TRIED = 32
_BLOCK_ENTRIES = 2**20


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
  """Holds a model's references. Call it on model inputs, and the same rows scaled."""

  def __init__(self, fitted: Fitted) -> None:
    self._fitted, self._model = fitted, fitted.model
    references = known.references(fitted)
    self._references = np.concatenate(references or [np.empty((0, 0))])
    self.fields = phrasing.fields(fitted) if references else []
    self._starts = [field.features.start for field in self.fields]

  def __call__(
    self, inputs: Any, scaled: np.ndarray, rejected: Any = True
  ) -> Comparison:
    """Only a `rejected` row may get another example than its nearest."""
    nothing = np.empty((len(scaled), 0))
    if not (len(self._references) and len(scaled)):
      return Comparison(np.full(len(scaled), -1), nothing, nothing)
    nearest = self._nearest(scaled, ignored=np.zeros_like(scaled))
    if not self.fields:
      return Comparison(nearest, nothing, nothing)
    features = np.asarray(self._fitted.kind.encode(inputs).features, float)
    scores = self._score(features)
    effects = self._effects(features, nearest, scores)

    # One wild cell makes the nearest reference whichever is most extreme in its column,
    # and then other columns take the blame. So search again without the wildest one.
    odd = np.flatnonzero(np.broadcast_to(rejected, len(scaled)))
    centers = np.broadcast_to(self._model.scaling.center, features[odd].shape)
    for some, wildest, tamed in self._put_back(features[odd], centers, 1):
      rows = odd[some]
      other = self._nearest(scaled[rows], scaled[rows] - self._model.scaling(tamed))
      restored = self._with_fields(features[rows], wildest, self.examples(other))
      wins = scores[rows] - self._score(restored) > effects[rows].max(axis=1)
      rows = rows[wins]
      nearest[rows] = other[wins]
      effects[rows] = self._effects(features[rows], nearest[rows], scores[rows])
    return Comparison(nearest, features, effects)

  def examples(self, nearest: np.ndarray) -> np.ndarray:
    """Returns the unscaled features of some references."""
    return self._model.scaling.invert(self._references[nearest])

  def _score(self, features: np.ndarray) -> np.ndarray:
    return self._fitted.run(Encoding(features))[1].class_scores.min(axis=1)

  def _effects(
    self, features: np.ndarray, nearest: np.ndarray, before: np.ndarray
  ) -> np.ndarray:
    effects = np.zeros((len(features), len(self.fields)))
    examples = self.examples(nearest)
    for rows, tried, restored in self._put_back(features, examples, _MOST_TRIED):
      effects[rows, tried] = before[rows] - self._score(restored)
    return effects

  def _with_fields(
    self, features: np.ndarray, fields: np.ndarray, examples: np.ndarray
  ) -> np.ndarray:
    """Returns the rows, each with one field taken from its example."""
    places = range(features.shape[1])
    field_of = np.searchsorted(self._starts, places, side="right") - 1
    return np.where(field_of == fields[:, None], examples, features)

  def _put_back(
    self, features: np.ndarray, examples: np.ndarray, count: int
  ) -> Iterator[tuple]:
    """Yields rows, a field of each, and their features with that field put back.

    It tries the `count` fields in which each row differs most from its example.
    """
    scaling = self._model.scaling
    apart = (scaling.columns(features) - scaling.columns(examples))[:, : scaling.width]
    gaps = np.where(np.isnan(features), 1.0, np.abs(apart))
    gaps = np.maximum.reduceat(gaps, self._starts, axis=1)
    for tried in np.argsort(-gaps, axis=1, kind="stable")[:, :count].T:
      rows = np.flatnonzero(gaps[np.arange(len(gaps)), tried] > phrasing.NOISE)
      if len(rows):
        tried = tried[rows]
        yield rows, tried, self._with_fields(features[rows], tried, examples[rows])

  def _nearest(self, scaled: np.ndarray, ignored: np.ndarray) -> np.ndarray:
    """Returns each row's nearest reference, leaving out a direction of its own."""
    references, ignored = self._references, preprocessing.normalize(ignored)
    scaled = scaled - ignored * np.sum(scaled * ignored, axis=1, keepdims=True)
    lengths, nearest = np.sum(references**2, axis=1), []
    size = max(1, _BLOCK_ENTRIES // len(references))
    for start in range(0, len(scaled), size):
      block = slice(start, start + size)
      along = ignored[block] @ references.T if ignored[block].any() else 0
      nearest.append(
        np.argmin(lengths - 2 * scaled[block] @ references.T - along**2, 1)
      )
    return np.concatenate(nearest)


def responsible(effects: np.ndarray) -> np.ndarray:
  """Returns each row's three most responsible fields, in order, padded with -1."""
  order = np.argsort(-effects, axis=1, kind="stable")[:, :MOST_NAMED]
  top = np.take_along_axis(effects, order, axis=1)
  return np.where((top > 0) & (top >= _LEAST_SHARE * top[:, :1]), order, -1)


def explain(fitted: Fitted, x: Any) -> pd.DataFrame:
  """Returns a row for each of `x`; `OpenSetClassifier.explain` lists the columns."""
  x, inputs = scanning.conform(fitted, x)
  compare, wording = Comparer(fitted), phrasing.Wording(fitted)
  positions, parts = np.arange(len(inputs)), []
  for place, scaled, found in scanning.scan(fitted, x, inputs):
    rows = inputs[place], scaled.features
    nearest, features, effects = compare(*rows, found.is_unknown)
    chosen = responsible(effects)
    quoted = np.c_[chosen, wording.unseen(features)]
    values = {
      i: wording.values(x, positions[place], features, i)
      for i in np.unique(quoted[quoted >= 0])
    }
    examples = compare.examples(nearest) if values else features
    named = [
      [wording.name(i, values[i][row]) for i in fields if i >= 0]
      for row, fields in enumerate(chosen.tolist())
    ]
    phrases = [
      [
        wording.phrase(i, values[i][row], found.best_known[row], examples[row])
        for i in dict.fromkeys(fields)
        if i >= 0
      ]
      for row, fields in enumerate(quoted.tolist())
    ]
    if scaled.patches is not None:
      phrases = [[place] for place in maps.places(scaled.patches)]
    answers = {
      "best_known": fitted.classes[found.best_known],
      "unknown_score": found.unknown_score,
      "p_value": found.p_value,
      "is_unknown": found.is_unknown,
      **_examples(fitted, nearest),
      "columns": pd.Series(named, dtype=object),
      "reason": ["; ".join(row) for row in phrases],
    }
    parts.append(pd.DataFrame(answers))
  why = pd.concat(parts, ignore_index=True)
  return why.set_axis(
    x.index if hasattr(x, "iloc") else getattr(x, "obs_names", why.index)
  )


def _examples(fitted: Fitted, nearest: np.ndarray) -> dict[str, Any]:
  """Returns the nearest references' positions in training, and their names."""
  kept = fitted.examples
  positions = kept.positions[nearest] if kept else np.full(len(nearest), -1)
  called = [kept.names[i] if kept and kept.names else "" for i in nearest]
  return {"nearest": positions, "example": called}
