"""Turning --data into inputs, labels and ids, whatever kind of source it names."""

import dataclasses
import pathlib
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from absl import flags

from aosr import estimator
from aosr.data import arrays, cells, images, tables
from aosr.encoders import dinov2
from aosr.inputs import columns, schemas
from aosr.notices import messages

PRETRAINED_SHAPE = (256, 256, 3)
_ARRAY_CHUNK = 65_536


@dataclasses.dataclass(frozen=True)
class Layout:
  """Which columns play which part. `fit` stores it with the model.

  Attributes:
    label: The label column.
    ids: Columns to copy to the output.
    groups: The column of calibration groups.
    names: All columns of the training file, which name those of a file with no header.
    features: The columns that the model needs.
    shape: What images are scaled to.
  """

  label: str | None = None
  ids: Sequence[str] = ()
  groups: str | None = None
  names: Sequence[str] = ()
  features: Sequence[str] = ()
  shape: tuple[int, ...] | None = None

  @classmethod
  def of(cls, model: estimator.OpenSetClassifier) -> "Layout":
    """Returns the layout of a model's training data."""
    pretrained = model.settings_["encoder"] == dinov2.NAME
    features = list(getattr(model, "feature_names_in_", ()))
    stored = model.metadata_.get("table", {})
    return cls(
      stored.get("label"),
      stored.get("ids", ()),
      names=stored.get("names", features),
      features=features,
      shape=PRETRAINED_SHAPE if pretrained else model.input_shape_,
    )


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
    return Rows(
      schemas.take(self.x, index), labels, self.ids.iloc[index], self.layout, groups
    )

  def names(self) -> list[Any]:
    """Returns something to call each row by."""
    return list(self.ids.iloc[:, 0] if self.ids.shape[1] else self.ids.index)


def _format(values: flags.FlagValues) -> tables.Format:
  if values.decimal not in (None, ".", ","):
    raise ValueError(f"--decimal must be . or , and not {values.decimal!r}.")
  delimiter = "\t" if values.delimiter in ("tab", r"\t") else values.delimiter
  return tables.Format(
    delimiter, values.decimal, values.header, values.skip_rows, values.encoding
  )


def _is_position(spec: str) -> bool:
  return re.fullmatch(r"-?\d+", spec) is not None


def find_column(spec: str, names: Sequence[str], flag: str) -> str:
  """Returns the column that `spec` gives by name, or else by position."""
  if (place := columns.locate(spec.strip(), list(names))) is not None:
    return names[place]
  if _is_position(spec) and -len(names) <= int(spec) < len(names):
    return names[int(spec)]
  advice = " If the file has more columns, pass --delimiter." * (len(names) == 1)
  raise ValueError(
    f"{flag}: there is no column {spec!r} among {messages.listed(names)}.{advice}"
  )


def _names(table: tables.Table, layout: Layout) -> list[str]:
  """Names a headerless file's columns after the training file's."""
  if table.named or not layout.names:
    return table.names
  for names in (
    layout.names,
    [n for n in layout.names if n != layout.label],
    layout.features,
  ):
    if len(names) == len(table.names):
      return list(names)
  raise ValueError(
    f"The file has no header and {len(table.names)} columns, but the model was fitted "
    f"on {len(layout.names)} (label included). Add a header, or pass --header if it "
    "has one."
  )


def _label_text(column: pd.Series) -> np.ndarray:
  typed = column.astype("string").fillna("")
  text = columns.as_text(column).str.normalize("NFC")
  if typed.nunique() > text.nunique():
    warnings.warn(
      "Some labels differ only in the spacing around them; merged.", stacklevel=2
    )
  return text.to_numpy(object)


def _table_rows(
  path: pathlib.Path, values: flags.FlagValues, layout: Layout, labelled: bool
) -> Iterator[Rows]:
  form = _format(values)
  named_label = (
    [layout.label] if layout.label and not _is_position(layout.label) else []
  )
  table = tables.open_table(path, form, layout.features or named_label)
  names = _names(table, layout)

  def present(spec: str | None) -> str | None:
    place = None if spec is None else columns.locate(spec, names)
    return None if place is None else names[place]

  if labelled and layout.label is None:
    raise ValueError(
      f"Say which column is the label, with --label: {messages.listed(names)}."
    )
  label = (
    find_column(layout.label or "", names, "--label")
    if labelled
    else present(layout.label)
  )
  ids = [name for name in map(present, layout.ids) if name]
  ids += [
    find_column(spec, names, "--id")
    for spec in getattr(values, "id", ())
    if path == pathlib.Path(values.data)
  ]
  groups = layout.groups and find_column(layout.groups, names, "--groups")
  layout = dataclasses.replace(
    layout, label=label, ids=list(dict.fromkeys(ids)), groups=groups, names=names
  )
  if layout.features:
    features = [name for name in map(present, layout.features) if name]
    if len(features) < len(layout.features):
      features = names  # The model then says which are missing.
  else:
    features = [name for name in names if name not in (label, groups, *ids)]
  mark = form.decimal
  for chunk in table.chunks:
    chunk = chunk.set_axis(names, axis=1)
    mark = mark or cells.decimal_mark(chunk[features])
    yield Rows(
      cells.plain_numbers(chunk[features], mark),
      _label_text(chunk[label]) if labelled else None,
      chunk[list(layout.ids)],
      layout,
      columns.as_text(chunk[groups]).to_numpy(object) if groups else None,
    )


def _numbered(count: int, **ids: Any) -> pd.DataFrame:
  return pd.DataFrame(ids, index=range(1, count + 1))


def _array_rows(path: pathlib.Path, split: str, layout: Layout) -> Iterator[Rows]:
  x, y, everything = arrays.read_arrays(path, split, layout.label)
  per_row = {name: a for name, a in everything.items() if a.shape == (len(x),)}
  groups = per_row.get((layout.groups or "").lower())
  if layout.groups and groups is None:
    raise ValueError(
      f"--groups: {path} has no array {layout.groups!r} of one id a row."
    )
  ids = _numbered(len(x), **({"file": per_row["files"]} if "files" in per_row else {}))
  whole = Rows(x, y, ids, layout, groups)
  for start in range(0, max(len(x), 1), _ARRAY_CHUNK):
    yield whole.take(np.arange(start, min(start + _ARRAY_CHUNK, len(x))))


def chunks(
  source: str, values: flags.FlagValues, layout: Layout, *, split: str, labelled: bool
) -> Iterator[Rows]:
  """Yields a source's rows in order, in at least one chunk."""
  path, split = pathlib.Path(source), values.split or split
  if not path.exists() and re.fullmatch(r"[a-z]\w*(/\w+)?(:[\d.*]+)?", source):
    from aosr.data import pipelines  # TFDS is slow to import.

    x, y = pipelines.load_images(
      source, split, data_dir=values.data_dir, shape=layout.shape
    )
    yield Rows(x, y, _numbered(len(x)), layout)
  elif images.holds_images(path):
    found = images.read_images(path, layout.shape)
    ids = _numbered(len(found.x), file=found.names)
    yield Rows(found.x, found.labels, ids, layout)
  elif path.suffix.lower() in (".npz", ".npy"):
    yield from _array_rows(path, split, layout)
  elif "delimiter" not in values or len(layout.shape or ()) == 3:
    path.stat()
    raise ValueError(f"{source} holds no images, and images are needed here.")
  else:
    yield from _table_rows(path, values, layout, labelled)


def read(source: str, values: flags.FlagValues, layout: Layout, **options: Any) -> Rows:
  """Returns all of a source's rows. `options` are those of `chunks`."""
  parts = list(chunks(source, values, layout, **options))

  def joined(name: str) -> Any:
    first, *rest = pieces = [getattr(part, name) for part in parts]
    if first is None or not rest:
      return first
    return (
      pd.concat(pieces) if isinstance(first, pd.DataFrame) else np.concatenate(pieces)
    )

  if not len(parts[0].x):
    raise ValueError(f"{source} has no rows.")
  return Rows(
    joined("x"), joined("labels"), joined("ids"), parts[0].layout, joined("groups")
  )
