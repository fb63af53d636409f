"""The entry point: it picks a subcommand, and turns failures into one-line messages."""

import collections
import contextlib
import glob
import importlib
import io
import os
import pathlib
import re
import signal
import sys
import traceback
import warnings
from collections.abc import Iterator
from typing import Any

import platformdirs
from absl import flags

import aosr
from aosr import atomic, messages, progress
from aosr.cli import options

MISTAKE, BAD_USAGE, FAULT, INTERRUPTED, CLOSED_PIPE = 1, 2, 70, 130, 141
_ENDINGS = [s for s in signal.Signals if s.name in ("SIGINT", "SIGTERM", "SIGHUP")]
_CACHE, _CACHE_BYTES = "JAX_COMPILATION_CACHE_DIR", 2**28
_CACHE_FAILURE = re.compile(r"Error \w+ persistent compilation cache entry for '(.*?)'")
# A command is the function of its name, in the module of its name or in this one.
_MODULES = {
  "calibrate": "fit",
  "embed": "fit",
  "demo": "evaluate",
  "monitor": "discover",
  "export": "inspect",
}


def _turn_on_cache() -> None:
  """Has JAX, if it starts, keep its compiled programs in the user's cache folder."""
  with contextlib.suppress(OSError):
    folder = platformdirs.user_cache_dir("aosr", ensure_exists=True)
    if os.access(folder, os.W_OK) and _CACHE not in os.environ:
      os.environ[_CACHE] = folder
      os.environ["JAX_COMPILATION_CACHE_MAX_SIZE"] = str(_CACHE_BYTES)
      os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"


def _mend_cache(warning: str) -> bool:
  """Removes the entries that JAX warns of, and says whether the warning was of any.

  JAX never replaces an entry, even one that a full disk has cut short. One that lacks
  its time of use also stops all later writes, so aosr's own folder is emptied.
  """
  if not (failure := _CACHE_FAILURE.match(warning)) or _CACHE not in os.environ:
    return False
  folder = os.environ[_CACHE]
  is_own = folder == platformdirs.user_cache_dir("aosr")
  program = "*" if is_own else glob.escape(failure[1])
  for suffix in ("cache", "atime"):
    for entry in pathlib.Path(folder).glob(f"{program}-*-{suffix}"):
      with contextlib.suppress(OSError):
        entry.unlink()
  return True


@contextlib.contextmanager
def _plain_warnings() -> Iterator[None]:
  """Prints each warning once, as one line. Counts of cells are added up first."""
  seen = set()
  totals: dict[type, collections.Counter] = collections.defaultdict(collections.Counter)

  def show(message: Any, *_: Any) -> None:
    if isinstance(message, messages.Tally):
      totals[type(message)].update(message.counts)
    elif not _mend_cache(str(message)) and str(message) not in seen:
      seen.add(str(message))
      print(f"warning: {message}", file=sys.stderr)

  with warnings.catch_warnings():
    warnings.simplefilter("always", UserWarning)
    warnings.filterwarnings("ignore", "Glyph .* missing")
    warnings.showwarning = show  # type: ignore[assignment]
    yield
  for kind, counts in totals.items():
    print(f"warning: {kind(counts)}", file=sys.stderr)


def _end(number: int, _: Any) -> None:
  # KeyboardInterrupt would be swallowed whenever it struck within a JAX callback.
  atomic.discard_partials()
  if number == signal.SIGINT:
    os._exit(INTERRUPTED)
  signal.signal(number, signal.SIG_DFL)
  signal.raise_signal(number)


def _take_over_process() -> None:
  """Makes a signal leave no partial file, and a short write an error."""
  for number in _ENDINGS:
    if signal.getsignal(number) is not signal.SIG_IGN:  # As under nohup.
      signal.signal(number, _end)
  if isinstance(getattr(sys.stdout, "buffer", None), io.FileIO):  # PYTHONUNBUFFERED.
    descriptor, encoding = sys.stdout.fileno(), sys.stdout.encoding
    sys.stdout = open(descriptor, "w", 1, encoding, closefd=False)  # noqa: SIM115


def _run(command: str, arguments: list[str]) -> int | None:
  if command == "--version":
    return print(f"aosr {aosr.__version__}")
  if {"-h", "--help", "--helpfull"} & {command, *arguments} or command == "help":
    return print(options.usage(command))
  given = options.parse(command, arguments)
  from aosr.cli import outputs  # Help does without NumPy.

  outputs.check_writable(*options.files(command, given))
  if isinstance(sys.stdout, io.TextIOWrapper):  # A console may lack a label's letters.
    sys.stdout.reconfigure(errors="backslashreplace")
  with messages.as_flags(), _plain_warnings(), progress.shown():
    module = importlib.import_module(f"aosr.cli.{_MODULES.get(command, command)}")
    return getattr(module, command)(given)


def _fail(message: str, status: int = MISTAKE) -> int:
  print("error:", *message.splitlines(), file=sys.stderr)
  return status


def _report(error: Exception) -> int:
  """Says what went wrong and whose mistake it is, and returns the exit status."""
  try:
    sys.stdout.flush()
  except OSError:  # Python would try again at exit, and complain.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
  if isinstance(error, flags.Error):
    return _fail(str(error), BAD_USAGE)
  if isinstance(error, BrokenPipeError):
    return CLOSED_PIPE
  if isinstance(error, OSError) and error.filename:
    return _fail(f"{error.filename}: {error.strerror}.")
  if isinstance(error, OSError | messages.InputError):
    return _fail(str(error))
  if isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error):
    return _fail("Out of memory. Use fewer rows, or a smaller --image_size.")
  return _fail(
    f"This is a fault in aosr, not in your input ({type(error).__name__}: "
    f"{str(error)[:300]}). Add --traceback to see where, and please report it.",
    FAULT,
  )


def main(argv: list[str] | None = None) -> int:
  """Runs a command line, by default this process's own, and returns the exit status."""
  if argv is None:
    _take_over_process()
    _turn_on_cache()
  command, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
  try:
    status = _run(command, arguments)
    sys.stdout.flush()
  except KeyboardInterrupt:
    return INTERRUPTED
  except Exception as error:
    if "--traceback" in arguments:
      traceback.print_exc()
    return _report(error)
  return status or 0
