"""Saving and restoring a training run."""

import dataclasses
import hashlib
import pathlib
from typing import Any

import jax
import numpy as np

from aosr.learning import devices, steps
from aosr.storage import archive


def digest(*arrays: np.ndarray) -> str:
  """Returns a fingerprint of the arrays of all processes."""
  local = hashlib.sha256()
  for array in arrays:
    local.update(f"{array.shape}{array.dtype}".encode())
    local.update(np.ascontiguousarray(array).data)
  everywhere = devices.gather(np.frombuffer(local.digest(), np.uint8))
  return hashlib.sha256(everywhere.tobytes()).hexdigest()[:16]


@dataclasses.dataclass(frozen=True)
class Checkpoint:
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
    if devices.process() == 0:
      leaves = {jax.tree_util.keystr(k): v for k, v in jax.tree.leaves_with_path(state)}
      self.path.parent.mkdir(parents=True, exist_ok=True)
      archive.write(self.path, "checkpoint", {"run": self.settings, "state": leaves})

  def restore(self, state: steps.TrainState) -> steps.TrainState:
    """Returns the saved state, or `state` if there is no file yet."""
    if not self.path.exists():
      return state
    saved = archive.read(self.path, "checkpoint")
    changed = [k for k, v in self.settings.items() if saved["run"].get(k) != v]
    shapes = {
      jax.tree_util.keystr(k): np.shape(v) for k, v in jax.tree.leaves_with_path(state)
    }
    if not changed and shapes != {k: np.shape(v) for k, v in saved["state"].items()}:
      changed = ["network"]
    if changed:
      raise ValueError(
        f"The work folder {self.path.parent} was made with other settings "
        f"({', '.join(changed)}). Use another folder, or empty this one."
      )
    return jax.tree.map_with_path(
      lambda k, _: saved["state"][jax.tree_util.keystr(k)], state
    )
