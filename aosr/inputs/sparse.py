"""Wide, sparse rows as a kind of input: some columns, and how odd the others are."""

from typing import Any, Self

import numpy as np

from aosr import batching, messages
from aosr.detector.encoding import Encoding
from aosr.frozen import Frozen
from aosr.inputs import columns, kind, spelling, tables, wide
from aosr.inputs.kind import REST, Column

_KEPT_WHOLE = 1500  # Up to this many columns, all are kept.
_LEAST_KEPT = 32
_MOST_KEPT, _MOST_CELLS = 1000, 5 * 10**7  # A fit holds several copies of those cells.
_FALSE_SHARE = 0.2  # Of the kept columns, about this share pass by chance.
_LEAST_FILLED = 3
_RARELY_EMPTY = 0.002
_SKETCH_WIDTH = 128
_TINY = 1e-12
_WIDEST_EMBEDDING = 5000
_SAMPLED_ROWS = 20
_WORDS_FILL_BELOW = 0.05
_LEAST_LEFT = 1e-6  # Of a column's variance, once a row's own share is taken out.


class Selection(Frozen):
  """The columns of a wide matrix that are features, and what is usual in all of them.

  Attributes:
    kept: Their places.
    mean: Of each column, in training.
    spread: Its standard deviation, a little widened so that none is 0.
    never_empty: Whether a row of zeros is unheard of, and so counts as all missing.
    filled: The share of the kept columns' training cells that are not 0.
  """

  kept: np.ndarray
  mean: np.ndarray
  spread: np.ndarray
  never_empty: bool
  filled: float = 1.0


def _deviances(
  x: wide.Matrix, labels: np.ndarray, mean: np.ndarray, least: np.ndarray
) -> np.ndarray:
  """Returns each column's quasi-Poisson deviance between classes, times its variance.

  A sum of squares would make much of two stray cells that fall in one small class.
  """
  from scipy import special  # Predicting needs only NumPy.

  level, total = mean - least, np.zeros(x.shape[1])
  for members in batching.members(labels):
    sums = np.zeros(x.shape[1])
    for _, _, column, value in x.blocks(members):
      sums += np.bincount(column, np.nan_to_num(value), len(sums))
    own_level = np.maximum(sums / len(members) - least, 0)
    total += len(members) * special.kl_div(own_level, np.where(level > 0, level, 1))
  return 2 * total * level


def _significant(
  found: np.ndarray, by_chance: np.ndarray, count: np.ndarray
) -> np.ndarray:
  """Marks the most deviances of which few are matched under shuffled labels."""
  # Chance does less for a rare column, so each meets those about as full as itself.
  bands, passes = np.frexp(count)[1], np.zeros(len(found), bool)
  for band in np.unique(bands[count > 1]):
    own = found[bands == band]
    passing = len(own) - np.searchsorted(np.sort(own), own)
    false = len(own) - np.searchsorted(np.sort(by_chance[bands == band]), own)
    threshold = own[false <= _FALSE_SHARE * passing].min(initial=np.inf)
    passes[bands == band] = own >= threshold
  return passes


def _variance(mean: np.ndarray, square: np.ndarray) -> np.ndarray:
  return np.maximum(square - mean**2, _TINY * square)


def _select(x: wide.Matrix, labels: np.ndarray) -> tuple[Selection, Selection]:
  """Keeps the columns that tell the classes apart, or of one class the most varied.

  The first result is for the training rows `x`, and the second for a model to store.
  There, a column that few rows fill has cells of the usual size, since its own moments
  would give those rows away.
  """
  (n, width), empty = x.shape, 0
  count, mean, square, least = np.zeros((4, width))
  for rows, row, column, value in x.blocks():
    value = np.nan_to_num(value)
    count += np.bincount(column, None, width)
    mean += np.bincount(column, value, width) / n
    square += np.bincount(column, value**2, width) / n
    np.minimum.at(least, column[value < 0], value[value < 0])
    empty += np.sum(np.bincount(row, None, len(rows)) == 0)

  most = min(_MOST_KEPT, max(_MOST_KEPT // 4, _MOST_CELLS // n))
  if width <= _KEPT_WHOLE:
    kept = np.arange(width)
  elif np.ptp(labels) == 0:
    kept = np.sort(np.argsort(-_variance(mean, square))[:most])
  else:
    shuffled = np.random.default_rng(0).permutation(labels)
    variance = np.where(mean > least, _variance(mean, square), 1)
    found, by_chance = (
      _deviances(x, y, mean, least) / variance for y in (labels, shuffled)
    )
    passes = _significant(found, by_chance, count)
    kept = np.sort(
      np.lexsort([-found, ~passes])[: np.clip(passes.sum(), _LEAST_KEPT, most)]
    )

  # What one cell of the usual size adds to a column's mean square.
  usual = np.median(square[square > 0] / count[square > 0]) if square.any() else 1.0
  never_empty, filled = bool(empty <= _RARELY_EMPTY * n), float(count[kept].mean() / n)

  def with_moments(mean: np.ndarray, square: np.ndarray) -> Selection:
    # Each column gets one more such cell, so that a silent one has a spread too.
    spread = np.sqrt(_variance(mean, square) + usual * (1 - count / n))
    return Selection(kept, mean, np.where(spread > 0, spread, 1), never_empty, filled)

  generic = count * np.sqrt(usual / n), count * usual
  stored = np.where(count >= _LEAST_FILLED, (mean, square), generic)
  return with_moments(mean, square), with_moments(*stored)


def _is_number(dtype: Any) -> bool:
  return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def _is_mostly_zeros(x: Any) -> bool:
  """Says whether dense rows are a wide sparse matrix in all but their format."""
  import pandas as pd  # Predicting needs only NumPy.

  from aosr import hosts

  if x.ndim != 2 or x.shape[1] <= _WIDEST_EMBEDDING or hosts.count() > 1:
    return False
  some = np.asarray(getattr(x, "iloc", x)[:: len(x) // _SAMPLED_ROWS + 1])
  numbers, stray = columns.parse_numbers(pd.Series(some.ravel()))  # CSV is text.
  is_marked = "category" in map(str, getattr(x, "dtypes", ()))
  return not (is_marked or stray.any()) and np.mean(numbers == 0) > 0.5


class Sparse(tables.Table):
  """A sparse matrix or AnnData, which is never made dense.

  Attributes:
    chosen: The columns that are features. One more feature, the last, says how odd a
      row's cells are in all the others. It is None before `fit`.
    exact: The same with the true moments, and the number of training rows. It is not
      saved.
  """

  name = "sparse"
  saved = "shape", "names", "keeps_missing", "chosen"
  chosen: Selection = None  # type: ignore[assignment]
  exact: Any = None

  @classmethod
  def describe(cls, x: Any, params: dict[str, Any]) -> Self | None:
    if not (isinstance(x, wide.Matrix) or _is_mostly_zeros(x)):
      return None
    wide.check_shape(x.shape)
    names = columns.names_of(x) if hasattr(x, "iloc") else getattr(x, "names", None)
    return cls(x.shape[1:], names, [Column(REST, 0.0)])

  def check(self, x: Any, name: str = "x") -> wide.Matrix:
    if (matrix := wide.as_matrix(x)) is None:
      if columns.is_table(x):
        return self._of_table(self.as_table(x))
      matrix = wide.Matrix(np.asarray(x))
      if not _is_number(matrix.cells.dtype):
        raise messages.InputError(f"x must be numbers of shape [n, {self.shape[0]}].")
    if matrix.names:
      return matrix
    kind.check_shape(matrix.shape, self.shape)
    return wide.Matrix(matrix.cells, self.names)

  def _of_table(self, table: Any) -> wide.Matrix:
    names = columns.names_of(table)
    if hasattr(table, "dtypes") and all(map(_is_number, table.dtypes)):
      return wide.Matrix(table.to_numpy(np.result_type(*set(table.dtypes))), names)
    names = spelling.present(self.names or names, names) or names
    return wide.Matrix(columns.encode([Column(n, 0.0) for n in names], table), names)

  def sketch(self, rows: wide.Matrix) -> np.ndarray:
    """Folds a matrix into a few columns, in which copies and near rows stay so."""
    if rows.shape[1] <= _KEPT_WHOLE:
      return rows.dense(rows)
    rng = np.random.default_rng(0)
    slots = rng.integers(_SKETCH_WIDTH, size=rows.shape[1])
    gains = rng.standard_normal(rows.shape[1])
    folded = np.empty((len(rows), _SKETCH_WIDTH), np.float32)
    for block, row, column, value in rows.blocks():
      places, size = row * _SKETCH_WIDTH + slots[column], len(block) * _SKETCH_WIDTH
      sums = np.bincount(places, np.nan_to_num(value) * gains[column], size)
      folded[block] = sums.reshape(len(block), -1)
    return folded

  def fit(self, job: Any) -> Self:
    exact, private = _select(job.x, job.labels)
    return self.replace(chosen=private, exact=(exact, len(job.x))).completed()

  def encode_training(self, rows: wide.Matrix) -> np.ndarray:
    exact, count = self.exact
    own = self.replace(chosen=exact).completed()
    return own.cells(rows, own_share=1 / max(count - 1, 1))

  def completed(self) -> Self:
    places, means = self.chosen.kept.tolist(), self.chosen.mean
    kept = [Column(self.called(place), means[place]) for place in places]
    rest = [Column(REST, 0.0)] * (len(kept) < self.shape[0])
    return self.replace(columns=kept + rest)

  def called(self, place: int) -> Any:
    """Returns an input column's name, or else its position."""
    return self.names[place] if self.names else place

  def _outlyingness(self, column: Any, value: Any, own_share: float = 0) -> np.ndarray:
    """Returns z-scores to the fourth power, so that the few odd cells count; 0 if kept.

    A training row is compared with the other training rows, as a new row will be.
    """
    squares = np.square((value - self.chosen.mean[column]) / self.chosen.spread[column])
    squares /= np.maximum(1 - own_share * squares, _LEAST_LEFT)
    return np.where(np.isin(column, self.chosen.kept), 0, np.nan_to_num(squares**2))

  def cells(self, rows: wide.Matrix, own_share: float = 0.0) -> np.ndarray:
    # A query often lacks the genes that it never saw, so only kept ones are needed.
    places = rows.places(self, needed=self.chosen.kept)
    rest, counts = np.zeros((2, len(rows)))
    for block, row, column, value in rows.blocks(places=places):
      outlying = self._outlyingness(column, value, own_share)
      rest[block] = np.log1p(np.bincount(row, outlying, len(block)))
      counts[block] = np.bincount(row, None, len(block))
    parts = rows.at(places[self.chosen.kept]), rest[:, None]
    features = np.hstack(parts, dtype=np.float32)[:, : len(self.columns)]
    if self.chosen.never_empty and not own_share:
      features[counts == 0] = np.nan  # Such as a text with no known word.
    return self.filled(features)

  def oddest(self, x: Any, places: np.ndarray) -> list[tuple[Any, float, float]]:
    rows = self.check(x)[places]
    found: list[Any] = [(REST, 0.0, 0.0)] * len(rows)
    for block, row, column, value in rows.blocks(places=rows.places(self, None)):
      outlying, most = self._outlyingness(column, value), np.zeros(len(block))
      np.maximum.at(most, row, outlying)
      for i in np.flatnonzero((outlying == most[row]) & (outlying > 0)):
        name, mean = self.called(int(column[i])), self.chosen.mean[column[i]]
        found[block[row[i]]] = name, value[i], mean
    return found

  def graph(self, inputs: Any) -> Encoding:
    raise messages.InputError(
      "A model of a sparse matrix or AnnData cannot be exported to ONNX. Serve it with "
      "aosr.load_predictor."
    )

  def made_up(self, features: np.ndarray) -> wide.Matrix:
    rows = np.zeros((len(features), self.shape[0]), np.float32)
    rows[:, self.chosen.kept] = features[:, : len(self.chosen.kept)]
    return wide.Matrix(rows, self.names)

  def terms(self, usual: dict[str, float]) -> dict[str, float]:
    if len(self.chosen.kept) == self.shape[0]:
      return usual
    # Cut to the known classes' words, a new text is near 0, and so near every class.
    is_wordy = self.chosen.filled < _WORDS_FILL_BELOW
    return usual | {"rest": 1.0} | ({"distance": 0.0} if is_wordy else {})
