"""One self-contained HTML page that shows how a model did on labelled rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn import utils

from aosr import estimator
from aosr.evaluation import metrics, pages, plots
from aosr.files import atomic
from aosr.inputs import conforming, labels

_MOST_LABELS = 100
_MISTAKES = 12
MEANINGS = {
  "macro_f1": ("Macro-F1", "over the known classes and unknown"),
  "auroc": ("AUROC", "the chance that an unknown row outscores a known one"),
  "fpr_at_95_tpr": ("FPR at 95% TPR", "known rows rejected to catch 95% of unknowns"),
  "oscr": ("OSCR", "accuracy, averaged over all thresholds"),
  "closed_set_accuracy": (
    "Closed-set accuracy",
    "on known rows, with nothing rejected",
  ),
  "measured_known_rejection": (
    "Known rejection",
    "known rows that were called unknown",
  ),
  "unknown_recall": ("Unknown recall", "unknown rows that were called unknown"),
}


def _unseen_labels(found: pd.DataFrame) -> str:
  """Lists each unseen label's recall, those with the most missed rows first."""
  lines = []
  for label, rows in found[found["index"] < 0].groupby("truth", sort=False):
    missed = rows.loc[~rows["is_unknown"], "best_known"]
    taken_for = missed.value_counts().index[0] if len(missed) else ""
    recall = f"{rows['is_unknown'].mean():.1%}"
    lines.append((label, len(rows), recall, len(missed), taken_for))
  lines.sort(key=lambda line: -line[3])
  header = "label", "rows", "recall", "missed", "most often taken for"
  rest = f"And {len(lines) - _MOST_LABELS:,} more." * (len(lines) > _MOST_LABELS)
  return pages.table(header, lines[:_MOST_LABELS]) + pages.paragraph(rest, note=True)


def _examples(model: estimator.OpenSetClassifier, x: Any, rows: pd.DataFrame) -> str:
  """Shows some rows of `x`, with the model's explanation of each."""
  x = utils._safe_indexing(x, rows.index.to_numpy())
  schema, why = model._fitted().schema, model.explain(x).set_axis(rows.index)
  position = ("position " + why["nearest"].astype(str)).where(why["nearest"] >= 0, "")
  shown = pd.DataFrame(
    {
      "row": rows["name"],
      "text": conforming.conform(schema, x)["text"] if schema.kind == "text" else "",
      "true label": rows["truth"],
      "closest class": rows["best_known"],
      "p-value": rows["p_value"].map("{:.3f}".format),
      "nearest example": why["example"].where(why["example"] != "", position),
      "why": why["reason"],
    }
  )
  shown = shown.loc[:, (shown.astype(object) != "").any()]
  if schema.kind != "images":
    return pages.table(shown, shown.to_numpy(object))
  captions = ([f"{k}: {v}" for k, v in row.items()] for row in shown.to_dict("records"))
  return pages.cards(np.asarray(x), captions)


def _mistakes(model: estimator.OpenSetClassifier, x: Any, found: pd.DataFrame) -> str:
  """Lists each kind of mistake, with the rows that the model was surest of first."""
  accepted = found[~found["is_unknown"]].sort_values("unknown_score")
  kinds = {
    "Unknown rows that were accepted": accepted[accepted["index"] < 0],
    "Known rows given the wrong class": accepted[
      (accepted["index"] >= 0) & ~accepted["right"]
    ],
    "Known rows that were rejected": found[
      found["is_unknown"] & (found["index"] >= 0)
    ].sort_values("unknown_score", ascending=False),
  }
  parts = [
    f"<h3>{title} ({min(len(rows), _MISTAKES)} of {len(rows):,})</h3>"
    + _examples(model, x, rows.head(_MISTAKES))
    for title, rows in kinds.items()
    if len(rows)
  ]
  return "".join(parts) or "<p>There are none.</p>"


def render(
  model: estimator.OpenSetClassifier,
  x: Any,
  y: np.ndarray,
  predictions: pd.DataFrame,
  *,
  names: Sequence[Any],
  title: str,
) -> str:
  """Returns the page, given `model.predict_frame(x)` for rows labelled `y`."""
  classes, rate = model.classes_, model.known_rejection
  said, best, scores, rejected = (
    predictions[name].to_numpy()
    for name in ("prediction", "best_known", "unknown_score", "is_unknown")
  )
  index = labels.indices(classes, y)
  unknown = index < 0
  measured = metrics.open_set_metrics(y, said, best, scores, classes)
  rows = [
    (name, "n/a" if np.isnan(measured[key]) else f"{measured[key]:.3f}", meaning)
    for key, (name, meaning) in MEANINGS.items()
  ]
  intro = f"{(~unknown).sum():,} rows of the model's {len(classes):,} classes, and "
  intro += f"{unknown.sum():,} of classes it has not seen."
  if rate is not None:
    low, high = model.rejection_interval()
    intro += (
      f" The requested known rejection is {100 * rate:g}%; this model's own rate lies "
      f"between {low:.1%} and {high:.1%}, with 95% confidence."
    )
  if not unknown.any():
    intro += " With no unknown rows, the unknown label scores 0 within macro-F1."
  threshold = None
  if (
    model.calibration == "overall"
    and rate is not None
    and rejected.any()
    and not rejected.all()
  ):
    threshold = (scores[rejected].min() + scores[~rejected].max()) / 2
  tradeoff = '<p class="note">This needs both known and unknown rows.</p>'
  if unknown.any() and not unknown.all():
    tradeoff = pages.plot(
      plots.plot_tradeoff(unknown, scores, rejected=rejected), "Trade-off"
    )
  histogram = plots.plot_scores(unknown, scores, threshold=threshold)
  by_class = plots.plot_class_rejection(y, said, classes, rate=rate)
  found = predictions.reset_index(drop=True).assign(
    name=list(names), truth=y, index=index, right=labels.indices(classes, best) == index
  )
  of_known = rejected[~unknown]
  broken = metrics.broken_promise(model, len(of_known), int(of_known.sum()))
  body = [
    pages.warning(broken) if broken else "",
    pages.paragraph(intro),
    pages.table(("metric", "value", "meaning"), rows),
    '<div class="plots">',
    pages.section("Unknown scores", pages.plot(histogram, "Score histograms")),
    pages.section("What other thresholds would give", tradeoff),
    pages.section("Rejection by class", pages.plot(by_class, "Rejection by class")),
    pages.section(
      "Confusion matrix",
      pages.plot(plots.plot_confusion(y, said, classes), "Confusion"),
    ),
    "</div>",
    pages.section("Unseen labels", _unseen_labels(found)) if unknown.any() else "",
    pages.section("Most confident mistakes", _mistakes(model, x, found)),
  ]
  return pages.page(title, body)


def write_report(
  path: atomic.Path,
  model: estimator.OpenSetClassifier,
  x: Any,
  y: Any,
  *,
  title: str = "Open-set evaluation",
) -> None:
  """Evaluates `model` on rows or images `x` with labels `y`, and writes the page."""
  predictions = model.predict_frame(x)
  y = labels.check(y, len(predictions))
  page = render(model, x, y, predictions, names=predictions.index, title=title)
  atomic.write_text(path, page)
