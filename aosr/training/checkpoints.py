"""Saving and restoring a training run."""

import hashlib
import pathlib
from typing import Any

import jax
import numpy as np

from aosr import archive, hosts, messages
from aosr.frozen import Frozen
from aosr.networks import lazy_rows
from aosr.training import steps


def digest(*arrays: lazy_rows.Rows) -> str:
  """Returns a fingerprint of the arrays of all processes."""
  local = hashlib.sha256()
  for array in arrays:
    local.update(f"{array.shape}{array.dtype}".encode())
    for block in lazy_rows.blocks(array):
      local.update(np.ascontiguousarray(block).data)
  everywhere = hosts.gather(np.frombuffer(local.digest(), np.uint8))
  return hashlib.sha256(everywhere.tobytes()).hexdigest()[:16]


def _arrays(state: steps.TrainState) -> dict[str, Any]:
  """Returns the state's arrays in order, each under its path."""
  return {jax.tree_util.keystr(at): x for at, x in jax.tree.leaves_with_path(state)}


class Checkpoint(Frozen, eq=True):
  """A file that holds one run's latest state.

  Attributes:
    path: The file.
    settings: JSON values that identify the run. A file with others is refused.
    interval: Seconds between saves.
  """

  path: pathlib.Path
  settings: dict[str, Any]
  interval: float = 30.0

  def save(self, state: steps.TrainState) -> None:
    """Replaces the file. Only the first process writes."""
    if hosts.index() == 0:
      self.path.parent.mkdir(parents=True, exist_ok=True)
      content = {"run": self.settings, "state": _arrays(state)}
      archive.write(self.path, "checkpoint", content)

  def restore(self, state: steps.TrainState) -> steps.TrainState:
    """Returns the saved state, or `state` if there is no file yet.

    Every process gets the furthest state that any of them can read, so they need share
    no disk. If one refuses its file, all do.
    """
    refusal = ""
    try:
      state = self._read(state) if self.path.exists() else state
    except messages.InputError as error:
      refusal = str(error)
    if refusal := max(hosts.gather(np.array([refusal])).tolist()):
      raise messages.InputError(refusal)
    reached = hosts.gather(np.array([int(state.step)]))
    return hosts.broadcast(state, int(reached.argmax())) if reached.any() else state

  def _read(self, state: steps.TrainState) -> steps.TrainState:
    _, saved = archive.read(self.path, "checkpoint")
    changed = [k for k, v in self.settings.items() if saved["run"].get(k) != v]
    fresh, arrays = _arrays(state), saved["state"]
    if not changed and jax.tree.map(np.shape, fresh) != jax.tree.map(np.shape, arrays):
      changed = ["network"]
    if changed:
      raise messages.InputError(
        f"The work folder {self.path.parent} was made with other settings "
        f"({', '.join(changed)}). Use another folder, or empty this one."
      )
    return jax.tree.unflatten(jax.tree.structure(state), map(arrays.get, fresh))
