"""Compiled programs, of which a process keeps only so many.

JAX keeps every program of a `pmap`, even once the function is gone. A process that fits
models of ever new shapes would run out of memory, or of memory maps.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

Function = Callable[..., Any]
_MOST_PROGRAMS = 60  # Those of about a dozen fits.
_programs: dict[Any, Function] = {}


def call(transform: Function, fn: Function, *arguments: Any) -> Any:
  """Returns `transform(fn)(*arguments)`, for a transform such as `jax.jit`."""
  leaves, structure = jax.tree.flatten(arguments)
  signature = transform, fn, structure, *map(np.shape, leaves)
  program = _programs.get(signature)
  if program is None:
    if len(_programs) >= _MOST_PROGRAMS:
      _programs.clear()
      jax.clear_caches()  # JAX has no way to drop one `pmap` alone.
    program = _programs[signature] = transform(fn)
  return program(*arguments)
