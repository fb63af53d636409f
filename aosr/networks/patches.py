"""Reference patches, and how far a picture's patches lie from them.

Patch tokens have length 1. This is PatchCore's score (Roth et al., 2022), with means of
patches in place of the patches themselves, so that a model holds no part of a picture.
"""

import warnings

import numpy as np

from aosr import messages
from aosr.detector.encoding import Array
from aosr.networks import bert, lazy_rows, operations

_MOST_REFERENCES = 2048  # 1.6 MB for DINOv2-small.
_MOST_PATCHES = 2**15  # A sample of this many is clustered.
_USUAL_MEMBERS, _LEAST_MEMBERS = 8, 3  # The patches that a reference is the mean of.
_ROUNDS = 2  # Of k-means.


def _sample(patches: lazy_rows.Rows, rng: "np.random.Generator") -> np.ndarray:
  """Draws patches from all the pictures, which are read a few at a time."""
  share = _MOST_PATCHES / (patches.shape[0] * patches.shape[1])
  kept = [
    part[rng.random(part.shape[:2]) < share] for part in lazy_rows.blocks(patches)
  ]
  return np.concatenate(kept, dtype=np.float32)


def references(patches: lazy_rows.Rows, seed: int) -> np.ndarray:
  """Returns k-means centres of `[n, patches, width]`, as float16 `[k, width]`."""
  from sklearn import cluster, exceptions  # The predictor does without.

  if len(patches) * patches.shape[1] < _USUAL_MEMBERS:
    raise messages.InputError(
      f"{len(patches)} pictures give too few patches to average."
    )
  sample = _sample(patches, np.random.default_rng(seed))
  count = min(_MOST_REFERENCES, len(sample) // _USUAL_MEMBERS)
  search = cluster.KMeans(
    count, init="random", n_init=1, max_iter=_ROUNDS, random_state=seed
  )
  # Equal pictures leave some clusters empty, which is no fault.
  with warnings.catch_warnings(action="ignore", category=exceptions.ConvergenceWarning):
    labels = search.fit_predict(sample)
  sums = np.zeros((count, sample.shape[1]), np.float32)
  np.add.at(sums, labels, sample)
  is_mean = np.bincount(labels, minlength=count) >= _LEAST_MEMBERS
  return bert.unit_length(sums[is_mean]).astype(np.float16)


def distances(references: Array, patches: Array) -> Array:
  """Returns each patch's cosine distance to the nearest reference, `[n, patches]`."""
  xp = patches.__array_namespace__()
  patches, references = (xp.astype(x, xp.float32) for x in (patches, references))
  return 1 - xp.max(operations.matmul(patches, references.mT), axis=-1)
