"""`aosr predict`."""

import itertools
import pathlib
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from aosr import answers, messages
from aosr.cli import opening, options, outputs
from aosr.detector import maps
from aosr.evaluation import promises
from aosr.inputs.dataset import Dataset
from aosr.insight import events, known, operating, overlays
from aosr.readers import csv_output, datasets, h5ad, logs

Results = Iterator[tuple[pd.DataFrame, pd.DataFrame]]  # Each chunk's ids and answers.


def _verdict(
  model: answers.Answers, false_discovery: float | None, rejected: int, total: int
) -> str:
  said = f"Rejected {rejected:,} of {total:,} rows ({rejected / max(total, 1):.1%})"
  if false_discovery is not None:
    return f"{said}; on average, at most {100 * false_discovery:g}% of those are known."
  if model.known_rejection is None:
    return said + "."
  said += f"; the promised rate for known classes is {100 * model.known_rejection:g}%."
  if promises.is_exceeded(model, total, rejected):
    said += (
      " That is more than chance explains: it points to new classes, or to drift. "
      "aosr monitor says which."
    )
  return said


def _decided(model: Any, found: pd.DataFrame, rejected: np.ndarray) -> pd.DataFrame:
  said = found["best_known"].astype(object).mask(rejected, model.unknown_label_)
  return found.assign(prediction=said, is_unknown=rejected)


def _explained(model: Any, x: Any) -> pd.DataFrame:
  why = model.explain(x)
  why = _decided(model, why, why["is_unknown"].to_numpy())
  position = why["nearest"].astype(str).where(why["nearest"] >= 0, "")
  if numbers := model.metadata_.get("row_numbers"):
    position = position.map(lambda place: str(numbers.get(place, "added")))
  why["nearest"] = why["example"].where(why["example"] != "", position)
  why["columns"] = ["; ".join(map(str, names)) for names in why["columns"]]
  return why[["prediction", *why.columns.drop(["prediction", "example"])]]


def _answers(model: Any, x: Any, explain: bool, sets: bool) -> pd.DataFrame:
  found = _explained(model, x) if explain else model.predict_frame(x)
  if sets:
    names = model.classes_.astype(str)
    found["candidates"] = ["; ".join(names[row]) for row in model.predict_set(x)]
  return found


def _with_maps(model: Any, chunks: Iterator[Any], folder: str) -> Iterator[Any]:
  maps.require(model._state.model.detector.terms)
  for chunk in chunks:
    overlays.write(folder, model, chunk)
    yield chunk


def _by_false_discovery(model: Any, results: Results, level: float) -> Results:
  """Decides again. The rule looks at all rows together, so the answers are held."""
  held = list(results)
  p_values = [found["p_value"].to_numpy() for _, found in held]
  flagged = operating.flag(model._state, np.concatenate(p_values), level)
  by_chunk = np.split(flagged, np.cumsum([len(p) for p in p_values])[:-1])
  for (ids, found), rejected in zip(held, by_chunk, strict=True):
    yield ids, _decided(model, found, rejected)


def _write(results: Results, output: str | None, paths: list[str]) -> np.ndarray:
  """Writes the answers, and returns the counts of accepted and rejected rows."""
  counts = np.zeros(2, int)
  if output and h5ad.is_named(output):
    ids, found = (pd.concat(parts) for parts in zip(*results, strict=True))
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
    pages.write(flags.report, pages.render("timeline.html", **values))


def predict(flags: options.Flags) -> None:
  """Writes predictions, then compares the rejected share with the promise."""
  written = list(filter(None, [flags.output, flags.events, flags.report]))
  for path in written:
    outputs.check_writable(path, flags.model, *options.inputs(flags))
  for pair in itertools.combinations(written, 2):
    outputs.check_apart(*pair)
  for_events = bool(flags.events or flags.report)
  if flags.normal and not for_events:
    raise messages.InputError("--normal would be ignored without --events or --report.")
  if pathlib.Path(flags.output or "").suffix.lower() not in ("", ".csv", ".h5ad"):
    raise messages.InputError(
      f"--output must end in .csv or .h5ad, unlike {flags.output}."
    )
  if (level := flags.false_discovery) is not None:
    operating.check_false_discovery(level)
    if flags.known_rejection is not None:
      raise messages.InputError(
        "Give --false_discovery or --known_rejection, not both."
      )
  model = opening.model(flags.model, flags, quickly=not flags.explain)
  source = opening.source(flags, model, every_row=True, for_events=for_events)
  log, kind = datasets.read(source) if for_events else None, model._state.kind
  chunks = (
    datasets.windows(source, kind) if log is None else iter([logs.cut(log, kind)])
  )
  if flags.maps:
    chunks = _with_maps(model, chunks, flags.maps)
  first = next(chunks)
  results: Results = (
    (chunk.ids, _answers(model, chunk.x, flags.explain, flags.sets))
    for chunk in itertools.chain([first], chunks)
  )
  if level is not None:
    results = _by_false_discovery(model, results, level)
  if log is not None:
    results = iter([whole := next(results)])
    _write_events(model, log, first.x, whole[1], flags)
  accepted, rejected = _write(results, flags.output, flags.data)
  total = accepted + rejected
  outputs.note(_verdict(model, level, rejected, total))
  if said := known.scale_warning(model, first.x, rejected / max(total, 1)):
    warnings.warn(said, stacklevel=1)
