"""Signals as a kind of input: windows of channels, or a log that is cut into them."""

import numbers
from concurrent import futures
from typing import Any, Self

import numpy as np

from aosr import batching, messages
from aosr.detector.encoding import Array, Encoding
from aosr.inputs import columns, spelling, windows
from aosr.inputs.dataset import Dataset
from aosr.inputs.kind import Column, Kind, Rows
from aosr.inputs.tables import Table
from aosr.networks import filters, lazy_rows

_LEAST_LENGTH = 2
_BLOCK_VALUES, _THREADS = 2**15, 4  # A block's filtered copies stay in the cache.
_FARTHEST = 1e9  # Deviations from the centre. Its square still fits float32.


def _as_windows(x: Any, name: str = "x") -> Rows:
  """Returns `[n, time, channels]`, or an array of `[time, channels]` of any lengths."""
  if isinstance(x, lazy_rows.LazyRows):
    return x
  try:
    if isinstance(x, list | tuple) or np.ndim(x) == 1:
      rows = np.fromiter((np.c_[np.asarray(own, float)] for own in x), object)
    else:
      rows = np.atleast_3d(x)
      rows = rows if rows.dtype == np.float32 else rows.astype(float, copy=False)
    has_infinity = any(np.isinf(own).any() for own in rows)
  except (ValueError, TypeError) as error:
    raise messages.InputError(f"{name} must be windows of numbers: {error}") from error
  if has_infinity:
    raise messages.InputError(f"{name} holds infinity. Mark a missing value as NaN.")
  if any(own.ndim != 2 or len(own) < _LEAST_LENGTH for own in rows):
    raise messages.InputError(
      f"{name} must be windows [n, time, channels], each of two steps or more."
    )
  return rows


def _channels(x: Any, params: dict[str, Any]) -> Table:
  """Returns the kind of a log's rows, whose missing values stay."""
  length, name = params["window"], messages.option("window")
  if not isinstance(length, numbers.Integral) or length < _LEAST_LENGTH:
    raise messages.InputError(f"{name} must be 2 rows or more, not {length!r}.")
  if params["classifier"] is not None or params["probabilities"] is not None:
    raise messages.InputError(f"{name} cannot be used with your own classifier.")
  if params["encoder"] not in (None, Signals.name):
    encoder = messages.option("encoder", params["encoder"])
    raise messages.InputError(f"{encoder} would be ignored: {name} reads signals.")
  if isinstance(x, np.ndarray) and x.ndim == 2:
    names = list(map(str, range(x.shape[1])))
    return Table(
      x.shape[1:], names, [Column(n, 0.0) for n in names], keeps_missing=True
    )
  if (table := Table.describe(x, params)) is None:
    raise messages.InputError(f"{name} cuts a table of channels, [rows, channels].")
  return table.replace(keeps_missing=True)


class Signals(Kind):
  """Windows `[n, time, channels]`; or with a `table`, a log of one row for each step.

  Attributes:
    table: The kind of a log's rows.
    center: Each channel's median in training. It stands in for one that is all missing.
    scale: Each channel's deviation.
    bank: Makes the features.
  """

  name = "signals"
  arguments = "encoder", "window"
  saved = "shape", "table", "center", "scale", "bank"
  table: Table | None = None
  center: Any = None
  scale: Any = None
  bank: filters.Filters = None  # type: ignore[assignment]

  @classmethod
  def describe(cls, x: Any, params: dict[str, Any]) -> Self | None:
    if params["window"] is not None:
      table, length = _channels(x, params), int(params["window"])
      values = table.check(x)
    elif params["encoder"] != cls.name:
      return None
    elif hasattr(x, "iloc"):
      option = messages.option("window")
      raise messages.InputError(f"To read a table as signals, give {option}.")
    else:
      table, rows = None, _as_windows(x)
      if len({own.shape[1] for own in rows}) > 1:
        raise messages.InputError("All windows must have the same number of channels.")
      length, values = int(np.median(list(map(len, rows)))), np.concatenate(rows)
    present = np.ma.masked_invalid(values, copy=False).astype(float)
    center, scale = np.ma.median(present, axis=0).filled(0), present.std(0).filled(0)
    bank, scale = (
      filters.Filters.draw(length, len(center)),
      np.where(scale > 0, scale, 1),
    )
    shape = table.shape if table else (length, len(center))
    return cls(shape, table=table, center=center, scale=scale, bank=bank).completed()

  def completed(self) -> Self:
    """Gives it a column of features for each of the user's channels."""
    table, length = self.table, self.bank.length
    size = len(self.bank(np.zeros((length, 1), np.float32), length))
    places: Any = range(len(self.center))
    given = table.columns if table else [Column(place, 0.0) for place in places]
    listed = [Column(column.name, [0.0] * size * column.size) for column in given]
    names = table.names if table else None
    return self.replace(names=names, columns=listed, choice=self.name)

  @property
  def window(self) -> int:
    return self.bank.length if self.table else 1

  def _log(self, x: Any) -> np.ndarray:
    """Returns a log's values. Unlike a table's column, no channel may be absent."""
    assert self.table is not None
    wanted, given = [c.name for c in self.table.columns], self.table.as_table(x)
    places = zip(wanted, spelling.locate(wanted, columns.names_of(given)), strict=True)
    if absent := messages.listed(name for name, place in places if place is None):
      raise messages.InputError(f"The log lacks the channel {absent}.")
    return self.table.check(given)

  def grouped(self, x: Any, groups: Any) -> Any:
    if self.table is None or len(getattr(x, "shape", ())) == 3:
      return x
    values = self._log(x)
    return windows.cut(values, windows.recordings(groups, len(values)), self.window)

  def examples(self, data: Dataset, recordings: np.ndarray) -> tuple[Dataset, Any]:
    if self.table is None:
      return super().examples(data, recordings)
    groups = windows.recordings(data.groups, len(data))
    rows, units = windows.for_training(recordings, groups, data.y, self.window)
    x = windows.cut(self._log(data.x), recordings, self.window)
    taken = data.replace(x=x).take(rows)
    return taken.replace(groups=units), rows

  def check(self, x: Any, name: str = "x") -> Rows:
    rows = _as_windows(self.grouped(x, None), name)
    found = {own.shape[1] for own in rows} if rows.ndim == 1 else {rows.shape[2]}
    if others := found - {len(self.center)}:
      raise messages.InputError(
        f"{name} must be windows [n, time, {len(self.center)}], but has {min(others)} "
        "channel(s)."
      )
    return rows

  def embed(self, rows: Rows) -> Rows:
    return self.encode(rows).features

  def features(self, x: Array) -> Array:
    """Returns `[n, d]` for windows of one length."""
    xp, time = x.__array_namespace__(), x.shape[1]
    center, scale = (xp.asarray(a)[None, None, :] for a in (self.center, self.scale))
    z = xp.astype(xp.clip((x - center) / scale, -_FARTHEST, _FARTHEST), xp.float32)
    z = xp.where(xp.isnan(x), xp.nan, z)  # Not every runtime's `clip` keeps a NaN.
    z = xp.reshape(xp.permute_dims(z, (1, 0, 2)), (time, -1))
    if not isinstance(z, np.ndarray) or np.isnan(z).any():
      z = filters.filled(z, time)
    width = sum(column.size for column in self.columns)
    return xp.reshape(self.bank(z, time).mT, (-1, width))

  def encode(self, rows: Rows, in_numpy: bool = False) -> Encoding:
    if rows.ndim == 2:
      return Encoding(rows)
    step = max(1, _BLOCK_VALUES // (self.bank.length * len(self.center)))
    blocks = [rows[part] for part in batching.slices(len(rows), step)]
    if rows.ndim == 1:
      blocks = [own[None] for own in rows] or [np.empty((0, *self.shape))]
    with futures.ThreadPoolExecutor(_THREADS) as pool:
      found = pool.map(lambda block: self.features(np.asarray(block)), blocks)
      return Encoding(np.concatenate(list(found)))

  def graph(self, inputs: Any) -> Encoding:
    x = inputs.numbers((self.bank.length, len(self.center)), self.center, self.scale)
    return Encoding(self.features(x))
