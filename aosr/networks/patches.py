"""Reference patches, and how far a picture's patches lie from them.

Patch tokens have length 1. This is PatchCore's score (Roth et al., 2022), with means of
patches in place of the patches themselves, so that a model holds no part of a picture.
"""

import warnings
from collections.abc import Iterable

import numpy as np

from aosr import messages
from aosr.detector.encoding import Array
from aosr.networks import bert, operations

_MOST_REFERENCES = 2048  # 1.6 MB for DINOv2-small.
_MOST_PATCHES = 2**15  # A sample of this many is clustered.
_USUAL_MEMBERS, _LEAST_MEMBERS = 8, 3  # The patches that a reference is the mean of.
_ROUNDS = 2  # Of k-means.


def references(parts: Iterable[np.ndarray], total: int, seed: int) -> np.ndarray:
  """Returns k-means centres of `total` patches, given in parts `[n, patches, d]`."""
  from sklearn import cluster, exceptions  # The predictor does without.

  from aosr import hosts

  rng, share = np.random.default_rng(seed), _MOST_PATCHES / hosts.total(total)
  drawn = [part[rng.random(part.shape[:2]) < share] for part in parts]
  sample = hosts.gather(np.concatenate(drawn, dtype=np.float32))
  if len(sample) < _USUAL_MEMBERS:
    raise messages.InputError("The pictures give too few patches to average.")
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
