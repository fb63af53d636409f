"""What one cell means: a gap, a number, a list of numbers, a category or a label.

These rules need only NumPy, so that every way of predicting can share them.
"""

import datetime
import decimal
import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from aosr.notices import messages

# These are gaps only among numbers. Among categories, NA may be Namibia.
GAP_WORDS = frozenset(["", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "?"])
BOOLEANS = {"false": 0, "true": 1}
_ABSENT = frozenset(["None", "nan", "NaN", "NaT", "<NA>"])  # As each library prints it.
_PLAIN_SIGNS = str.maketrans("\N{MINUS SIGN}－＋．", "--+.")
_WHOLE = re.compile(r"(-?\d+)(?:\.0+|,00?)")


def folded(text: str) -> str:
  """Returns text without its case, and with one code for each character."""
  return unicodedata.normalize("NFKC", text).casefold()


def untrimmed(value: Any) -> str:
  """Returns a value as text, with "" for every library's missing value."""
  if isinstance(value, str):
    return value
  if isinstance(value, bytes):
    return value.decode(errors="backslashreplace")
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

  Args:
    value: The cell.
    booleans: Whether true and false are 1 and 0.
  """
  typed = text(value).lower().translate(_PLAIN_SIGNS)
  if typed in GAP_WORDS:
    return math.nan
  if booleans and typed in BOOLEANS:
    return float(BOOLEANS[typed])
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


def category(value: Any) -> str:
  """Returns the category that a cell names: its label without case. "" is a gap."""
  return label(folded(text(value)))


def _amount(name: str) -> decimal.Decimal | None:
  """Returns a category's exact value, since a float would confuse long codes."""
  try:
    amount = decimal.Decimal(BOOLEANS.get(name, name))
  except decimal.InvalidOperation:
    return None
  return amount if amount.is_finite() and "_" not in name else None


def category_finder(categories: Sequence[str]) -> Callable[[Any], int]:
  """Returns a function that gives a cell's place among `categories`, or -1.

  A cell that spells none of them is the one of equal value, if there is just one. So
  `7` finds `007`, whose zeros a spreadsheet drops, and `1` finds `true`.
  """
  places = {category(name): i for i, name in enumerate(categories)}
  places |= {name: i for i, name in enumerate(categories)}
  by_amount: dict[decimal.Decimal | None, int] = {None: -1}
  for i, amount in enumerate(map(_amount, categories)):
    by_amount[amount] = -1 if amount in by_amount else i

  def find(value: Any) -> int:
    for name in (folded(text(value)), category(value)):
      if name in places:
        return places[name]
    return by_amount.get(_amount(name), -1)

  return find


def locate(wanted: list[str], names: list[str]) -> list[int | None]:
  """Finds each column by name, or else by the one name that differs only in case."""
  exact = {name: i for i, name in enumerate(names)}
  similar: dict[str, int | None] = {}
  for i, name in enumerate(map(folded, names)):
    similar[name] = None if name in similar else i
  return [exact.get(name, similar.get(folded(name))) for name in wanted]


def places(wanted: list[str], names: list[str]) -> list[int]:
  """Locates columns, and refuses a table that lacks any."""
  found = locate(wanted, names)
  if missing := [name for name, i in zip(wanted, found, strict=True) if i is None]:
    raise messages.InputError(
      f"The table lacks {len(missing)} of the model's columns: "
      f"{messages.listed(missing)}. It has {messages.listed(names)}."
    )
  return [i for i in found if i is not None]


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
