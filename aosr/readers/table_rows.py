"""Dividing a table's columns into features, label, ids and groups."""

import pathlib
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from aosr import messages
from aosr.inputs import column_types, columns, spelling
from aosr.inputs.dataset import Dataset
from aosr.readers import csv_output, frames, numerals, reading
from aosr.readers.sources import Layout, Source


def _names(table: frames.Table, layout: Layout, given: Sequence[str]) -> list[str]:
  """Names the columns as --names does, or the file, or else the training file."""
  if not given and (table.named or not layout.names):
    known = set(layout.names)  # A name such as =cost was written with an apostrophe.
    plain = {name: csv_output.unguarded(name) for name in {*table.names} - known}
    return [plain[name] if plain.get(name) in known else name for name in table.names]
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


def required(specs: Sequence[str], names: Sequence[str], flag: str) -> list[str]:
  """Returns the columns that a flag gives, and refuses any that is absent."""
  return [spelling.find_column(spec, names, flag) for spec in specs]


def layout_of(source: Source, names: list[str]) -> Layout:
  """Returns the source's layout, with its label, ids and groups found in `names`."""
  layout, label, groups = source.layout, source.label or source.layout.label, None
  if source.labelled and label is None:
    raise messages.InputError(
      f"Say which column is the label, with --label: {messages.listed(names)}."
    )
  if source.labelled:
    label = spelling.find_column(str(label), names, "--label")
  if source.groups:
    groups = spelling.find_column(source.groups, names, "--groups")
  elif (source.calibrates or source.is_log) and layout.groups:
    groups = spelling.matches([layout.groups], names).get(layout.groups)
  times = required([source.time] if source.time else [], names, "--time")
  times += spelling.present([layout.time] if layout.time else [], names)
  time = next(iter(times), None)
  ids = spelling.present(layout.ids, names) + required(source.ids, names, "--id")
  ids += filter(None, [time, groups] if source.is_log else [])
  return layout.replace(
    label=label,
    ids=list(dict.fromkeys(ids)),
    groups=groups,
    names=names,
    time=time,
  )


def text_column(data: Dataset, spec: str | None) -> str | None:
  """Returns the feature that --text gives, if it is given."""
  name = spec and spelling.find_column(spec, data.layout.names, "--text")
  if name and name not in data.x:
    raise messages.InputError(f"--text: {name!r} is not a feature column.")
  return name


def dataset(x: Any, table: pd.DataFrame, found: Layout, labelled: bool) -> Dataset:
  """Returns inputs with the labels, ids and groups that a table has for them."""
  y = groups = None
  if labelled:
    cells = table[found.label]
    if columns.has_lists(cells):  # As text, each would pass for one label.
      raise messages.InputError(
        "--label holds lists, but needs one label for each row."
      )
    y = columns.as_text(cells).str.normalize("NFC").to_numpy(object)
  if found.groups:
    groups = columns.as_text(table[found.groups]).to_numpy(object)
  return Dataset(x, y, groups, table[list(found.ids)], found)


def chunks(path: pathlib.Path, source: Source) -> Iterator[Dataset]:
  """Yields a table's rows in order, in at least one chunk.

  `x` also has any columns beside the layout's features, since a model finds its own.
  """
  layout, label = source.layout, source.label or source.layout.label
  is_named = label and not spelling.is_position(label)
  expected = layout.features or ([str(label)] if is_named else [])
  with reading.open_table(
    path, source.form, expected, source.every_row and not source.is_log
  ) as table:
    names = _names(table, layout, source.form.names)
    found = layout_of(source, names)
    ignored = required(source.ignore, names, "--ignore")
    numeric = required(source.numeric, names, "--numeric")
    features = spelling.present(layout.features, names)
    taken = {found.label, found.groups, *found.ids, *ignored, *features}
    others = [name for name in names if name not in taken]
    if not features:
      features, others = others, []
      columns.check_width(len(features))
    sized = spelling.matches(list(layout.usual), names)
    usual = {name: layout.usual[known] for known, name in sized.items()}
    numbers = numerals.Reader(source.form.decimal, table.delimiter, usual)
    for chunk in table.chunks:
      chunk.columns = names
      x = numbers.plain(chunk[features])
      x = x.assign(**{n: column_types.measured(x[n]) for n in numeric if n in x})
      x = pd.concat([x, chunk[others]], axis=1) if others else x
      yield dataset(x, chunk, found, source.labelled)
