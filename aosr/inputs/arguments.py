"""The arguments of `fit`, checked at once, before anything trains."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import validation

from aosr import hosts, messages, recipes
from aosr.frozen import Frozen
from aosr.inputs import (
  column_types,
  columns,
  guard,
  image_sources,
  labels,
  spelling,
  wide,
  windows,
)
from aosr.inputs.dataset import Dataset
from aosr.inputs.forms import Form
from aosr.inputs.kind import KINDS, Kind
from aosr.networks import lazy_rows, pixels


class Problem(Frozen):
  """What a fit starts from.

  Attributes:
    recipe: The settings.
    kind: Of the inputs.
    classes: The known labels, sorted.
    unknown_label: The label of rejected inputs.
    data: This process's rows of known classes, with class indices as `y`.
    rows: Their inputs, checked and embedded.
    positions: Of those among the user's rows, some of which may have had no label.
    given: How many of them may calibrate. The rest were added.
    held_out: The user's own calibration rows, like `data`.
    pool: Unlabelled inputs, like `rows`.
    unknown: Inputs that are known to be of no class, like `rows`.
    guard: The user's own classifier, if any.
  """

  recipe: recipes.Recipe
  kind: Kind
  classes: np.ndarray
  unknown_label: Any
  data: Dataset
  rows: Any
  positions: np.ndarray
  given: int
  held_out: Dataset | None
  pool: Any
  unknown: Any
  guard: guard.Guard | None


def opened(x: Any, name: str = "x") -> Any:
  """Returns inputs in a container that can be indexed, without reading any images.

  That is a DataFrame for a table or texts, a `Matrix` for sparse rows, `LazyRows` for a
  data source, and otherwise an array.
  """
  if isinstance(x, str):
    raise messages.InputError("Pass a list of texts, even if there is only one.")
  if isinstance(x, lazy_rows.LazyRows):
    return x
  if (table := wide.as_matrix(x)) is None:
    if image_sources.is_source(x):
      return image_sources.images(x)
    table = pd.DataFrame(x) if isinstance(x, Mapping) else columns.as_frame(x)
  is_flat = isinstance(x, list | tuple) or len(getattr(x, "shape", ())) == 1
  if table is None and is_flat and any(isinstance(item, str) for item in x):
    table = pd.Series(x, dtype=object).to_frame("text")
  if table is not None:
    if not len(table):
      raise messages.InputError(f"{name} has no rows.")
    return table
  are_arrays = is_flat and len(x) and np.ndim(next(iter(x))) in (1, 2)
  if are_arrays and (hasattr(x, "dtype") or len(set(map(np.shape, x))) > 1):
    return np.fromiter(map(np.asarray, x), object)  # They differ in length.
  if hasattr(x, "dtype") and "float" in str(x.dtype) and x.dtype.itemsize < 4:
    x = np.asarray(x).astype(np.float32)  # NumPy cannot compute in bfloat16.
  try:
    with np.errstate(over="ignore"):
      return validation.check_array(
        x, allow_nd=True, ensure_all_finite=False, input_name=name
      )
  except ValueError as error:
    raise messages.InputError(str(error)) from error


def _labelled(
  data: Dataset, name: str = "x", classes: Any = (), marks: Any = ()
) -> tuple[Dataset, np.ndarray, Any]:
  """Returns the rows of known classes, their mask, and those labelled with `marks`."""
  x, y, groups = image_sources.labelled(opened(data.x, name), data.y, data.groups)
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
  known = Dataset(x if kept.all() else x[kept], y, groups)
  return known, kept, x[marked] if marked.any() else None


def calibration_rows(data: Dataset, classes: np.ndarray) -> Dataset:
  """Checks the user's own calibration rows, and gives them class indices."""
  known, *_ = _labelled(data, classes=classes)
  index = labels.indices(classes, known.y)
  if (index < 0).any():
    unseen = messages.listed(np.unique(known.y[index < 0]))
    raise messages.InputError(
      f"Calibration rows must be of known classes, and {unseen} are not."
    )
  return known.replace(y=index)


def _with_table(x: pd.DataFrame, more: pd.DataFrame) -> pd.DataFrame:
  """Returns the rows of both tables, with the columns of `x` and their marks."""
  names = columns.names_of(x)
  given = pd.DataFrame(columns.located(names, more.reset_index(drop=True)))
  given = given.reindex(columns=names).set_axis(x.columns, axis=1)
  both = pd.concat([x, given], ignore_index=True)
  for name, own in x.items():
    if own.dtype == pd.Float64Dtype():
      both[name] = column_types.measured(both[name])
    elif isinstance(own.dtype, pd.CategoricalDtype):
      both[name] = columns.respelt(both[name], len(x)).astype("category")
    elif not column_types.list_width(own) and columns.parse_numbers(own)[1].any():
      both[name] = columns.respelt(both[name], len(x))
  return both.set_axis([*x.index, *more.index])


def _joined(x: Any, more: Any) -> Any:
  """Appends added inputs to the opened ones, in the container of those."""
  if isinstance(x, pd.DataFrame):
    return _with_table(x, more if hasattr(more, "iloc") else Form("pandas", [*x])(more))
  if isinstance(x, wide.Matrix):
    names = columns.names_of(more) if hasattr(more, "iloc") else None
    return np.concatenate(
      [x, wide.as_matrix(more) or wide.Matrix(np.asarray(more), names)]
    )
  more = more.at(x.shape[1:]) if isinstance(more, image_sources.SourceImages) else more
  more = more.dense(wide.Matrix(x)) if isinstance(more, wide.Matrix) else more
  if more.shape[1:] != x.shape[1:]:
    shapes = f"{more.shape[1:]}, not {x.shape[1:]}"
    raise messages.InputError(f"{messages.option('add')} has inputs of shape {shapes}.")
  if x.ndim == 4 and more.dtype != x.dtype:
    more = pixels.stored_as(more, x)
  return np.concatenate(
    [x, more if isinstance(x, lazy_rows.LazyRows) else np.asarray(more)]
  )


def kind_of(x: Any, params: dict[str, Any]) -> Kind:
  """Returns the kind of opened training inputs."""
  if isinstance(x, pd.DataFrame | wide.Matrix) and hosts.count() > 1:
    raise messages.InputError(
      "Across processes, pass dense arrays: each would treat its columns apart."
    )
  kinds = (kind.describe(x, params) for kind in reversed(KINDS.values()))
  return next(kind for kind in kinds if kind is not None)


def _guard(
  params: dict[str, Any], given: Any, x: Any, held: bool
) -> guard.Guard | None:
  classifier, prefix = params["classifier"], params["probabilities"]
  if classifier is None and prefix is None:
    if "confidence" in recipes.choices(params["scoring"]):
      raise messages.InputError(
        "The term confidence needs classifier or probabilities."
      )
    return None
  guard.check(classifier, prefix, held)
  form = None if classifier is None else Form.of(given, x, classifier)
  return guard.Guard(classifier, prefix, form=form)


def _unlabelled(kind: Kind, name: str, sets: list[Any]) -> Any:
  """Returns the given sets of inputs as one, checked and embedded; or None."""
  shares = (image_sources.dealt(opened(x, name)) for x in sets if x is not None)
  parts = [kind.embed(kind.check(x, name)) for x in shares]
  return np.concatenate(parts) if len(parts) > 1 else next(iter(parts), None)


def _held_out(held_out: Any, params: dict[str, Any], classes: Any) -> Dataset | None:
  if held_out is None:
    return None
  name = messages.option("held_out")
  if not isinstance(held_out, tuple | list):
    raise messages.InputError(f"{name} must be (x, y), or (x, y, groups).")
  if params["calibration_fraction"]:
    raise messages.InputError(
      f"calibration_fraction would be ignored: {name} calibrates. Leave it out."
    )
  return calibration_rows(Dataset(*held_out), classes)


def _describe(x: Any, params: dict[str, Any], shares: list[str]) -> Kind:
  """Returns the kind of `x`, whose columns of probabilities are no features."""
  if not shares:
    return kind_of(x, params)
  places = spelling.locate(shares, columns.names_of(x))
  kind = kind_of(x.iloc[:, [i for i in range(x.shape[1]) if i not in places]], params)
  names = [*(kind.names or ()), *shares]
  return kind.replace(names=names, shape=(len(names),))


def check(
  params: dict[str, Any],
  given: Dataset,
  unlabeled: Any = None,
  unknown: Any = None,
  add: Any = None,
  held_out: Any = None,
) -> Problem:
  """Checks the estimator's `params` and the arguments of its `fit`."""
  if isinstance(params["encoder"], str) and params["encoder"] == "auto":
    params = params | {"encoder": None}
  requested = params["unknown_label"]
  marks = ["unknown" if requested is None else requested]
  data, kept, marked = _labelled(given, marks=marks)
  if not kept.any():
    raise messages.InputError(f"Every row is labelled {marks[0]!r}, so none is known.")
  x, y, groups, unknowns = data.x, data.y, data.groups, [unknown, marked]
  recordings = windows.broken(given.groups, kept)
  if add is not None:
    marks = list({*marks, labels.unknown_label(labels.classes_of(y), requested)})
    more, more_kept, marked = _labelled(Dataset(*add[:2]), "add", y, marks)
    kept, unknowns = np.concatenate([kept, more_kept]), [*unknowns, marked]
    if more_kept.any():
      x = _joined(x, more.x)
      y = labels.check(labels.appended(y, more.y), len(x))
      groups = groups if groups is None else np.r_[groups, len(data) : len(x)]
      recordings = np.r_[recordings, np.full(len(more), len(data))]
  if given.ids is not None and len(given.ids) != len(kept):
    raise messages.InputError(f"There are {len(kept)} rows, but {len(given.ids)} ids.")
  ids = None if given.ids is None else list(itertools.compress(given.ids, kept))

  classes = labels.classes_of(y)
  held, own = (
    _held_out(held_out, params, classes),
    _guard(params, given.x, x, bool(held_out)),
  )
  shares = (
    guard.column_names(own.prefix, held.x, classes)
    if own and held and own.prefix
    else []
  )
  kind = _describe(x, params, shares)
  recipe = recipes.Recipe.of(params, kind)
  if own and held and (own.prefix or guard.is_frozen(own.classifier)):  # Fail at once.
    own = own.confirmed(held.x, held.y, classes)
    own.ask(held.x, classes)
  kind = kind.prepared(recipe)
  examples, places = kind.examples(
    Dataset(x, labels.indices(classes, y), groups, ids), recordings
  )
  if lost := messages.listed(np.delete(classes, examples.y)):
    window = messages.option("window", kind.window)
    raise messages.InputError(f"{window} is longer than every recording of {lost}.")
  return Problem(
    recipe,
    kind,
    classes,
    labels.unknown_label(classes, requested),
    examples,
    kind.embed(kind.check(examples.x)),
    np.flatnonzero(kept)[places],
    int(np.sum(places < len(data))),
    held,
    _unlabelled(kind, "unlabeled", [unlabeled]),
    _unlabelled(kind, "unknown", unknowns),
    own,
  )
