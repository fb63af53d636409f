"""Checking where results will go, and telling the user what happened."""

import os
import pathlib
import sys
from collections.abc import Mapping
from typing import Any

from aosr import answers, atomic, messages
from aosr.evaluation import promises


def _same_file(one: str, other: str) -> bool:
  return os.path.exists(one) and os.path.exists(other) and os.path.samefile(one, other)


def check_writable(output: str, *inputs: str | None) -> None:
  """Refuses, before any work, an output that cannot be written or is also an input."""
  path = pathlib.Path(output)
  if path.is_dir():
    raise messages.InputError(f"Cannot write {output}: it is a folder.")
  if any(_same_file(output, source) for source in filter(None, inputs)):
    raise messages.InputError(
      f"Writing {output} would overwrite an input. Choose another name."
    )
  try:
    atomic.check(path)
  except OSError as error:
    raise messages.InputError(f"Cannot write {output}: {error.strerror}.") from error


def check_apart(output: str, report: str) -> None:
  """Refuses two outputs that are one file, however they are spelt or linked."""
  # Some file systems ignore case, and neither file need exist yet.
  same = os.path.realpath(output).casefold() == os.path.realpath(report).casefold()
  if same or _same_file(output, report):
    raise messages.InputError(f"{output} and {report} name the same file.")


def note(message: str) -> None:
  """Prints to standard error."""
  print(message, file=sys.stderr)


def show(facts: Mapping[str, Any]) -> None:
  """Prints names and values in two columns."""
  width = max(map(len, facts)) + 2
  for name, value in facts.items():
    print(f"{name:<{width}}{value}")


def summary(model: answers.Answers) -> dict[str, str]:
  """Returns what `fit`, `calibrate` and `inspect` say of a model."""
  accuracy = model.held_out_accuracy_
  facts = {
    "Classes": f"{len(model.classes_):,}: {messages.listed(model.classes_, 12)}",
    "Rows": f"{model.class_counts_.sum():,}",
    "Calibration rows": f"{model.calibration_counts_.sum():,}",
    "Held-out accuracy": "n/a" if accuracy is None else f"{accuracy:.1%}",
    "Known rejection": promises.described(model),
  }
  if len(model.classes_) == 1:  # It could only be 100%.
    del facts["Held-out accuracy"]
  if model.related_ or model.copies_:
    facts["Related rows"] = model.related_ or f"{model.copies_:,} copies"
  if (window := model._state.kind.window) > 1:
    facts = {
      name.replace("Rows", "Windows").replace("rows", "windows"): v
      for name, v in facts.items()
    }
    facts["Window"] = f"{window:,} rows"
  if window > 1 or model.metadata_.get("table", {}).get("time"):
    facts["False events"] = f"about one in {model.rows_per_false_event_:,.0f} rows"
  if model.categories_:
    facts["Read as categories"] = messages.listed(list(model.categories_))
  if model.pool_unknown_share_ is not None:
    facts["Unlabelled pool"] = f"about {model.pool_unknown_share_:.0%} unknown"
  return facts
