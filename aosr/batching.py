"""Working through many rows, a few at a time.

Rows are an array, or a tuple of arrays of one length, in which None may stand for any.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np


def slices(count: int, size: int) -> list[slice]:
  """Returns slices of `size` that cover `count` rows. There is always one."""
  return [slice(start, start + size) for start in range(0, max(count, 1), size)]


def _like(fields: tuple, items: Iterable[Any]) -> tuple:
  return getattr(fields, "_make", tuple)(items)


def take(rows: Any, index: Any) -> Any:
  """Returns some of the rows."""
  if isinstance(rows, tuple):
    return _like(rows, (take(field, index) for field in rows))
  return None if rows is None else rows[index]


def joined(parts: Iterable[Any]) -> Any:
  """Returns the rows of all the parts."""
  first, *_ = parts = list(parts)
  if isinstance(first, tuple):
    return _like(first, map(joined, zip(*parts, strict=True)))
  return None if first is None else np.concatenate(parts)


def mapped(function: Callable[[Any], Any], rows: Any, size: int) -> Any:
  """Applies a row-wise function to `size` rows at a time."""
  count = len(rows[0] if isinstance(rows, tuple) else rows)
  return joined(function(take(rows, part)) for part in slices(count, size))


def ranks(numbers: np.ndarray) -> np.ndarray:
  """Returns how many earlier rows have each row's number."""
  order, found = np.argsort(numbers, kind="stable"), np.empty(len(numbers), int)
  found[order] = np.arange(len(order)) - np.searchsorted(numbers[order], numbers[order])
  return found


def members(numbers: np.ndarray) -> list[np.ndarray]:
  """Returns the positions of the rows with each number that occurs, the least first."""
  order = np.argsort(numbers, kind="stable")
  return np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1)


def sample(rows: Any, most: int) -> Any:
  """Returns at most `most` rows; the same places for all arrays of one length."""
  if len(rows) <= most:
    return rows
  return rows[np.sort(np.random.default_rng(0).choice(len(rows), most, replace=False))]
