"""`Source` says how to read rows, and `Layout` how the training rows were laid out."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Self

from aosr import predictor
from aosr.frozen import Frozen
from aosr.networks import pixels
from aosr.readers import decoding, frames

_STORED = ("label", "ids", "groups", "one_class", "images", "names", "time", "step")


class Layout(Frozen):
  """What training rows teach about reading others. The model remembers it.

  Attributes:
    label: The label column.
    ids: Columns to copy to the output.
    groups: The column of groups.
    one_class: The class of all rows, if they had no labels.
    images: The column of pictures' paths, if the table is a list of them.
    names: All columns, which name those of a file with no header.
    features: The columns that the model needs.
    usual: The median of each column of numbers, which tells 29.351 from 29,351.
    shape: What images are scaled to.
    levels: The values of deep pictures that become black and white.
    classes: The known labels.
    time: The column of a log's times.
    step: The usual difference between them.
    window: The model's, if it reads a log.
  """

  label: str | None = None
  ids: Sequence[str] = ()
  groups: str | None = None
  one_class: str | None = None
  images: str | None = None
  names: Sequence[str] = ()
  features: Sequence[str] = ()
  usual: Mapping[str, Any] = dataclasses.field(default_factory=dict)
  shape: pixels.Shape | None = None
  levels: decoding.Levels | None = None
  classes: Any = None
  time: str | None = None
  step: float | None = None
  window: int | None = None

  @classmethod
  def of(cls, model: predictor.Predictor) -> Self:
    """Returns the layout of a model's training data."""
    features = list(getattr(model, "feature_names_in_", ()))
    columns = model._state.kind.columns if features else ()
    table = model.metadata_.get("table", {})
    stored: Any = {key: table[key] for key in _STORED if key in table}
    return cls(
      **({"names": features} | stored),
      features=features,
      usual={column.name: column.fill for column in columns},
      shape=model._state.kind.reading_shape,
      levels=model.metadata_.get("levels", {}),
      classes=model.classes_,
      window=model._state.params.get("window"),
    )

  def store(self, model: predictor.Predictor) -> None:
    """Keeps in a model's metadata what `of` cannot learn from the model itself."""
    table = {key: getattr(self, key) for key in _STORED}
    model.metadata_ |= {"table": table, "levels": self.levels or {}}


class Source(Frozen):
  """Where rows are, and how to read them. Columns are given by name or position.

  Attributes:
    paths: Files, folders, "-" for standard input, or TFDS names, to be read as one.
    form: Of a text table or workbook.
    split: The part to read, of a set that has parts.
    data_dir: Where TFDS keeps its sets.
    labelled: Whether a table must have a label column.
    label: That column, if it is not the layout's.
    one_class: The class of all rows, in place of labels.
    ids: Columns to copy to the output, beside the layout's.
    groups: The column of groups.
    time: The column of times, if it is not the layout's.
    for_events: Whether the rows are a log, whatever the model.
    encoder: If it is "signals", an array of three axes is not of grey images.
    ignore: Columns that are neither features nor ids.
    numeric: Columns to keep as numbers.
    categorical: Columns whose numbers are categories.
    text: The column of free text.
    probabilities: The prefix of columns with another model's answers.
    images: The column of pictures' paths, if it is not the layout's.
    image_size: The side to scale images to, if the layout has no shape.
    sizing: Otherwise, what chooses a shape from their count and typical shape.
    calibrates: Whether the layout's groups and one class hold for these rows too.
    every_row: Whether a table's empty rows are kept, so that an output lines up.
    layout: Of the training rows, if these are further ones.
  """

  paths: Sequence[str]
  form: frames.Format = frames.Format()
  split: str = "train"
  data_dir: str | None = None
  labelled: bool = False
  label: str | None = None
  one_class: str | None = None
  ids: Sequence[str] = ()
  groups: str | None = None
  time: str | None = None
  for_events: bool = False
  encoder: str | None = None
  ignore: Sequence[str] = ()
  numeric: Sequence[str] = ()
  categorical: Sequence[str] = ()
  images: str | None = None
  text: str | None = None
  probabilities: str | None = None
  image_size: int | None = None
  sizing: decoding.Sizing | None = None
  calibrates: bool = False
  every_row: bool = False
  layout: Layout = Layout()

  @property
  def is_log(self) -> bool:
    """Whether the rows are in time order, within recordings."""
    return bool(self.for_events or self.time or self.layout.time or self.layout.window)

  def further(self, paths: Sequence[str], layout: Layout) -> "Source":
    """Returns the source of other files, which are saved alike and have that layout."""
    return Source(
      paths, self.form, self.split, self.data_dir, images=self.images, layout=layout
    )
