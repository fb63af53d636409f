"""`aosr evaluate`."""

import json
import math
import pathlib
import warnings

from absl import flags

from aosr.cli import labelled, opening, options, outputs
from aosr.evaluation import promises, report


def run(values: flags.FlagValues) -> None:
  """Prints the metrics, and writes the report if it is asked for."""
  if values.report:
    outputs.check_writable(values.report, values.model, *options.inputs(values))
  model = opening.open_model(values)
  rows, y = labelled.read_for(model, values)
  found = report.Evaluation(model, rows.x, y)
  if found.broken:
    warnings.warn(found.broken, stacklevel=1)
  if values.report:
    title = f"{pathlib.Path(values.model).name} on {pathlib.Path(values.data).name}"
    found.write(values.report, title, rows.names())
    outputs.note(f"Wrote {values.report}.")
  unknown_rows = int(found.unknown.sum())
  if values.json:
    defined = {k: None if math.isnan(v) else v for k, v in found.measured.items()}
    promise = {"known_rejection": model.known_rejection, "warning": found.broken}
    counts = {"rows": len(y), "unknown_rows": unknown_rows}
    print(json.dumps(defined | promise | counts))
    return
  facts = {"Rows": f"{len(y):,}, of which {unknown_rows:,} unknown"}
  facts |= report.shown(found.measured)
  outputs.show(facts | {"Promise": promises.described(model)})
