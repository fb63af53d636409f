"""Dividing a table's columns into features, label, ids and groups."""

import dataclasses
import pathlib
import warnings
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from absl import flags

from aosr.cli import rows
from aosr.notices import messages
from aosr.tables import cells, columns, frames, numerals, reading, spelling


def _format(values: flags.FlagValues) -> frames.Format:
  spelt_out = {"tab": "\t", r"\t": "\t", "space": " "}
  return frames.Format(
    spelt_out.get(values.delimiter, values.delimiter),
    values.decimal,
    values.header,
    values.skip_rows,
    values.encoding,
    values.sheet,
  )


def _names(table: frames.Table, layout: rows.Layout) -> list[str]:
  """Names a headerless file's columns after the training file's."""
  if table.named or not layout.names:
    return table.names
  unlabelled = [name for name in layout.names if name != layout.label]
  for names in (layout.names, unlabelled, layout.features):
    if len(names) == len(table.names):
      return list(names)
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


def _measured(x: pd.DataFrame, names: list[str]) -> pd.DataFrame:
  """Marks the columns of --numeric as a caller in Python would."""
  for name in set(names) & set(x):
    numbers, stray = cells.parse_numbers(x[name])
    if not stray.any():  # The model will name the cell.
      x = x.assign(**{name: pd.array(numbers, "Float64")})
  return x


def chunks(
  source: str, values: flags.FlagValues, layout: rows.Layout, labelled: bool
) -> Iterator[rows.Rows]:
  """Yields a table's rows in order, in at least one chunk."""

  def flagged(flag: str) -> list[str]:
    specs = getattr(values, flag, ()) if source == values.data else ()
    return [spelling.find_column(spec, names, f"--{flag}") for spec in specs]

  form = _format(values)
  label = layout.label
  is_named = label and not spelling.is_position(label)
  expected = layout.features or ([str(label)] if is_named else [])
  with reading.open_table(pathlib.Path(source), form, expected) as table:
    names = _names(table, layout)
    if labelled and label is None:
      raise messages.InputError(
        f"Say which column is the label, with --label: {messages.listed(names)}."
      )
    if labelled:
      label = spelling.find_column(str(label), names, "--label")
    ids = list(dict.fromkeys(_present(layout.ids, names) + flagged("id")))
    groups = layout.groups and spelling.find_column(layout.groups, names, "--groups")
    others = {label, groups, *ids, *flagged("ignore")}
    features = _present(layout.features, names) or [n for n in names if n not in others]
    columns.check_width(len(features))
    found = dataclasses.replace(
      layout, label=label, ids=ids, groups=groups, names=names
    )
    numbers = numerals.Reader(form.decimal, table.delimiter)
    for chunk in table.chunks:
      chunk.columns = names
      x = _measured(numbers.plain(chunk[features]), flagged("numeric"))
      if len(features) < len(layout.features):  # The model says what is there instead.
        x = x.join(chunk.drop(columns=features))
      yield rows.Rows(
        x,
        _label_text(chunk[label]) if labelled else None,
        chunk[ids],
        found,
        cells.as_text(chunk[groups]).to_numpy(object) if groups else None,
      )
