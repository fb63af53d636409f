"""Decimal marks and thousands separators.

Most numbers can be read in one way only: `0.5` and `1,234.5` have a decimal point, and
`5,3` has a decimal comma. The *unclear* ones, such as `1,950` and `1.950`, are settled
by the user, by the rest of their column, by its usual size in training, or by the other
columns; or else are refused.
"""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute as pc

from aosr import messages
from aosr.inputs import columns, spelling
from aosr.readers import frames

_OTHER = {".": ",", ",": "."}
_NEAR = 30  # Within this factor of its usual size, a reading is right.
_VOTING_ROWS = 1000
_TYPO_SHARE = 0.03  # So few cells may be slips, and do not speak for the others.


class _Column:
  """A column's trimmed cells, and which are numbers under each decimal mark."""

  def __init__(self, name: str, typed: pd.Series) -> None:
    self.name, self.typed = name, typed
    self.text = pc.utf8_trim_whitespace(pc.fill_null(pa.array(typed.array), ""))
    self.fits = {mark: self.match(form) for mark, form in spelling.NUMERALS.items()}
    self.needs = {m: self.fits[m] & ~self.fits[_OTHER[m]] for m in _OTHER}
    self.unclear = self.fits["."] & self.fits[","] & self.match(".*[.,].*")

  def match(self, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(self.text, f"^(?:{pattern})$"), bool)

  def where(self, marked: np.ndarray) -> str:
    return columns.where(self.typed, self.name, marked)

  def is_numeric(self) -> bool:
    point, comma = self.fits.values()
    if comma.sum() > point.sum() and self.match(spelling.ADDRESS)[comma].all():
      return False
    gaps = pc.is_in(pc.utf8_lower(self.text), pa.array(spelling.GAP_WORDS))
    return (point | comma).sum() > (~np.asarray(gaps, bool)).sum() / 2

  def vote(self) -> str | None:
    """Returns the decimal mark that more than a few slips of the pen speak for."""
    mark = max(self.needs, key=lambda mark: self.needs[mark].sum())
    votes, against = self.needs[mark].sum(), self.needs[_OTHER[mark]].sum()
    three_decimals = self.match(rf".*\{mark}\d\d\d") & self.needs[mark]
    many = votes > _TYPO_SHARE * len(self.text) and (votes > 1 or len(self.text) < 4)
    return mark if (many or three_decimals.any()) and votes > against else None

  def plain(self, mark: str) -> pd.api.extensions.ExtensionArray:
    """Returns plain numbers, given the decimal mark of the unclear cells."""
    text = self.text
    for each in _OTHER:
      if (chosen := self.fits[each] if each == mark else self.needs[each]).any():
        separators = f"[{_OTHER[each]}]|{spelling.SPACE}"
        ungrouped = pc.replace_substring_regex(self.text, separators, "")
        text = pc.if_else(chosen, pc.replace_substring(ungrouped, each, "."), text)
    return frames.TEXT.__from_arrow__(text)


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
    if len(frame) > 2 * _VOTING_ROWS:  # Mostly, a sample shows that they are plain.
      self._survey(frame.iloc[:: len(frame) // _VOTING_ROWS])
    changed = {
      each.name: each.plain(self._settle(each)) for each in self._survey(frame)
    }
    if not changed:
      return frame
    return pd.DataFrame({n: changed.get(n, c) for n, c in frame.items()}, frame.index)

  def _survey(self, frame: pd.DataFrame) -> list[_Column]:
    """Returns the columns that may need rewriting, and notes the marks they show."""
    marked = (_Column(*item) for item in frame.items() if self._has_marks(*item))
    found = [column for column in marked if column.is_numeric()]
    for column in found:
      if column.name not in self._marks and (mark := column.vote()):
        self._marks[column.name] = mark
    # If the user says that the mark is a point, such as "1,2" is no number.
    return [c for c in found if (self._told, self._marks.get(c.name)) != (".", ",")]

  def _has_marks(self, name: str, typed: pd.Series) -> bool:
    """Rules out quickly the columns that need no rewriting."""
    if not isinstance(typed.dtype, pd.StringDtype):
      return False
    settled = self._marks.get(name) == "." and self._told != ","
    text = pa.array(typed.array)
    chunks = text.chunks if isinstance(text, pa.ChunkedArray) else [text]
    raw = b"".join(chunk.buffers()[2] or b"" for chunk in chunks)
    return not raw.isascii() or any(s in raw for s in (b", '" if settled else b"., '"))

  def _settle(self, column: _Column) -> str:
    """Returns the decimal mark of a column's unclear cells."""
    if not column.unclear.any() and column.name not in self._assumed:
      return "."
    own, others = self._marks.get(column.name), set(self._marks.values())
    shared = others.pop() if len(others) == 1 else None
    if shared == self._delimiter == "," and column.match(r".*\..*").any():
      shared = None  # Here "1,2" may as well be a list, so it cannot outweigh a point.
    told = own if (self._told, own) == (",", ".") else self._told
    mark = self._assumed.get(column.name) or told or own
    mark = mark or self._by_size(column, shared) or self._by_custom(column)
    self._assumed[column.name] = mark
    if (contrary := column.needs[_OTHER[mark]]).any():
      raise messages.InputError(
        f"{column.where(contrary)} does not have the decimal mark {mark!r} of its "
        f"column. Correct it, or check {messages.option('decimal')}."
      )
    return mark

  def _by_size(self, column: _Column, shared: str | None) -> str | None:
    """Reads thousands if training had such whole numbers, or else gives `shared`."""
    usual, unclear = self._usual.get(column.name), column.text.filter(column.unclear)
    if not isinstance(usual, float) or usual % 0.5:  # A median may lie between two.
      return shared
    whole = pc.cast(pc.replace_substring_regex(unclear, "[.,+-]", ""), pa.float64())
    if not abs(usual) / _NEAR < np.median(whole) < abs(usual) * _NEAR:
      return shared
    mark = "." if column.match(".*,.*")[column.unclear].any() else ","
    if mark == "," != shared:
      warnings.warn(
        f"{column.where(column.unclear)} was read as thousands, as in training. Pass "
        f"{messages.option('decimal', '.')} if it has decimals.",
        stacklevel=2,
      )
    return mark

  def _by_custom(self, column: _Column) -> str:
    """Takes `1.950` to have a decimal point, unless there is cause for doubt."""
    unclear = column.unclear
    commas = unclear & column.match(".*,.*")
    # A program that writes 1.950 with three decimals would write 950 as 950.000.
    uneven = column.match(r"\d{3}").any() and (unclear & column.match(".*0")).any()
    doubt = (
      f"{column.where(commas if commas.any() else unclear)} has either a decimal mark "
      f"or a thousands separator. Pass {messages.option('decimal', ',')} or "
      f"{messages.option('decimal', '.')} to say which mark the decimals have."
    )
    if commas.any() or uneven or self._delimiter == ";" or "," in self._marks.values():
      raise messages.InputError(doubt)
    if unclear.sum() >= 20 and not column.needs["."].any():
      warnings.warn(f"{doubt} It was read with a decimal point.", stacklevel=2)
    return "."
