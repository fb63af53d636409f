"""The `Learner` that trains a dense head on features."""

import dataclasses

import numpy as np

from aosr.core import risks, samplers
from aosr.learning import batches, heads, steps, training
from aosr.model import scoring
from aosr.model.arrays import Encoding
from aosr.model.scaling import FLAG, Gaps
from aosr.parallel import hosts
from aosr.recipe import coding, jobs, learners, neighbors, scaling, weighting

_PLAIN_SHARE = 2 / 27  # The authors train 2 epochs of their 27 closed-set.
_DROPOUT = 0.1
_MASKS = 512
# The weight decay is the greater of these numbers of rows over n, and at most 1.
_PRIOR_ROWS, _PRIOR_ROWS_PER_COLUMN = 400, 8


class HeadLearner:
  """Its rows are scaled columns: of the inputs, or of a frozen encoder's features."""

  def __init__(self, job: jobs.Job) -> None:
    self._job, settings = job, job.settings
    features = self._features(job.x)
    self._scaling = scaling.fit_columns(_sample(features), settings.scaling)
    z = self._scaling.columns(features)
    gaps = np.isnan(z)
    z[gaps] = 0  # Each column's centre.
    flagged = np.flatnonzero(hosts.gather(gaps.any(axis=0)[None]).any(axis=0))
    flags = np.float32(FLAG) * gaps[:, flagged]
    self._known = np.concatenate([z, flags], axis=1) if len(flagged) else z

    # What shapes a distance is fitted without the probes, which stand in for new rows.
    others = ~neighbors.probe_mask(job.labels, job.groups)
    others = np.flatnonzero(others)[: scaling.MAX_SAMPLE]
    groups = None if job.groups is None else _sample(job.groups[others])
    sample, labels = _sample(self._known[others]), _sample(job.labels[others])
    if settings.scaling == "robust":
      whitening = scaling.fit_whitening(sample[:, : z.shape[1]], labels, groups)
      self._scaling = dataclasses.replace(self._scaling, whitening=whitening)
    if job.keeps_gaps:
      donors = neighbors.by_class(
        z, job.labels, job.num_classes, job.settings.max_references
      )
      filling = Gaps(np.unique(np.concatenate(donors), axis=0), flagged)
      self._scaling = dataclasses.replace(self._scaling, gaps=filling)
    self._coding = self._projection = None
    if settings.coded:
      self._coding = coding.fit(_sample(self._known), _sample(job.labels))
      self._projection = coding.projection(self._coding(sample), labels, groups)
    self.neighborhood = job.neighborhood(self._scaling.whiten(z))

  def _features(self, x: np.ndarray) -> np.ndarray:
    encoder = self._job.encoder
    return x if encoder is None else encoder.encode(x, "Encoding").features

  def draw(self, count: int) -> np.ndarray:
    job, rng = self._job, self._job.rng("sampler")
    z, flags = np.split(self._known, [self._scaling.width], axis=1)
    if job.settings.sampler == "mixture":  # It runs once, so NumPy beats compiling.
      drawn = samplers.host_mixture(rng, z, count)
    else:
      drawn = job.sample(job.key("sampler"), z, count)
    return np.concatenate([drawn, flags[rng.integers(len(z), size=count)]], axis=1)

  def rows(self, x: np.ndarray) -> np.ndarray:
    return self._scaling.columns(self._features(x))

  def embed(self, rows: np.ndarray, stage: learners.Stage | None = None) -> Encoding:
    return Encoding(self._scaling.whiten(rows), None, self._coding and rows)

  def judge(self, auxiliary: np.ndarray, weights: weighting.Weights) -> learners.Stage:
    probes = self.neighborhood.probes
    return self._train(~probes | probes.all(), auxiliary, weights)

  def train(self, auxiliary: np.ndarray, weights: weighting.Weights) -> learners.Stage:
    return self._train(slice(None), auxiliary, weights)

  def _train(
    self, kept: np.ndarray | slice, auxiliary: np.ndarray, weights: weighting.Weights
  ) -> learners.Stage:
    job, size = self._job, self._job.settings.batch_size
    network = heads.Head(job.num_classes + 1, job.settings.head_widths)
    objective = job.objective(weights.gamma, network=network, loss=risks.cross_entropy)
    known, labels = self._known[kept], job.labels[kept]
    data = batches.Batches(
      known, labels, job.seed, auxiliary, weights.values, size, size
    )
    if job.settings.feedback_gain is not None:
      plain_steps = int(_PLAIN_SHARE * np.asarray(objective.steps))
      objective = dataclasses.replace(objective, plain_steps=plain_steps)
    width = self._scaling.width
    if self._coding is not None:
      prior = max(_PRIOR_ROWS, _PRIOR_ROWS_PER_COLUMN * width)
      decay = min(1.0, prior / hosts.total(len(known)))
      objective = dataclasses.replace(
        objective, optimizer=steps.plain_adam, weight_decay=decay
      )
      transform = _with_dropout(self._coding, job.rng("training"))
      data = dataclasses.replace(
        data, auxiliary_batch_size=-(-size // 2), transform=transform
      )
      width = len(self._coding.column)
    start = heads.initial_variables(network, width, job.seed)
    variables = training.train(
      objective, data, variables=start, description="Training the head"
    )
    scorer = scoring.Scorer(heads.fitted(variables), None, (), self._coding)
    model = scoring.Model(job.encoder, self._scaling, scorer)
    probes = self.embed(self._known[self.neighborhood.probes])
    return learners.Stage(
      model, self.neighborhood, probes, self._known, self._projection
    )


def _sample(x: np.ndarray) -> np.ndarray:
  return hosts.sample(x, scaling.MAX_SAMPLE)


def _with_dropout(codes: scoring.Coding, rng: np.random.Generator) -> batches.Transform:
  """Returns what codes a batch and drops some codes. Reused masks save random draws."""
  kept = rng.random((_MASKS, len(codes.column)), np.float32) >= _DROPOUT
  masks = kept / np.float32(1 - _DROPOUT)
  return lambda rows, rng: codes(rows) * masks[rng.integers(_MASKS, size=len(rows))]
