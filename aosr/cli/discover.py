"""`aosr discover` and `aosr monitor`, which look into rows that have no labels."""

import dataclasses
import json
import pathlib
import shlex
from collections.abc import Iterator

import numpy as np

from aosr.cli import opening, options, outputs
from aosr.insight import discovering, monitoring, scanning
from aosr.readers import datasets, group_files, logs

ALARM = 3
_MOST_LISTED = 30


def _listing(found: discovering.Discovery, labels: np.ndarray) -> Iterator[str]:
  for i, group in found.summary.head(_MOST_LISTED).iterrows():
    mark = f" (probably {discovering.MOVED})" if group["moved"] else ""
    yield f"{labels[i]}: {group['size']:,} rows, closest to {group['best_known']}{mark}"
    if group["reason"]:
      yield f"  {group['reason']}"
  if len(labels) > _MOST_LISTED:
    yield f"and {len(labels) - _MOST_LISTED:,} more groups"


def discover(flags: options.Flags) -> None:
  """Lists the groups among the rejected rows, and writes them out if asked."""
  output = flags.output
  model = opening.model(flags.model, flags)
  source = opening.source(flags, model)
  data = datasets.read(source)
  if output:
    written = group_files.as_written(data, source, output)
    group_files.check(output, written)

  batch = scanning.Batch.of(model._fitted(), logs.cut(data, model._state.kind).x)
  found = discovering.discover(batch)
  labels = group_files.unused_labels(len(found.summary), model.classes_)
  say = outputs.note if output == "-" else print
  say("\n".join([discovering.outcome(batch, found), *_listing(found, labels)]))

  if not len(labels):
    if output or flags.report:
      outputs.note("There is nothing to group, so no file was written.")
    return
  if output:
    order = np.argsort(found.groups, kind="stable")[np.sum(found.groups < 0) :]
    grouped = written.take(order).replace(y=labels[found.groups[order]])
    group_files.write(output, grouped)
    outputs.note(
      f"Wrote {output}. Rename or delete its groups, then: aosr fit --add={output} ..."
    )
  if flags.report:
    from aosr.evaluation import group_report  # Matplotlib is slow to import.

    title = f"New groups in {pathlib.Path(flags.data[0]).name}"
    group_report.write(flags.report, batch, found, list(labels), data.names, title)
    outputs.note(f"Wrote {flags.report}.")


def monitor(flags: options.Flags) -> int:
  """Prints the state of --data, and returns `ALARM` if it has changed."""
  model = opening.model(flags.model, flags)
  source = opening.source(flags, model)
  baseline = [source.further(flags.baseline, source.layout)] if flags.baseline else []
  each = (datasets.read(own) for own in (source, *baseline))
  state = model.monitor(*(logs.cut(data, model._state.kind).x for data in each))
  if state.advice:
    files = shlex.join([f"--model={flags.model}", *(f"--data={p}" for p in flags.data)])
    advice = state.advice.replace(monitoring.SAME_FILES, files)
    state = state.replace(advice=advice)
  if flags.json:
    print(json.dumps(dataclasses.asdict(state)))
  else:
    outputs.show(state.facts(" and ".join(flags.baseline) or None))
  return ALARM if state.alarm else 0
