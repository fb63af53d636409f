"""JAX's compiled programs, kept between runs of the command."""

import contextlib
import glob
import os
import pathlib
import re

import platformdirs

_MOST_BYTES = 2**28
_FOLDER = "JAX_COMPILATION_CACHE_DIR"
_FAILURE = re.compile(r"Error \w+ persistent compilation cache entry for '(.*?)'")


def turn_on() -> None:
  """Has JAX, if it starts, keep its compiled programs in the user's cache folder."""
  with contextlib.suppress(OSError):
    folder = platformdirs.user_cache_dir("aosr", ensure_exists=True)
    if os.access(folder, os.W_OK) and _FOLDER not in os.environ:
      os.environ[_FOLDER] = folder
      os.environ["JAX_COMPILATION_CACHE_MAX_SIZE"] = str(_MOST_BYTES)
      os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"


def mend(warning: str) -> bool:
  """Removes the entries that JAX warns of, and says whether the warning was of any.

  JAX never replaces an entry, even one that a full disk has cut short. One that lacks
  its time of use also stops all later writes, so aosr's own folder is emptied.
  """
  if not (failure := _FAILURE.match(warning)) or _FOLDER not in os.environ:
    return False
  folder = os.environ[_FOLDER]
  is_own = folder == platformdirs.user_cache_dir("aosr")
  program = "*" if is_own else glob.escape(failure[1])
  for suffix in ("cache", "atime"):
    for entry in pathlib.Path(folder).glob(f"{program}-*-{suffix}"):
      with contextlib.suppress(OSError):
        entry.unlink()
  return True
