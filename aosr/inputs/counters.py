"""Telling counters and clocks from measurements, since new rows will outrun them."""

import re

import numpy as np
from scipy import special

_LEAST_VALUES = 20
_ORDERED = 0.9  # The share of steps that go one way, in files that were joined.
_EVEN_WITHIN = 0.1  # Of the range: how far a sorted counter strays from a line.
_LEADING = 0.75  # The last rows may have been added from elsewhere.
_BY_CHANCE = 1e-6
_SPREADSHEET_DAYS = (36_526, 55_000)  # From the year 2000.
_UNIX_TIMES = [(1e9 * unit, 2.5e9 * unit) for unit in (1, 1e3, 1e6, 1e9)]
_MORNING, _DAY = 6 * 3600, 24 * 3600
_DURATION_NAME = re.compile(r"duration|elapsed|length|wait|delay|spent|hours")
_DATE_NAME = re.compile(r"date|stamp|^(day|time)$")
_TIME_NAME = re.compile(r"date|day|time|stamp|epoch|unix|_(at|on)$|(^|_)(ts?|when)$")
_COUNTER_NAME = re.compile(r"(^|_)(id|key|no|nr|row|seq|serial)$|^(index|time|#)$")


def _words(name: str) -> str:
  """Returns `plot_no` for `Plot No.` and for `plotNo`."""
  return re.sub(r"(?<=[a-z])(?=[A-Z])|[ .-]+", "_", name).lower().strip("_")


def _is_ordered(numbers: np.ndarray) -> bool:
  rising = np.diff(numbers)[np.diff(numbers) != 0] > 0
  return (
    len(rising) >= _LEAST_VALUES and max(rising.mean(), (~rising).mean()) > _ORDERED
  )


def is_clock(name: str, numbers: np.ndarray, example: str) -> bool:
  """Says whether numbers are times of day, Unix times, day numbers or packed dates.

  `example` is a cell as typed. Cells such as 1:23:45 may be durations instead.
  """
  least, most = numbers.min(), numbers.max()
  if ":" in example and "day" not in example:
    return _MORNING < most < _DAY and not _DURATION_NAME.search(_words(name))
  if any(start <= least and most <= end for start, end in _UNIX_TIMES):
    return bool(_TIME_NAME.search(_words(name))) or _is_ordered(numbers)
  if _SPREADSHEET_DAYS[0] <= least and most <= _SPREADSHEET_DAYS[1]:
    return bool(_DATE_NAME.search(_words(name)))
  if least < 1900_01_01 or most > 2099_12_31 or np.any(numbers % 1):
    return False
  month, day = numbers // 100 % 100, numbers % 100
  return bool(np.all((month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)))


def _avoids_repeats(values: np.ndarray, rows: int) -> bool:
  """Says whether measurements as close as these sorted values would repeat more."""
  steps = np.diff(values).astype(np.int64)
  # If independent draws lie a median of m steps apart, about ln(2) / 2m of them repeat.
  expected = len(steps) * np.log(2) / (2 * np.median(steps) / np.gcd.reduce(steps))
  repeats = rows - len(values)
  return repeats < expected / 2 and special.pdtr(repeats, expected) < _BY_CHANCE


def _climbs_evenly(numbers: np.ndarray) -> bool:
  """A file may be sorted by a measurement too, but its values crowd in places."""
  numbers = numbers[: int(_LEADING * len(numbers))]
  steps = np.diff(numbers)
  line = np.linspace(numbers[0], numbers[-1], len(numbers))
  is_even = np.abs(numbers - line).max() < _EVEN_WITHIN * np.ptp(numbers)
  return bool(is_even and (np.all(steps > 0) or np.all(steps < 0)))


def is_counter(name: str, numbers: np.ndarray) -> bool:
  """Says whether a column's numbers, in the rows' order, are ids or row numbers."""
  if _COUNTER_NAME.search(_words(name)) and _is_ordered(numbers):
    return True
  if np.any(numbers % 1) or np.ptp(numbers) >= np.iinfo(np.int64).max:
    return False
  values = np.unique(numbers)
  return len(values) >= _LEAST_VALUES and bool(
    _avoids_repeats(values, len(numbers)) or _climbs_evenly(numbers)
  )
