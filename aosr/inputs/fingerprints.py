"""Telling when rows that are meant to calibrate are training rows."""

import dataclasses
import zlib
from typing import Self

import numpy as np

from aosr import messages

_MOST_PRINTS = 4000
_DECIMALS = 3  # Machines round scaled columns apart, but far below this.
_LEAST_HITS, _TOLERATED_SHARE = 3, 0.2


def _prints(columns: np.ndarray) -> np.ndarray:
  rows = columns.round(_DECIMALS) + 0  # Minus zero has other bytes than zero.
  return np.array([zlib.crc32(row.tobytes()) for row in rows], np.uint32)


@dataclasses.dataclass(frozen=True, eq=False)
class Fingerprints:
  """Checksums of some training rows.

  Attributes:
    prints: Of rows that have no twin among the others.
    rows: The number of training rows.
    twinned: The share that has one, which new rows will have too.
  """

  prints: np.ndarray
  rows: int
  twinned: float

  @classmethod
  def fit(cls, columns: np.ndarray, rows: int) -> Self:
    """Takes the scaled columns of a random sample of that many training rows."""
    prints, counts = np.unique(_prints(columns), return_counts=True)
    single = prints[counts == 1]
    return cls(single[:_MOST_PRINTS], rows, 1 - len(single) / len(columns))

  def check(self, columns: np.ndarray) -> None:
    """Refuses rows of which too many were in training."""
    hits = np.isin(self.prints, _prints(columns)).sum()
    if_all_were = len(self.prints) * min(1, len(columns) / self.rows)
    if hits >= max(_LEAST_HITS, (_TOLERATED_SHARE + 2 * self.twinned) * if_all_were):
      raise messages.InputError(
        "Many of the calibration rows are training rows too, and a threshold from "
        "those would reject far too much. Give rows that nothing has trained on."
      )
