"""From a DataFrame's columns, numeric or text, to a matrix of numbers."""

import dataclasses
import unicodedata
import warnings
from typing import Any

import numpy as np
import pandas as pd

from aosr.notices import messages

MAX_COLUMNS = 20_000
MAX_CATEGORIES = 1000
_EMPTY_NUMBERS = ("", "na", "n/a", "#n/a", "nan", "null", "none", "?")
_NUMBER_WITH_SIGNS = r"[^\w\s]{0,2}\s?[\d.,]+\s?[^\w\s]{0,2}"


def folded(text: str) -> str:
  """Returns text without its case, and with one code for each character."""
  return unicodedata.normalize("NFKC", text).casefold()


def names_of(frame: pd.DataFrame) -> list[str]:
  """Returns the column names as text, and refuses repeats."""
  names = pd.Index([str(name).strip() for name in frame.columns], dtype=object)
  if names.has_duplicates:
    raise ValueError(f"More than one column is named {names[names.duplicated()][0]!r}.")
  return list(names)


def locate(name: str, names: list[str]) -> int | None:
  """Finds a column by name, or else by the one name that differs only in case."""
  if name in names:
    return names.index(name)
  similar = [i for i, other in enumerate(names) if folded(other) == folded(name)]
  return similar[0] if len(similar) == 1 else None


def as_text(cells: pd.Series) -> pd.Series:
  """Returns the cells as trimmed text, with "" where they are empty."""
  if isinstance(cells.dtype, pd.CategoricalDtype):
    cells = pd.Series(np.asarray(cells), cells.index)
  if cells.dtype.kind == "f":  # One gap turns integer codes into floats.
    return cells.astype("string").str.removesuffix(".0").fillna("")
  return cells.astype("string").str.strip().fillna("")


def _as_categories(cells: pd.Series) -> pd.Series:
  codes, distinct = pd.factorize(as_text(cells))
  return pd.Series(np.array([folded(text) for text in distinct], object)[codes])


def parse_numbers(cells: pd.Series) -> tuple[np.ndarray, np.ndarray]:
  """Returns the values, NaN where there is none, and which cells hold other text."""
  if cells.dtype.kind in "biuf":
    return cells.to_numpy(float, na_value=np.nan), np.zeros(len(cells), bool)
  text = as_text(cells)
  try:  # Twenty times faster than the general path.
    values = text.astype("float64[pyarrow]").to_numpy(float, na_value=np.nan)
    return values, np.zeros(len(cells), bool)
  except ValueError:
    values = pd.to_numeric(text, errors="coerce").to_numpy(float, na_value=np.nan)
    empty = text.str.lower().isin(_EMPTY_NUMBERS).to_numpy(bool)
    return values, np.isnan(values) & ~empty


@dataclasses.dataclass(frozen=True)
class Column:
  """One input column.

  Attributes:
    name: Its name.
    fill: What an empty cell becomes: the training median, or the commonest category.
    categories: A text column's values, each of which becomes a 0/1 feature.
  """

  name: str
  fill: float | str
  categories: list[str] | None = None

  def encode(self, cells: pd.Series) -> tuple[np.ndarray, int]:
    """Returns the features `[n, k]`, and how many cells were empty."""
    if self.categories is not None:
      text = _as_categories(cells)
      empty = (text == "").to_numpy(bool)
      codes = pd.Index(self.categories).get_indexer(text.mask(empty, str(self.fill)))
      if (codes < 0).any():
        warnings.warn(
          f"Column {self.name!r} has categories that training did not, which makes "
          "their rows look unknown.",
          stacklevel=2,
        )
      return codes[:, None] == np.arange(len(self.categories)), int(empty.sum())
    values, stray = parse_numbers(cells)
    if (bad := stray | np.isinf(values)).any():
      row = int(bad.argmax())
      raise ValueError(
        f"Row {cells.index[row]}, column {self.name!r}: {str(cells.iloc[row])!r} is "
        "not a finite number, but the column is numeric. Correct or empty the cell; "
        "if the column holds categories, fit with it marked so (--categorical)."
      )
    empty = np.isnan(values)
    return np.where(empty, self.fill, values)[:, None], int(empty.sum())


def _fit_column(name: str, cells: pd.Series) -> Column | None:
  marked = isinstance(cells.dtype, pd.CategoricalDtype)
  advice = "Leave it out of the features (--id)."
  if not marked:
    values, stray = parse_numbers(cells)
    numbers = values[np.isfinite(values)]
    if len(numbers) > stray.sum():
      whole = len(numbers) >= 20 and np.all(numbers == numbers.round())
      if whole and len(np.unique(numbers)) == len(numbers) > np.ptp(numbers) / 4:
        warnings.warn(f"Column {name!r} looks like an id. {advice}", stacklevel=2)
      return Column(name, float(np.median(numbers)))
    if stray.any() and as_text(cells)[stray].str.fullmatch(_NUMBER_WITH_SIGNS).all():
      return Column(name, 0.0)  # Such as $5 or (0.5): `encode` names the first.
    if not stray.any():
      warnings.warn(f"Column {name!r} is empty, so it is left out.", stacklevel=2)
      return None
  text = _as_categories(cells)
  counts = text[text != ""].value_counts().sort_index()
  if len(counts) >= 20 and len(counts) > 0.9 * counts.sum() or counts.empty:
    warnings.warn(
      f"Column {name!r} looks like an id or free text (such as "
      f"{str(cells.iloc[0])!r}), so it is left out.",
      stacklevel=2,
    )
    return None
  if len(counts) > MAX_CATEGORIES:
    raise ValueError(
      f"Column {name!r} has {len(counts):,} categories; the limit is "
      f"{MAX_CATEGORIES:,}. " + advice
    )
  return Column(name, str(counts.idxmax()), list(counts.index))


def fit_columns(frame: pd.DataFrame) -> list[Column]:
  """Decides each column's type and its fill value, from training rows."""
  check_width(frame.shape[1])
  fitted = (
    _fit_column(name, frame.iloc[:, i]) for i, name in enumerate(names_of(frame))
  )
  columns = [column for column in fitted if column is not None]
  if not columns:
    raise ValueError("The table has no column that can serve as a feature.")
  check_width(sum(len(column.categories or [0]) for column in columns))
  return columns


def check_width(features: int) -> None:
  """Refuses a table with too many features."""
  if features > MAX_COLUMNS:
    raise ValueError(
      f"There are {features:,} feature columns; the limit is {MAX_COLUMNS:,}."
    )


class EmptyCellsWarning(UserWarning):
  """Empty cells were filled. `counts` maps each column's name to how many."""

  def __init__(self, counts: Any) -> None:
    super().__init__(counts)
    self.counts = counts

  def __str__(self) -> str:
    where = ", ".join(f"{name!r}: {n:,}" for name, n in list(self.counts.items())[:8])
    total = sum(self.counts.values())
    cells = "cell" if total == 1 else "cells"
    return f"Filled {total:,} empty {cells} from the training data ({where})."


def encode(columns: list[Column], frame: pd.DataFrame) -> np.ndarray:
  """Returns `[n, d]` features. Columns match by name, and others are ignored."""
  names = names_of(frame)
  exact = {name: i for i, name in enumerate(names)}
  places = [
    exact[c.name] if c.name in exact else locate(c.name, names) for c in columns
  ]
  if missing := [c.name for c, i in zip(columns, places, strict=True) if i is None]:
    raise ValueError(
      f"The table lacks {len(missing)} of the model's columns: "
      f"{messages.listed(missing)}. It has {messages.listed(names)}."
    )
  parts = [c.encode(frame.iloc[:, i]) for c, i in zip(columns, places, strict=True)]
  if filled := {c.name: n for c, (_, n) in zip(columns, parts, strict=True) if n}:
    warnings.warn(EmptyCellsWarning(filled), stacklevel=2)
  return np.concatenate([features for features, _ in parts], axis=1, dtype=float)
