"""Turning flags into a `Source` and a model."""

import math
import os
import pathlib
from typing import Any

import aosr
from aosr import answers
from aosr.cli import options
from aosr.readers import frames, reading
from aosr.readers.sources import Layout, Source

# About the size of a file at which JAX's speed repays its start.
_SMALL_TABLE_BYTES, _SMALL_TEXT_BYTES = 2**21, 2**16
_DELIMITERS = {"tab": "\t", r"\t": "\t", "space": " "}


def source(
  flags: options.Flags, model: answers.Answers | None = None, **more: Any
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
  alike = "data_dir label one_class groups ignore numeric categorical images image_size"
  given = {name: getattr(flags, name) for name in alike.split()} | more
  if model is not None:
    given["layout"] = Layout.of(model)
  split = flags.split or ("train" if model is None else "test")
  return Source(flags.data, form, split, ids=flags.id, **given)


def _without_jax(path: str, data: list[str]) -> answers.Answers | None:
  """Returns the NumPy predictor, if it would answer for `data` sooner than JAX."""
  size = sum(os.path.getsize(p) if os.path.isfile(p) else math.inf for p in data)
  if size > _SMALL_TABLE_BYTES:
    return None
  predictor = aosr.load_predictor(path)
  if predictor.settings_["encoder"] is None:
    return predictor
  is_text = len(predictor.input_shape_) == 1
  return predictor if is_text and size <= _SMALL_TEXT_BYTES else None


def model(path: str, flags: options.Flags, quickly: bool = False) -> Any:
  """Loads a model, with --known_rejection and --calibration where they are given.

  If `quickly`, it may be the predictor, which only answers.
  """
  found = (quickly and _without_jax(path, flags.data)) or aosr.load(path)
  for name in ("known_rejection", "calibration"):
    if (value := getattr(flags, name)) is not None:
      setattr(found, name, value)
  return found
