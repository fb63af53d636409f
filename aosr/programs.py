"""Compiled programs, of which a process keeps only the latest.

A process that fits models of ever new shapes would otherwise run out of memory, or of
memory maps.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

Function = Callable[..., Any]
_MOST_PROGRAMS = 40  # Those of about eight fits.


@functools.lru_cache(_MOST_PROGRAMS)
def _program(transform: Function, fn: Function, *signature: Any) -> Function:
  # JAX keeps a program for as long as its function lives, so each gets its own.
  return transform(functools.wraps(fn)(lambda *arguments: fn(*arguments)))


def call(transform: Function, fn: Function, *arguments: Any) -> Any:
  """Returns `transform(fn)(*arguments)`, for a transform such as `jax.jit`."""
  leaves, structure = jax.tree.flatten(arguments)
  return _program(transform, fn, structure, *map(np.shape, leaves))(*arguments)
