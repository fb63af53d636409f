"""What `fit` checks and decides before it trains, so that mistakes show at once."""

import dataclasses
import numbers
import pathlib
from typing import Any

import numpy as np
import pandas as pd
from sklearn import utils

from aosr.encoders import registry
from aosr.inputs import labels, schemas
from aosr.model import calibration
from aosr.model.schema import Schema
from aosr.notices import messages
from aosr.parallel import hosts
from aosr.recipe import holdout, jobs, parts, settings


@dataclasses.dataclass(frozen=True, eq=False)
class Plan:
  """The training job, the calibration rows, and what is known of inputs and labels."""

  job: jobs.Job
  calibration_x: np.ndarray
  calibration_labels: np.ndarray
  schema: Schema
  classes: np.ndarray
  class_counts: np.ndarray
  unknown_label: Any


def _seed(random_state: Any) -> int:
  seed = random_state
  if not isinstance(seed, numbers.Integral):
    seed = utils.check_random_state(random_state).randint(2**31 - 1)
  if not 0 <= seed < 2**32:
    name = messages.option("random_state")
    raise messages.InputError(f"{name} must be from 0 to 2**32 - 1, not {seed}.")
  return int(hosts.gather(np.array([seed]))[0])


def _group_indices(groups: Any, rows: int) -> np.ndarray | None:
  if groups is None:
    return None
  groups = np.asarray(groups)
  if groups.shape != (rows,) or pd.isna(groups).any():
    raise messages.InputError(
      f"{messages.option('groups')} must hold one id for each of the {rows} rows, none "
      "missing."
    )
  return pd.factorize(groups)[0]


def plan(
  params: dict[str, Any], x: Any, y: Any, unlabeled: Any = None, groups: Any = None
) -> Plan:
  """Checks the estimator's `params` and the data, and holds out rows to calibrate."""
  rule = calibration.Rule.of(params["known_rejection"], params["calibration"])
  if (fraction := params["calibration_fraction"]) is not None:
    parts.check("calibration_fraction", fraction)
  x = schemas.check(x)
  if isinstance(x, pd.DataFrame) and hosts.count() > 1:
    raise messages.InputError(
      "Across processes, pass arrays: each would type its columns apart."
    )
  y = labels.check(y, len(x))
  classes = labels.classes_of(y)
  unknown_label = labels.unknown_label(classes, params["unknown_label"])
  index, groups = labels.indices(classes, y), _group_indices(groups, len(x))

  seed = _seed(params["random_state"])
  train, held = holdout.split(
    np.random.default_rng(seed), index, groups, fraction, rule
  )
  schema = schemas.describe(x, train, registry.is_pretrained(params["encoder"]))
  chosen = settings.resolve(params, schema, int(hosts.total(len(train))))
  x = schemas.conform(schema, x) if schema.kind == "table" else x
  if unlabeled is not None:
    unlabeled = schemas.check(unlabeled, "unlabeled")
    unlabeled = schemas.conform(schema, unlabeled, "unlabeled")

  work_dir = params["work_dir"] and pathlib.Path(params["work_dir"])
  if work_dir:
    work_dir.mkdir(parents=True, exist_ok=True)
  encoder = None
  if chosen.encoder is not None and not registry.is_trained(chosen.encoder):
    encoder = registry.frozen(chosen.encoder, params["encoder_weights"])
  job = jobs.Job(
    chosen, x[train], index[train], len(classes), seed, unlabeled, work_dir, encoder
  )
  counts = np.bincount(hosts.gather(index), minlength=len(classes))
  return Plan(job, x[held], index[held], schema, classes, counts, unknown_label)
