"""`aosr monitor`."""

import dataclasses
import json
import shlex
from typing import Any

from absl import flags

from aosr.cli import opening, options, outputs, rows, sources
from aosr.insight import monitoring

ALARM = 3


def _parts(parts: dict[Any, float]) -> str:
  return ", ".join(f"{name} {part:.0%}" for name, part in parts.items())


def _facts(state: monitoring.State, baseline: str | None) -> dict[str, str]:
  expected = f"in {baseline}" if baseline else "promised"
  facts = {
    "Alarm": f"{'yes' if state.alarm else 'no'} (p = {state.p_value:.2g}; the level is "
    f"{state.level:g})",
    "Rejected": f"{state.rejected_share:.1%} of {state.rows:,} rows, against "
    f"{state.expected_share:.1%} {expected}",
    "Unknown share": f"about {state.unknown_share:.0%}{' more' * bool(baseline)}",
    "Cause": state.cause and f"{state.cause} ({state.groups} group(s))",
    "Closest classes": _parts(state.classes),
    "Columns": _parts(state.columns),
    "Next": state.advice,
  }
  return {name: said for name, said in facts.items() if said}


def run(values: flags.FlagValues) -> int:
  """Prints the state of --data, and returns `ALARM` if it has changed."""
  model = opening.open_model(values)
  layout = rows.Layout.of(model)
  x = sources.inputs_of("data", values, layout, "test")
  baseline = None
  if values.baseline:
    baseline = sources.inputs_of("baseline", values, layout, "test")
  state = model.monitor(x, baseline)
  if state.advice:
    data = [f"--data={source}" for source in options.every(values, "data")]
    files = shlex.join([f"--model={values.model}", *data])
    advice = state.advice.replace(monitoring.SAME_FILES, files)
    state = dataclasses.replace(state, advice=advice)
  if values.json:
    print(json.dumps(dataclasses.asdict(state)))
  else:
    outputs.show(_facts(state, values.baseline))
  return ALARM if state.alarm else 0
