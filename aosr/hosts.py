"""What processes tell each other. Under `jax.distributed`, each holds its own rows."""

import io
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

_LEAST_BYTES = 2**14


def count() -> int:
  """Returns the number of processes."""
  return jax.process_count()


def index() -> int:
  """Returns this process's index."""
  return jax.process_index()


def share(rows: int) -> int:
  """Returns one process's part of `rows`, rounded up."""
  return -(-rows // count())


def gather(x: np.ndarray) -> np.ndarray:
  """Joins every process's rows, in process order. Their numbers may differ."""
  if count() == 1:
    return x
  buffer = io.BytesIO()
  np.save(buffer, np.array(x.tolist()) if x.dtype == object else x, allow_pickle=False)
  data = np.frombuffer(buffer.getvalue(), np.uint8)
  longest = int(multihost_utils.process_allgather(np.int32(len(data))).max())
  size = max(_LEAST_BYTES, 1 << longest.bit_length())  # Each new size compiles.
  parts = multihost_utils.process_allgather(np.pad(data, (0, size - len(data))))
  return np.concatenate([np.load(io.BytesIO(part.tobytes())) for part in parts])


def broadcast(tree: Any, sender: int) -> Any:
  """Returns one process's arrays. The others pass arrays of the same shapes."""
  if count() == 1:
    return tree
  return multihost_utils.broadcast_one_to_all(tree, is_source=index() == sender)


def total(number: float) -> float:
  """Adds a number over the processes."""
  return gather(np.array([number])).sum().item()
