"""What got better and worse from one model to the next, on the same labelled rows."""

import numpy as np
import pandas as pd


class Changes:
  """Compares two models' answers, as `Evaluation.found` holds them.

  A label that either model knows must be named. For any other, unknown is right.

  Attributes:
    by_label: Each label's `rows`, the share of them that is right `before` and `after`,
      and how many got `better` and `worse`. The greatest net loss comes first.
    worse: The rows that went from right to wrong, indexed by position: their name as
      `row`, their `label`, and the answers `before` and `after`.
  """

  def __init__(self, old: pd.DataFrame, new: pd.DataFrame) -> None:
    neither_knows = old["unseen"] & new["unseen"]
    before, after = (
      np.where(found["is_unknown"], neither_knows, found["right"])
      for found in (old, new)
    )
    better, worse = after & ~before, before & ~after
    flags = pd.DataFrame(
      {"before": before, "after": after, "better": better, "worse": worse}
    ).groupby(new["truth"].rename("label"), sort=False)
    table = flags.agg(
      rows=("before", "size"),
      before=("before", "mean"),
      after=("after", "mean"),
      better=("better", "sum"),
      worse=("worse", "sum"),
    )
    order = np.argsort(table["better"] - table["worse"], kind="stable")
    self.by_label = table.iloc[order].reset_index()
    rows = pd.DataFrame({"row": new["name"], "label": new["truth"]})
    self.worse = rows.assign(before=old["prediction"], after=new["prediction"])[worse]

  def __str__(self) -> str:
    better, worse = self.by_label[["better", "worse"]].sum()
    return (
      f"{better:,} rows went from wrong to right, and {worse:,} from right to wrong"
    )

  def changed(self) -> pd.DataFrame:
    """Returns the labels of which some row changed, as people read them."""
    table = self.by_label.query("better > 0 or worse > 0")
    shares = table[["before", "after"]].map("{:.1%}".format)
    return table.assign(**shares)
