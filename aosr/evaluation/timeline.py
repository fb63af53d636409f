"""A log's events as a table, and as a picture of its channels over time."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import figure

from aosr.evaluation import plots
from aosr.inputs import columns
from aosr.inputs.dataset import Dataset
from aosr.insight import events

_MOST_CHANNELS, _MOST_POINTS, _TICKS = 12, 1500, 5


def draw(fitted: Any, log: Dataset, scores: Any, found: pd.DataFrame) -> figure.Figure:
  """Draws the channels and the score, with events shaded. Blamed channels are first."""
  own = [column.name for column in fitted.kind.columns]
  blamed = found["columns"].explode().value_counts().index
  cells = columns.located(own, log.x) if hasattr(log.x, "iloc") else {}
  shown = [name for name in dict.fromkeys([*blamed, *own]) if name in cells]
  lines = {n: columns.parse_numbers(cells[n])[0] for n in shown[:_MOST_CHANNELS]}
  recordings = events.by_recording(log.recordings, len(log))
  order = np.concatenate(recordings)
  places, step = np.argsort(order), -(-len(order) // _MOST_POINTS)

  fig = figure.Figure((11, 1.5 + 0.9 * len(lines)), layout="constrained")
  panels = fig.subplots(len(lines) + 1, sharex=True, squeeze=False)[:, 0]
  for axes, (name, values) in zip(
    panels, [*lines.items(), ("unknown score", scores)], strict=True
  ):
    # The least and the greatest of each step's rows, so that no spike is lost.
    steps = pd.Series(np.asarray(values)[order]).groupby(np.arange(len(order)) // step)
    ends = steps.agg(["min", "max"]).stack()
    axes.plot(ends.index.get_level_values(0) * step, ends, color=plots.KNOWN, lw=0.6)
    axes.set_ylabel(plots.literal(name, 20), rotation=0, ha="right")
    marks = {"transform": axes.get_xaxis_transform(), "color": plots.UNKNOWN}
    spans = np.c_[places[found["start"]], places[found["end"]] - places[found["start"]]]
    axes.broken_barh(spans.tolist(), (0, 1), alpha=0.25, **marks)
    starts = [places[rows[0]] for rows in recordings[1:]]
    axes.vlines(starts, 0, 1, lw=0.5, **marks | {"color": "0.6"})
  ticks = np.linspace(0, len(order) - 1, _TICKS).astype(int)
  times = log.ids[log.layout.time].to_numpy() if log.layout.time else np.sort(order)
  panels[-1].set_xticks(ticks, map(plots.literal, times[order[ticks]]), fontsize=8)
  return fig
