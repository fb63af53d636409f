"""Events: stretches of a log that stay odd for longer than known rows do."""

import dataclasses
from typing import Any, Self

import numpy as np
import pandas as pd

from aosr import messages
from aosr.detector import averaging, calibration
from aosr.fitted import Fitted
from aosr.inputs import windows
from aosr.insight import known

_LEAST_SPAN = 10
_QUIET = 1.2  # The mean surprise of known rows is 1.
_LEAST_LEVEL = 0.8  # Of the surprise at the rate. Half a span of flags gives as much.
_FLAGS_PER_EVENT = 100  # So many known rows are rejected for each false event.
_USUAL_RATE = 0.05
_BLAMED_ROWS, _MOST_BLAMED, _LEAST_SHARE = 16, 3, 0.5
_LEAST_SPREAD = 0.1  # Of a scaled feature, whose usual range is 4.


def _surprise(fitted: Fitted, scores: np.ndarray) -> np.ndarray:
  return -np.log(calibration.p_values(fitted.calibration.overall, scores))


def _running_mean(surprise: np.ndarray, span: int) -> np.ndarray:
  totals = np.cumsum(np.r_[np.ones(span), surprise])
  return (totals[span:] - totals[:-span]) / span


def stretches(flags: np.ndarray) -> np.ndarray:
  """Returns `[k, 2]`: where each run of true flags starts, and the place after it."""
  return np.flatnonzero(np.diff(np.r_[False, flags, False])).reshape(-1, 2)


def by_recording(groups: Any, rows: int) -> list[np.ndarray]:
  """Returns the positions of each group's rows."""
  numbers = windows.recordings(groups, rows)
  return np.split(
    np.argsort(numbers, kind="stable"), np.cumsum(np.bincount(numbers))[:-1]
  )


@dataclasses.dataclass(frozen=True)
class Trigger:
  """The rule for events. A row's surprise is `-log(p_value)`.

  Attributes:
    span: The rows over which the surprise is averaged.
    level: An event is raised when that mean exceeds it, and lasts until it is quiet.
    flag: The surprise of a row at the promised rate. Events start and end at such rows.
    rows_per_false_event: Among rows like those that calibrated the model.
  """

  span: int
  level: float
  flag: float
  rows_per_false_event: float

  @classmethod
  def of(cls, fitted: Fitted) -> Self:
    """Sets the level at one of the highest peaks among the calibration rows."""
    held, rate = fitted.calibration, fitted.rule.rate or _USUAL_RATE
    if not len(scores := held.overall):
      raise messages.InputError("Events need a model that has calibration rows.")
    if (order := held.time_order) is None:  # An older file's count as independent.
      order = np.random.default_rng(0).permutation(len(scores))
    steps = np.arange(0, len(scores) - 0.5, 1 / held.spacing).astype(int)
    span, flag = max(_LEAST_SPAN, fitted.kind.window), -np.log(rate)
    means = _running_mean(_surprise(fitted, scores[order[steps]]), span)
    peaks = np.sort([means[a:b].max() for a, b in stretches(means > _QUIET)])[::-1]
    allowed = max(1, int(len(steps) * rate / _FLAGS_PER_EVENT))
    level = max(_QUIET, _LEAST_LEVEL * flag, *peaks[allowed - 1 : allowed])
    # As with a p-value, a new log may well exceed the peak that sets the level.
    return cls(span, level, flag, len(steps) / (np.sum(peaks > level) + 1))

  def __call__(self, surprise: np.ndarray) -> list[tuple[int, int, int]]:
    """Returns where each of a recording's events starts, is raised, and ends."""
    means, found, free = _running_mean(surprise, self.span), [], 0
    for begin, stop in stretches(means > _QUIET):
      if (is_high := means[begin:stop] > self.level).any():
        raised = begin + is_high.argmax()
        first = max(free, begin + 1 - self.span)
        own = surprise[first:stop]
        odd = first + np.flatnonzero(own >= min(self.flag, own.max()))
        found.append((min(odd[0], raised), raised, max(odd[-1], raised)))
        free = stop
    return found


def _blamed(fitted: Fitted, rows: Any, usual: np.ndarray) -> list[Any]:
  """Names the columns in which rows are farthest from their nearest `usual` one."""
  scaling, spread = fitted.model.scaling, usual.std(axis=0) + _LEAST_SPREAD
  own = scaling.columns(fitted.kind.encode(rows, True).features)[:, : scaling.width]
  nearest = averaging.squared_distances(own / spread, usual / spread).argmin(axis=1)
  squares = np.mean(((own - usual[nearest]) / spread) ** 2, axis=0)
  columns = fitted.kind.columns
  parts = np.split(squares, np.cumsum([column.size for column in columns]))[:-1]
  gaps = np.sqrt([part.mean() for part in parts])
  worst = np.argsort(-gaps)[:_MOST_BLAMED]
  return [columns[i].name for i in worst if gaps[i] >= _LEAST_SHARE * gaps.max()]


def find(
  fitted: Fitted, x: Any, answers: pd.DataFrame, groups: Any, normal: Any
) -> pd.DataFrame:
  """Returns `Answers.events`, given `grouped` inputs and their `predict_frame`."""
  trigger, scaling = Trigger.of(fitted), fitted.model.scaling
  usual = [scaling.columns(scaling.invert(own)) for own in known.references(fitted)]
  names = list(map(str, fitted.classes))
  if normal is not None and str(normal) not in names:
    raise messages.InputError(
      f"{messages.option('normal', normal)} is none of the model's classes: "
      f"{messages.listed(fitted.classes)}."
    )
  rows, scores, lines = fitted.kind.check(x), answers["unknown_score"].to_numpy(), []
  best = pd.Index(fitted.classes).get_indexer(answers["best_known"])
  for own in by_recording(groups, len(scores)):
    for start, raised, end in trigger(_surprise(fitted, scores[own])):
      within = own[start : end + 1]
      oddest = np.sort(within[np.argsort(-scores[within])[:_BLAMED_ROWS]])
      closest, blamed = np.bincount(best[within]).argmax(), []
      if usual and fitted.kind.columns:
        references = usual[closest if normal is None else names.index(str(normal))]
        blamed = _blamed(fitted, rows[oddest], references[:, : scaling.width])
      facts = scores[within].max(), blamed, fitted.classes[closest]
      lines.append((own[start], own[end], own[raised], *facts))
  header = ["start", "end", "raised", "score", "columns", "best_known"]
  table = pd.DataFrame(lines, columns=header).astype(dict.fromkeys(header[:3], int))
  return table.sort_values("start", ignore_index=True)


def measure(
  events: pd.DataFrame, faults: Any, groups: Any, window: int
) -> dict[str, Any]:
  """Counts the faults that events found, the false events, and the median delay.

  Args:
    events: With the positions `raised` and `end`.
    faults: For each row, the number of its kind of fault, or -1 if it is known.
    groups: Each row's recording.
    window: An event belongs to a fault for as long as a window holds a row of it.
  """
  delays, count, is_true = [], 0, np.zeros(len(events), bool)
  for own in by_recording(groups, len(faults)):
    is_here = np.isin(events["end"], own)
    raised, end = (np.searchsorted(own, events[name]) for name in ("raised", "end"))
    for fault in set(faults[own]) - {-1}:
      for start, stop in stretches(faults[own] == fault):
        hits = is_here & (end >= start) & (raised < stop + window - 1)
        delays += [max(0, raised[hits].min() - start)] if hits.any() else []
        count, is_true = count + 1, is_true | hits
  return {
    "faults": count,
    "found": len(delays),
    "false_events": int(np.sum(~is_true)),
    "delay": float(np.median(delays)) if delays else None,
  }
