"""What `fit` checks and decides before it trains, so that mistakes show at once."""

import dataclasses
import itertools
import numbers
import os
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn import utils

from aosr import hosts, messages
from aosr.detector.calibration import Rule
from aosr.detector.encoding import Encoder
from aosr.inputs import (
  columns,
  conforming,
  image_sources,
  labels,
  own,
  spelling,
  texts,
  wide,
)
from aosr.inputs.schema import Schema
from aosr.networks import registry
from aosr.training import image_defaults, parts, released, settings


@dataclasses.dataclass(frozen=True, eq=False)
class Rows:
  """Labelled rows.

  Attributes:
    x: As a model takes them.
    labels: Their class indices.
    groups: The user's, if any.
    given: As the user's own classifier takes them, if there is one.
  """

  x: Any
  labels: np.ndarray
  groups: np.ndarray | None = None
  given: Any = None

  def take(self, rows: np.ndarray) -> "Rows":
    """Returns some of them."""
    groups, given = (
      field if field is None else getattr(field, "iloc", field)[rows]
      for field in (self.groups, self.given)
    )
    return Rows(self.x[rows], self.labels[rows], groups, given)


@dataclasses.dataclass(frozen=True, eq=False)
class Plan:
  """The arguments of a fit, checked. A frozen encoder has made its inputs features.

  Attributes:
    params: The estimator's arguments, with the encoder settled.
    schema: Of the inputs.
    classes: The known labels, sorted.
    unknown_label: The label of rejected inputs.
    seed: The source of all randomness.
    rows: This process's labelled rows.
    given: How many of them may calibrate. The rest were added.
    names: What to call each of them, if anything.
    held_out: The user's own calibration rows.
    pool: Unlabelled inputs.
    unknown: Inputs that are known to be of no class.
    encoder: The frozen encoder.
    positions: Of `rows` among the user's, some of which may have had no label.
    as_released: Whether the work folder was begun in an earlier format version.
  """

  params: dict[str, Any]
  schema: Schema
  classes: np.ndarray
  unknown_label: Any
  seed: int
  rows: Rows
  given: int
  names: Any
  held_out: Rows | None
  pool: Any
  unknown: Any
  encoder: Encoder | None
  positions: np.ndarray
  as_released: bool

  @property
  def rule(self) -> Rule:
    """The promise that the arguments ask for."""
    return Rule.of(self.params["known_rejection"], self.params["calibration"])

  def resolved(self, rows: int) -> settings.Settings:
    """Returns the settings, for that many training rows in this process."""
    total = int(hosts.total(rows))
    return settings.resolve(self.params, self.schema, total, self.as_released)

  def mapped(self, function: Any) -> "Plan":
    """Returns the plan with a function applied to each set of its inputs."""
    rows = dataclasses.replace(self.rows, x=function(self.rows.x))
    held_out = self.held_out
    held_out = held_out and dataclasses.replace(held_out, x=function(held_out.x))
    pool, unknown = (x if x is None else function(x) for x in (self.pool, self.unknown))
    others: Any = {"held_out": held_out, "pool": pool, "unknown": unknown}
    return dataclasses.replace(self, rows=rows, **others)

  def encoded(self) -> "Plan":
    """Returns the plan once the frozen encoder, if there is one, has done its work."""
    if (encoder := self.encoder) is None:
      return self
    return self.mapped(lambda x: encoder.encode(x, "Encoding").features)


def _seed(random_state: Any) -> int:
  seed = random_state
  if not isinstance(seed, numbers.Integral):
    seed = utils.check_random_state(random_state).randint(2**31 - 1)
  if not 0 <= seed < 2**32:
    name = messages.option("random_state")
    raise messages.InputError(f"{name} must be from 0 to 2**32 - 1, not {seed}.")
  return int(hosts.gather(np.array([seed]))[0])


class _Labelled(NamedTuple):
  """Checked rows of known classes, their mask among all, and the unknown rows."""

  x: Any
  y: np.ndarray
  groups: np.ndarray | None
  kept: np.ndarray
  unknown: Any


def _labelled(
  x: Any, y: Any, groups: Any, name: str = "x", classes: Any = (), marks: Any = ()
) -> _Labelled:
  """Leaves out the rows with no label, and those whose label is one of `marks`."""
  x, y, groups = image_sources.labelled(conforming.check(x, name), y, groups)
  marked = np.zeros(len(x), bool)
  if len(marks) and np.asarray(y, object).shape == marked.shape:
    marked = labels.indices(np.array(list(map(str, marks))), y) >= 0
  kept = ~marked
  if marked.any():
    y = y[kept] if hasattr(y, "dtype") else list(itertools.compress(y, kept))
  if kept.any():
    y, kept[~marked] = labels.check_present(y, kept.sum(), classes)
  if groups is not None:
    if np.shape(groups) != (len(x),) or pd.isna(np.asarray(groups)[kept]).any():
      raise messages.InputError(
        f"{messages.option('groups')} must hold one id for each of the {len(x)} rows, "
        "none missing."
      )
    groups = pd.factorize(np.asarray(groups)[kept])[0]
  unknown = x[marked] if marked.any() else None
  return _Labelled(x if kept.all() else x[kept], y, groups, kept, unknown)


def _as_given(checked: Any, given: Any) -> Any:
  """Returns checked rows in the user's form, in which a list of texts is no table."""
  if isinstance(checked, wide.Matrix):
    return checked.given
  is_list = isinstance(checked, pd.DataFrame) and not hasattr(given, "columns")
  return checked.iloc[:, 0].to_numpy(object) if is_list else checked


def calibration_rows(
  schema: Schema, classes: np.ndarray, given: Any, y: Any = None, groups: Any = None
) -> Rows:
  """Checks the user's own calibration rows."""
  x, y, groups, *_ = _labelled(given, y, groups, classes=classes)
  index = labels.indices(classes, y)
  if (index < 0).any():
    unseen = messages.listed(np.unique(y[index < 0]))
    raise messages.InputError(
      f"Calibration rows must be of known classes, and {unseen} are not."
    )
  return Rows(conforming.conform(schema, x), index, groups, _as_given(x, given))


def _joined(x: Any, more: Any) -> Any:
  """Appends added inputs to the checked ones."""
  if isinstance(x, wide.Matrix) or isinstance(more, wide.Matrix):
    return conforming.stacked(x, more)
  if isinstance(x, pd.DataFrame):
    return conforming.appended(x, more)
  if isinstance(more, image_sources.SourceImages) and x.ndim == 4:
    more = more.at(x.shape[1:])
  if more.shape[1:] != x.shape[1:]:
    shapes = f"{more.shape[1:]}, not {x.shape[1:]}"
    raise messages.InputError(f"{messages.option('add')} has inputs of shape {shapes}.")
  return np.concatenate([x, more])


def _described(params: dict[str, Any], x: Any) -> tuple[dict[str, Any], Schema]:
  """Returns the schema. A folder as a text's encoder is the default one's weights."""
  encoder, is_table = params["encoder"], isinstance(x, pd.DataFrame)
  if is_table and hosts.count() > 1:
    raise messages.InputError(
      "Across processes, pass arrays: each would type its columns apart."
    )
  pretrained = registry.is_pretrained(encoder)
  if not is_table or (text := texts.find(x, params["text"])) is None:
    return params, conforming.describe(x, pretrained)
  schema = texts.describe(x, text, alone=params["text"] is None)
  is_path = isinstance(encoder, str | os.PathLike) and not pretrained
  if is_path and os.path.isdir(encoder):
    return params | {"encoder": None, "encoder_weights": encoder}, schema
  return params, schema


def _unlabelled(schema: Schema, name: str, sets: list[Any]) -> Any:
  """Returns the given sets of inputs as one, as the model takes them; or None."""
  checked = (
    image_sources.dealt(conforming.check(x, name)) for x in sets if x is not None
  )
  parts = [conforming.conform(schema, x, name) for x in checked]
  return np.concatenate(parts) if len(parts) > 1 else next(iter(parts), None)


def _check_holdout(params: dict[str, Any], held_out: Any) -> None:
  Rule.of(params["known_rejection"], params["calibration"])
  for name in ("independent", "keep_rows"):
    parts.check(name, params[name])
  if (fraction := params["calibration_fraction"]) is not None:
    parts.check("calibration_fraction", fraction)
  name = messages.option("held_out")
  if held_out is not None and not isinstance(held_out, tuple | list):
    raise messages.InputError(f"{name} must be (x, y), or (x, y, groups).")
  if held_out is not None and fraction:
    raise messages.InputError(
      f"calibration_fraction would be ignored: {name} calibrates. Leave it out."
    )


def _check_classifier(params: dict[str, Any], held_out: Any) -> None:
  classifier, prefix = params["classifier"], params["probabilities"]
  if classifier is not None and prefix is not None:
    raise messages.InputError("Give classifier or probabilities, not both.")
  if not (prefix is None or (isinstance(prefix, str) and prefix)):
    raise messages.InputError(
      f"{messages.option('probabilities')} must be the start of the columns' names."
    )
  if classifier is None and prefix is None:
    if "confidence" in settings.choices(params["scoring"]):
      raise messages.InputError(
        "The term confidence needs classifier or probabilities."
      )
  elif held_out is None and (prefix or own.is_trained(classifier)):
    raise messages.InputError(
      "Your classifier is trained already, and is too sure of its own training rows. "
      f"Pass rows that it has not seen as {messages.option('held_out')}."
    )


def plan(
  params: dict[str, Any],
  x: Any,
  y: Any,
  *,
  unlabeled: Any = None,
  unknown: Any = None,
  groups: Any = None,
  add: Any = None,
  held_out: Any = None,
  ids: Any = None,
) -> Plan:
  """Checks the estimator's `params` and the arguments of its `fit`."""
  _check_holdout(params, held_out)
  _check_classifier(params, held_out)
  original, requested = x, params["unknown_label"]
  marks = ["unknown" if requested is None else requested]
  x, y, groups, kept, marked = _labelled(x, y, groups, marks=marks)
  if not kept.any():
    raise messages.InputError(f"Every row is labelled {marks[0]!r}, so none is known.")
  given, unknowns = len(x), [unknown, marked]
  params, x = image_defaults.settle(params, x)
  if add is not None:
    marks = list({*marks, labels.unknown_label(labels.classes_of(y), requested)})
    more = _labelled(add[0], add[1], None, "add", y, marks)
    kept, unknowns = np.concatenate([kept, more.kept]), [*unknowns, more.unknown]
    if more.kept.any():
      x = _joined(x, more.x)
      y = labels.check(labels.appended(y, more.y), len(x))
  if groups is not None:
    groups = np.concatenate([groups, np.arange(given, len(x))])
  classes = labels.classes_of(y)
  unknown_label = labels.unknown_label(classes, requested)

  as_given = None if params["classifier"] is None else _as_given(x, original)
  shares = []
  if prefix := params["probabilities"]:  # Those columns are no features.
    shares = own.column_names(prefix, conforming.check(held_out[0]), classes)
    places = spelling.locate(shares, columns.names_of(x))
    x = x.iloc[:, [i for i in range(x.shape[1]) if i not in places]]
  params, schema = _described(params, x)
  if shares:
    names = [*(schema.names or ()), *shares]
    schema = dataclasses.replace(schema, names=names, shape=(len(names),))
  chosen = settings.resolve(params, schema, len(x))
  if schema.columns and chosen.coded:
    schema = dataclasses.replace(schema, keeps_gaps=True)
  x = x if schema.columns is None else conforming.conform(schema, x)
  if ids is not None and len(ids) != len(kept):
    raise messages.InputError(f"There are {len(kept)} rows, but {len(ids)} ids.")
  ids = ids if ids is None else list(itertools.compress(ids, kept))
  held_out = held_out and calibration_rows(schema, classes, *held_out)
  if held_out and (prefix or own.is_trained(params["classifier"])):  # Fail at once.
    own.Guarded(params["classifier"], prefix).probabilities(held_out.given, classes)
  encoder = None
  if chosen.encoder is not None and not registry.is_trained(chosen.encoder):
    encoder = registry.frozen(chosen.encoder, params["encoder_weights"])
  return Plan(
    params,
    schema,
    classes,
    unknown_label,
    _seed(params["random_state"]),
    Rows(x, labels.indices(classes, y), groups, as_given),
    given,
    x["text"] if schema.kind == "text" else ids,
    held_out,
    _unlabelled(schema, "unlabeled", [unlabeled]),
    _unlabelled(schema, "unknown", unknowns),
    encoder,
    np.flatnonzero(kept),
    released.began(params["work_dir"]),
  )
