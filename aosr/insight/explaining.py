"""Why each row has the score that it has."""

from typing import Any

import numpy as np
import pandas as pd

from aosr.insight import batches, columns, comparing
from aosr.model.fitted import Fitted


def explain(fitted: Fitted, x: Any) -> pd.DataFrame:
  """Returns a row for each of `x`; `OpenSetClassifier.explain` lists the columns."""
  x, inputs = batches.conform(fitted, x)
  compare, wording = comparing.Comparer(fitted), columns.Wording(fitted)
  positions, parts = np.arange(len(inputs)), []
  for place, scaled, found in batches.scan(fitted, inputs):
    nearest, features, effects = compare(inputs[place], scaled)
    chosen = comparing.responsible(effects)
    values = {
      i: wording.values(x, positions[place], features, i)
      for i in np.unique(chosen[chosen >= 0])
    }
    named: list[list[Any]] = [[] for _ in nearest]
    phrases: list[list[str]] = [[] for _ in nearest]
    for row, rank in np.argwhere(chosen >= 0):
      i = chosen[row, rank]
      named[row].append(wording.fields[i].name)
      phrases[row].append(wording.phrase(i, values[i][row], found.best_known[row]))
    answers = {
      "best_known": fitted.classes[found.best_known],
      "unknown_score": found.unknown_score,
      "p_value": found.p_value,
      "is_unknown": found.is_unknown,
      **_examples(fitted, nearest),
      "columns": pd.Series(named, dtype=object),
      "reason": ["; ".join(row) for row in phrases],
    }
    parts.append(pd.DataFrame(answers))
  why = pd.concat(parts, ignore_index=True)
  return why.set_axis(x.index) if isinstance(x, pd.DataFrame | pd.Series) else why


def _examples(fitted: Fitted, nearest: np.ndarray) -> dict[str, Any]:
  """Returns the nearest references' positions in training, and their names."""
  positions, names = np.full(len(nearest), -1), {}
  if fitted.examples is not None:
    positions = np.ravel(fitted.examples.positions)[nearest]
    names = fitted.examples.names or {}
  called = [names.get(position, "") for position in positions.tolist()]
  return {"nearest": positions, "example": called}
