"""Whether a batch differs from what the model knows, and how."""

import dataclasses
from typing import Any

import numpy as np

from aosr import batching, messages
from aosr.frozen import Frozen
from aosr.insight import alarms, explaining, grouping, scanning

SAME_FILES = "--model=... --data=..."
_MOST_LISTED = 5
_LEAST_PART = 0.1  # Of the excess, for a class or column to be listed.
_ROWS_EXPLAINED = 1000


class State(Frozen, eq=True):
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
  missing: alarms.Changed = dataclasses.field(default_factory=dict)
  class_shares: alarms.Changed = dataclasses.field(default_factory=dict)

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


def monitor(batch: scanning.Batch, baseline: Any = None) -> State:
  """Tests a batch against the promise, or against a `baseline` of earlier rows."""
  fitted = batch.fitted
  if baseline is None and fitted.rule.rate is None:
    raise messages.InputError(
      f"This model promises no rate, so pass {messages.option('baseline')} or set "
      f"{messages.option('known_rejection')}."
    )
  before = None if baseline is None else scanning.Batch.of(fitted, baseline)
  for name, rows in {"x": batch, "baseline": before}.items():
    if rows is not None and not len(rows):
      raise messages.InputError(f"{messages.option(name)} has no rows.")
  change = alarms.Change(batch, before)
  ranks = change.ranks
  of_cluster, clustered = alarms.densest_cluster(batch, before, ranks.effective_share)
  of_odd_rows = [*ranks.chances(), of_cluster]
  shares = [_missing_values(batch, before, ranks)]
  # Training sets are often balanced on purpose, so class shares need a baseline.
  shares += [_class_shares(batch, before)] if before else []
  chances = [*of_odd_rows, *(each.chances.min(initial=1.0) for each in shares)]
  level, p_value = alarms.LEVEL / len(chances), alarms.least(chances)
  state = State(
    alarm=p_value <= alarms.LEVEL,
    level=alarms.LEVEL,
    p_value=p_value,
    rows=len(batch),
    rejected_share=batch.rejected_share,
    expected_share=change.expected,
    unknown_share=ranks.unknown_share(sure=clustered),
    missing=shares[0].changed(level),
    class_shares=shares[1].changed(level) if before else {},
  )
  if not state.alarm:
    return state
  if min(of_odd_rows) <= level:
    state = _diagnosed(state, change, batch, before)
  else:
    cause = "missing values" if state.missing else "class shares"
    state = state.replace(cause=cause)
  has_share = state.cause in (alarms.NEW_CLASSES, alarms.UNCLEAR)
  share = state.unknown_share if has_share else None
  return state.replace(unknown_share=share, advice=_advice(state))


def _gaps(batch: scanning.Batch) -> tuple[list[Any], list[int], np.ndarray]:
  """Returns a table's columns, each one's first feature, and where they are missing."""
  fields = batch.fitted.kind.fields()
  starts = [field.features.start for field in fields]
  return [field.name for field in fields], starts, np.isnan(batch.table)[:, starts]


def _missing_values(
  batch: scanning.Batch, before: scanning.Batch | None, ranks: alarms.Ranks
) -> alarms.Shares:
  """Compares each column's share of missing values."""
  names, starts, gaps = _gaps(batch)
  if before is None:
    stored = batch.fitted.reports["missing_shares"]
    usual = np.full(len(names), np.nan) if stored is None else stored[starts]
    rows = batch.fitted.reports["class_counts"].sum()
  else:
    usual, rows = _gaps(before)[2].mean(axis=0), len(before)
  sizes = ranks.earlier_effective_share * rows, ranks.effective_share * len(batch)
  return alarms.Shares(names, usual, gaps.mean(axis=0), *sizes)


def _class_shares(batch: scanning.Batch, before: scanning.Batch) -> alarms.Shares:
  """Compares each best known class's share of the rows."""
  # Runs in the training file say nothing of these rows, but the user's groups do.
  held = batch.fitted.calibration
  weight = min(batch.effective_share, before.effective_share)
  weight = min(weight, held.effective_share) if held.groups else weight
  usual, now = before.by_class() / len(before), batch.by_class() / len(batch)
  sizes = weight * len(before), weight * len(batch)
  return alarms.Shares(batch.fitted.classes.tolist(), usual, now, *sizes)


def _rejections(
  batch: scanning.Batch, compare: explaining.Comparer
) -> tuple[np.ndarray, np.ndarray]:
  """Returns the rejected rows as shares of all: by closest class, and by column."""
  rows = batching.sample(batch.rejected, _ROWS_EXPLAINED)
  first = explaining.responsible(compare(batch, rows).effects)[:, :1]
  blamed = np.bincount(first[first >= 0], minlength=len(compare.fields))
  by_column = batch.rejected_share * blamed / max(len(rows), 1)
  return batch.by_class(batch.rejected) / len(batch), by_column


def _parts(names: list[Any], more: np.ndarray, total: float) -> dict[Any, float]:
  """Returns the largest parts of an excess, by name."""
  parts = more / max(total, more.clip(0).sum(), 1e-12)
  order = np.argsort(-parts, kind="stable")[:_MOST_LISTED]
  return {names[i]: float(parts[i]) for i in order if parts[i] >= _LEAST_PART}


def _diagnosed(
  state: State,
  change: alarms.Change,
  batch: scanning.Batch,
  before: scanning.Batch | None,
) -> State:
  """Adds the cause of an excess of odd rows, and its classes and columns."""
  compare = explaining.Comparer(batch.fitted)
  classes, columns = batch.fitted.classes.tolist(), [f.name for f in compare.fields]
  by_class, by_column = _rejections(batch, compare)
  if before is None:
    usual_by_class = change.expected * batch.by_class() / len(batch)
    usual_by_column = np.full(len(columns), change.expected / max(len(columns), 1))
  else:
    usual_by_class, usual_by_column = _rejections(before, compare)
  names, _, gaps = _gaps(batch)
  changed = [name in state.missing for name in names]
  with_gaps = gaps[batch.rejected][:, changed].any(axis=1).sum()
  return state.replace(
    cause="missing values" if with_gaps > len(batch.rejected) / 2 else change.cause(),
    groups=len(grouping.members(batch)),
    classes=_parts(classes, by_class - usual_by_class, change.excess),
    columns=_parts(columns, by_column - usual_by_column, change.excess),
  )


def _advice(state: State) -> str:
  def step(python: str, command: str) -> str:
    return messages.either(python=f"model.{python}", command=f"aosr {command}")

  def listed(what: str, changed: alarms.Changed) -> str:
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
