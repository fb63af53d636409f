"""Whether a batch differs from what the model knows, and how."""

import dataclasses
from typing import Any

import numpy as np

from aosr import messages
from aosr.fitted import Fitted
from aosr.insight import (
  alarms,
  explaining,
  grouping,
  known,
  movement,
  phrasing,
  scanning,
)

SAME_FILES = "--model=... --data=..."
Changed = dict[Any, tuple[float, float]]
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
    p_value: The chance of a batch so unusual, if nothing has changed.
    rows: The number of rows.
    rejected_share: The share of them that the model rejects.
    expected_share: The promised rate, or else the baseline's rejected share.
    unknown_share: The estimated share of rows that are unknown, beyond the baseline's.
      It is None if the cause is drift, missing values or class shares.
    cause: "new classes", "drift", "unclear", "missing values" or "class shares".
    groups: How many groups `discover` finds.
    classes: The known classes that the excess is closest to, each with its part of it.
    columns: The columns most responsible for it, each with its part.
    advice: What has changed, and what to do next.
    missing: The columns whose share of missing values has changed, each with its usual
      share and its share now.
    class_shares: Likewise, the best known classes whose share of the rows has changed
      since the baseline.
  """

  alarm: bool
  level: float
  p_value: float
  rows: int
  rejected_share: float
  expected_share: float
  unknown_share: float | None
  cause: str | None = None
  groups: int | None = None
  classes: dict[Any, float] = dataclasses.field(default_factory=dict)
  columns: dict[Any, float] = dataclasses.field(default_factory=dict)
  advice: str | None = None
  missing: Changed = dataclasses.field(default_factory=dict)
  class_shares: Changed = dataclasses.field(default_factory=dict)

  def facts(self, baseline: str | None = None) -> dict[str, str]:
    """Returns it as people read it, given what the baseline is called."""
    expected = f"in {baseline}" if baseline else "promised"
    facts = {
      "Alarm": f"{'yes' if self.alarm else 'no'} (p = {self.p_value:.2g}; the level is "
      f"{self.level:g})",
      "Rejected": f"{self.rejected_share:.1%} of {self.rows:,} rows, against "
      f"{self.expected_share:.1%} {expected}",
      "Unknown share": self.unknown_share is not None
      and f"about {self.unknown_share:.0%}{' more' * bool(baseline)}",
      "Cause": f"{self.cause} ({self.groups} group(s))" if self.groups else self.cause,
      "Closest classes": ", ".join(f"{c} {p:.0%}" for c, p in self.classes.items()),
      "Columns": ", ".join(f"{c} {p:.0%}" for c, p in self.columns.items()),
      "Next": self.advice,
    }
    return {name: said for name, said in facts.items() if said}


def _scored(fitted: Fitted, x: Any, name: str) -> scanning.Batch:
  batch = scanning.Batch.of(fitted, x)
  if not len(batch):
    raise messages.InputError(f"{messages.option(name)} has no rows.")
  return batch


def monitor(fitted: Fitted, x: Any, baseline: Any = None) -> State:
  """Tests `x` against the model's promise, or against a `baseline` of earlier rows."""
  if baseline is None and fitted.rule.rate is None:
    raise messages.InputError(
      f"This model promises no rate, so pass {messages.option('baseline')} or set "
      f"{messages.option('known_rejection')}."
    )
  batch = _scored(fitted, x, "x")
  before = None if baseline is None else _scored(fitted, baseline, "baseline")
  change = movement.Movement.of(batch, before)
  ranks = change.ranks
  of_cluster, clustered = alarms.densest_cluster(batch, before, ranks.effective_share)
  of_odd_rows = [*ranks.chances(), of_cluster]
  # Training sets are often balanced on purpose, so class shares need a baseline.
  tests = len(of_odd_rows) + (1 if before is None else 2)
  level = alarms.LEVEL / tests
  of_missing, missing = _missing_values(batch, before, ranks, level)
  of_classes, class_shares = _class_shares(batch, before, level)
  chance = min(*of_odd_rows, of_missing, of_classes)
  state = State(
    alarm=bool(chance <= level),
    level=alarms.LEVEL,
    p_value=float(min(1.0, tests * chance)),
    rows=len(batch),
    rejected_share=len(batch.rejected) / len(batch),
    expected_share=change.expected,
    unknown_share=ranks.unknown_share(sure=clustered),
    missing=missing,
    class_shares=class_shares,
  )
  if not state.alarm:
    return state
  if min(of_odd_rows) <= level:
    state = _diagnosed(state, change, before)
  else:
    cause = "missing values" if missing else "class shares"
    state = dataclasses.replace(state, cause=cause)
  share = state.unknown_share if state.cause in ("new classes", "unclear") else None
  return dataclasses.replace(state, unknown_share=share, advice=_advice(state))


def _changed(
  names: list[Any], usual: np.ndarray, now: np.ndarray, flags: np.ndarray
) -> Changed:
  """Returns the flagged shares by name, with the greatest rise first."""
  order = np.argsort(usual - now, kind="stable")
  return {names[i]: (float(usual[i]), float(now[i])) for i in order if flags[i]}


def _gaps(batch: scanning.Batch) -> tuple[list[Any], list[int], np.ndarray]:
  """Returns a table's columns, each one's first feature, and where they are missing."""
  fields = phrasing.fields(batch.fitted)
  fields = [field for field in fields if field.features.start < batch.table.shape[1]]
  starts = [field.features.start for field in fields]
  return [field.name for field in fields], starts, np.isnan(batch.table)[:, starts]


def _missing_values(
  batch: scanning.Batch,
  before: scanning.Batch | None,
  ranks: alarms.Ranks,
  level: float,
) -> tuple[float, Changed]:
  """Tests each column's share of missing values, and returns the least chance."""
  names, starts, gaps = _gaps(batch)
  if before is None:
    usual = known.missing_shares(batch.fitted)[starts]
    rows = batch.fitted.reports["class_counts"].sum()
  else:
    usual, rows = _gaps(before)[2].mean(axis=0), len(before)
  now, earlier_rows = gaps.mean(axis=0), ranks.earlier_effective_share * rows
  chances = alarms.share_chances(
    usual, earlier_rows, now, ranks.effective_share * len(batch)
  )
  return chances.min(initial=1.0), _changed(names, usual, now, chances <= level)


def _class_shares(
  batch: scanning.Batch, before: scanning.Batch | None, level: float
) -> tuple[float, Changed]:
  """Tests each best known class's share of the rows, and returns the least chance."""
  if before is None:
    return 1.0, {}
  # Runs in the training file say nothing of these rows, but the user's groups do.
  held = batch.fitted.calibration
  effective_share = min(
    batch.effective_share,
    before.effective_share,
    held.effective_share if held.groups else 1.0,
  )
  usual, now = before.by_class() / len(before), batch.by_class() / len(batch)
  chances = alarms.share_chances(
    usual, effective_share * len(before), now, effective_share * len(batch)
  )
  classes = batch.fitted.classes.tolist()
  return chances.min(), _changed(classes, usual, now, chances <= level)


def _rejections(
  batch: scanning.Batch, compare: explaining.Comparer
) -> tuple[np.ndarray, np.ndarray]:
  """Returns the rejected rows as shares of all: by closest class, and by column."""
  by_class = (batch.by_class() - batch.by_class(accepted=True)) / len(batch)
  by_column = np.zeros(len(compare.fields))
  rows = scanning.some(batch.rejected, _ROWS_EXPLAINED)
  if compare.fields and len(rows):
    effects = compare(batch.inputs[rows], batch.scaled_of(rows)).effects
    first = explaining.responsible(effects)[:, 0]
    np.add.at(by_column, first[first >= 0], by_class.sum() / len(rows))
  return by_class, by_column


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
  """Adds the cause of an excess of odd rows, and its classes and columns."""
  batch, compare = change.batch, explaining.Comparer(change.batch.fitted)
  columns = [field.name for field in compare.fields]
  by_class, by_column = _rejections(batch, compare)
  if before is None:
    usual_by_class = change.expected * batch.by_class() / len(batch)
    usual_by_column = np.full(len(columns), change.expected / max(len(columns), 1))
  else:
    usual_by_class, usual_by_column = _rejections(before, compare)
  groups, (names, _, gaps) = grouping.members(batch), _gaps(batch)
  changed = [name in state.missing for name in names]
  with_gaps = gaps[batch.rejected][:, changed].any(axis=1).sum()
  gaps_explain = with_gaps > len(batch.rejected) / 2
  classes = batch.fitted.classes.tolist()
  return dataclasses.replace(
    state,
    cause="missing values" if gaps_explain else _cause(change, groups),
    groups=len(groups),
    classes=_parts(classes, by_class - usual_by_class, change.more),
    columns=_parts(columns, by_column - usual_by_column, change.more),
  )


def _advice(state: State) -> str:
  def step(python: str, command: str) -> str:
    return messages.either(python=f"model.{python}", command=f"aosr {command}")

  def listed(what: str, changed: Changed) -> str:
    each = [f"{name} from {a:.1%} to {b:.1%}" for name, (a, b) in changed.items()]
    more = f", and {len(each) - _MOST_LISTED:,} more" * (len(each) > _MOST_LISTED)
    return f"{what} changed: {', '.join(each[:_MOST_LISTED])}{more}. " * bool(each)

  look = step("discover(x)", f"discover {SAME_FILES} --report=groups.html")
  by_cause = {
    "new classes": "Odd rows have joined the known ones, as new classes do. "
    f"See them: {look}",
    "unclear": f"The rows fit new classes as well as drift. Read some of them: {look}",
    "drift": "The known classes have moved. Label a few hundred rows at random, and "
    f"restore the promise with {step('calibrate(x, y)', 'calibrate')}. First see why: "
    f"{step('explain(x)', f'predict {SAME_FILES} --explain')}",
    "missing values": "Check where those columns come from.",
    "class shares": "A new class may pass as a known one, so read some rows of the "
    f"class that has grown: {step('predict(x)', f'predict {SAME_FILES}')}",
  }
  return (
    listed("The share of missing values", state.missing)
    + listed("The classes' shares", state.class_shares)
    + by_cause[str(state.cause)]
  )
