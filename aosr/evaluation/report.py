"""How a model did on labelled rows: as figures, and as one self-contained HTML page."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn import utils

from aosr import atomic, estimator
from aosr.evaluation import changes, metrics, pages, plots, promises
from aosr.inputs import conforming, labels
from aosr.insight import operating

_MISTAKES, _WORSE = 12, 100
_RATE_COLUMNS = {
  "known_rejection": "rate",
  "measured_known_rejection": "known lost",
  "unknown_recall": "unknown caught",
  "accepted_accuracy": "accuracy if accepted",
  "false_alarms": "false alarms",
  "passed_as_normal": "passed as normal",
}
MEANINGS = {
  "macro_f1": ("Macro-F1", "over the known classes and unknown"),
  "auroc": ("AUROC", "the chance that an unknown row outscores a known one"),
  "fpr_at_95_tpr": ("FPR at 95% TPR", "known rows rejected to catch 95% of unknowns"),
  "oscr": ("OSCR", "accuracy, averaged over all thresholds"),
  "closed_set_accuracy": ("Closed-set accuracy", "on known rows, with none rejected"),
  "measured_known_rejection": ("Known rejection", "known rows called unknown"),
  "unknown_recall": ("Unknown recall", "unknown rows called unknown"),
}


def shown(measured: dict[str, float]) -> dict[str, str]:
  """Returns `open_set_metrics` as people read them."""
  return {
    MEANINGS[key][0]: "n/a" if np.isnan(value) else f"{value:.3f}"
    for key, value in measured.items()
  }


class Evaluation:
  """A model's answers for rows `x`, beside their labels `y`.

  Attributes:
    model: The model.
    found: Its `predict_frame`, with each row's name and `truth`, whether that is
      `unseen`, and whether the best known class is `right`.
    measured: The `open_set_metrics`.
    points: The model's `operating_points`.
    unknown: Whether each row's label is none of the model's classes.
    broken: A warning, if more known rows were rejected than the promise allows.
  """

  def __init__(
    self,
    model: estimator.OpenSetClassifier,
    x: Any,
    y: Any,
    names: Sequence[Any] = (),
    normal: Any = None,
  ) -> None:
    by_rate, classes = model._by_rate(x), model.classes_
    self.points = operating.points(by_rate, classes, y, normal)
    found = pd.DataFrame(model._named(by_rate[model._rule().rate]))
    answers = found["prediction"], found["best_known"], found["unknown_score"]
    self.measured = metrics.open_set_metrics(y, *answers, classes)
    truth = labels.indices(classes, y)
    self.unknown = truth < 0
    self.broken = promises.broken(model, found["p_value"].to_numpy()[~self.unknown])
    right = labels.indices(classes, found["best_known"].to_numpy()) == truth
    index = x.index if isinstance(x, pd.DataFrame | pd.Series) else found.index
    self.found = found.assign(
      name=list(names or index), truth=y, unseen=self.unknown, right=right
    )
    self.model, self._x, self._normal = model, x, normal

  def rates(self) -> pd.DataFrame:
    """Returns the operating points as people read them, without undefined columns."""
    shares = self.points.dropna(axis=1, how="all").rename(columns=_RATE_COLUMNS)
    return shares.map("{:.1%}".format, na_action="ignore").fillna("n/a")

  def changes_from(self, old: "Evaluation") -> changes.Changes:
    """Compares it with an older model on the same rows."""
    return changes.Changes(old.found, self.found)

  def _plots(self) -> dict[str, Any]:
    model, found = self.model, self.found
    scores, rejected = found.unknown_score, found.is_unknown
    rate, threshold = model.known_rejection, None
    if model.calibration == "overall" and rate is not None:
      threshold = (scores[rejected].min() + scores[~rejected].max()) / 2
    histograms = plots.plot_scores(self.unknown, scores, threshold=threshold)
    drawn = {"Unknown scores": histograms}
    if self.unknown.any() and not self.unknown.all():
      tradeoff = plots.plot_tradeoff(self.unknown, scores, rejected=rejected)
      drawn["What other thresholds would give"] = tradeoff
    said = found.truth, found.prediction, model.classes_
    drawn["Rejection by class"] = plots.plot_class_rejection(*said, rate=rate)
    return drawn | {"Confusion matrix": plots.plot_confusion(*said)}

  def _unseen_labels(self) -> pd.DataFrame:
    """Lists each unseen label's recall, those with the most missed rows first."""
    lines = []
    for label, rows in self.found[self.unknown].groupby("truth", sort=False):
      missed = rows.best_known[~rows.is_unknown]
      taken_for = missed.value_counts().index[0] if len(missed) else ""
      recall = f"{rows.is_unknown.mean():.1%}"
      lines.append((label, len(rows), recall, len(missed), taken_for))
    header = ["label", "rows", "recall", "missed", "most often taken for"]
    lines.sort(key=lambda line: -line[3])
    return pages.filled(pd.DataFrame(lines, columns=header))

  def _examples(self, rows: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray | None]:
    """Returns some rows with the model's explanation of each, and their images."""
    x = utils._safe_indexing(self._x, rows.index.to_numpy())
    schema = self.model._fitted().schema
    why = self.model.explain(x).set_axis(rows.index)
    position = ("position " + why["nearest"].astype(str)).where(why["nearest"] >= 0, "")
    columns = {
      "row": rows["name"],
      "text": conforming.conform(schema, x)["text"] if schema.kind == "text" else "",
      "true label": rows["truth"],
      "old answer": rows.get("before", ""),
      "new answer": rows.get("after", ""),
      "closest class": rows["best_known"],
      "p-value": rows["p_value"].map("{:.3f}".format),
      "nearest example": why["example"].where(why["example"] != "", position),
      "why": why["reason"],
    }
    images = np.asarray(x) if schema.kind == "images" else None
    return pages.filled(pd.DataFrame(columns)), images

  def _mistakes(self) -> Iterator[tuple[Any, ...]]:
    """Yields each kind of mistake, with the rows that the model was surest of first."""
    found = self.found
    accepted = found.query("not is_unknown").sort_values("unknown_score")
    rejected = found.query("is_unknown").sort_values("unknown_score", ascending=False)
    kinds = {
      "Unknown rows that were accepted": accepted.query("unseen"),
      "Known rows given the wrong class": accepted.query("not (unseen or right)"),
      "Known rows that were rejected": rejected.query("not unseen"),
    }
    for heading, rows in kinds.items():
      if len(rows):
        yield heading, len(rows), *self._examples(rows.head(_MISTAKES))

  def write(
    self, path: atomic.Path, title: str, old: "Evaluation | None" = None
  ) -> None:
    """Writes the page, with the changes from an `old` model if one is given."""
    measured = pd.DataFrame(MEANINGS.values(), columns=["metric", "meaning"])
    measured.insert(1, "value", measured["metric"].map(shown(self.measured)))
    changed = worse = None
    if old is not None:
      measured.insert(2, "old model", measured["metric"].map(shown(old.measured)))
      changed = self.changes_from(old)
      rows = changed.worse.head(_WORSE)[["before", "after"]].join(self.found)
      worse = self._examples(rows) if len(rows) else None
    pages.write(
      path,
      "report.html",
      title=title,
      broken=self.broken,
      known=np.sum(~self.unknown),
      unknown=np.sum(self.unknown),
      classes=len(self.model.classes_),
      promise=promises.described(self.model),
      measured=measured,
      rates=self.rates(),
      normal=self._normal,
      changes=changed,
      worse=worse,
      plots=self._plots(),
      unseen=self._unseen_labels(),
      mistakes=self._mistakes(),
    )


def write_report(
  path: atomic.Path,
  model: estimator.OpenSetClassifier,
  x: Any,
  y: Any,
  *,
  title: str = "Open-set evaluation",
) -> None:
  """Evaluates `model` on rows or images `x` with labels `y`, and writes the page."""
  Evaluation(model, x, labels.check(y, np.size(y))).write(path, title)
