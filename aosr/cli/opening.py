"""Turning flags into a `Source` and a model."""

import dataclasses
import math
import os
import pathlib
from typing import Any

import aosr
from aosr import predictor
from aosr.cli import options
from aosr.inputs.kind import Kind
from aosr.readers import frames, reading
from aosr.readers.sources import Layout, Source

_DELIMITERS = {"tab": "\t", r"\t": "\t", "space": " "}


def source(
  flags: options.Flags, model: predictor.Predictor | None = None, **more: Any
) -> Source:
  """Returns the source of --data: rows to train on, or else new ones for `model`."""
  names = flags.names and reading.read_names(pathlib.Path(flags.names), flags.encoding)
  form = frames.Format(
    _DELIMITERS.get(flags.delimiter, flags.delimiter),
    flags.decimal,
    flags.header,
    flags.skip_rows,
    flags.encoding,
    flags.sheet,
    names or (),
  )
  alike = {field.name for field in dataclasses.fields(Source)} & vars(flags).keys()
  given: dict[str, Any] = {name: getattr(flags, name) for name in alike} | {
    "split": flags.split or ("train" if model is None else "test"),
    "layout": Layout(window=flags.window) if model is None else Layout.of(model),
  }
  return Source(flags.data, form, ids=flags.id, **given | more)


def _without_jax(path: str, flags: options.Flags) -> predictor.Predictor | None:
  """Returns the NumPy predictor, if it would answer for --data sooner than JAX."""
  size = sum(os.path.getsize(p) if os.path.isfile(p) else math.inf for p in flags.data)
  if size > Kind.quick_bytes:
    return None
  predictor = aosr.load_predictor(path, probabilities=flags.probabilities)
  return predictor if size <= predictor._state.kind.quick_bytes else None


def model(path: str, flags: options.Flags, quickly: bool = False) -> Any:
  """Loads a model, with --known_rejection and --calibration where they are given.

  If `quickly`, it may be the predictor, which only answers.
  """
  found = _without_jax(path, flags) if quickly else None
  found = found or aosr.load(path, probabilities=flags.probabilities)
  for name in ("known_rejection", "calibration"):
    if (value := getattr(flags, name)) is not None:
      setattr(found, name, value)
  return found
