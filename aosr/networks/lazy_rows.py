"""Arrays that stay on disk, such as a set of images that is larger than memory."""

import math
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from aosr import messages
from aosr.frozen import Frozen

_BLOCK_BYTES = 2**23


class LazyRows(Frozen):
  """Stands in for an array, and reads its rows only when they are needed.

  A slice, a mask, an index array and `np.concatenate` all give `LazyRows` again. Only
  `np.asarray`, or an integer index, reads anything.

  Attributes:
    read: Maps positions to their rows. Several threads may call it at once.
    positions: Of these rows.
    row_shape: Of one row.
    dtype: Of the rows.
  """

  read: Callable[[np.ndarray], np.ndarray]
  positions: np.ndarray
  row_shape: tuple[int, ...]
  dtype: np.dtype

  @property
  def shape(self) -> tuple[int, ...]:
    """As an array's."""
    return (len(self), *self.row_shape)

  @property
  def ndim(self) -> int:
    """As an array's."""
    return len(self.shape)

  def __len__(self) -> int:
    return len(self.positions)

  def __getitem__(self, rows: Any) -> Any:
    positions = self.positions[rows]
    if positions.ndim == 0:
      return self.read(positions[None])[0]
    return self.replace(positions=positions)

  def __iter__(self) -> Iterator[np.ndarray]:
    return (row for block in blocks(self) for row in block)

  def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
    rows = self.read(self.positions) if len(self) else np.empty(self.shape, self.dtype)
    return np.asarray(rows, dtype)

  def __array_function__(self, function: Any, _: Any, args: Any, kwargs: Any) -> Any:
    if function is np.concatenate and len(args) == 1 and not kwargs:
      return _joined(args[0])
    return function(*_loaded(args), **{k: _loaded(v) for k, v in kwargs.items()})


Rows = np.ndarray | LazyRows


def _loaded(value: Any) -> Any:
  if isinstance(value, list | tuple):
    return [_loaded(item) for item in value]
  return np.asarray(value) if isinstance(value, LazyRows) else value


def _joined(parts: Sequence[Rows]) -> LazyRows:
  starts = np.cumsum([0, *map(len, parts)])
  row_shape, dtype = parts[0].shape[1:], np.result_type(*(p.dtype for p in parts))

  def read(positions: np.ndarray) -> np.ndarray:
    rows = np.empty((len(positions), *row_shape), dtype)
    for part, start in zip(parts, starts, strict=False):
      within = (start <= positions) & (positions < start + len(part))
      rows[within] = np.asarray(part[positions[within] - start])
    return rows

  return LazyRows(read, np.arange(starts[-1]), row_shape, dtype)


def mapped(function: Callable[[Any], np.ndarray], x: Rows, like: Rows) -> LazyRows:
  """Returns a row-wise function's results, computed whenever they are read.

  They have the row shape and the dtype of `like`.
  """

  def read(positions: np.ndarray) -> np.ndarray:
    return function(x[positions])

  return LazyRows(read, np.arange(len(x)), like.shape[1:], like.dtype)


def blocks(x: Rows) -> Iterator[np.ndarray]:
  """Yields all the rows in order, a few megabytes at a time."""
  size = max(1, _BLOCK_BYTES // max(1, math.prod(x.shape[1:]) * x.dtype.itemsize))
  return (np.asarray(x[start : start + size]) for start in range(0, len(x), size))


class Spool:
  """Rows in a temporary file, which goes when nothing refers to them any more.

  It is read and not mapped, since mapped pages count as the process's memory.
  """

  def __init__(self, shape: tuple[int, ...], dtype: Any) -> None:
    self._shape, self._dtype = shape, np.dtype(dtype)
    self._row_bytes = math.prod(shape[1:]) * self._dtype.itemsize
    size, folder = shape[0] * self._row_bytes, tempfile.gettempdir()
    if size > shutil.disk_usage(folder).free:
      raise messages.InputError(
        f"{shape[0]:,} images need {size / 2**30:,.1f} GiB of room in {folder}, which "
        "has less. Set TMPDIR to a folder with more."
      )
    self._file = tempfile.TemporaryFile()  # noqa: SIM115
    self._lock = threading.Lock()
    weakref.finalize(self, self._file.close)

  def __setitem__(self, position: int, rows: np.ndarray) -> None:
    """Writes one row, or several from `position` on."""
    with self._lock:
      self._file.seek(position * self._row_bytes)
      self._file.write(np.asarray(rows, self._dtype).tobytes())

  def _read(self, positions: np.ndarray) -> np.ndarray:
    rows = np.empty((len(positions), *self._shape[1:]), self._dtype)
    with self._lock:
      for row, position in zip(rows, positions.tolist(), strict=True):
        self._file.seek(position * self._row_bytes)
        self._file.readinto(row.data)
    return rows

  def rows(self) -> LazyRows:
    """Returns what has been written."""
    return LazyRows(self._read, np.arange(self._shape[0]), self._shape[1:], self._dtype)
