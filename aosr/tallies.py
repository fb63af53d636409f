"""Warnings that count cells. The command adds up those of a file's chunks."""

import collections
from collections.abc import Mapping
from typing import Any

from aosr import messages


class Tally(UserWarning):
  """A warning whose `counts` can be added to those of another of its kind."""

  def __init__(self, counts: Mapping[Any, int]) -> None:
    super().__init__(counts)
    self.counts = counts


class EmptyCellsWarning(Tally):
  """Some cells were empty. `counts` maps each column's name to how many."""

  def __str__(self) -> str:
    where = ", ".join(f"{name!r}: {n:,}" for name, n in list(self.counts.items())[:8])
    total = sum(self.counts.values())
    cells = "cell" if total == 1 else "cells"
    return f"Filled {total:,} empty {cells} from the training rows ({where})."


class UnseenCategoriesWarning(Tally):
  """`counts` maps `(column, category)` to rows. A category of None is all the rest."""

  def __str__(self) -> str:
    rows = collections.Counter[str]()
    names = collections.defaultdict[str, list[str]](list)
    for (column, category), count in collections.Counter(self.counts).most_common():
      rows[column] += count
      names[column] += [] if category is None else [category]
    said = [
      f"Column {column!r} has categories that training did not, in {count:,} row(s): "
      f"{messages.listed(names[column][:5])}{' and more' * (len(names[column]) > 5)}."
      for column, count in rows.most_common(8)
    ]
    return " ".join([*said, "That makes those rows look unknown."])
