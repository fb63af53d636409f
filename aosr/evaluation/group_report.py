"""One self-contained HTML page that shows the groups among a batch's rejected rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import figure, patheffects
from sklearn import manifold, preprocessing, utils

from aosr import atomic, batching
from aosr.evaluation import pages, plots
from aosr.inputs import wide
from aosr.insight import discovering, grouping, scanning

_MOST_SHOWN = 100
_MOST_MAPPED = 24  # Of the groups, and again of the known classes.
_POINTS_EACH = 25
_LABEL_STEPS = (9, -10, 20, -21, 31, -32)  # In points.


def _positions(batch: scanning.Batch, clouds: list[np.ndarray]) -> list[np.ndarray]:
  """Lays sets of scaled rows out in the plane, with neighbours near each other."""
  points = grouping.ClassSpace.of(batch)(np.concatenate(clouds))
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
  """Draws the first groups among the known classes that most rows are closest to."""
  classes, named = batch.fitted.classes, {}
  if references := batch.fitted.references:
    closest = batch.decisions.best_known[found.groups >= 0]
    counts = np.bincount(closest, minlength=len(classes))
    shown = np.argsort(-counts, kind="stable")[:_MOST_MAPPED]
    named = {plots.literal(classes[c], 18): references[c] for c in shown}
  groups = [
    batch.scaled[batching.sample(np.flatnonzero(found.groups == g), _POINTS_EACH)]
    for g in found.summary.index[:_MOST_MAPPED]
  ]
  clouds = [batching.sample(rows, _POINTS_EACH) for rows in named.values()] + groups
  fig = figure.Figure((9, 6), layout="constrained")
  axes: Any = fig.subplots()
  axes.set(xticks=[], yticks=[])
  marks = []
  for i, points in enumerate(_positions(batch, clouds)):
    is_known = i < len(named)
    color = plots.KNOWN if is_known else plots.UNKNOWN
    kind = {0: "known classes", len(named): "groups, by number"}.get(i)
    axes.scatter(*points.T, s=18, color=color, alpha=0.45, linewidths=0, label=kind)
    middle = points[np.linalg.norm(points - np.median(points, 0), axis=1).argmin()]
    style = {"size": 8} if is_known else {"size": 10, "weight": "bold"}
    name = [*named, *map(str, range(len(groups)))][i]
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


def _members(batch: scanning.Batch, group: Any, names: Sequence[Any]) -> tuple:
  """Returns a group's typical rows, with what sets it apart, and their images."""
  rows, text = group["typical"], batch.fitted.kind.text
  shown = pd.DataFrame({"row": [names[row] for row in rows]})
  if batch.texts is not None:
    shown.insert(1, text, batch.texts[rows], allow_duplicates=True)
  if group["columns"] and len(batch.x.shape) == 2:  # Windows have no cells.
    if (matrix := wide.as_matrix(batch.x)) is None:
      cells = pd.DataFrame(utils._safe_indexing(batch.x, rows)).reset_index(drop=True)
    else:
      cells = pd.DataFrame(matrix[rows].dense(matrix), columns=matrix.names)
    telling = [n for n in group["columns"] if n in cells and n != text]
    shown = pd.concat([shown, cells[telling]], axis=1)
  return shown, None if batch.images is None else np.asarray(batch.images[rows])


def write(
  path: atomic.Path,
  batch: scanning.Batch,
  found: discovering.Discovery,
  labels: Sequence[str],
  names: Sequence[Any],
  title: str,
) -> None:
  """Writes the page, given what to call each group, and each of the batch's rows."""
  marks = np.where(found.summary["moved"], discovering.MOVED, "")
  summary = found.summary.assign(label=labels, probably=marks)
  groups = summary.head(_MOST_SHOWN).to_dict("records")
  page = pages.render(
    "groups.html",
    title=title,
    outcome=discovering.outcome(batch, found),
    map=groups and _map(batch, found),
    most_mapped=_MOST_MAPPED,
    summary=summary,
    groups=[(group, *_members(batch, group, names)) for group in groups],
  )
  atomic.write_text(path, page)
