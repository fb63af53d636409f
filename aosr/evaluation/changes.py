"""What got better and worse from one model to the next, on the same labelled rows."""

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.metrics import f1_score

from aosr import messages
from aosr.evaluation import metrics
from aosr.inputs import labels

_LEVEL = 0.05


class Changes:
  """Compares two models' answers, as `Evaluation.found` holds them.

  A label that either model knows must be named. For any other, unknown is right.

  Attributes:
    by_label: Each label's `rows`, the share of them that is right `before` and `after`,
      and how many got `better` and `worse`. The greatest net loss comes first.
    worse: The rows that went from right to wrong, indexed by position: their name as
      `row`, their `label`, and the answers `before` and `after`.
    p_value: Of a sign test on the rows that changed (McNemar's), or on the groups.
    verdict: "better" or "worse" if that is within 5%, and otherwise "noise".
    shared: Whether both models know each row's label, or neither does.
    old: The old model's metrics on those rows, so that the unknowns are the same.
    new: The new model's.
  """

  def __init__(self, old: pd.DataFrame, new: pd.DataFrame) -> None:
    if len(old) != len(new):
      raise messages.InputError(
        "--against: the two models read different rows from --data. Give --label."
      )
    neither_knows = old["unseen"] & new["unseen"]
    before, after = (
      np.where(found["is_unknown"], neither_knows, found["right"])
      for found in (old, new)
    )
    better, worse = after & ~before, before & ~after
    flags = {"before": before, "after": after, "better": better, "worse": worse}
    each = pd.DataFrame(flags).groupby(new["truth"].rename("label"), sort=False)
    table = each[["before", "after"]].mean().join(each[["better", "worse"]].sum())
    table.insert(0, "rows", each.size())
    order = np.argsort(table["better"] - table["worse"], kind="stable")
    self.by_label = table.iloc[order].reset_index()
    rows = pd.DataFrame({"row": new["name"], "label": new["truth"]})
    self.worse = rows.assign(before=old["prediction"], after=new["prediction"])[worse]

    gains = pd.Series(better.astype(int) - worse).groupby(new["group"]).sum()
    won, lost = int(np.sum(gains > 0)), int(np.sum(gains < 0))
    self.p_value = float(stats.binomtest(won, won + lost).pvalue) if won + lost else 1.0
    direction = "better" if won > lost else "worse"
    self.verdict = direction if self.p_value <= _LEVEL else "noise"
    self.shared = old["unseen"] == new["unseen"]
    self.old, self.new = _measured(old[self.shared]), _measured(new[self.shared])


def _measured(found: pd.DataFrame) -> dict[str, float]:
  """Returns the metrics of some rows, over the classes that those rows have."""
  if found.empty:
    return {}
  known = found["truth"][~found["unseen"]].unique()
  truth = labels.indices(known, found["truth"].to_numpy())
  best = labels.indices(known, found["best_known"].to_numpy())
  best[best < 0] = len(known)  # Any other class is a wrong answer, and no rejection.
  said = np.where(found["is_unknown"], -1, best)
  measured = metrics.open_set_metrics(
    truth, said, best, found["unknown_score"], range(len(known) + 1)
  )
  every = np.arange(-1, len(known))
  f1 = f1_score(truth, said, labels=every, average="macro", zero_division=0)
  return measured | {"macro_f1": float(f1)}
