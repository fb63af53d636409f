"""Rows as the commands hold them: inputs, labels and ids, and the columns' parts."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from aosr import answers
from aosr.inputs import cells, pictures
from aosr.readers import depths


@dataclasses.dataclass(frozen=True)
class Layout:
  """Which columns play which part, and how images are read. The model remembers it.

  Attributes:
    label: The label column.
    ids: Columns to copy to the output.
    groups: The column of calibration groups.
    names: All columns of the training file, which name those of a file with no header.
    features: The columns that the model needs.
    shape: What images are scaled to.
    levels: The values of deep pictures that become black and white.
    images: The column of pictures' paths, if the table is a list of them.
    usual: The median of each column of numbers, which tells 29.351 from 29,351.
    every_row: Whether a table's empty rows are kept, so that the output lines up.
  """

  label: str | None = None
  ids: Sequence[str] = ()
  groups: str | None = None
  names: Sequence[str] = ()
  features: Sequence[str] = ()
  shape: tuple[int, ...] | None = None
  levels: depths.Levels | None = None
  images: str | None = None
  usual: Mapping[str, Any] = dataclasses.field(default_factory=dict)
  every_row: bool = False

  @classmethod
  def of(cls, model: answers.Answers) -> "Layout":
    """Returns the layout of a model's training data."""
    pretrained = model.settings_["encoder"] == "dinov2-small"
    features = list(getattr(model, "feature_names_in_", ()))
    columns = model._schema.columns if features else ()
    stored = model.metadata_.get("table", {})
    # A command that stored no levels read all deep pictures in one way.
    levels = model.metadata_.get("levels", depths.FIXED_LEVELS if stored else {})
    return cls(
      stored.get("label"),
      stored.get("ids", ()),
      images=stored.get("images"),
      names=stored.get("names", features),
      features=features,
      shape=pictures.PRETRAINED_SHAPE if pretrained else model.input_shape_,
      levels=levels,
      usual={column.name: column.fill for column in columns or ()},
    )

  def store(self, model: answers.Answers) -> None:
    """Keeps in a model's metadata what `of` cannot learn from the model itself."""
    table = {"label": self.label, "ids": self.ids, "names": self.names}
    table |= {"images": self.images, "groups": self.groups}
    model.metadata_ |= {"table": table, "levels": self.levels or {}}


@dataclasses.dataclass(frozen=True, eq=False)
class Rows:
  """Inputs; their labels, with "" for none; their ids; and the layout as found."""

  x: Any
  labels: np.ndarray | None
  ids: pd.DataFrame
  layout: Layout
  groups: np.ndarray | None = None

  def take(self, index: np.ndarray) -> "Rows":
    """Returns rows by position, or those that a mask marks."""
    labels, groups = (a if a is None else a[index] for a in (self.labels, self.groups))
    is_table = isinstance(self.x, pd.DataFrame)
    x = self.x.iloc[index] if is_table else self.x[index]
    return Rows(x, labels, self.ids.iloc[index], self.layout, groups)

  def like(self) -> Layout:
    """Returns the layout by which to read further rows for the same fit."""
    features = list(self.x) if isinstance(self.x, pd.DataFrame) else []
    usual = {}
    for name in features:
      numbers, _ = cells.parse_numbers(cells.sample(self.x[name]))
      usual[name] = pd.Series(numbers).dropna().median()
    shape = self.x.shape[1:]
    return dataclasses.replace(
      self.layout, groups=None, features=features, shape=shape, usual=usual
    )

  def names(self) -> list[Any]:
    """Returns something to call each row by."""
    return list(self.ids.iloc[:, 0] if self.ids.shape[1] else self.ids.index)


def joined(parts: Sequence[Rows]) -> Rows:
  """Returns the rows of all `parts`, with the layout of the first."""

  def field(name: str) -> Any:
    first, *rest = pieces = [getattr(part, name) for part in parts]
    if first is None or not rest:
      return first
    join = pd.concat if isinstance(first, pd.DataFrame) else np.concatenate
    return join(pieces)

  return Rows(
    field("x"), field("labels"), field("ids"), parts[0].layout, field("groups")
  )
