"""What one cell means: a gap, a number, a list of numbers or a label.

These rules need only NumPy, so that every way of predicting can share them.
"""

import collections
import datetime
import math
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

from aosr import messages

# These are gaps only among numbers. Among categories, NA may be Namibia.
GAP_WORDS = frozenset(
  ["", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "?", "-"]
)
_OCTET = r"(?:25[0-5]|2[0-4]\d|1?\d?\d)"
ADDRESS = rf"{_OCTET}(?:\.{_OCTET}){{3}}"  # Of IPv4, which is no number.
BOOLEANS = {"false": 0, "true": 1}
_ABSENT = frozenset(["None", "nan", "NaN", "NaT", "<NA>"])  # As each library prints it.
_PLAIN_SIGNS = str.maketrans("\N{MINUS SIGN}－＋．", "--+.")
_DURATION = re.compile(r"(?:(-?\d+) days?,? \+?)?(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)")
_SECONDS = (86_400, 3600, 60, 1)
_WHOLE = re.compile(r"(-?\d+)(?:\.0+|,00?)")
# What may separate thousands beside either decimal mark.
SPACE = "[ '\N{RIGHT SINGLE QUOTATION MARK}\xa0\N{THIN SPACE}\N{NARROW NO-BREAK SPACE}]"


def _numeral(mark: str, other: str) -> str:
  """Returns the grammar of a number with a decimal `mark`, for Python and RE2."""
  lakhs = r"(?:,\d\d)*" if other == "," else ""
  grouped = rf"[1-9]\d{{0,2}}(?:{lakhs}(?:[{other}]\d{{3}})+|(?:{SPACE}\d{{3}})+)"
  part = r"\.\d*" if mark == "." else r",\d+"
  plain = rf"(?:\d+(?:{part})?|[{mark}]\d+)(?:[eE][+-]?\d+)?"
  return rf"[+-]?(?:{grouped}(?:{part})?|{plain})"


NUMERALS = {".": _numeral(".", ","), ",": _numeral(",", ".")}
NUMERAL = re.compile(f"(?:{NUMERALS['.']}|{NUMERALS[',']})")


def folded(text: str) -> str:
  """Returns text without its case, and with one way to write each character."""
  return unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold())


def bare(text: str) -> str:
  """Returns text without what a slip may add: case, spacing and stray punctuation."""
  return re.sub(r"^[^\w-]+|\s|(?<=.)[_-](?=.)|[.,;:!'\"]+$", "", folded(text))


def untrimmed(value: Any) -> str:
  """Returns a value as text, with "" for every library's missing value."""
  if isinstance(value, str):
    return value
  if isinstance(value, bytes):
    return value.decode(errors="backslashreplace")
  if isinstance(value, datetime.timedelta):
    value = np.timedelta64(getattr(value, "asm8", value))  # pandas has nanoseconds.
  if isinstance(value, np.timedelta64):
    value = value / np.timedelta64(1, "s")
  if isinstance(value, np.datetime64):
    value = value.astype("datetime64[us]").item()
  # One gap turns integer codes into floats, and pandas turns dates into midnights.
  ending = " 00:00:00" if isinstance(value, datetime.datetime) else ".0"
  typed = str(value).removesuffix(ending)
  return "" if typed in _ABSENT else typed


def text(value: Any) -> str:
  """Returns a value as text without the spaces around it."""
  return untrimmed(value).strip()


def number(value: Any, booleans: bool = False) -> float | None:
  """Returns a cell's number, NaN for a gap, or None if it holds something else.

  A duration gives its seconds. With `booleans`, true and false are 1 and 0.
  """
  typed = text(value).lower().translate(_PLAIN_SIGNS)
  if typed in GAP_WORDS:
    return math.nan
  if booleans and typed in BOOLEANS:
    return float(BOOLEANS[typed])
  if duration := _DURATION.fullmatch(typed):
    return float(np.dot([float(part or 0) for part in duration.groups()], _SECONDS))
  try:
    return None if "_" in typed else float(typed)  # Python would read 2024_01.
  except ValueError:
    return None


def vector(value: Any) -> list[float] | None:
  """Returns the numbers of a list, an array or text such as "[1, 2]", or else None."""
  items = value.tolist() if hasattr(value, "tolist") else value
  if isinstance(items, str) and re.fullmatch(r"\s*\[[^\[\]]*\]\s*", items):
    items = items.strip()[1:-1].replace(",", " ").split()
  if not isinstance(items, list | tuple):
    return None
  found = [item if isinstance(item, float) else number(item, True) for item in items]
  return None if None in found else found  # type: ignore[return-value]


def label(value: Any) -> str:
  """Returns what the ways of writing a label share: `1.0` is `1`, `TRUE` is `true`."""
  typed = value if isinstance(value, str) else text(value)
  if whole := _WHOLE.fullmatch(typed):
    return whole[1]
  return typed.lower() if typed.lower() in BOOLEANS else typed


def locate(wanted: list[str], names: list[str]) -> list[int | None]:
  """Finds each column by name. Those left over pair up if only their case differs."""
  exact = {name: i for i, name in enumerate(names)}
  rivals = collections.Counter(map(folded, set(wanted) - set(names)))
  similar: dict[str, int | None] = {}
  for name in set(names) - set(wanted):
    key = folded(name)
    similar[key] = None if key in similar or rivals[key] > 1 else exact[name]
  return [exact.get(name, similar.get(folded(name))) for name in wanted]


def find_column(spec: str, names: Sequence[str], option: str) -> str:
  """Returns the column that an option gives by name, or else by position."""
  [place] = locate([spec.strip()], list(names))
  if place is not None:
    return names[place]
  if is_position(spec) and -len(names) <= int(spec) < len(names):
    return names[int(spec)]
  advice = f" If the file has more columns, pass {messages.option('delimiter')}."
  raise messages.InputError(
    f"{option}: there is no column {spec!r} among {messages.listed(names)}."
    + advice * (len(names) == 1)
  )


def is_position(spec: str) -> bool:
  """Says whether a column is given by its number."""
  return re.fullmatch(r"-?\d+", spec) is not None
