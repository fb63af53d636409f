"""Comparing rows with the references, to find which columns raise their scores."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from sklearn import metrics, preprocessing

from aosr.insight import columns
from aosr.model.fitted import Fitted
from aosr.parallel import scoring as on_devices

_MOST_NAMED = 3
_LEAST_SHARE = 0.1  # Of the first column's effect, for another to be named.
_MOST_TRIED = 32
_SUSPECTS = 2
_DOMINANT = 0.5  # The share of a squared distance that one column may account for.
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
    self.fields = columns.fields(fitted)
    self._encoder = fitted.model.encoder
    self._model = dataclasses.replace(fitted.model, encoder=None)
    kept = fitted.model.scorer.references
    self._references = np.concatenate(kept.rows)[:, :-1] if kept else np.empty((0, 0))
    self._starts = [field.features.start for field in self.fields]

  def __call__(self, inputs: Any, scaled: np.ndarray) -> Comparison:
    nothing = np.empty((len(scaled), 0))
    if not (len(self._references) and len(scaled)):
      return Comparison(np.full(len(scaled), -1), nothing, nothing)
    nearest = metrics.pairwise_distances_argmin(scaled, self._references)
    if not self.fields:
      return Comparison(nearest, nothing, nothing)
    features = self._encoder.encode(inputs).features if self._encoder else inputs
    features = np.asarray(features, float)
    nearest = self._nearest_but_for_one(features, scaled, nearest)
    before, effects = self._score(features), np.zeros((len(scaled), len(self.fields)))
    for rows, tried, restored in self._put_back(features, nearest, _MOST_TRIED):
      effects[rows, tried] = before[rows] - self._score(restored)
    return Comparison(nearest, features, effects)

  def _score(self, features: np.ndarray) -> np.ndarray:
    outputs = on_devices.outputs(self._model.scorer, self._model.scaled(features))
    return outputs.class_scores.min(axis=1)

  def _put_back(self, features: np.ndarray, nearest: np.ndarray, count: int) -> Any:
    """Yields rows, a field of each, and their features with that field put back.

    It tries the `count` fields in which each row differs most from its reference.
    """
    scaling = self._model.scaling
    examples = scaling.invert(self._references[nearest])
    apart = (scaling.columns(features) - scaling.columns(examples))[:, : scaling.width]
    gaps = np.where(np.isnan(features), 1.0, np.abs(apart))
    gaps = np.maximum.reduceat(gaps, self._starts, axis=1)
    field_of = np.searchsorted(self._starts, range(scaling.width), side="right") - 1
    for tried in np.argsort(-gaps, axis=1, kind="stable")[:, :count].T:
      rows = np.flatnonzero(gaps[np.arange(len(gaps)), tried] > columns.NOISE)
      is_tried = field_of == tried[rows, None]
      yield rows, tried[rows], np.where(is_tried, examples[rows], features[rows])

  def _nearest_but_for_one(
    self, features: np.ndarray, scaled: np.ndarray, nearest: np.ndarray
  ) -> np.ndarray:
    """Searches again without a column that accounts for most of the distance.

    One wild cell makes the nearest reference whichever is most extreme in that column,
    and then the row's other columns would take the blame.
    """
    apart = scaled.astype(float) - self._references[nearest]
    to_beat, better = (1 - _DOMINANT) * np.sum(apart**2, axis=1), nearest.copy()
    for rows, _, restored in self._put_back(features, nearest, _SUSPECTS):
      if len(rows):
        directions = scaled[rows] - self._model.scaled(restored).features
        found, distances = _nearest_across(scaled[rows], directions, self._references)
        wins = distances < to_beat[rows]
        better[rows[wins]], to_beat[rows[wins]] = found[wins], distances[wins]
    return better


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
  order = np.argsort(-effects, axis=1, kind="stable")[:, :_MOST_NAMED]
  top = np.take_along_axis(effects, order, axis=1)
  return np.where((top > 0) & (top >= _LEAST_SHARE * top[:, :1]), order, -1)
