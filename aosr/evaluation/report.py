"""One self-contained HTML page that shows how a model did on labelled rows."""

import base64
import html
import io
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import figure
from PIL import Image

from aosr import estimator
from aosr.evaluation import metrics, plots
from aosr.inputs import labels, pixels
from aosr.storage import atomic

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
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; max-width: 1040px;
  margin: 2em auto; padding: 0 1em; overflow-wrap: anywhere }
h2 { font-size: 1.15em; margin: 1.6em 0 .4em } h3 { font-size: 1em }
table { border-collapse: collapse } img { max-width: 100% }
td, th { padding: .25em 1.4em .25em 0; border-bottom: 1px solid #dde2e8;
  text-align: left }
.plots { display: flex; flex-wrap: wrap; gap: 0 2em }
.cards { display: flex; flex-wrap: wrap; gap: 1em } .note { color: #5a6675 }
figure { margin: 0; width: 150px; font-size: 13px }
figure img { width: 112px; image-rendering: pixelated }
"""


def _text(value: Any) -> str:
  return html.escape(str(value))


def _picture(source: figure.Figure | np.ndarray, alt: str) -> str:
  buffer = io.BytesIO()
  if isinstance(source, figure.Figure):
    source.savefig(buffer, format="png", dpi=150)
    size = f' width="{source.get_figwidth() * 90:.0f}"'
  else:
    values = (pixels.unit_range(source).clip(0, 1) * 255).astype(np.uint8)
    image, size = (
      Image.fromarray(values if values.shape[2] == 3 else values[..., 0]),
      "",
    )
    image.thumbnail((112, 112))
    image.save(buffer, "PNG")
  data = base64.b64encode(buffer.getvalue()).decode()
  return f'<img alt="{_text(alt)}"{size} src="data:image/png;base64,{data}">'


def _table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
  def line(tag: str, cells: Sequence[Any]) -> str:
    return "<tr>" + "".join(f"<{tag}>{_text(cell)}</{tag}>" for cell in cells) + "</tr>"

  return (
    f"<table>{line('th', header)}{''.join(line('td', row) for row in rows)}</table>"
  )


def _section(title: str, body: str) -> str:
  return f"<section><h2>{title}</h2>{body}</section>"


def _mistakes(found: pd.DataFrame, images: np.ndarray | None) -> str:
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
  parts = []
  for title, rows in kinds.items():
    shown = rows.head(_MISTAKES)
    if images is None:
      cells = shown[["name", "truth", "best_known"]].assign(
        p=shown["p_value"].map("{:.3f}".format)
      )
      body = _table(("row", "true label", "closest class", "p-value"), cells.to_numpy())
    else:
      cards = (
        f"<figure>{_picture(images[i], row['name'])}<figcaption>"
        f"<b>{_text(row['truth'])}</b>,"
        f" closest to {_text(row['best_known'])}<br>p = {row['p_value']:.3f}<br>"
        f'<span class="note">{_text(row["name"])}</span></figcaption></figure>'
        for i, row in shown.iterrows()
      )
      body = f'<div class="cards">{"".join(cards)}</div>'
    if len(rows):
      parts.append(f"<h3>{title} ({len(shown)} of {len(rows):,})</h3>{body}")
  return "".join(parts) or "<p>There are none.</p>"


def render(
  model: estimator.OpenSetClassifier,
  predictions: pd.DataFrame,
  y: np.ndarray,
  *,
  names: Sequence[Any],
  images: np.ndarray | None,
  title: str,
) -> str:
  """Returns the page, given `model.predict_frame`'s result for rows labelled `y`."""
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
    tradeoff = _picture(
      plots.plot_tradeoff(unknown, scores, rejected=rejected), "Trade-off"
    )
  histogram = plots.plot_scores(unknown, scores, threshold=threshold)
  by_class = plots.plot_class_rejection(y, said, classes, rate=rate)
  found = predictions.reset_index(drop=True).assign(
    name=list(names), truth=y, index=index, right=labels.indices(classes, best) == index
  )
  body = [
    f"<h1>{_text(title)}</h1><p>{intro}</p>",
    _table(("metric", "value", "meaning"), rows),
    '<div class="plots">',
    _section("Unknown scores", _picture(histogram, "Score histograms")),
    _section("What other thresholds would give", tradeoff),
    _section("Rejection by class", _picture(by_class, "Rejection by class")),
    _section(
      "Confusion matrix", _picture(plots.plot_confusion(y, said, classes), "Confusion")
    ),
    "</div>",
    _section("Most confident mistakes", _mistakes(found, images)),
  ]
  return (
    '<!doctype html><html lang="en"><head><meta charset="utf-8">'
    '<meta name="viewport" content="width=device-width, initial-scale=1">'
    f"<title>{_text(title)}</title><style>{_STYLE}</style></head>"
    f"<body>{''.join(body)}</body></html>"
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
  predictions = model.predict_frame(x)
  images = np.asarray(x) if np.ndim(x) == 4 else None
  y = labels.check(y, len(predictions))
  page = render(
    model, predictions, y, names=predictions.index, images=images, title=title
  )
  atomic.write_text(path, page)
