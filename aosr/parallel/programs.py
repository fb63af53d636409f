"""Compiled programs, of which only the most recently used are kept.

JAX keeps every program of a function for as long as the function lives. A process that
fits models of ever new shapes would run out of memory, or of memory maps.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

Function = Callable[..., Any]
_MOST_PROGRAMS = 30


@functools.lru_cache(_MOST_PROGRAMS)
def _program(transform: Function, fn: Function, *signature: Any) -> Function:
  # A new function for each signature, so that JAX's caches let go when this one does.
  return transform(lambda *arguments: fn(*arguments))


def call(transform: Function, fn: Function, *arguments: Any) -> Any:
  """Returns `transform(fn)(*arguments)`, for a transform such as `jax.jit`."""
  leaves, structure = jax.tree.flatten(arguments)
  return _program(transform, fn, structure, *map(np.shape, leaves))(*arguments)
