"""`aosr evaluate`."""

import json
import pathlib
import warnings
from typing import Any

import pandas as pd

from aosr import messages
from aosr.cli import opening, options, outputs
from aosr.evaluation import promises, report
from aosr.readers import datasets, labelled

_MOST_LISTED = 20


def _evaluation(path: str, flags: options.Flags, normal: Any) -> report.Evaluation:
  model = opening.model(path, flags)
  data = labelled.to_evaluate(opening.source(flags, model))
  return report.Evaluation(model, data.x, data.y, datasets.names(data), normal)


def _records(table: pd.DataFrame) -> list[dict[str, Any]]:
  """Returns a table's rows as JSON takes them, with None for what is undefined."""
  return table.astype(object).where(table.notna(), None).to_dict("records")


def _as_json(found: report.Evaluation, old: report.Evaluation | None) -> dict[str, Any]:
  said = _records(pd.DataFrame([found.measured]))[0] | {
    "known_rejection": found.model.known_rejection,
    "warning": found.broken,
    "rows": len(found.unknown),
    "unknown_rows": int(found.unknown.sum()),
    "operating_points": _records(found.points),
  }
  if old is not None:
    changed = found.changes_from(old)
    said["against"] = _records(pd.DataFrame([old.measured]))[0] | {
      "by_label": _records(changed.by_label),
      "worse": _records(changed.worse),
    }
  return said


def _list(heading: str, table: pd.DataFrame) -> None:
  if len(table):
    print(f"\n{heading}\n{table.head(_MOST_LISTED).to_string(index=False)}")
  if len(table) > _MOST_LISTED:
    print(f"and {len(table) - _MOST_LISTED:,} more")


def _show(found: report.Evaluation, old: report.Evaluation | None) -> None:
  facts = {"Rows": f"{len(found.unknown):,}, of which {found.unknown.sum():,} unknown"}
  facts |= report.shown(found.measured)
  if old is not None:
    for name, before in report.shown(old.measured).items():
      facts[name] += f" (was {before})"
  outputs.show(facts | {"Promise": promises.described(found.model)})
  _list("At each --known_rejection", found.rates())
  if old is not None:
    changed = found.changes_from(old)
    print(f"\nAgainst the old model, {changed}.")
    _list("The share that is right, by label", changed.changed())
    _list("From right to wrong", changed.worse)


def evaluate(flags: options.Flags) -> None:
  """Prints the metrics, and writes the report if it is asked for."""
  if flags.report:
    models = flags.model, flags.against
    outputs.check_writable(flags.report, *models, *options.inputs(flags))
  found, old = _evaluation(flags.model, flags, flags.normal), None
  if flags.against:
    old = _evaluation(flags.against, flags, None)
    if len(old.unknown) != len(found.unknown):
      raise messages.InputError(
        "--against: the two models read different rows from --data. Give --label."
      )
  if found.broken:
    warnings.warn(found.broken, stacklevel=1)
  if flags.report:
    title = f"{pathlib.Path(flags.model).name} on {pathlib.Path(flags.data[0]).name}"
    found.write(flags.report, title, old)
    outputs.note(f"Wrote {flags.report}.")
  if flags.json:
    print(json.dumps(_as_json(found, old), default=str))
  else:
    _show(found, old)
