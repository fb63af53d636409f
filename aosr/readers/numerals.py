"""Decimal marks and thousands separators.

Most numbers can be read in one way only: `0.5` and `1,234.5` have a decimal point, and
`5,3` has a decimal comma. The *unclear* ones, such as `1,950` and `1.950`, are settled
by the user, by the rest of their column, by its usual size in training, or by the other
columns; or else are refused.
"""

import dataclasses
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute as pc

from aosr import messages
from aosr.inputs import cells, spelling
from aosr.readers import frames

_UNCLEAR = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"
_POINTED = r".*\..*"
_WRITTEN_WITH = {
  ".": r"[+-]?(([1-9]\d{0,2}(,\d\d)*(,\d{3})+|\d+)(\.\d*)?|\.\d+)([eE][+-]?\d+)?",
  ",": r"[+-]?(([1-9]\d{0,2}(\.\d{3})+|\d+)(,\d+)?|,\d+)([eE][+-]?\d+)?",
}
_SPACE = (
  "[ '\N{RIGHT SINGLE QUOTATION MARK}\xa0\N{THIN SPACE}\N{NARROW NO-BREAK SPACE}]"
)
_SPACED = rf"[+-]?[1-9]\d{{0,2}}({_SPACE}\d{{3}})+([.,]\d+)?"
_OTHER = {".": ",", ",": "."}
_NEAR = 30  # Within this factor of its usual size, a reading is right.
_TYPO_SHARE = 0.03  # So few cells may be slips, and do not speak for the others.


def _match(text: pa.Array, pattern: str) -> np.ndarray:
  return np.asarray(pc.match_substring_regex(text, f"^(?:{pattern})$"), bool)


@dataclasses.dataclass(frozen=True, eq=False)
class _Evidence:
  """A column's trimmed cells; those that need each decimal mark; the unclear ones."""

  text: pa.Array
  needs: dict[str, np.ndarray]
  unclear: np.ndarray

  @classmethod
  def of(cls, text: pa.Array) -> "_Evidence | None":
    """Returns None for a column that is not mostly numbers."""
    text = pc.utf8_trim_whitespace(pc.fill_null(text, ""))
    if (spaced := _match(text, _SPACED)).any():
      text = pc.if_else(spaced, pc.replace_substring_regex(text, _SPACE, ""), text)
    point, comma = (_match(text, pattern) for pattern in _WRITTEN_WITH.values())
    if comma.sum() > point.sum() and np.all(_match(text, spelling.ADDRESS)[comma]):
      return None
    gaps = pc.is_in(pc.utf8_lower(text), pa.array(spelling.GAP_WORDS, text.type))
    if (point | comma).sum() <= (~np.asarray(gaps, bool)).sum() / 2:
      return None
    return cls(text, {".": point & ~comma, ",": comma & ~point}, _match(text, _UNCLEAR))

  def mark(self) -> str | None:
    """Returns the decimal mark that more than a few slips of the pen speak for."""
    mark = max(self.needs, key=lambda mark: self.needs[mark].sum())
    votes, against = self.needs[mark].sum(), self.needs[_OTHER[mark]].sum()
    three_decimals = _match(self.text, rf".*\{mark}\d\d\d") & self.needs[mark]
    many = votes > _TYPO_SHARE * len(self.text) and (votes > 1 or len(self.text) < 4)
    return mark if (many or three_decimals.any()) and votes > against else None

  def rewritten(self, mark: str) -> pa.Array:
    """Returns plain numbers, given the decimal mark of the unclear cells."""
    text = self.text
    for each, needs in self.needs.items():
      chosen = needs | (self.unclear & (each == mark))
      if chosen.any():
        ungrouped = pc.replace_substring(self.text, _OTHER[each], "")
        text = pc.if_else(chosen, pc.replace_substring(ungrouped, each, "."), text)
    return text


class Reader:
  """Rewrites numbers with a decimal point and no separators, chunk by chunk."""

  def __init__(
    self, decimal: str | None, delimiter: str | None, usual: Mapping[str, Any]
  ) -> None:
    self._told, self._delimiter, self._usual = decimal, delimiter, usual
    self._marks: dict[str, str] = {}  # What each column's own cells have shown.
    self._assumed: dict[str, str] = {}  # What its unclear cells were read with.

  def plain(self, frame: pd.DataFrame) -> pd.DataFrame:
    """Returns a chunk in which columns of numbers are still text, but plain."""
    found = {}
    for name, column in frame.items():
      if isinstance(column.dtype, pd.StringDtype):
        text = pa.array(column.array)
        if self._has_marks(name, text) and (evidence := _Evidence.of(text)):
          found[name] = evidence
    for name, evidence in found.items():
      if name not in self._marks and (mark := evidence.mark()):
        self._marks[name] = mark
    if self._told == ".":  # Then such as "1,2" is no number.
      found = {name: e for name, e in found.items() if self._marks.get(name) != ","}
    if not found:
      return frame
    changed = {
      name: frames.TEXT.__from_arrow__(e.rewritten(self._settle(name, frame[name], e)))
      for name, e in found.items()
    }
    return pd.DataFrame({n: changed.get(n, c) for n, c in frame.items()}, frame.index)

  def _has_marks(self, name: str, text: pa.Array) -> bool:
    """Rules out quickly the columns that need no rewriting."""
    settled = self._marks.get(name) == "." and self._told != ","
    chunks = text.chunks if isinstance(text, pa.ChunkedArray) else [text]
    raw = b"".join(chunk.buffers()[2] or b"" for chunk in chunks)
    if raw.isascii() and not any(s in raw for s in (b", '" if settled else b"., '")):
      return False
    signs = f"\\d{_SPACE}\\d|" + (r",\d" if settled else r"[.,]\d")
    return bool(pc.any(pc.match_substring_regex(text, signs)).as_py())

  def _settle(self, name: str, column: pd.Series, evidence: _Evidence) -> str:
    """Returns the decimal mark of a column's unclear cells."""
    if not evidence.unclear.any() and name not in self._assumed:
      return "."
    own, others = self._marks.get(name), set(self._marks.values())
    shared = others.pop() if len(others) == 1 else None
    if (
      shared == "," and self._delimiter == "," and _match(evidence.text, _POINTED).any()
    ):
      shared = None  # Here "1,2" may as well be a list, so it cannot outweigh a point.
    told = own if (self._told, own) == (",", ".") else self._told
    mark = self._assumed.get(name) or told or own
    mark = mark or self._by_size(name, column, evidence, shared)
    mark = self._assumed[name] = mark or self._by_custom(name, column, evidence)
    if (contrary := evidence.needs[_OTHER[mark]]).any():
      raise messages.InputError(
        f"{cells.where(column, name, contrary)} does not have the decimal mark "
        f"{mark!r} of its column. Correct it, or check {messages.option('decimal')}."
      )
    return mark

  def _by_size(
    self, name: str, column: pd.Series, evidence: _Evidence, shared: str | None
  ) -> str | None:
    """Reads thousands if training had such whole numbers, or else gives `shared`."""
    usual, unclear = self._usual.get(name), evidence.text.filter(evidence.unclear)
    if not isinstance(usual, float) or usual % 0.5:  # A median may lie between two.
      return shared
    whole = pc.cast(pc.replace_substring_regex(unclear, "[.,+-]", ""), pa.float64())
    if not abs(usual) / _NEAR < np.median(whole) < abs(usual) * _NEAR:
      return shared
    mark = "," if _match(unclear, _POINTED).all() else "."
    if mark == "," != shared:
      warnings.warn(
        f"{cells.where(column, name, evidence.unclear)} was read as thousands, as in "
        f"training. Pass {messages.option('decimal', '.')} if it has decimals.",
        stacklevel=2,
      )
    return mark

  def _by_custom(self, name: str, column: pd.Series, evidence: _Evidence) -> str:
    """Takes `1.950` to have a decimal point, unless there is cause for doubt."""
    text, unclear = evidence.text, evidence.unclear
    commas = unclear & _match(text, ".*,.*")
    # A program that writes 1.950 with three decimals would write 950 as 950.000.
    uneven = _match(text, r"\d{3}").any() and (unclear & _match(text, ".*0")).any()
    doubt = (
      f"{cells.where(column, name, commas if commas.any() else unclear)} has either a "
      f"decimal mark or a thousands separator. Pass {messages.option('decimal', ',')} "
      f"or {messages.option('decimal', '.')} to say which mark the decimals have."
    )
    if commas.any() or uneven or self._delimiter == ";" or "," in self._marks.values():
      raise messages.InputError(doubt)
    if unclear.sum() >= 20 and not evidence.needs["."].any():
      warnings.warn(f"{doubt} It was read with a decimal point.", stacklevel=2)
    return "."
