"""Running a network's pure function over many rows, in JAX or in NumPy."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from aosr.detector.encoding import Encoding
from aosr.networks.operations import Params

Runner = Callable[..., Any]
# Equal settings get the same function, which therefore compiles once.
_bound = functools.lru_cache(16)(functools.partial)


def in_jax(
  network: Callable[..., Any],
  settings: Any,
  params: Params,
  batch_size: int,
  prepare: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> Runner:
  """Returns `network(settings, params, prepare(rows))` as a `streaming.RowMap`."""
  import jax  # The predictor imports the encoders too.

  from aosr import streaming

  fn = jax.tree_util.Partial(_bound(network, settings), params)
  return streaming.RowMap(fn, batch_size, prepare)


def in_numpy(
  encode: Callable[[np.ndarray], Encoding], x: np.ndarray, batch_size: int
) -> Encoding:
  """Encodes a batch at a time, which bounds the memory."""
  starts = range(0, max(len(x), 1), batch_size)
  parts = [encode(x[start : start + batch_size]) for start in starts]
  fields = zip(*parts, strict=True)
  return Encoding(*(None if f[0] is None else np.concatenate(f) for f in fields))
