"""Judging from the training rows what each column holds."""

import collections
import re
import warnings
from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy import special

from aosr import messages
from aosr.inputs import cells as cells_lib
from aosr.inputs import columns, spelling
from aosr.inputs.kind import Column

MAX_CATEGORIES = 1000
_MOST = 0.9  # The share of a column that decides its kind, despite stray cells.
_SAMPLE = 1000
_MOST_SLIPS = 2
_MAX_GRADES = 12  # Up to this many values such as "36 months" are fair categories.

_MONTH = (
  "(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?"
  r"|sep(t|tember)?|oct(ober)?|nov(ember)?|dec(ember)?)\.?"
)
_DAY, _YEAR = r"[0-3]?\d(st|nd|rd|th|\.)?", r"(19|20)\d\d"
_TIME = r"\d\d?:\d\d(:\d\d([.,]\d+)?)? ?([ap]m)? ?(z|[a-z]{3,4})? ?([+-]\d\d:?(\d\d)?)?"
_DATES = (
  rf"{_YEAR}[-/.] ?[01]?\d[-/.] ?[0-3]?\d\.?",
  rf"{_YEAR}年\d\d?月(\d\d?日)?",
  rf"{_YEAR}([-/](0\d|1[0-2])|-?(w\d\d|q[1-4]))",
  rf"(0\d|1[0-2])/{_YEAR}",
  rf"[0-3]?\d[-/.] ?[0-3]?\d[-/.] ?{_YEAR}",
  r"[0-3]?\d/[0-3]?\d/\d\d|[0-3]\d[-.][0-3]\d[-.]\d\d",
  rf"{_DAY}[-/ ]?{_MONTH}([-/, ]*\d\d(\d\d)?)?",
  rf"{_MONTH}[-/ ]+({_DAY}([-/, ]+\d\d(\d\d)?)?|\d\d(\d\d)?)",
  rf"{_YEAR}[-/ ]{_MONTH}([-/ ]{_DAY})?",
  r"\d{8}t\d{4,6}z?",
)
_WEEKDAY = r"((mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)?"
_MOMENT = re.compile(
  rf"{_WEEKDAY}({'|'.join(_DATES)})((t|:|,? +){_TIME}( {_YEAR})?)?|{_TIME}"
)
_AMOUNT = rf"(?!{spelling.ADDRESS}$){spelling.NUMERAL.pattern}"
_WITH_SIGNS = re.compile(rf"[^\w\s]{{0,2}}\s?{_AMOUNT}\s?[^\w\s]{{0,2}}")
_WITH_UNIT = re.compile(
  rf"(?:usd|eur|gbp|chf|[a-z]{{0,2}}[$€£¥])?\s?[-+]?{_AMOUNT}\s?"
  r"(?P<unit>(?![.:/]\d)[^\d\s]{1,12}\d?)?"
)
_PICTURE = re.compile(r".+\.(jpe?g|png|bmp|gif|tiff?|webp|ppm|avif)")
_E_MAIL = re.compile(r"\w@[\w-]+(\.[\w-]+)*\.[^\W\d]{2}")
_MIXTURE = re.compile(r"[3-9]?\d:\d\d|\d\d([-.])\d\d\1\d\d")  # 1:20, or 20-10-10.

_LEAST_VALUES = 20
_ORDERED = 0.9  # The share of steps that go one way, in files that were joined.
_EVEN_WITHIN = 0.1  # Of the range: how far a sorted counter strays from a line.
_LEADING = 0.75  # The last rows may have been added from elsewhere.
_BY_CHANCE = 1e-6
_SPREADSHEET_DAYS = (36_526, 55_000)  # From the year 2000.
_UNIX_TIMES = [(1e9 * unit, 2.5e9 * unit) for unit in (1, 1e3, 1e6, 1e9)]
_MORNING, _MIDNIGHT = 6 * 3600, 24 * 3600
_DURATION_NAME = re.compile(r"duration|elapsed|length|wait|delay|spent|hours")
# These match whole words. Neither "updated" nor "year to date" names a date.
_DATE_NAME = re.compile(
  r"(?<!\bper )(?<!\bto )\b(date|datetime|(time)?stamp|unix)\b|^(day|time|epoch)$"
)
_TIME_NAME = re.compile(rf"{_DATE_NAME.pattern}| (at|on)$|\b(time|ts?|when)$")
_COUNTER_NAME = re.compile(r"\b(id|key|seq|serial)$| (no|nr)$|^(index|row|time|#)$")


def _mostly(pattern: re.Pattern[str], counts: Mapping[str, int]) -> list[re.Match[str]]:
  """Returns the matches in a sample of the categories, if most of its rows match."""
  names = [name for name in counts if name.lower() not in spelling.GAP_WORDS]
  sample = names[:: len(names) // _SAMPLE + 1]
  found = {name: pattern.fullmatch(spelling.folded(name)) for name in sample}
  matched = sum(counts[name] for name in sample if found[name])
  is_most = matched >= _MOST * sum(map(counts.__getitem__, sample))
  return list(filter(None, found.values())) if is_most else []


def _is_varied(counts: Mapping[str, int]) -> bool:
  return len(counts) >= 20 and len(counts) > _MOST * sum(counts.values())


def is_free_text(counts: Mapping[str, int]) -> bool:
  """Says whether a text column is ids or prose, given the rows of each category."""
  return _is_varied(counts) or any(map(_E_MAIL.search, counts))


def is_dates(counts: Mapping[str, int]) -> bool:
  """Says whether a text column holds dates or times of day."""
  is_graded = len(counts) <= _MAX_GRADES and _mostly(_MIXTURE, counts)
  return not is_graded and bool(_mostly(_MOMENT, counts))


def is_pictures(counts: Mapping[str, int]) -> bool:
  """Says whether a text column holds the names of picture files."""
  return bool(_mostly(_PICTURE, counts))


def _is_amounts(counts: Mapping[str, int]) -> bool:
  """Says whether a text column holds numbers with signs or units: $5, (0.5), 72 kg."""
  words = (name for name in counts if spelling.number(name) is None)
  if all(map(_WITH_SIGNS.fullmatch, words)):
    return True
  if len(counts) <= _MAX_GRADES or is_free_text(counts):
    return False
  return 1 <= len({match["unit"] for match in _mostly(_WITH_UNIT, counts)}) <= 3


def list_width(cells: pd.Series) -> int | None:
  """Returns the length that most cells share, if they are lists of numbers."""
  if cells.dtype.kind in "biuf":
    return None
  sample = cells_lib.sample(cells)
  found = [spelling.vector(c) for c in sample if not isinstance(c, str) or c.strip()]
  lengths = collections.Counter(len(vector) for vector in found if vector)
  for width, count in lengths.most_common(1):
    if count >= _MOST * (len(found) - found.count([])):
      return width
  return None


def _words(name: str) -> str:
  """Returns `plot no` for `Plot No.` and for `plotNo`."""
  return re.sub(r"(?<=[a-z])(?=[A-Z])|[ ._-]+", " ", name).lower().strip()


def _is_ordered(numbers: np.ndarray) -> bool:
  rising = np.diff(numbers)[np.diff(numbers) != 0] > 0
  return (
    len(rising) >= _LEAST_VALUES and max(rising.mean(), (~rising).mean()) > _ORDERED
  )


def _is_clock(name: str, numbers: np.ndarray, example: str) -> bool:
  """Says whether numbers are times of day, Unix times, day numbers or packed dates.

  `example` is a cell as typed. Cells such as 1:23:45 may be durations instead.
  """
  least, most = numbers.min(), numbers.max()
  if ":" in example and "day" not in example:
    return _MORNING < most < _MIDNIGHT and not _DURATION_NAME.search(_words(name))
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


def _is_counter(name: str, numbers: np.ndarray) -> bool:
  """Says whether a column's numbers, in the rows' order, are ids or row numbers."""
  is_whole = not np.any(numbers % 1)
  if _COUNTER_NAME.search(_words(name)) and _is_ordered(numbers):
    return is_whole or _climbs_evenly(np.unique(numbers))
  if not is_whole or np.ptp(numbers) >= np.iinfo(np.int64).max:
    return False
  values = np.unique(numbers)
  return len(values) >= _LEAST_VALUES and bool(
    _avoids_repeats(values, len(numbers)) or _climbs_evenly(numbers)
  )


class _UnusableError(Exception):
  """A column is to be left out. The arguments are the reason, and any advice."""


def _outrun(example: object, advice: str = "") -> _UnusableError:
  reason = (
    f"holds dates or times (such as {str(example)!r}), which new rows will outrun"
  )
  return _UnusableError(reason, advice)


def _leave_it_out() -> str:
  return messages.either(python="drop it from x", command="leave it out with --ignore")


def _refuse_counters(name: str, numbers: np.ndarray, example: str) -> None:
  how = messages.either(python='.astype("Float64")', command=f"--numeric={name}")
  advice = f" If it is a measurement, keep it with {how}."
  if _is_clock(name, numbers, example):
    raise _outrun(example, advice)
  if _is_counter(name, numbers):
    reason = "looks like an id or a counter, which new rows will outrun"
    raise _UnusableError(reason, advice)


def _fit_categories(name: str, counts: dict[str, int], is_marked: bool) -> Column:
  if not counts:
    raise _UnusableError("is empty", "")
  commonest = max(counts, key=counts.__getitem__)
  if not is_marked and any(map(_E_MAIL.search, counts)):
    how = messages.either(python='.astype("category")', command=f"--categorical={name}")
    advice = f" To learn from them, and store them in the model, use {how}."
    raise _UnusableError("holds e-mail addresses, which are ids", advice)
  if _is_varied(counts):
    advice = f" To learn from its words, pass {messages.option('text', name)}."
    if is_pictures(counts):
      how = messages.either(python="pass them as x", command=f"pass --images={name}")
      advice = f" To learn from the pictures, {how}."
    reason = f"looks like an id or free text (such as {commonest[:60]!r})"
    raise _UnusableError(reason, advice)
  if len(counts) > MAX_CATEGORIES:
    raise messages.InputError(
      f"Column {name!r} has {len(counts):,} categories; the limit is "
      f"{MAX_CATEGORIES:,}. Merge the rare ones, or {_leave_it_out()}."
    )
  steady = {spelling.bare(text) for text in counts if counts[text] > _MOST_SLIPS}
  rare = (text for text in counts if counts[text] <= _MOST_SLIPS)
  if slips := [text for text in rare if spelling.bare(text) in steady - {""}]:
    warnings.warn(
      f"Column {name!r} has {messages.listed(slips, 5)}, nearly like a commoner "
      "category but kept apart. If that is a slip, correct it.",
      stacklevel=2,
    )
  return Column(name, commonest, list(counts))


def _fit_column(name: str, cells: pd.Series) -> Column:
  if isinstance(cells.dtype, pd.CategoricalDtype):
    return _fit_categories(name, cells_lib.category_counts(cells), True)
  if width := list_width(cells):
    columns.check_width(width)
    lists = np.ma.masked_invalid(cells_lib.parse_vectors(cells, width)[0])
    return Column(name, np.ma.filled(np.ma.median(lists, axis=0), 0.0).tolist())
  values, stray = cells_lib.parse_numbers(cells)
  numbers = values[np.isfinite(values)]
  if len(numbers) > stray.sum():
    if cells.dtype != pd.Float64Dtype():  # The user's mark of a measurement.
      _refuse_counters(name, numbers, spelling.text(cells.iloc[np.nanargmin(values)]))
    return Column(name, float(np.median(numbers)))
  if not stray.any():
    raise _UnusableError("is empty", "")
  if cells.dtype.kind == "M" or is_dates(counts := cells_lib.category_counts(cells)):
    raise _outrun(cells.iloc[stray.argmax()])
  if set(map(str.lower, counts)) <= {"0", "1", *spelling.BOOLEANS, *spelling.GAP_WORDS}:
    flags, _ = cells_lib.parse_numbers(cells, booleans=True)
    return Column(name, float(np.nanmedian(flags)))
  if _is_amounts(counts):
    raise messages.InputError(
      f"{cells_lib.where(cells, name, stray)} is a number with a sign or unit. Write "
      f"the column as plain numbers, or {_leave_it_out()}; {columns.marking_advice()}."
    )
  return _fit_categories(name, counts, False)


def measured(cells: pd.Series) -> pd.Series:
  """Marks a column as a measurement, unless a cell is no number."""
  numbers, stray = cells_lib.parse_numbers(cells)
  return cells if stray.any() else pd.Series(numbers, cells.index, "Float64")


def fit_columns(frame: pd.DataFrame, allow_none: bool = False) -> list[Column]:
  """Decides each column's type and its fill value, from training rows in file order."""
  columns.check_width(frame.shape[1])
  fitted = []
  for name, (_, cells) in zip(columns.names_of(frame), frame.items(), strict=True):
    try:
      fitted.append(_fit_column(name, cells))
    except _UnusableError as error:
      why, advice = error.args
      warnings.warn(f"Column {name!r} {why}, so it is left out.{advice}", stacklevel=2)
  if not fitted and not allow_none:
    raise messages.InputError("The table has no column that can serve as a feature.")
  columns.check_width(sum(column.size for column in fitted))
  return fitted
