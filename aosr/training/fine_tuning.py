"""Training a network on images: briefly closed-set, then on the proxy risk."""

import dataclasses
import hashlib
import json
import pathlib
from typing import Any

import jax
import numpy as np
from sklearn import metrics

from aosr import devices, hosts, messages
from aosr.detector.classifier import Classifier
from aosr.detector.scaling import Scaling
from aosr.networks import convnets, lazy_rows, modules, pixels, registry
from aosr.networks.trained import TrainedEncoder
from aosr.training import batches, checkpoints, jobs, learners, loop, steps, weighting
from aosr.training.settings import ENCODER_BATCH, ENCODER_RATE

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
    return encoder.standardize(batches.augment(images, rng, encoder.mirror))

  checkpoint = None
  if path is not None:
    run = {
      "encoder": messages.described(encoder.network.encoder),
      "mirror": encoder.mirror,
      "label_smoothing": float(job.settings.label_smoothing),
      "seed": job.seed,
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
    "network": encoder.network.clone(axis_name=devices.AXIS),
    "loss": steps.smoothed_cross_entropy(float(job.settings.label_smoothing)),
    "optimizer": steps.muon,
  }


def with_encoder(job: jobs.Job) -> jobs.Job:
  """Trains the closed-set network, if the job needs one."""
  if not registry.is_trained(job.settings.encoder):
    return job
  settings = job.settings
  network = convnets.ImageClassifier(settings.encoder, job.num_classes + 1)
  variables, start = {}, None
  if isinstance(network.encoder, modules.Own):
    key = jax.random.split(jax.random.key(job.seed))[0]  # As `initial_state` has it.
    variables = modules.start(network, key, job.x.shape[1:])
    start = network.encoder.digest()
  images, labels = (
    hosts.gather(np.asarray(x[:_MIRROR_SAMPLE])) for x in (job.x, job.labels)
  )
  mirror = (
    is_mirror_symmetric(images, labels) if settings.mirror is None else settings.mirror
  )
  values = pixels.unit_range(images[:_PIXEL_SAMPLE]).astype(float)
  mean, deviation = values.mean(axis=(0, 1, 2)), values.std(axis=(0, 1, 2))
  encoder = TrainedEncoder(
    network,
    variables,
    mean.astype(np.float32),
    np.where(deviation > 0, deviation, 1).astype(np.float32),
    bool(mirror),
  )
  # A pool is judged against the probes, so the encoder must have seen neither.
  rows = slice(None) if job.pool is None else ~job.probes
  data = batches.Batches(
    job.x[rows], job.labels[rows], job.seed, batch_size=ENCODER_BATCH
  )
  objective = steps.Objective(
    steps=job.step_count(settings.encoder_epochs or 0, ENCODER_BATCH),
    learning_rate=ENCODER_RATE,
    **_training_fields(job, encoder),
  )
  path = job.work_dir and job.work_dir / "encoder.checkpoint"
  return dataclasses.replace(
    job,
    settings=dataclasses.replace(settings, mirror=encoder.mirror),
    encoder=_train(job, encoder, objective, data, path, start),
  )


def _stage(job: jobs.Job, encoder: TrainedEncoder) -> learners.Stage:
  """Encodes the references and probes, and fits the space of the features."""
  encoder = dataclasses.replace(encoder, fine_tuned=True)
  sample = job.gather(lambda x: encoder.encode(x, "Encoding"), _SAMPLED_IMAGES)
  features = len(encoder.variables["params"]["logits"]["kernel"])
  classifier = Classifier(encoder, Scaling.of_images(sample.rows.features, features))
  rows = classifier.scale(sample.rows)
  return learners.Stage(classifier, dataclasses.replace(sample, rows=rows))


class FineTuner:
  """The `Learner` that draws T as images, and trains the whole network."""

  def __init__(self, job: jobs.Job) -> None:
    assert isinstance(job.encoder, TrainedEncoder)
    self._job, self._encoder = job, job.encoder
    self._closed_set = _stage(job, job.encoder)
    self.sample = self._closed_set.sample
    self.known = self.sample.rows.features

  def draw(self, count: int) -> Any:
    job, rng = self._job, np.random.default_rng(self._job.seed)
    most = min(max(count, 6), _SOURCE_IMAGES)
    size = int(np.clip(_DRAW_PIXELS // np.prod(job.x.shape[1:]), 6, most))
    stored = np.uint8 if job.x.dtype == np.uint8 else np.float32
    drawn = lazy_rows.Spool((count, *job.x.shape[1:]), stored)
    for i, first in enumerate(range(0, count, size)):
      source = np.asarray(job.x[rng.integers(len(job.x), size=size)])
      key = jax.random.fold_in(job.key("sampler"), i)
      images = job.draw(key, pixels.unit_range(source), size)
      drawn[first] = pixels.stored_like(images[: count - first], source)
    return drawn.rows()

  def rows(self, x: np.ndarray) -> Any:
    def stored(images: lazy_rows.Rows) -> np.ndarray:
      return pixels.stored_like(pixels.unit_range(np.asarray(images)), self._job.x)

    return lazy_rows.mapped(stored, x, like=stored(x[:0]))

  def embed(self, rows: np.ndarray) -> Any:
    def scaled(images: np.ndarray, description: str | None = None) -> np.ndarray:
      classifier = self._closed_set.classifier
      return classifier.scale(classifier.encode(images, description)).features

    if self._job.settings.weighting in _STREAMED_WEIGHTINGS:
      return lazy_rows.mapped(scaled, rows, self.known)
    return scaled(rows, "Encoding")

  def judge(self, auxiliary: np.ndarray, weights: weighting.Weights) -> learners.Stage:
    return self._train(~self._job.probes, "judge", auxiliary, weights)

  def train(self, auxiliary: np.ndarray, weights: weighting.Weights) -> learners.Stage:
    return self._train(slice(None), "tuned", auxiliary, weights)

  def _train(
    self, kept: Any, name: str, auxiliary: np.ndarray, weights: weighting.Weights
  ) -> learners.Stage:
    job, size = self._job, self._job.settings.batch_size
    sizes = size, -(-size // _KNOWN_PER_AUXILIARY)
    data = batches.Batches(
      job.x[kept], job.labels[kept], job.seed + 1, auxiliary, weights.values, *sizes
    )
    objective = job.objective(weights.gamma, **_training_fields(job, self._encoder))
    path = None
    if job.work_dir is not None:
      code = _stage_code(job, auxiliary, weights.values)
      path = job.work_dir / f"{name}-{code}.checkpoint"
    return _stage(job, _train(job, self._encoder, objective, data, path))


def _stage_code(job: jobs.Job, auxiliary: np.ndarray, weights: np.ndarray) -> str:
  """Gives each open-set stage its own file, so that several can share one encoder.

  The name comes from what the user gave, since T and its weights differ in their last
  bits between machines. But nothing else identifies a user's function that made them.
  """
  settings = job.settings
  identity = [
    settings.describe(),
    job.pool is not None and checkpoints.digest(job.pool),
  ]
  if job.unknown is not None:
    identity.append(checkpoints.digest(job.unknown))
  if callable(settings.sampler) or callable(settings.weighting):
    identity.append(checkpoints.digest(auxiliary, weights))
  return hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:12]
