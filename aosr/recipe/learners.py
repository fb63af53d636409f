"""What the proxy risk trains: a head on features here, or else a whole network."""

import dataclasses
from typing import Protocol

import numpy as np

from aosr.core import risks
from aosr.learning import batches, heads, training
from aosr.model import scoring
from aosr.model.arrays import Encoding
from aosr.parallel import hosts
from aosr.recipe import jobs, neighbors, scaling, weighting

_PLAIN_SHARE = 2 / 27  # The authors train 2 epochs of their 27 closed-set.


@dataclasses.dataclass(frozen=True, eq=False)
class Stage:
  """A classifier that has no score yet, and the training rows as it sees them.

  Attributes:
    model: Its scorer has no references and no terms.
    neighborhood: The scaled training rows.
    probes: The scorer's inputs for the neighborhood's probes.
  """

  model: scoring.Model
  neighborhood: neighbors.Neighborhood
  probes: Encoding


class Learner(Protocol):
  """Draws, encodes and trains. Its rows are scaled features, or else images.

  Attributes:
    neighborhood: The scaled training rows, before the open-set stage.
  """

  neighborhood: neighbors.Neighborhood

  def draw(self, count: int) -> np.ndarray:
    """Returns rows of T."""

  def rows(self, x: np.ndarray) -> np.ndarray:
    """Returns the user's inputs as rows."""

  def embed(self, rows: np.ndarray, stage: Stage | None = None) -> Encoding:
    """Returns the scorer's inputs: at a stage, or else before the open-set one."""

  def judge(self, auxiliary: np.ndarray, weights: weighting.Weights) -> Stage:
    """Returns a classifier that has trained on no probe."""

  def train(self, auxiliary: np.ndarray, weights: weighting.Weights) -> Stage:
    """Trains on the risk."""


class HeadLearner:
  """Trains a dense head on the inputs, or on a frozen encoder's features of them."""

  def __init__(self, job: jobs.Job) -> None:
    self._job = job
    features = self._features(job.x)
    sample = (hosts.sample(a, scaling.MAX_SAMPLE) for a in (features, job.labels))
    self._scaling = scaling.fit_scaling(*sample, kind=job.settings.scaling)
    self.neighborhood = job.neighborhood(self._scaling(features), job.groups)

  def _features(self, x: np.ndarray) -> np.ndarray:
    encoder = self._job.encoder
    return x if encoder is None else encoder.encode(x, "Encoding").features

  def draw(self, count: int) -> np.ndarray:
    return self._job.sample(self._job.key("sampler"), self.neighborhood.known, count)

  def rows(self, x: np.ndarray) -> np.ndarray:
    return self._scaling(self._features(x))

  def embed(self, rows: np.ndarray, stage: Stage | None = None) -> Encoding:
    return Encoding(rows)

  def judge(self, auxiliary: np.ndarray, weights: weighting.Weights) -> Stage:
    probes = self.neighborhood.probes
    return self._train(~probes | probes.all(), auxiliary, weights)

  def train(self, auxiliary: np.ndarray, weights: weighting.Weights) -> Stage:
    return self._train(slice(None), auxiliary, weights)

  def _train(
    self, kept: np.ndarray | slice, auxiliary: np.ndarray, weights: weighting.Weights
  ) -> Stage:
    job, known = self._job, self.neighborhood.known
    network = heads.Head(job.num_classes + 1, job.settings.head_widths)
    objective = job.objective(weights.gamma, network=network, loss=risks.cross_entropy)
    if job.settings.feedback_gain is not None:
      plain_steps = int(_PLAIN_SHARE * np.asarray(objective.steps))
      objective = dataclasses.replace(objective, plain_steps=plain_steps)
    size = job.settings.batch_size
    data = batches.Batches(
      known[kept], job.labels[kept], job.seed, auxiliary, weights.values, size, size
    )
    variables = training.train(objective, data, description="Training the head")
    scorer = scoring.Scorer(heads.fitted(variables), None, ())
    model = scoring.Model(job.encoder, self._scaling, scorer)
    return Stage(model, self.neighborhood, Encoding(known[self.neighborhood.probes]))
