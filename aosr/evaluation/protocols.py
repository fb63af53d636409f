"""The data of one run of `compare`, and two ways to split a labelled set into it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from sklearn import model_selection, utils

from aosr import messages
from aosr.frozen import Frozen
from aosr.inputs import labels


class Protocol(Frozen):
  """The data of one run. Rows are arrays, DataFrames, or your network's `Activations`.

  Attributes:
    x_train: Rows or images of the known classes.
    y_train: Their labels.
    x_test: Test rows of the known classes.
    y_test: Their labels.
    unknowns: Named sets of unknown rows. Each is joined with the test rows in turn.
    x_calibration: Known-class rows that nothing has trained on. Without them, some of
      the training rows are held out.
  """

  x_train: Any
  y_train: Any
  x_test: Any
  y_test: Any
  unknowns: Mapping[str, Any]
  x_calibration: Any = None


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
