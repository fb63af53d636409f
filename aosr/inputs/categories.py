"""Which category a cell names.

A cell is tried by three keys in turn: its spelling; that without case or width; and its
value, if it is a number. A key that several categories share finds none of them. So
`Red` finds `red`, and `7` finds `007`, while `AA` and `Aa` can stay apart.
"""

import collections
import decimal
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence

from aosr.inputs import spelling
from aosr.inputs.kind import Column

Key = Callable[[str], str]
_STEADY_ROWS, _STEADY_SHARE = 5, 0.05  # With fewer, a spelling may be a slip.
_NUMBER = re.compile(
  r"[+-]?(\d+(\.\d*|,00?)?|\.\d*[1-9]0*|[1-9](\.\d*)?e[+-]?0*\d{1,3})", re.ASCII
)


def spelt(text: str) -> str:
  """Returns the first key."""
  return unicodedata.normalize("NFD", text)


def loose(text: str) -> str:
  """Returns the second key."""
  return spelling.label(spelling.folded(text))


def value(text: str) -> str:
  """Returns the third key, if there is one. A float would confuse long codes."""
  typed = spelling.folded(text)
  typed = str(spelling.BOOLEANS.get(typed, typed))
  if not _NUMBER.fullmatch(typed):
    return ""
  whole, _, part = f"{decimal.Decimal(typed.replace(',', '.')):zf}".partition(".")
  return f"{whole}.{part.rstrip('0')}"


def places(names: Sequence[str], key: Key) -> dict[str, int]:
  """Maps each key that just one of `names` has to its place."""
  keys = list(map(key, names))
  owners = collections.Counter(keys)
  return {found: i for i, found in enumerate(keys) if found and owners[found] == 1}


def finder(names: Sequence[str]) -> Callable[[str], int]:
  """Returns a function from a trimmed cell to its place in `names`, UNSEEN or GAP."""
  steps = [(key, places(names, key)) for key in (spelt, loose, value)]

  def find(text: str) -> int:
    for key, known in steps:
      if key(text) in known:
        return known[key(text)]
    return Column.UNSEEN if text else Column.GAP

  return find


def merged(counts: Mapping[str, int]) -> dict[str, int]:
  """Returns the rows of each category, in order, given those of each trimmed text.

  Spellings that differ only in case are one category, named by the commonest, unless
  several are in steady use.
  """
  alike: dict[str, dict[str, int]] = {}
  for text in filter(None, counts):
    name = spelling.label(unicodedata.normalize("NFC", text))
    rows = alike.setdefault(loose(text), {})
    rows[name] = rows.get(name, 0) + counts[text]
  found: dict[str, int] = {}
  for key in sorted(alike):
    rows, total = alike[key], sum(alike[key].values())
    least = max(_STEADY_ROWS, _STEADY_SHARE * total)
    if len(rows) > 1 and sorted(rows.values())[-2] >= least:
      found |= sorted(rows.items())
    else:
      found[max(rows, key=rows.__getitem__)] = total
  return found
