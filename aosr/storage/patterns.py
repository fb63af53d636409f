"""The rule for categories as RE2 patterns, since a graph cannot normalise text.

The patterns are made by inverting the rule's own keys, so the two cannot drift apart.
"""

import collections
import decimal
import functools
import itertools
import re
import unicodedata
from collections.abc import Iterator, Sequence

from aosr.inputs import spelling
from aosr.inputs.kind import Column
from aosr.inputs.spelling import Key

_SPACES = r"[\t-\r\x1c-\x1f\x85\pZ]*"  # What Python strips.
_LAST_LETTER = 0x2FFFF  # No later character has another form.
_MOST_MARKS = 4


@functools.cache
def _letters(key: Key) -> dict[str, str]:
  """Maps each text to the other characters whose key it is, such as "ss" to "ßẞ"."""
  letters: dict[str, str] = collections.defaultdict(str)
  for letter in map(chr, range(_LAST_LETTER + 1)):
    if key(letter) != letter:
      letters[key(letter)] += letter
  return dict(letters)


def _in_order(text: str, key: Key) -> str:
  """Returns a pattern for the strings whose characters' keys add up to `text`."""
  letters = _letters(key)

  def one(part: str) -> str:
    forms = letters.get(part, "") + (part if len(part) == 1 else "")
    return "[" + "".join(rf"\x{{{ord(form):x}}}" for form in forms) + "]"

  if len(text) < 2:
    return text and one(text)
  # Cut where few characters, such as a ligature, could stand for both sides.
  spans = itertools.combinations(range(len(text) + 1), 2)
  joins = [(i, j) for i, j in spans if j - i > 1 and text[i:j] in letters]
  across = {
    cut: [(i, j) for i, j in joins if i < cut < j] for cut in range(1, len(text))
  }
  cut = min(across, key=lambda cut: (len(across[cut]), abs(2 * cut - len(text))))
  ways = [_in_order(text[:cut], key) + _in_order(text[cut:], key)]
  for i, j in across[cut]:
    ways.append(_in_order(text[:i], key) + one(text[i:j]) + _in_order(text[j:], key))
  return f"(?:{'|'.join(ways)})" if across[cut] else ways[0]


def _text_pattern(text: str, key: Key) -> str:
  """Also takes a letter's accents or vowel signs in each order that means the same."""
  shape = "".join("m" if unicodedata.combining(letter) else "-" for letter in text)
  if not (marked := re.search(f"-m{{2,{_MOST_MARKS}}}(?!m)", shape)):
    return _in_order(text, key)
  start, end = marked.span()
  orders = {
    text[start] + "".join(p) for p in itertools.permutations(text[start + 1 : end])
  }
  ways = (_in_order(o, key) for o in sorted(orders) if key(o) == text[start:end])
  before, after = _in_order(text[:start], key), _text_pattern(text[end:], key)
  return f"{before}(?:{'|'.join(ways)}){after}"


def _any_case(template: str) -> str:
  """Replaces each `<text>` by a pattern for that text in any case or width."""
  return re.sub("<(.*?)>", lambda m: _in_order(m[1], spelling.folded), template)


def _loose_pattern(text: str) -> str:
  ending = "(?:<.><0>+|<,0><0>?)?" if spelling.label(f"{text}.0") == text else ""
  return _text_pattern(text, spelling.folded) + _any_case(ending)


def _value_pattern(value: str) -> str:
  """Returns a pattern for each way to write a number that `value_key` takes."""
  whole, _, part = value.lstrip("-").partition(".")
  digits, power = (whole + part).strip("0"), decimal.Decimal(value).adjusted()

  def decimals(digits: str) -> str:
    return f"<.{digits}><0>*" if digits else "(?:<.><0>*)?"

  ways = [f"<0>*<{whole.lstrip('0') if part else whole}>{decimals(part)}"]
  ways += [] if part else [f"<0>*<{whole}><,0><0>?"]
  if digits:
    exponent = f"{_sign(power)}<0>*<{abs(power)}>"
    ways.append(f"<{digits[0]}>{decimals(digits[1:])}<e>{exponent}")
  words = [f"|<{word}>" for word, n in spelling.BOOLEANS.items() if value == f"{n}."]
  return _any_case(
    f"{_sign(decimal.Decimal(value))}(?:{'|'.join(ways)}){''.join(words)}"
  )


def _sign(number: int | decimal.Decimal) -> str:
  return "<->" if number < 0 else "<+>?" if number else "(?:<+>|<->)?"


def of(names: Sequence[str]) -> Iterator[tuple[str, int]]:
  """Yields RE2 patterns for untrimmed cells, with places. The last match counts."""
  loose = spelling.places(names, spelling.loose_key)
  found = [
    (_value_pattern(value), i)
    for value, i in spelling.places(names, spelling.value_key).items()
  ]
  found += [(_loose_pattern(text), i) for text, i in loose.items()]
  for text, i in spelling.places(names, spelling.exact_key).items():
    if spelling.loose_key(text) not in loose:
      found.append((_text_pattern(text, spelling.exact_key), i))
  for pattern, place in [*found, ("", Column.GAP)]:
    yield f"{_SPACES}(?:{pattern}){_SPACES}", place
