"""`aosr predict`."""

import itertools
import pathlib
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from aosr import atomic, messages
from aosr.cli import opening, options, outputs
from aosr.detector import promise
from aosr.fitted import Fitted
from aosr.inputs.dataset import Dataset
from aosr.insight import events, operating, overlays, scanning
from aosr.readers import csv_output, datasets, h5ad, logs

Results = Iterable[tuple[pd.DataFrame, pd.DataFrame]]  # Each chunk's ids and answers.


def _verdict(fitted: Fitted, level: float | None, rejected: int, total: int) -> str:
  said = f"Rejected {rejected:,} of {total:,} rows ({rejected / max(total, 1):.1%})"
  if level is not None:
    return f"{said}; on average, at most {100 * level:g}% of those are known."
  if fitted.rule.rate is None:
    return said + "."
  said += f"; the promised rate for known classes is {100 * fitted.rule.rate:g}%."
  if promise.is_exceeded(fitted.rule, fitted.calibration, total, rejected):
    said += (
      " That is more than chance explains: it points to new classes, or to drift. "
      "aosr monitor says which."
    )
  return said


def _decided(model: Any, found: pd.DataFrame, rejected: np.ndarray) -> pd.DataFrame:
  said = found["best_known"].astype(object).mask(rejected, model.unknown_label_)
  return found.assign(prediction=said, is_unknown=rejected)


def _explained(model: Any, batch: scanning.Batch) -> pd.DataFrame:
  from aosr.insight import explaining  # Slow to import.

  why = explaining.explain(batch)
  position = why["nearest"].astype(str).where(why["nearest"] >= 0, "")
  if numbers := model.metadata_.get("row_numbers"):
    position = position.map(lambda place: str(numbers.get(place, "added")))
  why["nearest"] = why["example"].where(why["example"] != "", position)
  why["columns"] = ["; ".join(map(str, names)) for names in why["columns"]]
  return why[["nearest", "columns", "reason"]]


def _answered(model: Any, chunk: Dataset, flags: options.Flags) -> pd.DataFrame:
  """Returns a chunk's answers, and writes its maps."""
  if flags.maps or flags.explain:
    batch = scanning.Batch.of(model._fitted(), chunk.x, model._in_numpy)
    found = pd.DataFrame(model._named(batch.decisions))
    found = found.join(_explained(model, batch)) if flags.explain else found
  else:
    found = model.predict_frame(chunk.x)
  if flags.maps:
    overlays.write(flags.maps, batch, chunk)
  if flags.sets:
    names = model.classes_.astype(str)
    found["candidates"] = ["; ".join(names[row]) for row in model.predict_set(chunk.x)]
  return found


def _held(results: Results) -> list[pd.DataFrame]:
  """Returns all chunks' ids and answers, for a step that needs them at once."""
  return [pd.concat(parts) for parts in zip(*results, strict=True)]


def _write(results: Results, output: str | None, paths: list[str]) -> np.ndarray:
  """Writes the answers, and returns the counts of accepted and rejected rows."""
  counts = np.zeros(2, int)
  if output and h5ad.is_named(output):
    ids, found = _held(results)
    if len(paths) == 1 and h5ad.is_named(paths[0]):
      h5ad.annotate(output, paths[0], found)
    else:
      h5ad.write(output, csv_output.beside(ids, found))
    return np.bincount(found["is_unknown"], minlength=2)
  with csv_output.writing(output) as writer:
    for ids, found in results:
      writer.write(csv_output.beside(ids, found))
      counts += np.bincount(found["is_unknown"], minlength=2)
  return counts


def _write_events(
  model: Any, log: Dataset, x: Any, answered: pd.DataFrame, flags: options.Flags
) -> None:
  fitted = model._fitted()
  found = events.find(fitted, x, answered, log.recordings, flags.normal)
  table = logs.described(found, log)
  expected = len(log) / model.rows_per_false_event_
  said = f"Found {len(found):,} event(s); known rows would give about {expected:.1f}."
  outputs.note(said)
  if flags.events:
    with csv_output.writing(flags.events) as writer:
      writer.write(table)
  if flags.report:
    from aosr.evaluation import pages, timeline  # Matplotlib is slow to import.

    drawn = timeline.draw(fitted, log, answered["unknown_score"], found)
    title = f"Events in {pathlib.Path(flags.data[0]).name}"
    values = {"title": title, "summary": said, "timeline": drawn, "events": table}
    atomic.write_text(flags.report, pages.render("timeline.html", **values))


def predict(flags: options.Flags) -> None:
  """Writes predictions, then compares the rejected share with the promise."""
  outputs.check_suffix(flags.output, "", ".csv", ".h5ad")
  if (level := flags.false_discovery) is not None:
    operating.check_false_discovery(level)
    if flags.known_rejection is not None:
      raise messages.InputError(
        "Give --false_discovery or --known_rejection, not both."
      )
  model = opening.model(flags.model, flags, quickly=not flags.explain)
  kind, for_events = model._state.kind, bool(flags.events or flags.report)
  source = opening.source(flags, model, every_row=True, for_events=for_events)
  # Windows take less memory than the cells as written, which only the picture needs.
  log = datasets.read(source, None if flags.report else kind) if for_events else None
  chunks = iter([logs.cut(log, kind)]) if log else datasets.windows(source, kind)
  first = next(chunks)
  each = itertools.chain([first], chunks)
  results: Results = ((chunk.ids, _answered(model, chunk, flags)) for chunk in each)
  if log or level is not None:
    ids, found = _held(results)
    if level is not None:
      flagged = operating.flag(model._state, found["p_value"].to_numpy(), level)
      found = _decided(model, found, flagged)
    if log:
      _write_events(model, log, first.x, found, flags)
    results = [(ids, found)]
  accepted, rejected = _write(results, flags.output, flags.data)
  outputs.note(_verdict(model._fitted(), level, rejected, accepted + rejected))
  if rejected > accepted and len(first):
    scanning.check_scale(model._fitted(), first.x)
