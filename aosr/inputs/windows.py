"""Cutting a log, which is a table in time order, into windows within its recordings."""

import warnings
from typing import Any

import numpy as np

from aosr import batching, messages
from aosr.detector.calibration import FOLDS
from aosr.networks.lazy_rows import LazyRows

_MOST_WINDOWS, _LEAST_OF_A_CLASS = 2048, 32  # That train.
_GOLDEN_RATIO = (1 + 5**0.5) / 2


def recordings(groups: Any, rows: int) -> np.ndarray:
  """Numbers the rows' groups as they first appear. Without any, all are in one."""
  if groups is None:
    return np.zeros(rows, int)
  ids = np.asarray(groups)
  ids = ids.astype(str) if ids.dtype == object else ids
  names, firsts, numbers = np.unique(ids, return_index=True, return_inverse=True)
  if ids.shape != (rows,) or {"None", "nan", "<NA>"} & set(names.astype(str)):
    raise messages.InputError(
      f"{messages.option('groups')} must hold one id for each of the {rows} rows, none "
      "missing."
    )
  return np.argsort(np.argsort(firsts))[numbers]


def broken(groups: Any, kept: np.ndarray) -> np.ndarray:
  """Numbers the `kept` rows' recordings, each of which a left-out row ends."""
  ids = np.zeros(len(kept)) if groups is None else np.asarray(groups, str)
  numbers = np.unique(ids, return_inverse=True)[1]
  left_out = batching.ranks(numbers)[kept] - batching.ranks(numbers[kept])
  return np.unique(numbers[kept] * len(kept) + left_out, return_inverse=True)[1]


def cut(values: np.ndarray, numbers: np.ndarray, length: int) -> LazyRows:
  """Returns the window that ends at each row, or else the first whole one."""
  order, sizes = np.argsort(numbers, kind="stable"), np.bincount(numbers)
  firsts, starts = (
    np.cumsum(sizes) - sizes,
    np.maximum(batching.ranks(numbers) + 1 - length, 0),
  )

  def read(rows: np.ndarray) -> np.ndarray:
    own = numbers[rows, None]
    if (sizes[own] < length).any():
      warnings.warn(
        f"A recording is shorter than the window of {length} rows. It is mirrored to "
        "fill one, so its answers are unreliable.",
        stacklevel=2,
      )
    time = (starts[rows, None] + np.arange(length)) % (2 * sizes[own])
    places = firsts[own] + np.minimum(time, 2 * sizes[own] - 1 - time)
    return values.take(order[places], axis=0)

  shape = length, values.shape[1]
  return LazyRows(read, np.arange(len(values)), shape, values.dtype)


def for_training(
  numbers: np.ndarray, groups: np.ndarray, labels: np.ndarray, length: int
) -> tuple[np.ndarray, np.ndarray]:
  """Returns the rows at which training windows end, and their units.

  No two units share a row, so that one can stand in for new rows. A unit is a group; or
  for a class that has only one, a fifth of the class's rows.
  """
  sizes, is_whole = np.bincount(labels), batching.ranks(numbers) >= length - 1
  if not is_whole.any():
    raise messages.InputError(
      f"{messages.option('window', length)} is longer than every recording: the "
      f"longest has {np.bincount(numbers).max():,} successive rows with a label."
    )
  pairs = np.unique(np.c_[labels, groups][is_whole], axis=0)
  is_alone = (np.bincount(pairs[:, 0], minlength=len(sizes)) < 2)[labels]
  blocks = np.clip(sizes // (2 * length), 1, FOLDS)[labels]
  block = batching.ranks(labels) * blocks // sizes[labels]
  units = np.where(is_alone, groups.max() + 1 + labels * FOLDS + block, groups)
  is_whole &= ~is_alone | (block == 0) | (batching.ranks(units) >= length - 1)
  if (is_alone & (blocks == 1)).all():
    raise messages.InputError(
      f"{messages.option('window', length)} leaves no rows to calibrate on. A class "
      f"needs two recordings, or {4 * length:,} rows. Choose a shorter window."
    )
  rows = np.flatnonzero(is_whole)
  shares = _LEAST_OF_A_CLASS / np.bincount(labels[rows])[labels[rows]]
  # Even steps could fall in time with a machine's cycle. These are nearly even.
  draws = batching.ranks(labels[rows]) * _GOLDEN_RATIO % 1
  rows = rows[draws < np.maximum(shares, _MOST_WINDOWS / len(rows))]
  return rows, units[rows]
