"""Training a network on images: briefly closed-set, then on the proxy risk."""

import dataclasses
import hashlib
import json
import math
import pathlib
from typing import Any

import jax
import numpy as np
from sklearn import metrics

from aosr import devices, hosts, messages
from aosr.detector import references
from aosr.detector.averaging import Averaging
from aosr.detector.encoding import Encoding
from aosr.detector.model import Model
from aosr.detector.scaling import Scaling
from aosr.detector.scoring import Detector, Space
from aosr.networks import lazy_rows, modules, pixels
from aosr.networks.trained import TrainedEncoder
from aosr.recipes import ENCODER_BATCH, ENCODER_RATE
from aosr.training import (
  batches,
  checkpoints,
  folds,
  jobs,
  learning,
  loop,
  pools,
  steps,
  weighting,
)

_MIRROR_SAMPLE = 2000
_PIXEL_SAMPLE = 500
_SOURCE_IMAGES = 3072
_DRAW_PIXELS = 2**22
# These look at each row of T once, so its features need never be held together.
_STREAMED_WEIGHTINGS = ("distance_kulsif", "none")
_VERSION_1_FILES = "open-*.checkpoint"  # Each was named by a digest of computed floats.
_KNOWN_PER_AUXILIARY = 5  # In a batch. More of T costs accuracy.
_SAMPLED_IMAGES = 4000  # Beside the probes and the references.


def is_mirror_symmetric(images: np.ndarray, labels: np.ndarray) -> bool:
  """Says whether mirrored images look as much like their class as the originals do.

  That holds for most photographs, and not for digits or letters.
  """
  stride = max(1, min(images.shape[1:3]) // 16)
  margins = []
  for label in np.unique(labels):
    own = pixels.unit_range(images[labels == label][:, ::stride])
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
  objective: steps.Objective,
  data: batches.Batches,
  path: pathlib.Path | None,
  start: str | None = None,
) -> TrainedEncoder:
  """Trains on augmented images, with a checkpoint at `path` if there is one.

  `start` is a digest of the weights that a user's module came with.
  """

  def transform(images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return encoder.prepare(batches.augment(images, rng, encoder.mirror))

  checkpoint = None
  if path is not None:
    run = {
      "encoder": messages.described(encoder.network),
      "mirror": encoder.mirror,
      "label_smoothing": float(job.recipe.label_smoothing),
      "seed": job.recipe.seed,
      "steps": objective.steps,
      "data": checkpoints.digest(data.known, data.labels),
      "starting weights": start,
    }
    checkpoint = checkpoints.Checkpoint(path, run)
    if data.auxiliary is not None:
      checkpoints.take_over(checkpoint, _VERSION_1_FILES)
  variables = loop.train(
    objective,
    dataclasses.replace(data, transform=transform),
    variables=encoder.variables or None,
    checkpoint=checkpoint,
    description="Training the encoder" if data.auxiliary is None else "Fine-tuning",
  )
  return dataclasses.replace(encoder, variables=variables)


def _training_fields(job: jobs.Job, encoder: TrainedEncoder) -> dict[str, Any]:
  return {
    "network": modules.ImageClassifier(
      encoder.network, job.num_classes + 1, devices.AXIS
    ),
    "loss": steps.smoothed_cross_entropy(float(job.recipe.label_smoothing)),
    "optimizer": steps.muon,
  }


def closed_set(job: jobs.Job) -> TrainedEncoder:
  """Trains the network on the known classes alone."""
  recipe = job.recipe
  network = modules.ImageClassifier(recipe.encoder, job.num_classes + 1)
  variables, start = {}, None
  if isinstance(network.encoder, modules.Own):
    key = jax.random.split(jax.random.key(job.recipe.seed))[
      0
    ]  # As `initial_state` has it.
    variables = modules.start(network, key, job.x.shape[1:])
    start = network.encoder.digest()
  images, labels = (
    hosts.gather(np.asarray(x[:_MIRROR_SAMPLE])) for x in (job.x, job.labels)
  )
  mirror = (
    is_mirror_symmetric(images, labels) if recipe.mirror is None else recipe.mirror
  )
  values = pixels.unit_range(images[:_PIXEL_SAMPLE]).astype(float)
  mean, deviation = values.mean(axis=(0, 1, 2)), values.std(axis=(0, 1, 2))
  encoder = TrainedEncoder(
    network.encoder,
    variables,
    mean.astype(np.float32),
    np.where(deviation > 0, deviation, 1).astype(np.float32),
    bool(mirror),
  )
  data = batches.Batches(job.x, job.labels, recipe.seed, batch_size=ENCODER_BATCH)
  objective = steps.Objective(
    steps=math.ceil((recipe.encoder_epochs or 0) * job.all_rows / ENCODER_BATCH),
    learning_rate=ENCODER_RATE,
    **_training_fields(job, encoder),
  )
  return _train(job, encoder, objective, data, job.checkpoint_path("encoder"), start)


class _Stage:
  """The network as it stands, with the probes and the references as it sees them."""

  def __init__(self, job: jobs.Job, encoder: TrainedEncoder) -> None:
    self.encoder = dataclasses.replace(encoder, fine_tuned=True)
    wanted, others = job.probes.copy(), np.flatnonzero(~job.probes)
    wanted[others[: hosts.share(_SAMPLED_IMAGES)]] = True
    wanted[others[job.chosen(job.labels[others])]] = True
    raw = job.gather(lambda x: self.encoder.encode(x, "Encoding"), wanted)
    width = len(encoder.variables["params"]["logits"]["kernel"])
    self.model = Model(Scaling.of_images(raw.rows.features, width), Detector())
    self.sample = dataclasses.replace(raw, rows=self.model.scale(raw.rows))
    is_probe = hosts.gather(job.probes[wanted])
    self.others = self.sample.take(~is_probe)
    self.probes = self.sample.take(is_probe if is_probe.any() else ~is_probe).rows
    self._job = job

  def scale(self, images: Any, description: str | None = None) -> Encoding:
    return self.model.scale(self.encoder.encode(images, description))

  def detector(self, sample: jobs.Sample, keep_rows: bool) -> Detector:
    """Returns a detector with no terms, whose references are from that sample."""
    sample = sample.take(self._job.chosen(sample.labels))
    means = Averaging.fit(sample.rows.features, sample.labels, sample.units, keep_rows)
    kept = folds.make_space(self._job, means(sample.rows.features), means.labels)
    return Detector((), {"features": Space(None, kept)})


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


def _weigh(job: jobs.Job, stage: _Stage, auxiliary: Any) -> weighting.Weights:
  known = stage.sample.rows.features
  scaled: Any = lazy_rows.mapped(lambda x: stage.scale(x).features, auxiliary, known)
  if job.recipe.weighting not in _STREAMED_WEIGHTINGS:
    scaled = stage.scale(auxiliary, "Encoding").features

  def distances() -> tuple[np.ndarray, np.ndarray]:
    # No model keeps these references, so they may be single rows.
    exact = stage.others.take(
      references.leading(
        stage.others.labels, job.num_classes, job.recipe.max_references
      )
    )
    kept = references.References.fit(exact.rows.features, exact.labels, job.num_classes)
    return kept.to_nearest(stage.probes.features), kept.to_nearest(scaled)

  return weighting.weigh(job.key("weighting"), job.recipe, known, scaled, distances)


def _fine_tune(
  job: jobs.Job, name: str, auxiliary: Any, weights: weighting.Weights, rows: Any
) -> _Stage:
  """Trains the closed-set network further, on the risk over those of the job's rows."""
  encoder, size = job.kind.encoder, job.recipe.batch_size
  sizes = size, -(-size // _KNOWN_PER_AUXILIARY)
  data = batches.Batches(
    job.x[rows],
    job.labels[rows],
    job.recipe.seed + 1,
    auxiliary,
    weights.values,
    *sizes,
  )
  objective = job.objective(weights.gamma, **_training_fields(job, encoder))
  path = None
  if job.recipe.work_dir:
    path = job.checkpoint_path(f"{name}-{_stage_code(job, auxiliary, weights.values)}")
  return _Stage(job, _train(job, encoder, objective, data, path))


def learn(job: jobs.Job) -> learning.Learnt:
  """Trains a whole network on the proxy risk, and fits the detector on its features."""
  # A pool is judged against the probes, so the judge must have seen neither.
  kind = job.kind.fit(job if job.pool is None else job.take(~job.probes))
  recipe = dataclasses.replace(job.recipe, mirror=kind.encoder.mirror)
  job, pool = dataclasses.replace(job, kind=kind, recipe=recipe), None
  auxiliary = _draw(job)
  weights = _weigh(job, _Stage(job, kind.encoder), auxiliary)
  if job.pool is not None:
    judge = _fine_tune(job, "judge", auxiliary, weights, ~job.probes)
    rows = judge.others.rows, judge.probes, judge.scale(job.pool, "Encoding")
    pool = learning.weigh_pool(
      job, judge.detector(judge.others, recipe.keep_rows), *rows
    )
  for x, own in pools.joining(job, pool):
    alike = pixels.stored_as(x, job.x)
    auxiliary, weights = pools.join(auxiliary, weights, alike, own)
  stage = _fine_tune(job, "tuned", auxiliary, weights, slice(None))

  detector = Detector(recipe.terms(kind))
  if recipe.scoring != "head":
    kept = None
    if unknowns := [stage.scale(x).features for x in pools.sure_unknowns(job, pool)]:
      found = hosts.gather(np.concatenate(unknowns))
      means = folds.unknown_means(job, found, stage.others.rows.features)
      kept = references.References.fit(means, np.zeros(len(means), int), 1, 0)
    without, whole = (
      dataclasses.replace(stage.detector(sample, recipe.keep_rows), unknowns=kept)
      for sample in (stage.others, stage.sample)
    )
    chosen = learning.score_terms(job, kept is not None)
    chosen = learning.standardised(chosen, [without.evidence(stage.probes)[0]])
    detector = dataclasses.replace(whole, terms=chosen)
  job = dataclasses.replace(job, kind=dataclasses.replace(kind, encoder=stage.encoder))
  sample = stage.sample.take(job.chosen(stage.sample.labels))
  return learning.Learnt(
    job, Model(stage.model.scaling, detector), sample, weights, pool
  )


def _stage_code(job: jobs.Job, auxiliary: np.ndarray, weights: np.ndarray) -> str:
  """Gives each open-set stage its own file, so that several can share one encoder.

  The name comes from what the user gave, since T and its weights differ in their last
  bits between machines. But nothing else identifies a user's function that made them.
  """
  recipe = job.recipe
  identity = [
    recipe.describe(),
    job.pool is not None and checkpoints.digest(job.pool),
  ]
  if job.unknown is not None:
    identity.append(checkpoints.digest(job.unknown))
  if callable(recipe.sampler) or callable(recipe.weighting):
    identity.append(checkpoints.digest(auxiliary, weights))
  return hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:12]
