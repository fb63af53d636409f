"""Comparing rows with the references, to find which columns raise their scores."""

from typing import Any, NamedTuple

import numpy as np
from sklearn import metrics, preprocessing

from aosr.detector.encoding import Encoding
from aosr.fitted import Fitted
from aosr.insight import known, phrasing
from aosr.training import running

MOST_NAMED = 3
_LEAST_SHARE = 0.1  # Of the first column's effect, for another to be named.
_MOST_TRIED = 32
_SUSPECTS = 2
_DOMINANT = 0.5  # The share of a squared distance that one column may account for.
_CLEARLY_MORE = 1.5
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
    self._model, references = fitted.model, known.references(fitted)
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
    nearest = metrics.pairwise_distances_argmin(scaled, self._references)
    if not self.fields:
      return Comparison(nearest, nothing, nothing)
    features = np.asarray(self._model.classifier.encode(inputs).features, float)
    before = self._score(features)
    odd = np.flatnonzero(np.broadcast_to(rejected, len(scaled)))
    nearest[odd] = self._nearest_but_for_one(features[odd], scaled[odd], nearest[odd])
    effects = self._effects(features, nearest, before)

    # A wild cell also hides if one stray reference shares it.
    other, after = self._without_the_wildest(features[odd], scaled[odd])
    wins = before[odd] - after > _CLEARLY_MORE * effects[odd].max(axis=1).clip(0)
    rows = odd[wins]
    nearest[rows] = other[wins]
    effects[rows] = self._effects(features[rows], nearest[rows], before[rows])
    return Comparison(nearest, features, effects)

  def examples(self, nearest: np.ndarray) -> np.ndarray:
    """Returns the unscaled features of some references."""
    return self._model.scaling.invert(self._references[nearest])

  def _score(self, features: np.ndarray) -> np.ndarray:
    return running.run(self._model, Encoding(features))[1].class_scores.min(axis=1)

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

  def _put_back(self, features: np.ndarray, examples: np.ndarray, count: int) -> Any:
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

  def _across(self, scaled: np.ndarray, restored: np.ndarray) -> Any:
    """Finds each row's nearest reference, but for the field that was put back."""
    directions = scaled - self._model.scaling(restored)
    return _nearest_across(scaled, directions, self._references)

  def _nearest_but_for_one(
    self, features: np.ndarray, scaled: np.ndarray, nearest: np.ndarray
  ) -> np.ndarray:
    """Searches again without a column that accounts for most of the distance.

    One wild cell makes the nearest reference whichever is most extreme in that column,
    and then the row's other columns would take the blame.
    """
    apart = scaled.astype(float) - self._references[nearest]
    to_beat, better = (1 - _DOMINANT) * np.sum(apart**2, axis=1), nearest.copy()
    examples = self.examples(nearest)
    for rows, _, restored in self._put_back(features, examples, _SUSPECTS):
      found, distances = self._across(scaled[rows], restored)
      wins = distances < to_beat[rows]
      better[rows[wins]], to_beat[rows[wins]] = found[wins], distances[wins]
    return better

  def _without_the_wildest(
    self, features: np.ndarray, scaled: np.ndarray
  ) -> tuple[np.ndarray, np.ndarray]:
    """Returns the nearest reference but for each row's most extreme field.

    Beside it is the row's score, once that field is taken from that reference.
    """
    found, after = np.zeros(len(scaled), int), np.full(len(scaled), np.inf)
    centers = np.broadcast_to(self._model.scaling.center, features.shape)
    for rows, wildest, restored in self._put_back(features, centers, 1):
      found[rows] = self._across(scaled[rows], restored)[0]
      examples = self.examples(found[rows])
      after[rows] = self._score(self._with_fields(features[rows], wildest, examples))
    return found, after


def _nearest_across(
  rows: np.ndarray, directions: np.ndarray, references: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
  """Returns each row's nearest reference and squared distance, but for a direction."""
  directions = preprocessing.normalize(directions)
  rows = rows - directions * np.sum(rows * directions, axis=1, keepdims=True)
  lengths, nearest = np.sum(references**2, axis=1), []
  size = max(1, _BLOCK_ENTRIES // len(references))
  for start in range(0, len(rows), size):
    block = slice(start, start + size)
    along = directions[block] @ references.T
    nearest.append(np.argmin(lengths - 2 * rows[block] @ references.T - along**2, 1))
  found = np.concatenate(nearest)
  apart = rows - references[found]
  return found, np.sum(apart**2, axis=1) - np.sum(apart * directions, axis=1) ** 2


def responsible(effects: np.ndarray) -> np.ndarray:
  """Returns each row's three most responsible fields, in order, padded with -1."""
  order = np.argsort(-effects, axis=1, kind="stable")[:, :MOST_NAMED]
  top = np.take_along_axis(effects, order, axis=1)
  return np.where((top > 0) & (top >= _LEAST_SHARE * top[:, :1]), order, -1)
