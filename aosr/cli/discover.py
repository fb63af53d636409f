"""`aosr discover`."""

import dataclasses
import pathlib
from collections.abc import Iterator

import numpy as np
from absl import flags

from aosr.cli import group_files, image_rows, opening, options, outputs, sources
from aosr.cli import rows as rows_lib
from aosr.insight import discovering, scanning

_MOST_LISTED = 30


def _labels(count: int, classes: np.ndarray) -> np.ndarray:
  """Names the groups, unlike any that an earlier round left as a class."""
  prefix = "group_"
  while any(str(name).startswith(prefix) for name in classes):
    prefix = f"new_{prefix}"
  return np.array([f"{prefix}{i}" for i in range(count)], object)


def _listing(found: discovering.Discovery, labels: np.ndarray) -> Iterator[str]:
  for i, group in found.summary.head(_MOST_LISTED).iterrows():
    mark = f" (probably {discovering.MOVED})" if group["moved"] else ""
    yield f"{labels[i]}: {group['size']:,} rows, closest to {group['best_known']}{mark}"
    if group["reason"]:
      yield f"  {group['reason']}"
  if len(labels) > _MOST_LISTED:
    yield f"and {len(labels) - _MOST_LISTED:,} more groups"


def run(values: flags.FlagValues) -> None:
  """Lists the groups among the rejected rows, and writes them out if asked."""
  if values.report:
    outputs.check_writable(values.report, values.model, *options.inputs(values))
    if values.output:
      outputs.check_apart(values.output, values.report)
  model = opening.open_model(values)
  like = rows_lib.Layout.of(model)
  # The output has all of the training file's columns, so those that are no features
  # are carried along as ids.
  carried = [n for n in like.names if n != like.label and n not in like.features]
  carried = [] if like.images else carried
  layout = dataclasses.replace(like, ids=[*like.ids, *carried])
  rows = sources.read(values.data, values, layout, split="test", labelled=False)
  written = rows
  if rows.layout.images and (values.output or "").lower().endswith(".csv"):
    written = image_rows.as_list(rows, values)
    like = written.layout
  if values.output:
    group_files.check(values.output, written, values.model, *options.inputs(values))

  batch = scanning.Batch.of(model._fitted(), rows.x)
  found = discovering.among(batch)
  labels = _labels(len(found.summary), model.classes_)
  say = outputs.note if values.output == "-" else print
  say("\n".join([discovering.outcome(batch, found), *_listing(found, labels)]))

  if values.output:
    order = np.argsort(found.groups, kind="stable")[np.sum(found.groups < 0) :]
    groups = labels[found.groups[order]]
    grouped = dataclasses.replace(written.take(order), labels=groups)
    group_files.write(values.output, grouped, like)
    advice = f" Rename or delete its groups, then: aosr fit --add={values.output} ..."
    outputs.note(f"Wrote {values.output}.{advice if len(order) else ''}")
  if values.report:
    from aosr.evaluation import group_report  # Matplotlib is slow to import.

    ids = [name for name in rows.ids if name in like.ids or name not in carried]
    names = dataclasses.replace(rows, ids=rows.ids[ids]).names()
    title = f"New groups in {pathlib.Path(values.data).name}"
    group_report.write(values.report, batch, found, list(labels), names, title)
    outputs.note(f"Wrote {values.report}.")
