"""Events: stretches of a log that stay odd for longer than known rows do.

A row's *surprise* is `-log(p_value)`. Its excess adds up, as in a CUSUM chart.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from aosr import batching, messages
from aosr.detector import calibration, references
from aosr.fitted import Fitted
from aosr.inputs import windows

_SPAN, _QUIET, _ALLOWANCE = 20, 1.0, 1.2  # The mean surprise of known rows is 1.
_LEAST_LEVEL, _LEVEL_PER_ROW = 12, 2.5  # One odd row is in a whole window of answers.
_FLAGS_PER_EVENT = 15  # At least so many known rows are rejected for each false event.
_USUAL_RATE = 0.05
_BLAMED_ROWS, _MOST_BLAMED, _LEAST_SHARE = 16, 3, 0.5
_LEAST_SPREAD = 0.1  # Of a scaled feature, whose usual range is 4.


def _surprise(fitted: Fitted, scores: np.ndarray) -> np.ndarray:
  return -np.log(calibration.p_values(fitted.calibration.overall, scores))


def stretches(flags: np.ndarray) -> np.ndarray:
  """Returns `[k, 2]`: where each run of true flags starts, and the place after it."""
  return np.flatnonzero(np.diff(np.r_[False, flags, False])).reshape(-1, 2)


def by_recording(groups: Any, rows: int) -> list[np.ndarray]:
  """Returns the positions of each group's rows."""
  return batching.members(windows.recordings(groups, rows))


def _excesses(surprise: np.ndarray) -> list[tuple[int, np.ndarray]]:
  """Returns where each stretch that is not quiet starts, and its cumulative excess."""
  means = (
    np.convolve(surprise - _QUIET, np.ones(_SPAN))[: len(surprise)] / _SPAN + _QUIET
  )
  return [(a, np.cumsum(means[a:b] - _ALLOWANCE)) for a, b in stretches(means > _QUIET)]


def level_of(fitted: Fitted) -> tuple[float, float]:
  """Returns the excess that raises an event, and the known rows to a false one."""
  held, rate = fitted.calibration, fitted.rule.rate or _USUAL_RATE
  if not len(scores := held.overall):
    raise messages.InputError("Events need a model that has calibration rows.")
  if (order := held.time_order) is None:  # An older file's count as independent.
    order = np.random.default_rng(0).permutation(len(scores))
  steps = np.arange(0, len(scores) - 0.5, 1 / held.spacing).astype(int)
  found = _excesses(_surprise(fitted, scores[order[steps]]))
  peaks = np.sort([excess.max() for _, excess in found])[::-1]
  allowed = int(len(steps) * rate / _FLAGS_PER_EVENT)
  level = max(
    [_LEAST_LEVEL + _LEVEL_PER_ROW * fitted.kind.window, *peaks[allowed:][:1]]
  )
  # Having seen none is no promise of none, so half an event is added.
  return level, len(steps) / (np.sum(peaks > level) + 0.5)


def _bounds(surprise: np.ndarray, level: float, flag: float) -> Iterator[tuple]:
  """Yields where a recording's events start, are raised, and end: at flagged rows."""
  stop = 0
  for begin, excess in _excesses(surprise):
    if excess.max() > level:
      raised = begin + np.argmax(excess > level)
      first, stop = max(stop, begin + 1 - _SPAN), begin + len(excess)
      own = surprise[first:stop]
      odd = first + np.flatnonzero(own >= min(flag, own.max()))
      yield min(odd[0], raised), raised, max(odd[-1], raised)


def _blamed(fitted: Fitted, rows: Any, usual: np.ndarray) -> list[Any]:
  """Names the columns in which rows are farthest from their nearest `usual` one."""
  scaling, spread = fitted.model.scaling, usual.std(axis=0) + _LEAST_SPREAD
  own = scaling.columns(fitted.kind.encode(rows, True).features)[:, : scaling.width]
  nearest = references.squared_distances(own / spread, usual / spread).argmin(axis=1)
  squares = np.mean(((own - usual[nearest]) / spread) ** 2, axis=0)
  columns = fitted.kind.fields()
  gaps = np.array([squares[column.features].mean() for column in columns])
  worst = np.argsort(-gaps)[:_MOST_BLAMED]
  return [columns[i].name for i in worst if gaps[i] >= _LEAST_SHARE * gaps.max()]


def find(
  fitted: Fitted, x: Any, answers: pd.DataFrame, groups: Any, normal: Any
) -> pd.DataFrame:
  """Returns `Predictor.events`, given `grouped` inputs and their `predict_frame`."""
  scaling, (level, _) = fitted.model.scaling, level_of(fitted)
  flag = -np.log(fitted.rule.rate or _USUAL_RATE)
  usual = [scaling.columns(scaling.invert(own)) for own in fitted.references]
  names = list(map(str, fitted.classes))
  if normal is not None and str(normal) not in names:
    raise messages.InputError(
      f"{messages.option('normal', normal)} is none of the model's classes: "
      f"{messages.listed(fitted.classes)}."
    )
  rows, scores, lines = fitted.kind.check(x), answers["unknown_score"].to_numpy(), []
  best = pd.Index(fitted.classes).get_indexer(answers["best_known"])
  for own in by_recording(groups, len(scores)):
    for start, raised, end in _bounds(_surprise(fitted, scores[own]), level, flag):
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
