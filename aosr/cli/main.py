"""The entry point: it picks a subcommand, and turns failures into one-line messages."""

import collections
import contextlib
import importlib
import io
import os
import sys
import warnings
from collections.abc import Iterator
from typing import Any

from absl import flags

import aosr
from aosr.cli import options


@contextlib.contextmanager
def _plain_warnings() -> Iterator[None]:
  """Prints each warning once, as one line. Counts of empty cells are added up first."""
  from aosr.inputs import columns

  seen, empty = set(), collections.Counter[str]()

  def show(message: Any, *_: Any) -> None:
    if isinstance(message, columns.EmptyCellsWarning):
      empty.update(message.counts)
    elif str(message) not in seen:
      seen.add(str(message))
      print(f"warning: {message}", file=sys.stderr)

  with warnings.catch_warnings():
    warnings.simplefilter("always", UserWarning)
    warnings.filterwarnings("ignore", "Glyph .* missing")
    warnings.showwarning = show  # type: ignore[assignment]
    yield
  if empty:
    print(f"warning: {columns.EmptyCellsWarning(empty)}", file=sys.stderr)


def _run(command: str, arguments: list[str]) -> None:
  values = options.parse(command, arguments)
  if isinstance(sys.stdout, io.TextIOWrapper):  # A console may lack a label's letters.
    sys.stdout.reconfigure(errors="backslashreplace")
  from aosr.notices import progress

  with _plain_warnings(), progress.shown():
    importlib.import_module(f"aosr.cli.{command}").run(values)
  sys.stdout.flush()


def _fail(message: str, status: int = 1) -> int:
  print(f"error: {message}", file=sys.stderr)
  return status


def main(argv: list[str] | None = None) -> int:
  """Runs the command line, and returns the exit status."""
  command, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
  try:
    if command == "--version":
      print(f"aosr {aosr.__version__}")
    elif {"-h", "--help", "--helpfull"} & {command, *arguments} or command == "help":
      print(options.usage(command if command in options.COMMANDS else None))
    elif command not in options.COMMANDS:
      return _fail(f"{command!r} is not one of {', '.join(options.COMMANDS)}.", 2)
    else:
      _run(command, arguments)
  except flags.Error as error:
    return _fail(f"{str(error).rstrip('.')}. See aosr {command} --help.", 2)
  except KeyboardInterrupt:
    return 130
  except BrokenPipeError:
    # Python flushes standard output again at exit.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 141
  except OSError as error:
    return _fail(
      f"{error.filename}: {error.strerror}." if error.filename else str(error)
    )
  except MemoryError:
    return _fail("Out of memory. Use fewer rows, or a smaller --image_size.")
  except ValueError as error:
    return _fail(str(error))
  return 0
