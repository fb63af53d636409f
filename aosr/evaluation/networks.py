"""What baselines see: a table as numbers, and a closed-set network's activations."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import pandas as pd
from sklearn import compose, impute, pipeline, preprocessing

from aosr.frozen import Frozen
from aosr.training import heads, steps

_LEARNING_RATE = 6e-3
_LEAST_STEPS, _ROWS_PER_FURTHER_STEP = 1200, 50
_MAX_CATEGORIES = 1000


class Activations(Frozen):
  """What a closed-set network makes of some rows.

  Attributes:
    logits: Of the known classes in sorted order, `[n, C]`.
    features: The layer before them, `[n, k]`.
    inputs: A table's standardised columns; None for images.
    last_layer: The kernel `[k, C]` and the bias `[C]` between features and logits.
      Without it, baselines that need it solve for it by least squares.
  """

  logits: np.ndarray
  features: np.ndarray
  inputs: np.ndarray | None = None
  last_layer: tuple[np.ndarray, np.ndarray] | None = None

  def __len__(self) -> int:
    return len(self.logits)

  def __getitem__(self, rows: Any) -> "Activations":
    inputs = None if self.inputs is None else self.inputs[rows]
    return Activations(self.logits[rows], self.features[rows], inputs, self.last_layer)


Network = Callable[[Any], Activations]


def fit_columns(train: Any, gaps: bool) -> Callable[[Any], np.ndarray]:
  """Standardises numbers and one-hot codes categories, as a scikit-learn user would.

  A missing category is one more category. A missing number is the median, or with
  `gaps` stays NaN.
  """
  frame = pd.DataFrame(train)
  is_number = frame.columns.isin(frame.select_dtypes(["number", "bool"]).columns)
  types = dict(zip(frame.columns, np.where(is_number, "float", "string"), strict=True))

  def typed(x: Any) -> pd.DataFrame:
    rows = pd.DataFrame(x)[frame.columns].astype(types)
    return rows.fillna(dict.fromkeys(frame.columns[~is_number], "")).rename(columns=str)

  median = impute.SimpleImputer(strategy="median", keep_empty_features=True)
  scale = pipeline.make_pipeline(*[median] * (not gaps), preprocessing.StandardScaler())
  one_hot = preprocessing.OneHotEncoder(
    handle_unknown="ignore", sparse_output=False, max_categories=_MAX_CATEGORIES
  )
  both = compose.make_column_transformer((scale, is_number), (one_hot, ~is_number))
  both.fit(typed(frame))
  return lambda x: both.transform(typed(x)).astype(np.float32)


def train_mlp(x: np.ndarray, labels: np.ndarray, seed: int) -> Network:
  """Trains a dense network on standardised columns, with plain cross-entropy."""
  count = _LEAST_STEPS + len(x) // _ROWS_PER_FURTHER_STEP
  objective = steps.Objective(heads.Head(int(labels.max()) + 1), count, _LEARNING_RATE)
  variables = steps.train_head(jax.random.key(seed), objective, x, labels)
  *hidden, last = jax.device_get(variables["params"]).values()

  def network(inputs: np.ndarray) -> Activations:
    features = inputs
    for layer in hidden:
      features = np.maximum(features @ layer["kernel"] + layer["bias"], 0)
    kernel, bias = last["kernel"], last["bias"]
    return Activations(features @ kernel + bias, features, inputs, (kernel, bias))

  return network


def of_encoder(encoder: Any) -> Network:
  """Returns a trained image encoder as a network, without its unknown logit."""
  layer = jax.device_get(encoder.variables["params"]["logits"])
  last_layer = layer["kernel"][:, :-1], layer["bias"][:-1]

  def network(images: np.ndarray) -> Activations:
    logits, features, _ = encoder.describe(images, "Encoding")
    return Activations(logits[:, :-1], features, last_layer=last_layer)

  return network
