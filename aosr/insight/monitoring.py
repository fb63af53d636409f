"""Whether a batch differs from what the model knows, and how."""

import dataclasses
from typing import Any

import numpy as np

from aosr import messages
from aosr.fitted import Fitted
from aosr.insight import attribution, crowds, discovering, excess, movement, scanning

SAME_FILES = "--model=... --data=..."
_MOST_LISTED = 5
_LEAST_PART = 0.1  # Of the excess, for a class or column to be listed.
_ROWS_EXPLAINED = 1000
_NEW_PART, _MOVED_PART = 1 / 3, 1 / 2  # Of the excess, for groups to settle the cause.
_MOST_LOST = 1 / 3  # With more of the known rows gone, it is other traffic altogether.


@dataclasses.dataclass(frozen=True)
class State:
  """What `monitor` found. The fields from `cause` on are empty without an alarm.

  Attributes:
    alarm: Whether `p_value <= level`.
    level: The most that the chance of an alarm is, if nothing has changed.
    p_value: The chance of so many or such close odd rows, if nothing has changed.
    rows: The number of rows.
    rejected_share: The share of them that the model rejects.
    expected_share: The promised rate, or else the baseline's rejected share.
    unknown_share: The estimated share of rows that are unknown, beyond the baseline's.
    cause: "new classes", "drift" or "unclear".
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
  """A batch's rejected rows, as shares of all its rows: by class and by column."""

  by_class: np.ndarray
  by_column: np.ndarray

  @classmethod
  def of(cls, batch: scanning.Batch, compare: attribution.Comparer) -> "_Rejections":
    closest = batch.decisions.best_known[batch.rejected]
    by_class = np.bincount(closest, minlength=len(batch.fitted.classes)) / len(batch)
    by_column = np.zeros(len(compare.fields))
    rows = scanning.some(batch.rejected, _ROWS_EXPLAINED)
    if compare.fields and len(rows):
      effects = compare(batch.inputs[rows], batch.scaled_of(rows)).effects
      first = attribution.responsible(effects)[:, 0]
      np.add.at(by_column, first[first >= 0], by_class.sum() / len(rows))
    return cls(by_class, by_column)

  @classmethod
  def promised(cls, batch: scanning.Batch, rate: float, fields: int) -> "_Rejections":
    mix = batch.by_class() / len(batch)
    return cls(rate * mix, np.full(fields, rate / max(fields, 1)))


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
  if baseline is None:
    before, change = None, movement.Movement.since_training(batch)
    crowd, expected = crowds.among_references(batch, change.ranks.worth), rule.rate or 0
  else:
    before = _scored(fitted, baseline, "baseline")
    change = movement.Movement.since(batch, before)
    crowd = crowds.among_baseline(batch, before, change.ranks.worth)
    expected = len(before.rejected) / len(before)
  chance = excess.least([*change.ranks.chances(), crowd.chance])
  state = State(
    alarm=chance <= excess.LEVEL,
    level=excess.LEVEL,
    p_value=chance,
    rows=len(batch),
    rejected_share=len(batch.rejected) / len(batch),
    expected_share=expected,
    unknown_share=change.ranks.unknown_share(sure=crowd.share),
  )
  return _diagnosed(state, change, before) if state.alarm else state


def _parts(names: list[Any], more: np.ndarray, total: float) -> dict[Any, float]:
  """Returns the largest parts of an excess, by name."""
  parts = more / max(total, more.clip(0).sum(), 1e-12)
  order = np.argsort(-parts, kind="stable")[:_MOST_LISTED]
  return {names[i]: float(parts[i]) for i in order if parts[i] >= _LEAST_PART}


def _cause(change: movement.Movement, groups: list[np.ndarray]) -> str:
  if change.is_drift or not change.lost_share:
    return {True: "drift", False: "new classes", None: "unclear"}[change.is_drift]
  # The known classes have changed too, so only the groups can tell.
  sizes = np.array([len(rows) for rows in groups])
  moved = sizes @ change.have_moved(groups)
  new, more = sizes.sum() - moved, max(change.more * len(change.batch), 0)
  is_comparable = change.is_drift is not None and change.lost_share < _MOST_LOST
  if is_comparable and new > _NEW_PART * more:
    return "new classes"
  return "drift" if moved > _MOVED_PART * more else "unclear"


def _diagnosed(
  state: State, change: movement.Movement, before: scanning.Batch | None
) -> State:
  batch, compare = change.batch, attribution.Comparer(change.batch.fitted)
  now, groups = _Rejections.of(batch, compare), discovering.members(batch)
  if before is None:
    usual = _Rejections.promised(batch, state.expected_share, len(compare.fields))
  else:
    usual = _Rejections.of(before, compare)
  classes, cause = batch.fitted.classes.tolist(), _cause(change, groups)
  columns = [field.name for field in compare.fields]
  return dataclasses.replace(
    state,
    cause=cause,
    groups=len(groups),
    classes=_parts(classes, now.by_class - usual.by_class, change.more),
    columns=_parts(columns, now.by_column - usual.by_column, change.more),
    advice=_advice(cause),
  )


def _advice(cause: str) -> str:
  def step(python: str, command: str) -> str:
    return messages.either(python=f"model.{python}", command=f"aosr {command}")

  look = step("discover(x)", f"discover {SAME_FILES} --report=groups.html")
  if cause == "new classes":
    return f"Odd rows have joined the known ones, as new classes do. See them: {look}"
  if cause == "unclear":
    return f"The rows fit new classes as well as drift. Read some of them: {look}"
  return (
    "The known classes have moved. Label a few hundred rows at random, and restore the "
    f"promise with {step('calibrate(x, y)', 'calibrate')}. First see why: "
    f"{step('explain(x)', f'predict {SAME_FILES} --explain')}"
  )
