"""One of two processes: `python -m tests.training.worker ADDRESS FOLDER RANK`."""

import contextlib
import dataclasses
import pathlib
import sys

import jax
import numpy as np

import aosr
from aosr import devices, hosts
from aosr.inputs import image_sources
from aosr.training import steps
from tests import samples

X, Y = samples.blobs()
SOLVE = {"bandwidth": 2.0, "regularization": 0.01, "solver": "nystrom", "rank": 64}
TEST = samples.blobs(200, seed=1, classes=range(4))[0]


def _gradients(objective, state, batch):
  return steps.gradients(objective, state, batch, devices.AXIS)[0]


def measure(rows, batch_rows):
  x, y, key = X[rows], Y[rows], jax.random.key(0)
  ratio = aosr.select_kulsif(key, x, 1.5 * x, **SOLVE)
  batch = jax.tree.map(
    lambda a: devices.split(a[:16][batch_rows]), steps.Batch(X, Y, X + 2, X[:, 0] ** 2)
  )
  objective = aosr.Objective(aosr.Head(4, ()), 1, 0.1)
  placed = devices.place((objective, steps.initial_state(key, objective, X[:1])))
  gradients = devices.unreplicate(devices.collective(_gradients)(*placed, batch))
  model = aosr.OpenSetClassifier().fit(x, np.array(["a", "b", "c"])[y])
  dense = aosr.OpenSetClassifier(epochs=15).fit(x, y)
  return {
    "dense scores": dense.unknown_score(TEST),
    "ratio": np.asarray(ratio(TEST)),
    "gradient": gradients["Dense_0"]["kernel"],
    "said": model.predict(TEST),
    "scores": model.unknown_score(TEST),
    "calibration_rows": model.calibration_counts_.sum(),
    "model": model,
  }


@dataclasses.dataclass(eq=False)
class Watched(aosr.Batches):
  """Notes the steps that it serves, and fails at one."""

  served: list = dataclasses.field(default_factory=list)
  fails_at: int | None = None

  def take(self, first, count):
    if first == self.fails_at:
      raise InterruptedError
    self.served.append(first)
    return super().take(first, count)


def resume(rows, path):
  """Stops a run and resumes it, with a checkpoint that no other process can see."""
  objective = aosr.Objective(aosr.Head(4, ()), 300, 0.1)
  whole = aosr.train(objective, Watched(X[rows], Y[rows], 0))
  checkpoint = aosr.Checkpoint(path, {"run": 1}, interval=0)
  with contextlib.suppress(InterruptedError):
    data = Watched(X[rows], Y[rows], 0, fails_at=200)
    aosr.train(objective, data, checkpoint=checkpoint)
  data, refusal = Watched(X[rows], Y[rows], 0), ""
  resumed = aosr.train(objective, data, checkpoint=checkpoint)
  try:
    aosr.train(objective, data, checkpoint=aosr.Checkpoint(path, {"run": 2}))
  except ValueError as error:
    refusal = str(error)
  ends = [v["params"]["Dense_0"]["kernel"] for v in (whole, resumed)]
  return {"resumed_at": data.served[0], "ends": ends, "refusal": refusal}


def shares(rank):
  """Returns the labels of all shares: of a source that both have, and of their own."""
  source = [{"image": np.full((2, 2, 1), i), "label": i} for i in range(9)]
  given = {"dealt": source, "kept": source[4 * rank :][:4]}
  return {
    name: hosts.gather(image_sources.labelled(image_sources.images(x), None)[1])
    for name, x in given.items()
  }


if __name__ == "__main__":
  address, folder, rank = sys.argv[1], sys.argv[2], int(sys.argv[3])
  jax.config.update("jax_num_cpu_devices", 2)
  jax.config.update("jax_enable_compilation_cache", False)
  jax.distributed.initialize(
    address,
    2,
    rank,
    cluster_detection_method="deactivate",
    coordinator_bind_address=address,
  )
  mine = (slice(251), slice(251, None))[rank]
  found = measure(mine, slice(8 * rank, 8 * rank + 8)) | shares(rank)
  found |= resume(mine, pathlib.Path(folder, f"work{rank}", "run.checkpoint"))
  found.pop("model").save(f"{folder}/{rank}.aosr")
  np.savez(f"{folder}/{rank}.npz", **found)
