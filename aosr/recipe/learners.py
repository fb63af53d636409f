"""What the proxy risk trains: a head on features, or else a whole network."""

import dataclasses
from typing import Protocol

import numpy as np

from aosr.model import scoring
from aosr.model.arrays import Encoding
from aosr.recipe import neighbors, weighting


@dataclasses.dataclass(frozen=True, eq=False)
class Stage:
  """A classifier that has no score yet, and the training rows as it sees them.

  Attributes:
    model: Its scorer has no references and no terms.
    neighborhood: The scaled training rows.
    probes: The scorer's inputs for the neighborhood's probes.
    columns: The training rows before whitening, if the scorer codes them.
    projection: The matrix from their codes to the coded space.
  """

  model: scoring.Model
  neighborhood: neighbors.Neighborhood
  probes: Encoding
  columns: np.ndarray | None = None
  projection: np.ndarray | None = None


class Learner(Protocol):
  """Draws, encodes and trains. Its rows are scaled columns, or else images.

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
