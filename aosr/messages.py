"""Errors and warnings speak in the caller's terms: arguments in Python, or flags."""

import collections
import contextlib
import contextvars
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

CUSTOM = "custom:"
_as_flags = contextvars.ContextVar("as_flags", default=False)
_FLAG_OF_ARGUMENT = {"random_state": "seed", "x": "data", "y": "label"}


class InputError(ValueError):
  """A mistake that the user can mend, as opposed to a fault in aosr."""


@contextlib.contextmanager
def as_flags() -> Iterator[None]:
  """Within the block, messages name the command's flags."""
  token = _as_flags.set(True)
  try:
    yield
  finally:
    _as_flags.reset(token)


def either(*, python: str, command: str) -> str:
  """Returns the wording for the present caller."""
  return command if _as_flags.get() else python


def option(name: str, value: Any = ...) -> str:
  """Returns an argument as the caller would write it: `seed=1`, or `--seed=1`."""
  flag = f"--{_FLAG_OF_ARGUMENT.get(name, name)}"
  if value is ...:
    return either(python=name, command=flag)
  return either(python=f"{name}={value!r}", command=f"{flag}={value}")


def described(value: Any) -> Any:
  """Returns a setting as a JSON value. Code leaves only its name."""
  if callable(value) or hasattr(value, "predict_proba"):
    return f"{CUSTOM}{getattr(value, '__name__', type(value).__name__)}"
  if isinstance(value, os.PathLike):
    return os.fspath(value)
  if isinstance(value, tuple | list):
    return [described(item) for item in value]
  return value.tolist() if hasattr(value, "tolist") else value


def listed(values: Iterable[Any], most: int = 20) -> str:
  """Returns the first few values, quoted."""
  values = values.tolist() if hasattr(values, "tolist") else list(values)
  more = f" and {len(values) - most:,} more" if len(values) > most else ""
  return ", ".join(map(repr, values[:most])) + more


class Tally(UserWarning):
  """A warning whose `counts` the command adds up over the chunks of a file."""

  def __init__(self, counts: Mapping[Any, int]) -> None:
    super().__init__(counts)
    self.counts = counts


class EmptyCellsWarning(Tally):
  """Some cells were empty. `counts` maps each column's name to how many."""

  def __str__(self) -> str:
    where = ", ".join(f"{name!r}: {n:,}" for name, n in list(self.counts.items())[:8])
    total = sum(self.counts.values())
    cells = "cell" if total == 1 else "cells"
    return f"Filled {total:,} empty {cells} ({where})."


class UnseenCategoriesWarning(Tally):
  """`counts` maps `(column, category)` to rows. A category of None is all the rest."""

  def __str__(self) -> str:
    rows = collections.Counter[str]()
    names = collections.defaultdict[str, list[str]](list)
    for (column, category), count in collections.Counter(self.counts).most_common():
      rows[column] += count
      names[column] += [] if category is None else [category]
    said = [
      f"Column {column!r} has categories that training did not, in {count:,} row(s): "
      f"{listed(names[column][:5])}{' and more' * (len(names[column]) > 5)}."
      for column, count in rows.most_common(8)
    ]
    return " ".join([*said, "That makes those rows look unknown."])
