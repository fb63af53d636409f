"""The `Learner` that trains a dense head on features."""

import dataclasses

import numpy as np

from aosr import hosts
from aosr.core import risks, samplers
from aosr.detector.classifier import Classifier, DenseHead
from aosr.detector.coding import Coding
from aosr.detector.encoding import Encoding
from aosr.detector.gaps import Gaps
from aosr.detector.sample import Sample
from aosr.detector.scaling import MAX_SAMPLE, Scaling
from aosr.detector.whitening import Whitening
from aosr.training import batches, heads, jobs, learners, loop, steps, weighting

_PLAIN_SHARE = 2 / 27  # The authors train 2 epochs of their 27 closed-set.
# The weight decay is the greater of these numbers of rows over n, and at most 1.
_PRIOR_ROWS, _PRIOR_ROWS_PER_COLUMN = 400, 8


def _in_training(scaling: Scaling) -> Scaling:
  return dataclasses.replace(scaling, gaps=scaling.gaps and scaling.gaps.centered())


def _scaling(job: jobs.Job, raw: Sample) -> Scaling:
  """Fits what shapes a distance without the probes, which stand in for new rows."""
  scaling = Scaling.of_columns(raw.rows.features[:MAX_SAMPLE], job.settings.scaling)
  z, others = scaling.columns(raw.rows.features), raw.others()
  steady, gaps, whitening = np.nan_to_num(z), None, None
  if job.settings.scaling == "robust":
    whitening = Whitening.fit(steady[others], raw.labels[others], raw.units[others])
  if job.keeps_gaps:
    chosen = raw.chosen(with_probes=True)
    gaps = Gaps.fit(z, raw.kept(steady[chosen], chosen)[0])
  return dataclasses.replace(scaling, gaps=gaps, whitening=whitening)


class HeadLearner:
  """Its rows are scaled columns: of features, or of a closed-set network's logits."""

  def __init__(self, job: jobs.Job) -> None:
    self._job = job = dataclasses.replace(job, x=_features(job, job.x))
    raw = job.gather(Encoding, MAX_SAMPLE)
    self._scaling = _scaling(job, raw)
    training = Classifier(None, _in_training(self._scaling))
    self.sample = dataclasses.replace(raw, rows=training.scale(raw.rows))
    self._known = training.scaling.columns(job.x)
    self.known = self.embed(self._known)
    first = self.sample.rows.columns[:MAX_SAMPLE], raw.labels[:MAX_SAMPLE]
    self._coding = Coding.fit(*first) if job.settings.coded else None

  def draw(self, count: int) -> np.ndarray:
    job, rng = self._job, self._job.rng("sampler")
    z, flags = np.split(self._known, [self._scaling.width], axis=1)
    if job.settings.sampler == "mixture":  # It runs once, so NumPy beats compiling.
      drawn = samplers.host_mixture(rng, z, count)
    else:
      drawn = job.draw(job.key("sampler"), z, count)
    return np.concatenate([drawn, flags[rng.integers(len(z), size=count)]], axis=1)

  def rows(self, x: np.ndarray) -> np.ndarray:
    return self._scaling.columns(_features(self._job, x))

  def embed(self, rows: np.ndarray) -> np.ndarray:
    return self._scaling.whiten(rows)

  def judge(self, auxiliary: np.ndarray, weights: weighting.Weights) -> learners.Stage:
    return self._train(~self._job.probes, auxiliary, weights)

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
    width = len(self._coding.column) if self._coding else self._scaling.width
    start = heads.initial_variables(network, width, job.seed)
    if self._coding is not None:
      prior = max(_PRIOR_ROWS, _PRIOR_ROWS_PER_COLUMN * self._scaling.width)
      objective = dataclasses.replace(
        objective,
        network=heads.CodedHead(network.outputs, network.widths),
        optimizer=steps.plain_adam,
        weight_decay=min(1.0, prior / hosts.total(len(known))),
      )
      data = dataclasses.replace(
        data, auxiliary_batch_size=-(-size // 2), transform=heads.with_turns
      )
      start[steps.CONSTANTS] = heads.constants(self._coding, job.rng("training"))
    variables = loop.train(
      objective, data, variables=start, description="Training the head"
    )
    layers = [
      variables["params"][f"Dense_{i}"] for i in range(len(variables["params"]))
    ]
    head = DenseHead(layers, self._coding)
    sample = dataclasses.replace(self.sample, rows=head(self.sample.rows))
    return learners.Stage(Classifier(job.encoder, self._scaling, head), sample)


def _features(job: jobs.Job, x: np.ndarray) -> np.ndarray:
  return x if job.encoder is None else job.encoder.encode(x, "Encoding").features
