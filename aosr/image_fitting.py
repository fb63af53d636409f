"""Fitting AOSR on images: a closed-set encoder first, then the open-set stage."""

import dataclasses
import functools
import hashlib
import json
from typing import Any

import jax
import numpy as np
from sklearn import metrics

from aosr import (
  encoding,
  fitting,
  model,
  pools,
  recipes,
  references,
  scaling,
  weighting,
)
from aosr.encoders import dinov2
from aosr.inputs import pixels
from aosr.learning import batches, checkpoints, devices, networks, steps, training

_ENCODER_RATE = 0.03
_ENCODER_BATCH = 128
_SOURCE_IMAGES = 3072
_DRAW_PIXELS = 2**22
_LEADING_ROWS = 5000  # Enough that the probes are the same as among all rows.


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
  job: fitting.Job,
  encoder: encoding.TrainedEncoder,
  objective: steps.Objective,
  data: batches.Batches,
  stage: str,
) -> encoding.TrainedEncoder:
  """Trains on augmented images, with a checkpoint if the job has a work folder."""

  def transform(images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return encoder.standardize(batches.augment(images, rng, encoder.mirror))

  checkpoint = None
  if job.work_dir is not None:
    run = {
      "encoder": recipes.describe(encoder.network.encoder),
      "mirror": encoder.mirror,
      "label_smoothing": float(job.settings.label_smoothing),
      "seed": job.seed,
      "steps": objective.steps,
      "data": checkpoints.digest(data.known, data.labels),
    }
    checkpoint = checkpoints.Checkpoint(job.work_dir / f"{stage}.checkpoint", run)
  variables = training.train(
    objective,
    dataclasses.replace(data, transform=transform),
    variables=encoder.variables or None,
    checkpoint=checkpoint,
    description="Fine-tuning" if encoder.variables else "Training the encoder",
  )
  return dataclasses.replace(encoder, variables=variables)


def _training_fields(
  job: fitting.Job, encoder: encoding.TrainedEncoder
) -> dict[str, Any]:
  return {
    "network": encoder.network.clone(axis_name=devices.AXIS),
    "loss": steps.smoothed_cross_entropy(float(job.settings.label_smoothing)),
    "optimizer": steps.muon,
  }


def train_encoder(job: fitting.Job) -> tuple[fitting.Job, encoding.TrainedEncoder]:
  """Trains the closed-set network. The job comes back with the settings it chose."""
  settings, n = job.settings, job.rows()
  images, labels = (devices.gather(x[:2000]) for x in (job.x, job.labels))
  mirror = settings.mirror
  if mirror is None:
    mirror = is_mirror_symmetric(images, labels)
  usual = 3 if settings.encoder == "tiny" else 9
  epochs = settings.encoder_epochs or max(usual, min(40, 400 * _ENCODER_BATCH / n))
  settings = dataclasses.replace(settings, mirror=bool(mirror), encoder_epochs=epochs)
  job = dataclasses.replace(job, settings=settings)

  values = pixels.unit_range(images[:500]).reshape(-1, images.shape[-1]).astype(float)
  mean, deviation = values.mean(axis=0), values.std(axis=0)
  deviation = np.where(deviation > 0, deviation, 1)
  encoder = encoding.TrainedEncoder(
    networks.ImageClassifier(settings.encoder, job.num_classes + 1),  # type: ignore[arg-type]
    {},
    mean.astype(np.float32),
    deviation.astype(np.float32),
    bool(mirror),
  )
  # A pool is judged against the probes, so the encoder must have seen neither.
  rows = slice(None) if job.pool is None else ~references.probe_mask(job.labels)
  data = batches.Batches(
    job.x[rows], job.labels[rows], job.seed, batch_size=_ENCODER_BATCH
  )
  objective = steps.Objective(
    steps=int(np.ceil(epochs * n / _ENCODER_BATCH)),
    learning_rate=_ENCODER_RATE,
    **_training_fields(job, encoder),
  )
  return job, _train(job, encoder, objective, data, "encoder")


def _draw_images(job: fitting.Job, count: int) -> np.ndarray:
  sampler = recipes.lookup(job.settings.sampler, recipes.IMAGE_SAMPLERS)
  size = int(
    np.clip(_DRAW_PIXELS // job.x[0].size, 6, min(max(count, 6), _SOURCE_IMAGES))
  )
  rng, drawn = np.random.default_rng(job.seed), []
  for i in range(-(-count // size)):
    source = pixels.unit_range(job.x[rng.integers(len(job.x), size=size)])
    key = jax.random.fold_in(job.key(0), i)
    drawn.append(pixels.stored_like(fitting.draw(sampler, key, source, size), job.x))
  return np.concatenate(drawn)[:count]


@dataclasses.dataclass(frozen=True, eq=False)
class _View:
  """The training images as one encoder sees them."""

  job: fitting.Job
  model: model.Model
  neighborhood: references.Neighborhood
  probes: np.ndarray

  @classmethod
  def of(cls, job: fitting.Job, encoder: encoding.TrainedEncoder) -> "_View":
    # Only references and probes need encoding. Rare classes keep their rows.
    rank = np.empty(len(job.labels), int)
    for label in np.unique(job.labels):
      rank[job.labels == label] = np.arange(np.sum(job.labels == label))
    kept = rank < max(16, job.settings.max_references // job.num_classes)
    kept[:_LEADING_ROWS] = True
    job = dataclasses.replace(job, x=job.x[kept], labels=job.labels[kept])
    logits, features, texture = encoder.describe(job.x, "Encoding")
    raw = np.concatenate([features, texture], axis=1)
    scale = scaling.fit_image_scaling(fitting.sample_of(raw), features.shape[1])
    known = scale(raw)
    neighborhood = job.neighborhood(known)
    scorer = model.Scorer(job.num_classes + 1, None)
    encoder = dataclasses.replace(encoder, fine_tuned=True)
    inputs = np.concatenate([logits, known], axis=1)[neighborhood.probes]
    return cls(job, model.Model(encoder, scale, scorer), neighborhood, inputs)

  def inputs(self, images: np.ndarray) -> np.ndarray:
    """Returns the logits and the scaled features of any images, side by side."""
    return self.model.scaled(images, "Encoding")

  def features(self, images: np.ndarray) -> np.ndarray:
    return self.inputs(images)[:, self.model.scorer.outputs :]


def fine_tune(job: fitting.Job, encoder: encoding.TrainedEncoder) -> fitting.Result:
  """Draws T in image space, weights it in feature space, and trains the network."""
  settings, n = job.settings, job.rows()
  usual = 2 if settings.encoder == "tiny" else 1
  settings = dataclasses.replace(
    settings,
    epochs=settings.epochs or max(usual, min(15, 150 * settings.batch_size / n)),
    num_auxiliary=settings.num_auxiliary or int(np.clip(n // 2, 3072, 100_000)),
  )
  job = dataclasses.replace(job, settings=settings)
  view = _View.of(job, encoder)
  auxiliary = _draw_images(
    job, -(-(settings.num_auxiliary or 1) // devices.processes())
  )
  weights = weighting.weigh(
    job.key(1), settings, view.neighborhood, view.features(auxiliary)
  )
  pool = None
  if job.pool is not None:
    pool = fitting.weigh_pool(
      job, view.model.scorer, view.neighborhood, view.probes, view.inputs(job.pool)
    )
    rows = pixels.stored_like(pixels.unit_range(job.pool), job.x)
    auxiliary, weights = pools.join(auxiliary, weights, rows, pool)

  size = settings.batch_size
  data = batches.Batches(
    job.x, job.labels, job.seed + 1, auxiliary, weights.values, size, -(-size // 2)
  )
  objective = job.objective(
    weights.gamma,
    steps=job.step_count(settings.epochs or 1),
    **_training_fields(job, encoder),
  )
  # Each open-set stage has its own file, so that several can share one encoder.
  identity = json.dumps(
    [settings.describe(), checkpoints.digest(auxiliary, weights.values)]
  )
  stage = "open-" + hashlib.sha256(identity.encode()).hexdigest()[:12]
  view = _View.of(job, _train(job, encoder, objective, data, stage))

  fitted = view.model
  if settings.scoring == "fused":
    sure = None if job.pool is None else pools.sure_unknowns(job.pool, pool)
    unknowns = None if sure is None else view.features(sure[: settings.max_references])
    scorer = fitting.with_distances(
      view.job, fitted.scorer, view.neighborhood, view.probes, unknowns
    )
    fitted = dataclasses.replace(fitted, scorer=scorer)
  settings = dataclasses.replace(settings, tau=weights.tau, beta=weights.beta)
  return fitting.Result(fitted, settings, pool)


def fit_images(job: fitting.Job, encoder_weights: Any = None) -> fitting.Result:
  """Runs every step of the recipe on `[n, h, w, c]` images."""
  encoder: encoding.Encoder
  if recipes.trains_encoder(job.settings.encoder):
    job, encoder = train_encoder(job)
    if job.settings.fine_tune:
      return fine_tune(job, encoder)
  elif callable(job.settings.encoder):
    encoder = encoding.FunctionEncoder(job.settings.encoder)
  else:
    encoder = dinov2.load_pretrained(encoder_weights)
  encode = functools.partial(encoder, description="Encoding")
  pool = None if job.pool is None else encode(job.pool)
  result = fitting.fit_features(dataclasses.replace(job, x=encode(job.x), pool=pool))
  return dataclasses.replace(
    result, model=dataclasses.replace(result.model, encoder=encoder)
  )
