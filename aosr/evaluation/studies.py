"""Splits of a labelled set for `compare`, and the differences between its methods."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from sklearn import model_selection, utils

from aosr import messages
from aosr.evaluation.comparison import Protocol
from aosr.inputs import labels


def class_split(
  x: Any, y: Any, seed: int, *, known_share: float = 0.6, test_share: float = 0.3
) -> Protocol:
  """Draws the known classes, and each class's test rows, at random.

  The test rows of the other classes are the unknowns, and their other rows go unused.
  """
  y = labels.check(y, np.shape(x)[0])
  train, test = model_selection.train_test_split(
    np.arange(len(y)), test_size=test_share, random_state=seed, stratify=y
  )
  return _protocol(x, y, train, test, seed, known_share)


def later_split(
  x: Any, y: Any, seed: int, *, known_share: float = 0.6, test_share: float = 0.3
) -> Protocol:
  """As `class_split`, but keeps the order, and tests on the end of each class."""
  y = labels.check(y, np.shape(x)[0])
  by_class = pd.Series(y).groupby(y)
  early = by_class.cumcount() < (1 - test_share) * by_class.transform("size")
  train, test = np.flatnonzero(early), np.flatnonzero(~early)
  return _protocol(x, y, train, test, seed, known_share)


def _protocol(
  x: Any, y: np.ndarray, train: np.ndarray, test: np.ndarray, seed: int, share: float
) -> Protocol:
  classes = np.random.default_rng(seed).permutation(np.unique(y))
  is_known = np.isin(y, classes[: round(share * len(classes))])
  parts = train[is_known[train]], test[is_known[test]], test[~is_known[test]]
  if share < 0 or not all(map(len, parts)):
    raise messages.InputError(
      f"known_share and test_share must leave training rows, test rows and unknowns "
      f"among the {len(classes)} classes."
    )
  x_train, x_test, unknowns = (utils._safe_indexing(x, rows) for rows in parts)
  return Protocol(x_train, y[parts[0]], x_test, y[parts[1]], {"unseen": unknowns})


def paired_differences(
  results: pd.DataFrame, metric: str, against: str = "default", confidence: float = 0.95
) -> pd.DataFrame:
  """Returns each method's metric less that of `against`, on the same seeds.

  Args:
    results: From `compare`.
    metric: One of its columns.
    against: One of its methods.
    confidence: Of Student's t interval over the seeds, which is NaN for one seed.

  Returns:
    A row for each other `method`, set of `unknowns` and `known_rejection`, with the
    number of `seeds`, the mean `difference`, and its interval from `low` to `high`.
  """
  run = ["unknowns", "known_rejection"]
  values = results.pivot_table(metric, [*run, "seed"], "method", sort=False)
  if against not in values:
    raise messages.InputError(
      f"against={against!r} is none of the methods: {messages.listed(values.columns)}."
    )
  differences = values.drop(columns=against).sub(values[against], axis=0).stack()
  found = differences.groupby(["method", *run], sort=False).agg(
    ["count", "mean", "sem"]
  )
  margin = stats.t.ppf((1 + confidence) / 2, found["count"] - 1) * found["sem"]
  mean = found["mean"]
  columns = {"difference": mean, "low": mean - margin, "high": mean + margin}
  return pd.DataFrame({"seeds": found["count"], **columns}).reset_index()
