"""One self-contained HTML page that shows the groups among a batch's rejected rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import figure, patheffects
from sklearn import manifold, preprocessing

from aosr.evaluation import pages, plots
from aosr.insight import discovering, scanning, space

_MOST_SHOWN = 100
_MOST_MAPPED = 24  # Of the groups, and again of the known classes.
_POINTS_EACH = 25
_MOST_COLUMNS = 9
_LABEL_STEPS = (9, -10, 20, -21, 31, -32)  # In points.


def _positions(batch: scanning.Batch, clouds: list[np.ndarray]) -> list[np.ndarray]:
  """Lays sets of scaled rows out in the plane, with neighbours near each other."""
  points = space.ClassSpace.of(batch.known())(np.concatenate(clouds))
  # Far rows are drawn in, and copies apart, or they would fill the picture.
  lengths = np.linalg.norm(points, axis=1, keepdims=True)
  points = preprocessing.normalize(points) * np.log1p(lengths)
  points += np.random.default_rng(0).normal(0, 0.01, (len(points), 1))
  layout = manifold.TSNE(
    perplexity=min(40, len(points) / 3), init="random", max_iter=500, random_state=0
  )
  ends = np.cumsum([len(cloud) for cloud in clouds])
  return np.split(layout.fit_transform(points), ends[:-1])


def _map(batch: scanning.Batch, found: discovering.Discovery) -> figure.Figure:
  """Draws the largest groups among the known classes that most rows are closest to."""
  classes, known = batch.fitted.classes, {}
  if batch.fitted.model.scorer.references is not None:
    closest = batch.decisions.best_known[found.groups >= 0]
    counts = np.bincount(closest, minlength=len(classes))
    shown = np.argsort(-counts, kind="stable")[:_MOST_MAPPED]
    known = {plots.literal(classes[c], 18): batch.known()[c] for c in shown}
  groups = [
    batch.scaled_of(scanning.some(np.flatnonzero(found.groups == g), _POINTS_EACH))
    for g in found.summary.index[:_MOST_MAPPED]
  ]
  clouds = [scanning.some(rows, _POINTS_EACH) for rows in known.values()] + groups
  fig = figure.Figure((9, 6), layout="constrained")
  axes: Any = fig.subplots()
  axes.set(xticks=[], yticks=[])
  marks = []
  for i, points in enumerate(_positions(batch, clouds)):
    is_known = i < len(known)
    color = plots.KNOWN if is_known else plots.UNKNOWN
    kind = {0: "known classes", len(known): "groups, by number"}.get(i)
    axes.scatter(*points.T, s=18, color=color, alpha=0.45, linewidths=0, label=kind)
    middle = points[np.linalg.norm(points - np.median(points, 0), axis=1).argmin()]
    style = {"size": 8} if is_known else {"size": 10, "weight": "bold"}
    name = [*known, *map(str, range(len(groups)))][i]
    marks.append((name, middle, style | {"color": color}))
  axes.margins(0.08)
  fig.legend(frameon=False, loc="outside lower center", ncols=2, markerscale=2)
  _label(axes, marks)
  return fig


def _label(axes: Any, marks: list[tuple[str, np.ndarray, dict[str, Any]]]) -> None:
  """Writes each name by its place, a step up or down if an earlier name is there."""
  axes.figure.draw_without_rendering()
  halo = [patheffects.withStroke(linewidth=2, foreground="white")]
  taken: list[Any] = []
  for name, place, style in marks:
    label = axes.annotate(
      name, place, (0, 0), textcoords="offset points", ha="center", va="center", **style
    )
    label.set(path_effects=halo, in_layout=False)
    for step in _LABEL_STEPS:
      label.set_position((0, step))
      if not (box := label.get_window_extent()).count_overlaps(taken):
        break
    taken.append(box)


def _members(batch: scanning.Batch, group: pd.Series, names: Sequence[Any]) -> str:
  """Shows a group's typical rows: as pictures, sentences or the columns that matter."""
  rows, schema = group["typical"], batch.fitted.schema
  called = [names[row] for row in rows]
  if schema.kind == "images":
    return pages.cards(batch.inputs[rows], ([name] for name in called))
  shown = pd.DataFrame(index=rows)
  if schema.kind == "text":
    shown[schema.text] = batch.inputs["text"][rows]
  if group["columns"]:
    is_frame = isinstance(batch.x, pd.DataFrame)
    cells = batch.x.iloc[rows] if is_frame else pd.DataFrame(np.asarray(batch.x)[rows])
    cells = cells.set_axis(rows)
    first = [name for name in group["columns"] if name in cells]
    order = list(dict.fromkeys([*first, *cells]))[:_MOST_COLUMNS]
    shown = shown.join(cells[[name for name in order if name not in shown]])
  lines = zip(called, shown.astype(object).to_numpy(), strict=True)
  return pages.table(["row", *shown], ([name, *cells] for name, cells in lines))


def render(
  batch: scanning.Batch,
  found: discovering.Discovery,
  *,
  labels: Sequence[str],
  names: Sequence[Any],
  title: str,
) -> str:
  """Returns the page, given what to call each group, and each of the batch's rows."""
  summary = found.summary.assign(label=labels)
  body = [pages.paragraph(discovering.outcome(batch, found))]
  if summary.empty:
    return pages.page(title, body)
  how = (
    f"A sample of up to {_MOST_MAPPED} groups and as many known classes, laid out by "
    "t-SNE. What touches is alike; longer distances mean little."
  )
  picture = pages.plot(_map(batch, found), "The groups among the known classes")
  overview = summary[["label", "size", "best_known", "reason"]].to_numpy(object)
  header = "group", "rows", "closest class", "what sets it apart"
  width = len(header) - (not any(summary["reason"]))  # Pictures have no reason.
  body += [
    pages.section("Map", picture + pages.paragraph(how, note=True)),
    pages.section("Groups", pages.table(header[:width], overview[:, :width])),
  ]
  for _, group in summary.head(_MOST_SHOWN).iterrows():
    label, size, closest = group[["label", "size", "best_known"]]
    heading = f"{label}: {size:,} rows, closest to {closest}"
    reason = pages.paragraph(group["reason"], note=True) if group["reason"] else ""
    body.append(pages.section(heading, reason + _members(batch, group, names)))
  return pages.page(title, body)
