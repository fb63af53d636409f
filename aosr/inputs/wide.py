"""Sparse matrices and AnnData, read through their own methods and never made dense."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from aosr import messages
from aosr.frozen import Frozen
from aosr.inputs import columns, kind

MAX_COLUMNS = 200_000
_BLOCK_CELLS = 2**20

# Some rows' positions; then each filled cell's row among those, column and value.
Block = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


class Matrix(Frozen):
  """Rows of numbers, of which only those other than 0 are looked at.

  Attributes:
    cells: In SciPy's CSR format, or an array. NaN is a gap.
    names: Of the columns, if they have any.
  """

  ndim: ClassVar[int] = 2
  cells: Any
  names: list[str] | None = None

  @property
  def shape(self) -> tuple[int, int]:
    """As an array's."""
    return self.cells.shape

  def __len__(self) -> int:
    return self.shape[0]

  def __getitem__(self, rows: Any) -> "Matrix":
    return Matrix(self.cells[rows], self.names)

  def __array_function__(self, function: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """Lets `np.concatenate` stack matrices, with the columns of the first."""
    from scipy import sparse  # Predicting needs only NumPy.

    if function is not np.concatenate:
      return NotImplemented
    first = args[0][0]
    return Matrix(sparse.vstack([m.sparse(first) for m in args[0]], "csr"), first.names)

  def blocks(self, rows: Any = None, places: Any = None) -> Iterator[Block]:
    """Yields the filled cells of some rows, or of all, about a million at a time.

    With `places`, it yields only those columns, and numbers them by their order there.
    """
    rows = np.arange(len(self)) if rows is None else rows
    size = max(1, _BLOCK_CELLS * len(self) // max(self.cells.size, 1))
    order = np.arange(self.shape[1])
    if places is not None:
      order[:] = -1
      order[places[places >= 0]] = np.flatnonzero(places >= 0)
    for some in np.split(rows, range(size, len(rows), size)):
      row, column, value = _filled(self.cells[some])
      if (infinite := np.abs(value) > np.finfo(np.float32).max).any():
        place = column[infinite][0]
        name = repr(self.names[place]) if self.names else place
        raise messages.InputError(
          f"Column {name} is infinite or huge at position {some[row[infinite][0]]}."
        )
      own = slice(None) if order.min() == 0 else order[column] >= 0
      yield some, row[own], order[column[own]], value[own]

  def places(self, like: "Matrix | kind.Kind", needed: Any = slice(None)) -> np.ndarray:
    """Finds another's columns: by name if both have names, with -1 for the absent."""
    if like.names and self.names and like.names != self.names:
      return columns.find(like.names, self.names, needed)
    kind.check_shape(self.shape, like.shape[-1:])
    return np.arange(self.shape[1])

  def at(self, places: np.ndarray) -> np.ndarray:
    """Returns those columns as an array, with NaN for the place -1."""
    some = self.cells[:, places]
    return np.where(places < 0, np.nan, some.toarray() if _is_scipy(some) else some)

  def dense(self, like: "Matrix | kind.Kind") -> np.ndarray:
    """Returns just the columns of another, with NaN for the absent."""
    return self.at(self.places(like))

  def sparse(self, like: "Matrix | kind.Kind", absent: float = np.nan) -> Any:
    """Returns just the columns of another as CSR, with that value for the absent."""
    from scipy import sparse

    cells, places = sparse.csr_matrix(self.cells), self.places(like)
    if np.array_equal(places, np.arange(self.shape[1])):
      return cells
    filler = sparse.csr_matrix(np.full((len(self), 1), absent, np.float32))
    return sparse.hstack([cells, filler], "csr")[:, places]


def _is_scipy(x: Any) -> bool:
  return hasattr(type(x), "tocsr")


def _filled(block: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
  if not _is_scipy(block):
    row, column = np.nonzero(block)
    return row, column, block[row, column].astype(float)
  block.sum_duplicates()  # The block is a copy, so the user's matrix stays as it is.
  block.eliminate_zeros()
  row = np.repeat(np.arange(block.shape[0]), np.diff(block.indptr))
  return row, block.indices.astype(np.intp), block.data.astype(float)


def check_shape(shape: tuple[int, ...]) -> None:
  """Refuses a matrix with too many columns, or none."""
  if len(shape) != 2 or not 0 < shape[1] <= MAX_COLUMNS:
    raise messages.InputError(
      f"Sparse rows must have 1 to {MAX_COLUMNS:,} columns, but their shape is {shape}."
    )


def _stored(frame: Any) -> Any:
  """Returns the cells that a DataFrame's sparse columns store, as CSR."""
  from scipy import sparse

  arrays = [column.array for _, column in frame.items()]
  starts = np.cumsum([0, *(array.npoints for array in arrays)])
  rows = np.concatenate([array.sp_index.indices for array in arrays])
  values = np.concatenate([array.sp_values for array in arrays])
  return sparse.csc_array((values, rows, starts), frame.shape).tocsr()


def as_matrix(x: Any) -> Matrix | None:
  """Returns a sparse matrix or DataFrame, or an AnnData, as a Matrix; or else None."""
  if isinstance(x, Matrix):
    return x
  if hasattr(x, "iloc") and hasattr(x, "sparse") and x.ndim == 2:
    # Some versions of pandas fill with NaN, but what a matrix does not store is 0.
    return Matrix(_stored(x), columns.names_of(x))
  is_annotated = hasattr(type(x), "var_names")
  if not (is_annotated or _is_scipy(x)):
    return None
  check_shape(x.shape)
  if is_annotated and getattr(x, "isbacked", False):
    x = x.to_memory()
  cells = x.X if is_annotated else x
  if cells is None or cells.dtype.kind not in "biuf":
    raise messages.InputError("X must hold real numbers. Layers are not read.")
  cells = cells.tocsr() if _is_scipy(cells) else np.asarray(cells)
  if not is_annotated:
    return Matrix(cells)
  from anndata import utils  # The caller has an AnnData, and so has this.

  names = x.var_names.astype(str).str.strip()  # Gene symbols repeat.
  return Matrix(cells, utils.make_index_unique(names).tolist())
