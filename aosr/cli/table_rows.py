"""Dividing a table's columns into features, label, ids and groups."""

import dataclasses
import pathlib
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from absl import flags

from aosr import messages
from aosr.cli import csv_output, rows
from aosr.inputs import cells, column_types, columns, spelling
from aosr.readers import frames, numerals, reading


def _format(values: flags.FlagValues) -> frames.Format:
  names = values.names
  spelt_out = {"tab": "\t", r"\t": "\t", "space": " "}
  return frames.Format(
    spelt_out.get(values.delimiter, values.delimiter),
    values.decimal,
    values.header,
    values.skip_rows,
    values.encoding,
    values.sheet,
    reading.read_names(pathlib.Path(names), values.encoding) if names else (),
  )


def _names(table: frames.Table, layout: rows.Layout, given: Sequence[str]) -> list[str]:
  """Names the columns as --names does, or the file, or else the training file."""
  if not given and (table.named or not layout.names):
    known = set(layout.names)  # A name such as =cost was written with an apostrophe.
    bare = zip(table.names, map(csv_output.unguarded, table.names), strict=True)
    return [
      name if name in known or plain not in known else plain for name, plain in bare
    ]
  whole = given or layout.names
  unlabelled = [name for name in whole if name != layout.label]
  for names in (whole, unlabelled, () if given else layout.features):
    if len(names) == len(table.names):
      return list(names)
  if given:
    raise messages.InputError(
      f"--names gives {len(given)} names ({messages.listed(given, 4)}), but the table "
      f"has {len(table.names)} columns."
    )
  raise messages.InputError(
    f"The file has no header and {len(table.names)} columns, but the model was fitted "
    f"on {len(layout.names)} (label included). Add a header, or pass --header if it "
    "has one."
  )


def _present(wanted: Sequence[str], names: list[str]) -> list[str]:
  return [names[i] for i in spelling.locate(list(wanted), names) if i is not None]


def _label_text(column: pd.Series) -> np.ndarray:
  text = cells.as_text(column).str.normalize("NFC")
  if isinstance(column.dtype, pd.StringDtype) and column.nunique() > text.nunique():
    warnings.warn(
      "Some labels differ only in the spacing around them; merged.", stacklevel=2
    )
  return text.to_numpy(object)


def _flagged(
  source: str, values: flags.FlagValues, flag: str, names: list[str]
) -> list[str]:
  specs = getattr(values, flag, ()) if source == values.data else ()
  return [spelling.find_column(spec, names, f"--{flag}") for spec in specs]


def with_parts(
  source: str,
  values: flags.FlagValues,
  layout: rows.Layout,
  names: list[str],
  labelled: bool,
) -> rows.Layout:
  """Returns the layout with its label, ids and groups found among the columns."""
  label = layout.label
  if labelled and label is None:
    raise messages.InputError(
      f"Say which column is the label, with --label: {messages.listed(names)}."
    )
  if labelled:
    label = spelling.find_column(str(label), names, "--label")
  ids = _present(layout.ids, names) + _flagged(source, values, "id", names)
  groups = layout.groups and spelling.find_column(layout.groups, names, "--groups")
  return dataclasses.replace(
    layout, label=label, ids=list(dict.fromkeys(ids)), groups=groups, names=names
  )


def rows_of(
  x: Any, table: pd.DataFrame, found: rows.Layout, labelled: bool
) -> rows.Rows:
  """Returns inputs with the labels, ids and groups that a table has for them."""
  labels = _label_text(table[found.label]) if labelled else None
  groups = cells.as_text(table[found.groups]).to_numpy(object) if found.groups else None
  return rows.Rows(x, labels, table[list(found.ids)], found, groups)


def chunks(
  source: str, values: flags.FlagValues, layout: rows.Layout, labelled: bool
) -> Iterator[rows.Rows]:
  """Yields a table's rows in order, in at least one chunk."""
  form = _format(values)
  is_named = layout.label and not spelling.is_position(layout.label)
  expected = layout.features or ([str(layout.label)] if is_named else [])
  with reading.open_table(
    pathlib.Path(source), form, expected, layout.every_row
  ) as table:
    names = _names(table, layout, form.names)
    found = with_parts(source, values, layout, names, labelled)
    ignored, numeric = (
      _flagged(source, values, f, names) for f in ("ignore", "numeric")
    )
    others = {found.label, found.groups, *found.ids, *ignored}
    features = _present(layout.features, names)
    if not features:
      features = [name for name in names if name not in others]
      columns.check_width(len(features))
    places = zip(
      spelling.locate(list(layout.usual), names), layout.usual.values(), strict=True
    )
    usual = {names[i]: size for i, size in places if i is not None}
    numbers = numerals.Reader(form.decimal, table.delimiter, usual)
    for chunk in table.chunks:
      chunk.columns = names
      x = numbers.plain(chunk[features])
      x = x.assign(**{n: column_types.measured(x[n]) for n in numeric if n in x})
      if len(features) < len(layout.features):  # The model says what is there instead.
        x = x.join(chunk.drop(columns=features))
      yield rows_of(x, chunk, found, labelled)
