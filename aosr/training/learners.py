"""What the proxy risk trains: a head on features, or else a whole network."""

from typing import NamedTuple, Protocol

import numpy as np

from aosr.detector.classifier import Classifier
from aosr.detector.sample import Sample
from aosr.training import weighting


class Stage(NamedTuple):
  """A trained classifier, and the training rows as it sees them."""

  classifier: Classifier
  sample: Sample


class Learner(Protocol):
  """Draws, encodes and trains. Its rows are scaled columns, or else images.

  Attributes:
    sample: Scaled training rows, before the open-set stage.
    known: This process's training rows in that space, or a good part of them.
  """

  sample: Sample
  known: np.ndarray

  def draw(self, count: int) -> np.ndarray:
    """Returns rows of T."""

  def rows(self, x: np.ndarray) -> np.ndarray:
    """Returns the user's inputs as rows."""

  def embed(self, rows: np.ndarray) -> np.ndarray:
    """Returns rows in the space of `sample`."""

  def judge(self, auxiliary: np.ndarray, weights: weighting.Weights) -> Stage:
    """Returns a classifier that has trained on no probe."""

  def train(self, auxiliary: np.ndarray, weights: weighting.Weights) -> Stage:
    """Trains on the risk."""
