"""What `fit` checks and decides before it trains, so that mistakes show at once."""

import dataclasses
import numbers
import pathlib
from typing import Any

import numpy as np
import pandas as pd
from sklearn import utils

from aosr import fitting, holdout, recipes
from aosr.inputs import labels, schemas
from aosr.learning import devices


@dataclasses.dataclass(frozen=True, eq=False)
class Plan:
  """The training job, the calibration rows, and what is known of inputs and labels."""

  job: fitting.Job
  calibration_x: np.ndarray
  calibration_labels: np.ndarray
  schema: schemas.Schema
  classes: np.ndarray
  class_counts: np.ndarray
  unknown_label: Any


def _seed(random_state: Any) -> int:
  seed = random_state
  if not isinstance(seed, numbers.Integral):
    seed = utils.check_random_state(random_state).randint(2**31 - 1)
  if not 0 <= seed < 2**32:
    raise ValueError(f"random_state must be from 0 to 2**32 - 1, not {seed}.")
  return int(devices.gather(np.array([seed]))[0])


def _group_indices(groups: Any, rows: int) -> np.ndarray | None:
  if groups is None:
    return None
  groups = np.asarray(groups)
  if groups.shape != (rows,) or pd.isna(groups).any():
    raise ValueError(
      f"groups must hold one id for each of the {rows} rows, none missing."
    )
  return pd.factorize(groups)[0]


def settings(params: dict[str, Any], shape: tuple[int, ...]) -> recipes.Settings:
  """Resolves the estimator's `params` for inputs of `shape`."""
  settings = recipes.resolve(
    params["recipe"], {k: params[k] for k in recipes.PARTS}, shape
  )
  if params["encoder_weights"] is not None and settings.encoder != recipes.PRETRAINED:
    raise ValueError(
      f"encoder_weights would be ignored: encoder is not {recipes.PRETRAINED}."
    )
  if params["work_dir"] is not None and not recipes.trains_encoder(settings.encoder):
    raise ValueError("work_dir would be ignored: no image encoder is trained.")
  return settings


def plan(
  params: dict[str, Any], x: Any, y: Any, unlabeled: Any = None, groups: Any = None
) -> Plan:
  """Checks the estimator's `params` and the data, and holds out rows to calibrate."""
  rule = holdout.Rule.of(params["known_rejection"], params["calibration"])
  fraction = params["calibration_fraction"]
  if fraction is not None and not (recipes.is_number(fraction) and 0 <= fraction < 1):
    raise ValueError(
      f"calibration_fraction must be at least 0 and below 1, not {fraction!r}."
    )
  x = schemas.check(x)
  if isinstance(x, pd.DataFrame) and devices.processes() > 1:
    raise ValueError(
      "Across processes, pass arrays: each would type its columns apart."
    )
  y = labels.check(y, len(x))
  parts, seed = settings(params, x.shape[1:]), _seed(params["random_state"])
  classes = labels.classes_of(y)
  unknown_label = labels.unknown_label(classes, params["unknown_label"])
  index = labels.indices(classes, y)
  train, held = holdout.split(
    np.random.default_rng(seed), index, _group_indices(groups, len(x)), fraction, rule
  )
  schema = schemas.Schema.of(x, train, any_size=parts.encoder == recipes.PRETRAINED)
  x = schema.conform(x) if isinstance(x, pd.DataFrame) else x
  if unlabeled is not None:
    unlabeled = schema.conform(schemas.check(unlabeled, "unlabeled"), "unlabeled")
  work_dir = params["work_dir"] and pathlib.Path(params["work_dir"])
  if work_dir:
    work_dir.mkdir(parents=True, exist_ok=True)
  job = fitting.Job(
    parts, x[train], index[train], len(classes), seed, unlabeled, work_dir
  )
  counts = np.bincount(devices.gather(index), minlength=len(classes))
  return Plan(job, x[held], index[held], schema, classes, counts, unknown_label)
