"""Why each row has the score that it has."""

from typing import Any

import numpy as np
import pandas as pd

from aosr.fitted import Fitted
from aosr.insight import attribution, phrasing, scanning


def explain(fitted: Fitted, x: Any) -> pd.DataFrame:
  """Returns a row for each of `x`; `OpenSetClassifier.explain` lists the columns."""
  x, inputs = scanning.conform(fitted, x)
  compare, wording = attribution.Comparer(fitted), phrasing.Wording(fitted)
  positions, parts = np.arange(len(inputs)), []
  for place, scaled, found in scanning.scan(fitted, x, inputs):
    nearest, features, effects = compare(inputs[place], scaled, found.is_unknown)
    chosen = attribution.responsible(effects)
    quoted = np.c_[chosen, wording.unseen(features)]
    values = {
      i: wording.values(x, positions[place], features, i)
      for i in np.unique(quoted[quoted >= 0])
    }
    examples = compare.examples(nearest) if values else features
    named = [
      [wording.name(i, values[i][row]) for i in fields if i >= 0]
      for row, fields in enumerate(chosen.tolist())
    ]
    phrases = [
      [
        wording.phrase(i, values[i][row], found.best_known[row], examples[row])
        for i in dict.fromkeys(fields)
        if i >= 0
      ]
      for row, fields in enumerate(quoted.tolist())
    ]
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
  return why.set_axis(
    x.index if hasattr(x, "iloc") else getattr(x, "obs_names", why.index)
  )


def _examples(fitted: Fitted, nearest: np.ndarray) -> dict[str, Any]:
  """Returns the nearest references' positions in training, and their names."""
  kept = fitted.examples
  positions = kept.positions[nearest] if kept else np.full(len(nearest), -1)
  called = [kept.names[i] if kept and kept.names else "" for i in nearest]
  return {"nearest": positions, "example": called}
