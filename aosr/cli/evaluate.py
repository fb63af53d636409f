"""`aosr evaluate`."""

import json
import math
import pathlib
import warnings

from absl import flags

from aosr.cli import labelled, opening, outputs
from aosr.evaluation import metrics, report
from aosr.files import atomic
from aosr.inputs import labels


def run(values: flags.FlagValues) -> None:
  """Prints the metrics, and writes the report if it is asked for."""
  if values.report:
    outputs.check_writable(values.report, values.data, values.model)
  model = opening.open_model(values)
  rows, y = labelled.read_for(model, values)
  found = model.predict_frame(rows.x)
  answers = (
    found[name].to_numpy() for name in ("prediction", "best_known", "unknown_score")
  )
  measured = metrics.open_set_metrics(y, *answers, model.classes_)  # type: ignore[call-arg]
  known = labels.indices(model.classes_, y) >= 0
  unknown_rows = int((~known).sum())
  rejected = int(found["is_unknown"].to_numpy()[known].sum())
  if broken := metrics.broken_promise(model, int(known.sum()), rejected):
    warnings.warn(broken, stacklevel=1)
  if values.report:
    title = f"{pathlib.Path(values.model).name} on {pathlib.Path(values.data).name}"
    page = report.render(model, rows.x, y, found, names=rows.names(), title=title)
    atomic.write_text(values.report, page)
    outputs.note(f"Wrote {values.report}.")
  defined = {
    name: None if math.isnan(value) else value for name, value in measured.items()
  }
  if values.json:
    counts = {"rows": len(y), "unknown_rows": unknown_rows}
    promise = {"known_rejection": model.known_rejection, "warning": broken}
    print(json.dumps(defined | promise | counts))
    return
  facts = {
    report.MEANINGS[k][0]: "n/a" if v is None else f"{v:.3f}"
    for k, v in defined.items()
  }
  counted = f"{len(y):,}, of which {unknown_rows:,} unknown"
  outputs.show({"Rows": counted, **facts, "Promise": outputs.promise(model)})
