"""Judging from the training rows what each column holds."""

import collections
import re
import warnings
from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy import special

from aosr import messages
from aosr.inputs import columns, spelling
from aosr.inputs.kind import Column

Counts = Mapping[str, int]  # The rows of each category of a text column.
Verdict = Column | tuple[str, str]  # Or why a column is left out, and how to keep it.
MAX_CATEGORIES = 1000
_MOST = 0.9  # The share of a column that decides its kind, despite stray cells.
_MAX_GRADES = 12  # Up to this many values such as "36 months" are fair categories.
_LEAST_IDS, _MOST_SLIPS = 20, 2
_EVEN_WITHIN = 0.1  # Of the range: how far a sorted counter strays from a line.
_BY_CHANCE = 1e-6
_SPREADSHEET_DAYS = 36_526, 55_000  # From the year 2000 to 2050.
_UNIX_TIMES = [(1e9 * unit, 2.5e9 * unit) for unit in (1, 1e3, 1e6, 1e9)]
_MORNING, _MIDNIGHT = 6 * 3600, 24 * 3600

_MONTH = (
  "(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?"
  r"|sep(t|tember)?|oct(ober)?|nov(ember)?|dec(ember)?)\.?"
)
_DAY, _YEAR = r"[0-3]?\d(st|nd|rd|th|\.)?", r"(19|20)\d\d"
_TIME = r"\d\d?:\d\d(:\d\d([.,]\d+)?)? ?([ap]m)? ?(z|[a-z]{3,4})? ?([+-]\d\d:?(\d\d)?)?"
_DATE = (
  rf"{_YEAR}[-/.] ?[01]?\d[-/.] ?[0-3]?\d\.?|{_YEAR}年\d\d?月(\d\d?日)?"
  rf"|{_YEAR}([-/](0\d|1[0-2])|-?(w\d\d|q[1-4]))|(0\d|1[0-2])/{_YEAR}"
  rf"|[0-3]?\d[-/.] ?[0-3]?\d[-/.] ?{_YEAR}|\d{{8}}t\d{{4,6}}z?"
  r"|[0-3]?\d/[0-3]?\d/\d\d|[0-3]\d[-.][0-3]\d[-.]\d\d"
  rf"|{_DAY}[-/ ]?{_MONTH}([-/, ]*\d\d(\d\d)?)?|{_YEAR}[-/ ]{_MONTH}([-/ ]{_DAY})?"
  rf"|{_MONTH}[-/ ]+({_DAY}([-/, ]+\d\d(\d\d)?)?|\d\d(\d\d)?)"
)
_WEEKDAY = r"((mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)?"
_MOMENT = rf"{_WEEKDAY}({_DATE})((t|:|,? +){_TIME}( {_YEAR})?)?|{_TIME}"
_MIXTURE = r"[3-9]?\d:\d\d|\d\d([-.])\d\d\1\d\d"  # 1:20, or 20-10-10.
_AMOUNT = rf"(?!{spelling.ADDRESS}$){spelling.NUMERAL.pattern}"
_WITH_SIGNS = rf"[^\w\s]{{0,2}}\s?{_AMOUNT}\s?[^\w\s]{{0,2}}"
_CURRENCY = "usd|eur|gbp|chf|[a-z]{0,2}[$€£¥]"
_WITH_UNIT = rf"({_CURRENCY})?\s?[-+]?{_AMOUNT}\s?((?![.:/]\d)[^\d\s]{{1,12}}\d?)?"
_E_MAIL = re.compile(r"\w@[\w-]+(\.[\w-]+)*\.[^\W\d]{2}")

# Columns' names, by whole words. Neither "updated" nor "year to date" names a date.
_DATE_WORD = r"(?<!\bper )(?<!\bto )\b(date|datetime|(time)?stamp|unix)\b"
_DATE_NAME = f"{_DATE_WORD}|^(day|time|epoch)$"
_TIME_NAME = rf"{_DATE_NAME}| (at|on)$|\b(time|ts?|when)$"
_DURATION_NAME = "duration|elapsed|length|wait|delay|spent|hours"
_COUNTER_NAME = r"\b(id|key|seq|serial)$| (no|nr)$|^(index|row|time|#)$"


def _mostly(pattern: str, counts: Counts) -> list[re.Match[str]]:
  """Returns the matches in a sample of the categories, if most of its rows match."""
  names = [name for name in counts if name.lower() not in spelling.GAP_WORDS]
  sample = names[:: len(names) // MAX_CATEGORIES + 1]
  found = {n: m for n in sample if (m := re.fullmatch(pattern, spelling.folded(n)))}
  is_most = sum(counts[n] for n in found) >= _MOST * sum(counts[n] for n in sample)
  return list(found.values()) if is_most else []


def _is_varied(counts: Counts) -> bool:
  return len(counts) >= _LEAST_IDS and len(counts) > _MOST * sum(counts.values())


def is_free_text(counts: Counts) -> bool:
  """Says whether a text column is ids or prose."""
  return _is_varied(counts) or any(map(_E_MAIL.search, counts))


def is_dates(counts: Counts) -> bool:
  """Says whether a text column holds dates or times of day."""
  is_graded = len(counts) <= _MAX_GRADES and _mostly(_MIXTURE, counts)
  return not is_graded and bool(_mostly(_MOMENT, counts))


def is_pictures(counts: Counts) -> bool:
  """Says whether a text column holds the names of picture files."""
  return bool(_mostly(r".+\.(jpe?g|png|bmp|gif|tiff?|webp|ppm|avif)", counts))


def _is_amounts(counts: Counts) -> bool:
  """Says whether a text column holds numbers with signs or units: $5, (0.5), 72 kg."""
  if all(re.fullmatch(_WITH_SIGNS, n) for n in counts if spelling.number(n) is None):
    return True
  units = {match[2] for match in _mostly(_WITH_UNIT, counts)}
  return 1 <= len(units) <= 3 and len(counts) > _MAX_GRADES and not is_free_text(counts)


def list_width(cells: pd.Series) -> int | None:
  """Returns the length that most cells share, if they are lists of numbers."""
  sample = () if cells.dtype.kind in "biuf" else columns.sample(cells)
  found = [spelling.vector(c) for c in sample if not isinstance(c, str) or c.strip()]
  lengths = collections.Counter(len(v) if v else None for v in found if v != [])
  return next((n for n in lengths if lengths[n] >= _MOST * lengths.total()), None)


def _is_named(pattern: str, name: str) -> bool:
  """Searches a name as words: both `Plot No.` and `plotNo` are `plot no`."""
  words = re.sub(r"(?<=[a-z])(?=[A-Z])|[ ._-]+", " ", name).lower().strip()
  return bool(re.search(pattern, words))


def _is_ordered(numbers: np.ndarray) -> bool:
  """Says whether most steps go one way, as they do even in files that were joined."""
  rising = np.diff(numbers)[np.diff(numbers) != 0] > 0
  return len(rising) >= _LEAST_IDS and max(rising.mean(), 1 - rising.mean()) > _MOST


def _is_clock(name: str, numbers: np.ndarray, example: str) -> bool:
  """Says whether numbers are times of day, Unix times, day numbers or packed dates."""
  least, most = numbers.min(), numbers.max()
  if ":" in example and "day" not in example:  # 1:23:45 may be a duration instead.
    return _MORNING < most < _MIDNIGHT and not _is_named(_DURATION_NAME, name)
  if any(start <= least and most <= end for start, end in _UNIX_TIMES):
    return _is_named(_TIME_NAME, name) or _is_ordered(numbers)
  if _SPREADSHEET_DAYS[0] <= least and most <= _SPREADSHEET_DAYS[1]:
    return _is_named(_DATE_NAME, name)
  if least < 1900_01_01 or most > 2099_12_31 or np.any(numbers % 1):
    return False
  return pd.to_datetime(numbers, format="%Y%m%d", errors="coerce").notna().all()


def _climbs_evenly(numbers: np.ndarray) -> bool:
  """A file may be sorted by a measurement too, but its values crowd in places."""
  numbers = numbers[: len(numbers) * 3 // 4]  # The last rows may have been added.
  line = np.linspace(numbers[0], numbers[-1], len(numbers))
  is_even = np.abs(numbers - line).max() < _EVEN_WITHIN * np.ptp(numbers)
  return bool(is_even) and (all(np.diff(numbers) > 0) or all(np.diff(numbers) < 0))


def _is_counter(name: str, numbers: np.ndarray) -> bool:
  """Says whether a column's numbers, in the rows' order, are ids or row numbers."""
  is_whole = not np.any(numbers % 1) and np.ptp(numbers) < np.iinfo(np.int64).max
  if _is_named(_COUNTER_NAME, name) and _is_ordered(numbers):
    return is_whole or _climbs_evenly(np.unique(numbers))
  if not is_whole or len(values := np.unique(numbers)) < _LEAST_IDS:
    return False
  # If independent draws lie a median of m steps apart, about ln(2) / 2m of them repeat.
  steps, repeats = np.diff(values).astype(np.int64), len(numbers) - len(values)
  expected = len(steps) * np.log(2) / (2 * np.median(steps) / np.gcd.reduce(steps))
  avoids_repeats = (
    repeats < expected / 2 and special.pdtr(repeats, expected) < _BY_CHANCE
  )
  return avoids_repeats or _climbs_evenly(numbers)


def _dates(example: object) -> str:
  return f"holds dates or times (such as {str(example)!r}), which new rows will outrun"


def _of_numbers(name: str, cells: pd.Series, values: np.ndarray) -> Verdict:
  numbers = values[np.isfinite(values)]
  if cells.dtype != pd.Float64Dtype():  # That is the user's mark of a measurement.
    how = messages.either(python='.astype("Float64")', command=f"--numeric={name}")
    advice = f"If it is a measurement, keep it with {how}."
    least = spelling.text(cells.iloc[np.nanargmin(values)])
    if _is_clock(name, numbers, least):
      return _dates(least), advice
    if _is_counter(name, numbers):
      return "looks like an id or a counter, which new rows will outrun", advice
  return Column(name, float(np.median(numbers)))


def _of_categories(name: str, counts: Counts) -> Verdict:
  commonest = max(counts, key=counts.__getitem__)
  if _is_varied(counts):
    advice = f"To learn from its words, pass {messages.option('text', name)}."
    if is_pictures(counts):
      how = messages.either(python="them as x", command=f"--images={name}")
      advice = f"To learn from the pictures, pass {how}."
    return f"looks like an id or free text (such as {commonest[:60]!r})", advice
  if len(counts) > MAX_CATEGORIES:
    raise messages.InputError(
      f"Column {name!r} has {len(counts):,} categories; the limit is "
      f"{MAX_CATEGORIES:,}. Merge the rare ones, or {_leave_it_out()}."
    )
  steady = {spelling.bare(text) for text in counts if counts[text] > _MOST_SLIPS} - {""}
  rare = (text for text in counts if counts[text] <= _MOST_SLIPS)
  if slips := [text for text in rare if spelling.bare(text) in steady]:
    warnings.warn(
      f"Column {name!r} has {messages.listed(slips, 5)}, nearly like a commoner "
      "category but kept apart. If that is a slip, correct it.",
      stacklevel=2,
    )
  return Column(name, commonest, list(counts))


def _leave_it_out() -> str:
  return messages.either(python="drop it from x", command="leave it out with --ignore")


def _judged(name: str, cells: pd.Series) -> Verdict:
  if cells.dtype == "category" and (counts := columns.category_counts(cells)):
    return _of_categories(name, counts)
  if width := list_width(cells):
    columns.check_width(width)
    lists = np.ma.masked_invalid(columns.parse_vectors(cells, width)[0])
    return Column(name, np.ma.filled(np.ma.median(lists, axis=0), 0.0).tolist())
  values, stray = columns.parse_numbers(cells)
  if np.isfinite(values).sum() > stray.sum():
    return _of_numbers(name, cells, values)
  if not stray.any():
    return "is empty", ""
  if cells.dtype.kind == "M" or is_dates(counts := columns.category_counts(cells)):
    return _dates(cells.iloc[stray.argmax()]), ""
  if set(map(str.lower, counts)) <= {"0", "1", *spelling.BOOLEANS, *spelling.GAP_WORDS}:
    return Column(name, float(np.nanmedian(columns.parse_numbers(cells, True)[0])))
  if _is_amounts(counts):
    raise messages.InputError(
      f"{columns.where(cells, name, stray)} is a number with a sign or unit. Write the "
      f"column as plain numbers, mark it {columns.marking(name)}, or {_leave_it_out()}."
    )
  if any(map(_E_MAIL.search, counts)):
    advice = f"To store them in the model as categories, use {columns.marking(name)}."
    return "holds e-mail addresses, which are ids", advice
  return _of_categories(name, counts)


def measured(cells: pd.Series) -> pd.Series:
  """Marks a column as a measurement, unless a cell is no number."""
  numbers, stray = columns.parse_numbers(cells)
  return cells if stray.any() else pd.Series(numbers, cells.index, "Float64")


def fit_columns(frame: pd.DataFrame, allow_none: bool = False) -> list[Column]:
  """Decides each column's type and its fill value, from training rows in file order."""
  columns.check_width(frame.shape[1])
  fitted = []
  for name, (_, cells) in zip(columns.names_of(frame), frame.items(), strict=True):
    if isinstance(verdict := _judged(name, cells), Column):
      fitted.append(verdict)
    else:
      said = f"Column {name!r} {verdict[0]}, so it is left out. {verdict[1]}"
      warnings.warn(said.strip(), stacklevel=2)
  if not fitted and not allow_none:
    raise messages.InputError("The table has no column that can serve as a feature.")
  columns.check_width(sum(column.size for column in fitted))
  return fitted
