"""Class labels of any type, and the label that means "unknown"."""

import collections
import re
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import validation

from aosr import hosts, messages
from aosr.inputs import columns, spelling

MAX_CLASSES = 10_000
# As programs write a missing value. "none" and "Na" may well be classes.
MISSING_WORDS = frozenset(
  ["NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "\\N", "?"]
)
_TAGS = re.compile(r"""\[(["']).*\1\]""")  # A list of words, as text.


def _as_array(y: Any) -> np.ndarray:
  if y is None:
    raise messages.InputError(
      "This estimator requires y to be passed, but the target y is None."
    )
  try:
    y = np.asarray(y)
    distinct = pd.unique(y.ravel()) if y.dtype.kind in "OU" else ()
    has_tags = any(type(c) is tuple or _TAGS.fullmatch(str(c)) for c in distinct)
    is_single = y.shape[1:] in ((), (1,)) and not has_tags
  except (TypeError, ValueError):  # Lists have no hash, and uneven ones make no array.
    is_single = False
  if not is_single:
    raise messages.InputError(
      f"{messages.option('y')} holds lists, but should be a 1d array: one label for "
      "each row. Choose one, or join each row's labels, in order, into one name."
    )
  return y if y.ndim == 1 else validation.column_or_1d(y, warn=True)


def _is_missing(y: np.ndarray, words: Iterable[str] = ()) -> np.ndarray:
  if y.dtype.kind not in "OUS":
    return ~np.isfinite(y) if y.dtype.kind == "f" else pd.isna(y)
  codes, distinct = pd.factorize(y, use_na_sentinel=False)
  is_blank = [spelling.text(label) in {"", *words} for label in distinct]
  return np.array(is_blank, bool)[codes]


def present(
  y: Any, classes: Iterable[Any] = (), names: Any = None, flag: str = "--categorical"
) -> np.ndarray:
  """Says which rows have a label, and warns of the others.

  Text such as NA is no label, unless it is one of `classes` or `y` is categorical.
  The command gives a function for the rows' `names`, and the `flag` that keeps NA.
  """
  is_marked = isinstance(getattr(y, "dtype", None), pd.CategoricalDtype)
  y, words = _as_array(y), set() if is_marked else MISSING_WORDS - set(classes)
  missing = _is_missing(y, words)
  if not missing.any():
    return ~missing
  advice = ""
  if typed := sorted(words & set(columns.distinct(y[missing])[1])):
    how = messages.either(
      python="pass y as a pandas.Categorical", command=f"fit with {flag}"
    )
    advice = f" If {messages.listed(typed)} is a real class, {how}."
  if missing.all():
    raise messages.InputError(
      f"{messages.option('y')} is missing (empty or NaN) in every row.{advice}"
    )
  rows = np.array(names() if names else range(len(y)), object)[missing]
  warnings.warn(
    f"Left out {len(rows):,} row(s) with no label: {messages.listed(rows, 5)}.{advice}",
    stacklevel=3,
  )
  return ~missing


def check(y: Any, rows: int) -> np.ndarray:
  """Returns `y` as one label a row: all numbers, or all text."""
  y = _as_array(y)
  if len(y) != rows:
    raise messages.InputError(f"x has {rows} rows but y has {len(y)} labels.")
  if (missing := _is_missing(y)).any():
    raise messages.InputError(
      f"y is missing (empty, NaN or infinity) in {missing.sum()} rows, first at "
      f"position {missing.argmax()}. Drop them, or pass them to fit as unlabeled."
    )
  if y.dtype == object and pd.api.types.infer_dtype(y) not in ("string", "empty"):
    if any(isinstance(label, str) for label in y):
      raise messages.InputError(
        "Labels must be all numbers or all text, but y mixes them."
      )
    y = np.array(y.tolist())
  if y.dtype.kind == "S":
    y = y.astype(str)
  if y.dtype.kind not in "biufUO":
    raise messages.InputError(f"Unknown label type: {y.dtype}. Use numbers or text.")
  return merged(y) if y.dtype.kind in "UO" else y


def check_present(
  y: Any, rows: int, classes: Iterable[Any] = ()
) -> tuple[np.ndarray, np.ndarray]:
  """Leaves out missing text labels, and returns the others with their rows' mask."""
  given = _as_array(y)
  if len(given) != rows or given.dtype.kind not in "OUS":
    return check(given, rows), np.ones(rows, bool)
  kept = present(y, classes)
  return check(given[kept], kept.sum()), kept


def _finder(classes: list[Any]) -> Callable[[Any], int]:
  """Returns a function from a label to the place of the class it spells, or -1.

  1 finds 1.0, and 1.0 finds 1. But 250.0 and 250.00 may be two codes, and stay apart.
  """
  alike: dict[str, dict[int, int]] = collections.defaultdict(dict)
  for place, name in enumerate(classes):
    alike[spelling.label(name)][_decimals(name)] = place

  def find(label: Any) -> int:
    places, decimals = alike[spelling.label(label)], _decimals(label)
    if len(places) == 1 and 0 in (decimals, *places):
      return next(iter(places.values()))
    return places.get(decimals, -1)

  return find


def _decimals(label: Any) -> int:
  """Returns the length of a whole number's ending, such as .00, or else 0."""
  return len(label) - len(spelling.label(label)) if isinstance(label, str) else 0


def appended(y: np.ndarray, more: Any) -> np.ndarray:
  """Returns the labels `y` and `more`. A class 007 takes the 7 of a spreadsheet."""
  known = np.unique(y).tolist()
  padded = {
    c.lstrip("0") or "0": c for c in known if isinstance(c, str) and c.isdigit()
  }
  find = _finder(known)
  added = [
    known[place] if (place := find(new)) >= 0 else padded.get(spelling.label(new), new)
    for new in _as_array(more).tolist()
  ]
  return np.array([*y.tolist(), *added], object)


def merged(y: np.ndarray) -> np.ndarray:
  """Returns text labels in which one that is written both 1 and 1.0 is always 1."""
  codes, distinct = pd.factorize(y)
  alike = collections.defaultdict(list)
  for label in sorted(distinct.tolist(), key=lambda label: (len(label), label)):
    alike[spelling.label(label)].append(label)
  shortest: dict[str, str] = {}
  for names in alike.values():
    if len(names) > 1 and len(set(map(_decimals, names)) - {0}) <= 1:
      shortest |= dict.fromkeys(names, names[0])
      warnings.warn(f"The labels {messages.listed(names)} are one class.", stacklevel=3)
  return np.array([shortest.get(x, x) for x in distinct], y.dtype)[codes]


def classes_of(y: np.ndarray) -> np.ndarray:
  """Returns the sorted classes of all processes."""
  classes = np.unique(hosts.gather(np.sort(pd.unique(y)).astype(y.dtype)))
  if y.dtype.kind == "f" and len(classes) > len(y) / 2 and np.any(classes % 1):
    raise messages.InputError(
      f"Unknown label type: continuous. {messages.option('y')} must hold classes."
    )
  if len(classes) > MAX_CLASSES:
    raise messages.InputError(
      f"There are {len(classes):,} classes; the limit is {MAX_CLASSES:,}."
    )
  spellings = collections.defaultdict(list)
  for label in classes.tolist() if classes.dtype.kind in "UO" else ():
    spellings["".join(spelling.folded(label).split())].append(label)
  for alike in (alike for alike in spellings.values() if len(alike) > 1):
    said = f"The labels {messages.listed(alike)} differ only in case or spacing"
    warnings.warn(f"{said}, but count as different classes.", stacklevel=3)
  return classes


def indices(classes: np.ndarray, y: np.ndarray) -> np.ndarray:
  """Returns each label's index in `classes`, or -1. 1, "1" and "1.0" are alike."""
  y = _as_array(y)
  if classes.dtype.kind in "biuf" and y.dtype.kind in "biuf":
    classes, y = (a.astype(np.result_type(classes, y, np.int32)) for a in (classes, y))
    return pd.Index(classes).get_indexer(y).astype(np.int32)
  index = pd.Index(classes).get_indexer(y).astype(np.int32)
  codes, others = pd.factorize(y[index < 0], use_na_sentinel=False)
  found = list(map(_finder(classes.tolist()), others.tolist()))
  index[index < 0] = np.array(found, np.int32)[codes]
  return index


def unknown_label(classes: np.ndarray, requested: Any) -> Any:
  """Returns the label for unknowns, and refuses one that is also a class."""
  known, option = classes.tolist(), messages.option("unknown_label")
  label = requested.item() if isinstance(requested, np.generic) else requested
  if label is None:
    label = "unknown" if isinstance(known[0], str) else -1
    if label == -1 and -1 in known:
      label = known[0] - 1
  if not isinstance(label, str | int | float):
    raise messages.InputError(f"{option} must be a number or text, not {requested!r}.")
  if label in known or spelling.label(label) in map(spelling.label, known):
    raise messages.InputError(
      f"{label!r} is one of the classes. Choose another {option}."
    )
  return label
