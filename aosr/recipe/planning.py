"""What `fit` checks and decides before it trains, so that mistakes show at once."""

import dataclasses
import numbers
import os
import pathlib
import warnings
from typing import Any

import numpy as np
import pandas as pd
from sklearn import utils

from aosr.encoders import registry
from aosr.images import image_sources
from aosr.inputs import conforming, labels
from aosr.model import calibration
from aosr.model.fitted import Examples
from aosr.notices import messages
from aosr.parallel import hosts
from aosr.recipe import (
  copies,
  holdout,
  image_defaults,
  jobs,
  neighbors,
  parts,
  settings,
)
from aosr.tables import texts
from aosr.tables.schema import Schema


@dataclasses.dataclass(frozen=True, eq=False)
class Plan:
  """The training job, the calibration rows, and what is known of inputs and labels.

  `positions` are those of the job's rows among the user's.
  """

  job: jobs.Job
  calibration_x: np.ndarray
  calibration_labels: np.ndarray
  schema: Schema
  classes: np.ndarray
  class_counts: np.ndarray
  unknown_label: Any
  positions: np.ndarray
  copies: int
  calibration_groups: int | None

  def examples(self) -> Examples:
    """Says which of the user's rows the fit keeps as references."""
    job = self.job
    limit = job.settings.max_references
    kept = neighbors.by_class(self.positions, job.labels, job.num_classes, limit)
    if self.schema.kind != "text":
      return Examples(kept)
    return Examples(kept).named(dict(zip(self.positions, job.x["text"], strict=True)))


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


def _joined(x: Any, y: np.ndarray, add: Any) -> tuple[Any, np.ndarray]:
  """Appends the pair `add` to the checked inputs and labels."""
  more, name = conforming.check(add[0], "add"), messages.option("add")
  both = np.array([*y.tolist(), *np.asarray(add[1]).tolist()], object)
  y = labels.check(both, len(x) + len(more))
  if isinstance(x, pd.DataFrame):
    if missing := [column for column in x if column not in more]:
      raise messages.InputError(f"{name} lacks the columns {messages.listed(missing)}.")
    marked = dict.fromkeys(x.select_dtypes("category"), "category")
    return pd.concat([x, more[x.columns]]).astype(marked), y
  if isinstance(more, image_sources.SourceImages) and x.ndim == 4:
    more = more.at(x.shape[1:])
  if more.shape[1:] != x.shape[1:]:
    shapes = f"{more.shape[1:]}, not {x.shape[1:]}"
    raise messages.InputError(f"{name} has inputs of shape {shapes}.")
  return np.concatenate([x, more]), y


def _without_copies(
  seed: int, x: Any, index: np.ndarray, text: str | None
) -> np.ndarray:
  """Returns the positions of the rows that are no copies, and tells of the others."""
  copied = copies.find(np.random.default_rng([seed, 1]), x, index, text)
  if copied.any():
    warnings.warn(
      f"Left out {copied.sum():,} of {len(x):,} rows as copies of others. Unless new "
      "rows repeat these as often, copies would break the promised rate.",
      stacklevel=4,
    )
  return np.flatnonzero(~copied)


def _with_folder(params: dict[str, Any]) -> dict[str, Any]:
  """Takes a folder that is given as the text encoder for the default one's weights."""
  encoder = params["encoder"]
  is_path = isinstance(encoder, str | os.PathLike) and not registry.is_pretrained(
    encoder
  )
  if is_path and os.path.isdir(encoder):
    return params | {"encoder": None, "encoder_weights": encoder}
  return params


def plan(
  params: dict[str, Any],
  x: Any,
  y: Any,
  unlabeled: Any = None,
  groups: Any = None,
  add: Any = None,
) -> Plan:
  """Checks the estimator's `params` and the data, and holds out rows to calibrate."""
  rule = calibration.Rule.of(params["known_rejection"], params["calibration"])
  if (fraction := params["calibration_fraction"]) is not None:
    parts.check("calibration_fraction", fraction)
  x, y, groups = image_sources.labelled(conforming.check(x), y, groups)
  params, x = image_defaults.settle(params, x)
  if isinstance(x, pd.DataFrame) and hosts.count() > 1:
    raise messages.InputError(
      "Across processes, pass arrays: each would type its columns apart."
    )
  y, groups, given = labels.check(y, len(x)), _group_indices(groups, len(x)), len(x)
  if add is not None:
    x, y = _joined(x, y, add)
  classes = labels.classes_of(y)
  unknown_label = labels.unknown_label(classes, params["unknown_label"])
  index, seed = labels.indices(classes, y), _seed(params["random_state"])

  text = texts.find(x, params["text"]) if isinstance(x, pd.DataFrame) else None
  kept = _without_copies(seed, x, index, text)
  usual, added = kept[kept < given], kept[kept >= given]
  rng, units = np.random.default_rng(seed), None if groups is None else groups[usual]
  train, held = (
    usual[i] for i in holdout.split(rng, index[usual], units, fraction, rule)
  )
  if len(added):  # They were chosen for being odd, so they never calibrate.
    train = rng.permutation(np.concatenate([train, added]))
  if groups is not None:
    groups = np.concatenate([groups, np.arange(given, len(x))])

  if text is None:
    schema = conforming.describe(x, train, registry.is_pretrained(params["encoder"]))
  else:
    schema = texts.describe(x.iloc[np.sort(train)], text, alone=params["text"] is None)
    params = _with_folder(params)
  chosen = settings.resolve(params, schema, int(hosts.total(len(train))))
  if schema.columns and chosen.coded:
    schema = dataclasses.replace(schema, keeps_gaps=True)
  x = conforming.conform(schema, x) if isinstance(x, pd.DataFrame) else x
  if unlabeled is not None:
    unlabeled = image_sources.dealt(conforming.check(unlabeled, "unlabeled"))
    unlabeled = conforming.conform(schema, unlabeled, "unlabeled")

  work_dir = params["work_dir"] and pathlib.Path(params["work_dir"])
  if work_dir:
    work_dir.mkdir(parents=True, exist_ok=True)
  encoder = None
  if chosen.encoder is not None and not registry.is_trained(chosen.encoder):
    encoder = registry.frozen(chosen.encoder, params["encoder_weights"])
  job = jobs.Job(
    chosen,
    x[train],
    index[train],
    len(classes),
    seed,
    unlabeled,
    work_dir,
    encoder,
    None if groups is None else groups[train],
    schema.keeps_gaps,
  )
  held_groups = None if groups is None else int(hosts.total(len(set(groups[held]))))
  counts = np.bincount(hosts.gather(index), minlength=len(classes))
  return Plan(
    job,
    x[held],
    index[held],
    schema,
    classes,
    counts,
    unknown_label,
    train,
    len(x) - len(kept),
    held_groups,
  )
