"""Wide, sparse rows as a kind of input: some columns, and how odd the others are."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from aosr import messages
from aosr.detector.encoding import Encoding
from aosr.inputs import columns, kind, selection, spelling, tables, wide
from aosr.inputs.kind import REST, Column, State
from aosr.inputs.selection import Selection

_WIDEST_EMBEDDING = 5000
_SAMPLED_ROWS = 20
_WORDS_FILL_BELOW = 0.05
_LEAST_LEFT = 1e-6  # Of a column's variance, once a row's own share is taken out.
_SAVED = "kept", "mean", "spread", "never_empty"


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


@dataclasses.dataclass(frozen=True, eq=False)
class Sparse(tables.Table):
  """A sparse matrix or AnnData, which is never made dense.

  Attributes:
    chosen: The columns that are features. One more feature, the last, says how odd a
      row's cells are in all the others. It is None before `fit`.
    exact: The same with the true moments, and the number of training rows. It is not
      saved.
  """

  name = "sparse"
  chosen: Any = None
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
    return selection.sketch(rows)

  def fit(self, job: Any) -> Self:
    exact, private = selection.select(job.x, job.labels)
    return dataclasses.replace(self._with(private), exact=(exact, len(job.x)))

  def encode_training(self, rows: wide.Matrix) -> np.ndarray:
    exact, count = self.exact
    return self._with(exact).cells(rows, own_share=1 / max(count - 1, 1))

  def _with(self, chosen: Selection) -> Self:
    kept = [Column(self.called(i), chosen.mean[i]) for i in chosen.kept.tolist()]
    rest = [Column(REST, 0.0)] * (len(kept) < self.shape[0])
    return dataclasses.replace(self, columns=kept + rest, chosen=chosen)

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

  def state(self) -> State:
    saved = {key: getattr(self.chosen, key) for key in _SAVED}
    return super().state() | {"columns": []} | saved

  @classmethod
  def restore(cls, state: State, encoder_of: Callable[[State], Any]) -> Self:
    chosen = Selection(*(state[key] for key in _SAVED))
    return super().restore(state, encoder_of)._with(chosen)
