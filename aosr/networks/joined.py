"""Text beside a table's other columns."""

import dataclasses
from typing import Any

import numpy as np

from aosr.detector.encoding import Encoding
from aosr.networks.sentences import SentenceEncoder


@dataclasses.dataclass(frozen=True, eq=False)
class TextAndColumns:
  """Encodes records of `text` and `columns`: the columns, and then the embedding."""

  sentences: SentenceEncoder

  def encode(self, x: np.ndarray, description: str | None = None) -> Encoding:
    """Returns the features."""
    embeddings = self.sentences.encode(x["text"], description).features
    if not x["columns"].shape[1]:
      return Encoding(embeddings)
    return Encoding(np.concatenate([x["columns"], embeddings], axis=1))

  def state(self) -> dict[str, Any]:
    """Returns the sentence encoder's."""
    return self.sentences.state()
