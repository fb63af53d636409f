"""Errors and warnings speak in the caller's terms: arguments in Python, or flags."""

import contextlib
import contextvars
import os
from collections.abc import Iterable, Iterator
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
