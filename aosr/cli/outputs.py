"""Checking where results will go, and telling the user what happened."""

import os
import pathlib
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from aosr import atomic, messages, predictor
from aosr.detector import promise


def _identity(path: str) -> Any:
  """Returns what is the same for one file, however it is spelt or linked."""
  if os.path.exists(path):
    return os.stat(path).st_dev, os.stat(path).st_ino
  return os.path.realpath(path).casefold()  # Some file systems ignore case.


def check_writable(outputs: Iterable[str], inputs: Iterable[str] = ()) -> None:
  """Refuses, before any work, outputs that are unwritable, or inputs, or one file."""
  read, written = {_identity(p) for p in inputs if os.path.exists(p)}, dict[Any, str]()
  for output in outputs:
    if os.path.isdir(output):
      raise messages.InputError(f"Cannot write {output}: it is a folder.")
    if (identity := _identity(output)) in read:
      raise messages.InputError(
        f"Writing {output} would overwrite an input. Choose another name."
      )
    if identity in written:
      raise messages.InputError(f"{written[identity]} and {output} name the same file.")
    written[identity] = output
    try:
      atomic.check(output)
    except OSError as error:
      raise messages.InputError(f"Cannot write {output}: {error.strerror}.") from error


def check_suffix(output: str | None, *suffixes: str) -> None:
  """Refuses an --output of another format."""
  if pathlib.Path(output or "").suffix.lower() not in suffixes:
    wanted = " or ".join(filter(None, suffixes))
    raise messages.InputError(f"--output must end in {wanted}, unlike {output}.")


def note(message: str) -> None:
  """Prints to standard error."""
  print(message, file=sys.stderr)


def show(facts: Mapping[str, Any]) -> None:
  """Prints names and values in two columns."""
  width = max(map(len, facts)) + 2
  for name, value in facts.items():
    print(f"{name:<{width}}{value}")


def summary(model: predictor.Predictor) -> dict[str, str]:
  """Returns what `fit`, `calibrate` and `inspect` say of a model."""
  fitted = model._fitted()
  is_log = (window := fitted.kind.window) > 1
  rows, accuracy = "windows" if is_log else "rows", model.held_out_accuracy_
  facts = {
    "Classes": f"{len(model.classes_):,}: {messages.listed(model.classes_, 12)}",
    rows.title(): f"{model.class_counts_.sum():,}" + f" of {window:,} rows" * is_log,
    f"Calibration {rows}": f"{model.calibration_counts_.sum():,}",
    "Held-out accuracy": "n/a" if accuracy is None else f"{accuracy:.1%}",
    "Known rejection": promise.described(fitted.rule, fitted.calibration),
  }
  if len(model.classes_) == 1:  # It could only be 100%.
    del facts["Held-out accuracy"]
  if model.related_ or model.copies_:
    facts["Related rows"] = model.related_ or f"{model.copies_:,} copies"
  if is_log or model.metadata_.get("table", {}).get("time"):
    facts["False events"] = f"about one in {model.rows_per_false_event_:,.0f} rows"
  if model.categories_:
    facts["Read as categories"] = messages.listed(list(model.categories_))
  if model.pool_unknown_share_ is not None:
    facts["Unlabelled pool"] = f"about {model.pool_unknown_share_:.0%} unknown"
  return facts
