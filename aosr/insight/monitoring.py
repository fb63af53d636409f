"""Whether a batch differs from what the model knows, and how."""

import dataclasses
from typing import Any

import numpy as np

from aosr.insight import attribution, excess, grouping, scanning
from aosr.model.fitted import Fitted
from aosr.notices import messages

SAME_FILES = "--model=... --data=..."
_MOST_LISTED = 5
_LEAST_PART = 0.1  # Of the excess, for a class or column to be listed.
_ROWS_EXPLAINED = 1000
_GROUPED_PART = 1 / 3  # Of the excess, for it to count as being in groups.


@dataclasses.dataclass(frozen=True)
class State:
  """What `monitor` found. The fields from `cause` on are empty without an alarm.

  Attributes:
    alarm: Whether `p_value <= level`.
    level: The most that the chance of an alarm is, if nothing has changed.
    p_value: The chance of so many rejections, if nothing has changed.
    rows: The number of rows.
    rejected_share: The share of them that the model rejects.
    expected_share: The promised rate, or else the baseline's rejected share.
    unknown_share: The estimated share of rows that are unknown, beyond the baseline's.
    cause: "new classes" if the excess is in groups, and otherwise "drift".
    groups: How many groups `discover` finds.
    classes: The known classes that the excess is closest to, each with its part of it.
    columns: The columns most responsible for it, each with its part.
    advice: What to do next.
  """

  alarm: bool
  level: float
  p_value: float
  rows: int
  rejected_share: float
  expected_share: float
  unknown_share: float
  cause: str | None = None
  groups: int | None = None
  classes: dict[Any, float] = dataclasses.field(default_factory=dict)
  columns: dict[Any, float] = dataclasses.field(default_factory=dict)
  advice: str | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class _Rejections:
  """A batch's rejected rows, as shares of all its rows: by class, column and group."""

  by_class: np.ndarray
  by_column: np.ndarray
  grouped: float

  @classmethod
  def of(
    cls, batch: scanning.Batch, compare: attribution.Comparer, groups: np.ndarray
  ) -> "_Rejections":
    closest = batch.decisions.best_known[batch.rejected]
    by_class = np.bincount(closest, minlength=len(batch.fitted.classes)) / len(batch)
    by_column = np.zeros(len(compare.fields))
    rows = scanning.some(batch.rejected, _ROWS_EXPLAINED)
    if compare.fields and len(rows):
      effects = compare(batch.inputs[rows], batch.scaled_of(rows)).effects
      first = attribution.responsible(effects)[:, 0]
      np.add.at(by_column, first[first >= 0], by_class.sum() / len(rows))
    return cls(by_class, by_column, np.sum(groups >= 0) / len(batch))

  @classmethod
  def promised(cls, batch: scanning.Batch, rate: float, fields: int) -> "_Rejections":
    classes = len(batch.fitted.classes)
    mix = np.bincount(batch.decisions.best_known, minlength=classes) / len(batch)
    return cls(rate * mix, np.full(fields, rate / max(fields, 1)), 0.0)


def _scored(fitted: Fitted, x: Any, name: str) -> scanning.Batch:
  batch = scanning.Batch.of(fitted, x)
  if not len(batch):
    raise messages.InputError(f"{messages.option(name)} has no rows.")
  return batch


def monitor(fitted: Fitted, x: Any, baseline: Any = None) -> State:
  """Tests `x` against the model's promise, or against a `baseline` of earlier rows."""
  rule = fitted.rule
  if baseline is None and rule.rate is None:
    raise messages.InputError(
      f"This model promises no rate, so pass {messages.option('baseline')} or set "
      f"{messages.option('known_rejection')}."
    )
  batch = _scored(fitted, x, "x")
  before = None if baseline is None else _scored(fitted, baseline, "baseline")
  earlier = None if before is None else before.decisions
  if earlier is None:
    chance = excess.against_promise(batch.decisions, fitted.calibration, rule)
    expected = rule.rate or 0.0
  else:
    chance = excess.against_baseline(batch.decisions, earlier, rule)
    expected = float(earlier.is_unknown.mean())
  state = State(
    alarm=chance <= excess.LEVEL,
    level=excess.LEVEL,
    p_value=chance,
    rows=len(batch),
    rejected_share=len(batch.rejected) / len(batch),
    expected_share=expected,
    unknown_share=excess.unknown_share(batch.decisions, earlier),
  )
  return _diagnosed(state, batch, before) if state.alarm else state


def _parts(names: list[Any], more: np.ndarray, total: float) -> dict[Any, float]:
  """Returns the largest parts of an excess, by name."""
  parts = more / max(total, more.clip(0).sum(), 1e-12)
  order = np.argsort(-parts, kind="stable")[:_MOST_LISTED]
  return {names[i]: float(parts[i]) for i in order if parts[i] >= _LEAST_PART}


def _diagnosed(
  state: State, batch: scanning.Batch, before: scanning.Batch | None
) -> State:
  compare, groups = attribution.Comparer(batch.fitted), grouping.group(batch)
  now = _Rejections.of(batch, compare, groups)
  if before is None:
    usual = _Rejections.promised(batch, state.expected_share, len(compare.fields))
  else:
    usual = _Rejections.of(before, compare, grouping.group(before))
  more = state.rejected_share - state.expected_share
  by_class = now.by_class - usual.by_class
  names = [field.name for field in compare.fields]
  moved = _parts(names, now.by_column - usual.by_column, more)
  in_groups = now.grouped - usual.grouped > max(0.0, _GROUPED_PART * more)
  # Known classes that have all moved form groups too, one beside each.
  one_cause = max(moved.values(), default=0) > 0.75 or state.unknown_share > 0.9
  is_new = in_groups and not (
    one_cause and _follow_the_classes(batch, groups, by_class)
  )
  return dataclasses.replace(
    state,
    cause="new classes" if is_new else "drift",
    groups=int(groups.max(initial=-1)) + 1,
    classes=_parts(batch.fitted.classes.tolist(), by_class, more),
    columns=moved,
    advice=_advice(is_new),
  )


def _follow_the_classes(
  batch: scanning.Batch, groups: np.ndarray, more: np.ndarray
) -> bool:
  """Says whether a good part of the known classes each have a group, and an excess."""
  best = batch.decisions.best_known[batch.rejected]
  closest = [np.bincount(best[groups == g]).argmax() for g in range(groups.max() + 1)]
  counts = batch.fitted.reports["class_counts"]
  shares = counts / counts.sum()
  follows = np.isin(range(len(counts)), closest) & (more > more.sum() * shares / 2)
  return follows.sum() > 1 and shares[follows].sum() > 1 / 3


def _advice(is_new: bool) -> str:
  def step(python: str, command: str) -> str:
    return messages.either(python=f"model.{python}", command=f"aosr {command}")

  if is_new:
    look = step("discover(x)", f"discover {SAME_FILES} --report=groups.html")
    return f"The excess is in groups, which points to new classes. See them: {look}"
  return (
    "The excess is spread out, which points to drift, or to new classes too small to "
    "group. If the rows are of known classes, label a few hundred at random, and "
    f"restore the promise with {step('calibrate(x, y)', 'calibrate')}. First see why: "
    f"{step('explain(x)', f'predict {SAME_FILES} --explain')}"
  )
