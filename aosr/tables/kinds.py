"""Judging what a training column holds, from its values."""

import collections
import re
from collections.abc import Mapping

import pandas as pd

from aosr.tables import spelling

_MOST = 0.9  # The share of a column that decides its kind, despite stray cells.
_SAMPLE = 1000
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
_WITH_SIGNS = re.compile(r"[^\w\s]{0,2}\s?[\d.,]+\s?[^\w\s]{0,2}")
_WITH_UNIT = re.compile(
  r"(?:usd|eur|gbp|chf|[a-z]{0,2}[$€£¥])?\s?[-+]?\d[\d.,]*\s?(?P<unit>[^\d\s]{1,12}\d?)?"
)


def _mostly(pattern: re.Pattern[str], counts: Mapping[str, int]) -> list[re.Match[str]]:
  """Returns the matches in a sample of the categories, if most of its rows match."""
  names = [name for name in counts if name not in spelling.GAP_WORDS]
  sample = names[:: len(names) // _SAMPLE + 1]
  matches = [match for match in map(pattern.fullmatch, sample) if match]
  matched = sum(counts[match.string] for match in matches)
  return matches if matched >= _MOST * sum(map(counts.__getitem__, sample)) else []


def is_free_text(counts: Mapping[str, int]) -> bool:
  """Says whether a text column is ids or prose, given the rows of each category."""
  return len(counts) >= 20 and len(counts) > _MOST * sum(counts.values())


def is_dates(counts: Mapping[str, int]) -> bool:
  """Says whether a text column holds dates or times of day."""
  return bool(_mostly(_MOMENT, counts))


def is_amounts(counts: Mapping[str, int]) -> bool:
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
  filled = cells.dropna()
  sample = filled.iloc[:: len(filled) // 100 + 1]
  found = [spelling.vector(c) for c in sample if not isinstance(c, str) or c.strip()]
  lengths = collections.Counter(len(vector) for vector in found if vector)
  for width, count in lengths.most_common(1):
    if count >= _MOST * (len(found) - found.count([])):
      return width
  return None
