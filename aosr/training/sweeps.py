"""Many runs of one pure function."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike

from aosr import devices, messages


@functools.lru_cache(maxsize=32)
def _swept(fn: Callable[..., Any]) -> Callable[..., Any]:
  return jax.vmap(lambda row: fn(**row))


def sweep(fn: Callable[..., Any], /, **values: ArrayLike) -> Any:
  """Runs a pure function once for each setting, in one compilation.

  The runs are vmapped within a device, and mapped across the local devices.

  Args:
    fn: Takes one keyword for each entry of `values`, and returns a pytree of arrays.
    **values: Arrays of one length N, such as seeds, keys and hyper-parameters. Run i
      gets entry i of each.

  Returns:
    What `fn` returns, with a leading axis of N on every array.
  """
  arrays = {name: jax.numpy.asarray(value) for name, value in values.items()}
  lengths = {name: x.shape[0] if x.ndim else 0 for name, x in arrays.items()}
  runs = max(lengths.values(), default=0)
  if runs == 0 or set(lengths.values()) != {runs}:
    raise messages.InputError(
      f"sweep needs non-empty arrays of one length; got {lengths}."
    )
  each = -(-runs // devices.count())
  index = devices.split(np.minimum(np.arange(each * devices.count()), runs - 1))
  dealt = {name: x[index] for name, x in arrays.items()}
  results = devices.on_local(_swept(fn))(dealt)
  return jax.tree.map(lambda x: devices.joined(x)[:runs], results)
