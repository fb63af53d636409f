"""Training a network on images: briefly closed-set, then on the proxy risk."""

import dataclasses
import functools
import hashlib
import json
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from sklearn import metrics

from aosr import batching, devices, hosts, messages
from aosr.networks import lazy_rows, modules, pixels
from aosr.networks.trained import TrainedEncoder
from aosr.recipes import ENCODER_BATCH, ENCODER_RATE
from aosr.storage import work_folders
from aosr.training import checkpoints, jobs, learning, loop, pools, steps, weighting
from aosr.training.folds import Fold

_SAMPLE, _PIXEL_SAMPLE = 2000, 500  # Images that show their symmetry, and their range.
_SOURCE_IMAGES = 3072
_DRAW_PIXELS = 2**22
_KNOWN_PER_AUXILIARY = 5  # In a batch. More of T costs accuracy.


def is_mirror_symmetric(images: np.ndarray, labels: np.ndarray) -> bool:
  """Says whether mirrored images look as much like their class as the originals do.

  That holds for most photographs, and not for digits or letters.
  """
  stride = max(1, min(images.shape[1:3]) // 16)
  margins = []
  for members in batching.members(labels):
    own = pixels.unit_range(images[members][:, ::stride])
    if len(own) > 1:
      flat = own.reshape(len(own), -1)
      nearest = []
      for view in (flat, own[:, :, ::-1].reshape(flat.shape)):
        distances = metrics.pairwise.euclidean_distances(view, flat)
        np.fill_diagonal(distances, np.inf)
        nearest.append(distances.min(axis=1))
      margins.append(nearest[1] <= nearest[0])
  return bool(margins) and np.concatenate(margins).mean() > 0.4


def _train(
  job: jobs.Job,
  encoder: TrainedEncoder,
  objective: Callable[..., steps.Objective],
  data: loop.Batches,
  name: str,
) -> TrainedEncoder:
  """Trains on augmented images. With a work folder, the checkpoint has that name."""

  def transform(images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return encoder.prepare(loop.augment(images, rng, encoder.mirror))

  smoothing, is_closed_set = float(job.recipe.label_smoothing), data.auxiliary is None
  chosen = objective(
    network=modules.ImageClassifier(encoder.network, job.num_classes + 1, devices.AXIS),
    loss=steps.smoothed_cross_entropy(smoothing),
    optimizer=steps.muon,
  )
  is_own = is_closed_set and isinstance(encoder.network, modules.Own)
  run = {
    "encoder": messages.described(encoder.network),
    "mirror": encoder.mirror,
    "label_smoothing": smoothing,
    "steps": chosen.steps,
    "starting weights": encoder.network.digest() if is_own else None,
  }
  checkpoint = job.checkpoint(name, data.known, data.labels, **run)
  if checkpoint and not is_closed_set:
    work_folders.rename_stage(checkpoint)
  variables = loop.train(
    chosen,
    dataclasses.replace(data, transform=transform),
    variables=encoder.variables or None,
    checkpoint=checkpoint,
    description="Training the encoder" if is_closed_set else "Fine-tuning",
  )
  return encoder.replace(variables=variables)


def closed_set(job: jobs.Job) -> TrainedEncoder:
  """Trains the network on the known classes alone."""
  recipe, variables = job.recipe, {}
  network = modules.ImageClassifier(recipe.encoder, job.num_classes + 1)
  if isinstance(network.encoder, modules.Own):
    key, _ = jax.random.split(jax.random.key(recipe.seed))  # As `initial_state` has it.
    variables = modules.start(network, key, job.x.shape[1:])
  images, labels = (hosts.gather(np.asarray(x[:_SAMPLE])) for x in (job.x, job.labels))
  mirror = (
    is_mirror_symmetric(images, labels) if recipe.mirror is None else recipe.mirror
  )
  values = pixels.unit_range(images[:_PIXEL_SAMPLE]).astype(float)
  mean, deviation = values.mean(axis=(0, 1, 2)), values.std(axis=(0, 1, 2))
  levels = mean.astype("f4"), np.where(deviation > 0, deviation, 1).astype("f4")
  encoder = TrainedEncoder(network.encoder, variables, *levels, bool(mirror))
  data = loop.Batches(job.x, job.labels, recipe.seed, batch_size=ENCODER_BATCH)
  count = math.ceil((recipe.encoder_epochs or 0) * job.all_rows / ENCODER_BATCH)
  objective = functools.partial(
    steps.Objective, steps=count, learning_rate=ENCODER_RATE
  )
  return _train(job, encoder, objective, data, "encoder")


def _embedded(job: jobs.Job, encoder: TrainedEncoder) -> jobs.Job:
  """Returns the probes and the rows that references need, as a network sees them."""
  wanted = job.probes.copy()
  wanted[np.flatnonzero(~wanted)[job.chosen(job.labels[~wanted])]] = True
  encoder = encoder.replace(fine_tuned=True)
  return job.embedded(job.kind.replace(encoder=encoder), wanted)


def _draw(job: jobs.Job) -> Any:
  """Returns T as images, in a temporary file."""
  count = hosts.share(job.recipe.num_auxiliary)
  rng, most = np.random.default_rng(job.recipe.seed), min(max(count, 6), _SOURCE_IMAGES)
  size = int(np.clip(_DRAW_PIXELS // np.prod(job.x.shape[1:]), 6, most))
  stored = np.uint8 if job.x.dtype == np.uint8 else np.float32
  drawn = lazy_rows.Spool((count, *job.x.shape[1:]), stored)
  for i, first in enumerate(range(0, count, size)):
    rows = rng.integers(len(job.x), size=size)
    source = np.asarray(job.x[rows])
    key = jax.random.fold_in(job.key("sampler"), i)
    images = job.draw(key, pixels.unit_range(source), job.labels[rows], size)
    drawn[first] = pixels.stored_like(images[: count - first], source)
  return drawn.rows()


def _weigh(job: jobs.Job, auxiliary: Any) -> weighting.Weights:
  """Weights T among the closed-set network's features."""
  if job.recipe.weighting == "none":
    return weighting.Weights(np.ones(len(auxiliary)))
  plain = job.replace(pool=None, unknown=None)
  recipe = job.recipe.replace(keep_rows=True)  # No model keeps these.
  fold = Fold.without(_embedded(plain.replace(recipe=recipe), job.kind.encoder), 0)
  known = fold.sample.rows.features
  # The default looks at each row of T once, so their features are never held together.
  scaled: Any = lazy_rows.mapped(lambda x: fold.scale(x).features, auxiliary, known)
  if job.recipe.weighting != "distance_kulsif":
    scaled = fold.scale(auxiliary).features

  def distances() -> tuple[np.ndarray, np.ndarray]:
    return fold.nearest(fold.new.features), fold.nearest(scaled)

  return weighting.weigh(job.key("weighting"), job.recipe, known, scaled, distances)


def _fine_tune(
  job: jobs.Job, name: str, auxiliary: Any, weights: weighting.Weights, rows: Any
) -> tuple[Fold, Fold]:
  """Trains the closed-set network further, on the risk over those of the job's rows.

  It returns the fits on its features: without the probes, and with them.
  """
  size, seed = job.recipe.batch_size, job.recipe.seed + 1
  sizes, t = (size, -(-size // _KNOWN_PER_AUXILIARY)), (auxiliary, weights.values)
  data = loop.Batches(job.x[rows], job.labels[rows], seed, *t, *sizes)
  name += f"-{_stage_code(job, *t)}" if job.recipe.work_dir else ""
  objective = functools.partial(job.objective, weights.gamma)
  job = _embedded(job, _train(job, job.kind.encoder, objective, data, name))
  return Fold.without(job, 0).with_metric(), Fold(job).with_metric()


def learn(job: jobs.Job) -> learning.Learnt:
  """Trains a whole network on the proxy risk, and fits the detector on its features."""
  # A pool is judged against the probes, so the judge must have seen neither.
  kind = job.kind.fit(job if job.pool is None else job.take(~job.probes))
  recipe = job.recipe.replace(mirror=kind.encoder.mirror)
  job, pool = job.replace(kind=kind, recipe=recipe), None
  auxiliary = _draw(job)
  weights = _weigh(job, auxiliary)
  if job.pool is not None:
    fold, whole = _fine_tune(job, "judge", auxiliary, weights, ~job.probes)
    pool = learning.weigh_pool(whole, [fold], [fold.detector])
  for x, own in pools.joining(job, pool):
    alike = pixels.stored_as(x, job.x)
    auxiliary, weights = pools.join(auxiliary, weights, alike, own)
  fits = _fine_tune(job, "tuned", auxiliary, weights, slice(None))
  heads = {fit: fit.train(auxiliary, weights, pool=pool) for fit in fits}
  model = learning.with_scores(heads)[-1]
  return learning.Learnt(fits[-1], model, weights, pool, None, None)


def _stage_code(job: jobs.Job, auxiliary: np.ndarray, weights: np.ndarray) -> str:
  """Gives each open-set stage its own file, so that several can share one encoder.

  The name comes from what the user gave, since T and its weights differ in their last
  bits between machines. But nothing else identifies a user's function that made them.
  """
  recipe = job.recipe
  identity = [recipe.describe(), job.pool is not None and checkpoints.digest(job.pool)]
  if job.unknown is not None:
    identity.append(checkpoints.digest(job.unknown))
  if callable(recipe.sampler) or callable(recipe.weighting):
    identity.append(checkpoints.digest(auxiliary, weights))
  return hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:12]
