"""The migration of work folders of format versions 1 and 2.

A checkpoint resumes only under the settings that made it, and their defaults differed.
"""

import pathlib
from typing import Any

from aosr import archive, hosts

FINE_TUNING = {"learning_rate": 0.015, "label_smoothing": 0.1, "mu": 0.2}
_LAST_VERSION = 2
_MARK = "defaults-of-version-2"  # It outlasts the checkpoint, which resuming rewrites.


def began(work_dir: Any) -> bool:
  """Says whether a work folder was begun in one of those versions."""
  if not work_dir:
    return False
  mark, first = (pathlib.Path(work_dir, name) for name in (_MARK, "encoder.checkpoint"))
  if first.exists() and archive.read(first, "checkpoint")[0] <= _LAST_VERSION:
    mark.touch()
  return bool(hosts.total(mark.exists() and first.exists()))
