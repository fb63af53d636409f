"""What one cell means: a gap, a number, a list, a label, a category or a column.

These rules need only NumPy, so that every way of predicting can share them.
"""

import collections
import datetime
import decimal
import math
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from aosr import messages
from aosr.inputs.kind import Column

Key = Callable[[str], str]
# These are gaps only among numbers. Among categories, NA may be Namibia.
GAP_WORDS = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "?", "-"}
BOOLEANS = {"false": 0, "true": 1}
_ABSENT = {"None", "nan", "NaN", "NaT", "<NA>"}  # As each library prints it.
_PLAIN_SIGNS = str.maketrans("\N{MINUS SIGN}－＋．", "--+.")
_DURATION = re.compile(r"(?:(-?\d+) days?,? \+?)?(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)")
_WHOLE = re.compile(r"(-?\d+)(?:\.0+|,00?)")
_CODE = r"[+-]?(\d+(\.\d*|,00?)?|\.\d*[1-9]0*|[1-9](\.\d*)?e[+-]?0*\d{1,3})"
_STEADY_ROWS, _STEADY_SHARE = 5, 0.05  # With fewer, a spelling may be a slip.
_OCTET = r"(?:25[0-5]|2[0-4]\d|1?\d?\d)"
ADDRESS = rf"{_OCTET}(?:\.{_OCTET}){{3}}"  # Of IPv4, which is no number.
SPACE = "[ '\u2019\xa0\u2009\u202f]"  # Spaces and apostrophes that separate thousands.


def _numeral(mark: str, other: str) -> str:
  """Returns the grammar of a number with a decimal `mark`, for Python and RE2."""
  lakhs = r"(?:,\d\d)*" if other == "," else ""
  grouped = rf"[1-9]\d{{0,2}}(?:{lakhs}(?:[{other}]\d{{3}})+|(?:{SPACE}\d{{3}})+)"
  part = r"\.\d*" if mark == "." else r",\d+"
  plain = rf"(?:\d+(?:{part})?|[{mark}]\d+)(?:[eE][+-]?\d+)?"
  return rf"[+-]?(?:{grouped}(?:{part})?|{plain})"


NUMERALS = {".": _numeral(".", ","), ",": _numeral(",", ".")}
NUMERAL = re.compile(f"(?:{NUMERALS['.']}|{NUMERALS[',']})")


def untrimmed(value: Any) -> str:
  """Returns a value as text, with "" for every library's missing value."""
  if isinstance(value, str | bytes):
    return value if isinstance(value, str) else value.decode(errors="backslashreplace")
  if isinstance(value, datetime.timedelta | np.timedelta64):  # pandas has nanoseconds.
    value = np.timedelta64(getattr(value, "asm8", value)) / np.timedelta64(1, "s")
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
    return float(np.array(duration.groups(0), float) @ (86_400, 3600, 60, 1))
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


def folded(text: str) -> str:
  """Returns text without its case, and with one way to write each character."""
  return unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold())


def bare(text: str) -> str:
  """Returns text without what a slip may add: case, spacing and stray punctuation."""
  return re.sub(r"^[^\w-]+|\s|(?<=.)[_-](?=.)|[.,;:!'\"]+$", "", folded(text))


def exact_key(text: str) -> str:
  """Returns text with one way to write each accent."""
  return unicodedata.normalize("NFD", text)


def loose_key(text: str) -> str:
  """Returns text without its case or width, so that `Red` finds `red`."""
  return label(folded(text))


def value_key(text: str) -> str:
  """Returns a number's digits, or "". So `7` finds `007`, and no long code rounds."""
  typed = str(BOOLEANS.get(folded(text), folded(text)))
  if not re.fullmatch(_CODE, typed, re.ASCII):
    return ""
  whole, _, part = f"{decimal.Decimal(typed.replace(',', '.')):zf}".partition(".")
  return f"{whole}.{part.rstrip('0')}"


def places(names: Sequence[str], key: Key) -> dict[str, int]:
  """Maps each key that just one of `names` has to its place."""
  owners = collections.Counter(keys := list(map(key, names)))
  return {found: i for i, found in enumerate(keys) if found and owners[found] == 1}


def category_finder(names: Sequence[str]) -> Callable[[str], int]:
  """Returns a function from a trimmed cell to its place in `names`, UNSEEN or GAP."""
  steps = [(key, places(names, key)) for key in (exact_key, loose_key, value_key)]

  def find(text: str) -> int:
    found = (known[key(text)] for key, known in steps if key(text) in known)
    return next(found, Column.UNSEEN if text else Column.GAP)

  return find


def categories(counts: Mapping[str, int]) -> dict[str, int]:
  """Returns the rows of each category, in order, given those of each trimmed text.

  Spellings that differ only in case merge, unless several are in steady use.
  """
  alike: dict[str, dict[str, int]] = collections.defaultdict(collections.Counter)
  for text in filter(None, counts):
    alike[loose_key(text)][label(unicodedata.normalize("NFC", text))] += counts[text]
  found: dict[str, int] = {}
  for _, rows in sorted(alike.items()):
    total = sum(rows.values())
    if sum(n >= max(_STEADY_ROWS, _STEADY_SHARE * total) for n in rows.values()) > 1:
      found |= sorted(rows.items())
    else:
      found[max(rows, key=rows.__getitem__)] = total
  return found


def locate(wanted: Sequence[str], names: Sequence[str]) -> list[int | None]:
  """Finds each column by name. Those left over pair up if only their case differs."""
  found = {name: i for i, name in enumerate(names)}
  lacking, spare = list({*wanted} - {*names}), list({*names} - {*wanted})
  ours, theirs = places(lacking, folded), places(spare, folded)
  for key in ours.keys() & theirs.keys():
    found[lacking[ours[key]]] = found[spare[theirs[key]]]
  return [found.get(name) for name in wanted]


def matches(wanted: Sequence[str], names: Sequence[str]) -> dict[str, str]:
  """Maps the `wanted` columns that are among `names` to how they are written there."""
  pairs = zip(wanted, locate(wanted, names), strict=True)
  return {name: names[place] for name, place in pairs if place is not None}


def present(wanted: Sequence[str], names: Sequence[str]) -> list[str]:
  """Returns the `wanted` columns that are among `names`, as they are written there."""
  return list(matches(wanted, names).values())


def is_position(spec: str) -> bool:
  """Says whether a column is given by its number."""
  return re.fullmatch(r"-?\d+", spec) is not None


def find_column(spec: str, names: Sequence[str], option: str) -> str:
  """Returns the column that an option gives by name, or else by position."""
  if (place := locate([spec.strip()], names)[0]) is not None:
    return names[place]
  if is_position(spec) and -len(names) <= int(spec) < len(names):
    return names[int(spec)]
  said = f"{option}: there is no column {spec!r} among {messages.listed(names)}."
  advice = f" If the file has more columns, pass {messages.option('delimiter')}."
  raise messages.InputError(said + advice if len(names) == 1 else said)
