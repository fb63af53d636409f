"""One of two processes: `python -m tests.learning.worker ADDRESS FOLDER RANK`."""

import sys

import jax
import numpy as np

import aosr
from aosr.learning import steps
from aosr.parallel import devices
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
  model = aosr.OpenSetClassifier(epochs=15).fit(x, np.array(["a", "b", "c"])[y])
  return {
    "ratio": np.asarray(ratio(TEST)),
    "gradient": gradients["Dense_0"]["kernel"],
    "said": model.predict(TEST),
    "scores": model.unknown_score(TEST),
    "model": model,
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
  found = measure((slice(251), slice(251, None))[rank], slice(8 * rank, 8 * rank + 8))
  found.pop("model").save(f"{folder}/{rank}.aosr")
  np.savez(f"{folder}/{rank}.npz", **found)
