"""Running a network over many rows, in JAX or in NumPy."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from aosr.detector.encoding import Array, Encoding
from aosr.networks.operations import Params

Network = Callable[
  [Any, Params, Any], Any
]  # A pure function of settings, weights, rows.
Runner = Callable[..., Any]  # Maps rows, and a description for a progress bar.


@functools.lru_cache(16)  # Equal settings get the same function, which compiles once.
def _bound(network: Network, settings: Any) -> Callable[[Params, Array], Any]:
  import jax

  def run(params: Params, rows: Array) -> Any:
    # TensorFloat-32 will do for features. Only the distances between them need more.
    with jax.default_matmul_precision("high"):
      return network(settings, params, rows)

  return run


def in_jax(
  network: Network,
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


@dataclasses.dataclass(frozen=True, eq=False)
class Encoder:
  """A network that runs in JAX and in NumPy alike.

  A subclass has `_network`, `_encode` and `state`, and may have `prepare`. What only a
  fit needs is imported on demand, since the predictor has NumPy alone.
  """

  _jax_rows = 4  # In a batch. More of a transformer's are hardly faster.

  def _network(self) -> tuple[Network, Any, Params]:
    """Returns the function, which gives a tuple of arrays, its settings and weights."""
    raise NotImplementedError

  def _encode(self, run: Runner, x: Any, description: str | None) -> Encoding:
    """Makes an encoding of `x`, with `run` for the network."""
    raise NotImplementedError

  def prepare(self, x: np.ndarray, /) -> np.ndarray:
    """Makes the network's inputs of one batch, on the host."""
    return x

  def _numpy_rows(self, x: np.ndarray) -> int:
    return 1

  @functools.cached_property
  def _in_jax(self) -> Runner:
    return in_jax(*self._network(), self._jax_rows, self.prepare)

  def _in_numpy(self, x: np.ndarray, _: str | None = None) -> tuple[np.ndarray, ...]:
    network, settings, params = self._network()
    size = self._numpy_rows(x)
    batches = (x[first : first + size] for first in range(0, max(len(x), 1), size))
    parts = [network(settings, params, self.prepare(batch)) for batch in batches]
    return tuple(map(np.concatenate, zip(*parts, strict=True)))

  def encode(self, x: Any, description: str | None = None) -> Encoding:
    """Returns a row of features for each input. A description shows progress."""
    return self._encode(self._in_jax, x, description)

  def encode_in_numpy(self, x: Any) -> Encoding:
    """Returns the same without JAX."""
    return self._encode(self._in_numpy, x, None)

  def __getstate__(self) -> dict[str, Any]:  # What is cached holds devices.
    return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
