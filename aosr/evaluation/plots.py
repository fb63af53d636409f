"""Pictures of what a model does. Each function returns a Matplotlib figure.

None uses pyplot, so they need no display. A label outside `classes` is unknown.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colors, figure, patches, ticker
from numpy.typing import ArrayLike
from sklearn import metrics

from aosr.inputs import labels
from aosr.networks import pixels

KNOWN, UNKNOWN = "#2a6fb0", "#d9622b"
_MOST_CLASSES = 25


def _axes(width: float = 5.4, height: float = 3.6) -> tuple[figure.Figure, Any]:
  fig = figure.Figure((width, height), layout="constrained")
  axes = fig.subplots()
  axes.spines[["top", "right"]].set_visible(False)
  return fig, axes


def literal(label: Any, most: int = 28) -> str:
  """Shortens a user's text, and keeps Matplotlib from reading `$` as mathematics."""
  text = " ".join(str(label).split())
  return (text if len(text) <= most else text[: most - 1] + "…").replace("$", r"\$")


def plot_scores(
  is_unknown: ArrayLike, scores: ArrayLike, *, threshold: float | None = None
) -> figure.Figure:
  """Draws histograms of the known and the unknown rows' scores, and the threshold."""
  unknown, scores = np.asarray(is_unknown, bool), np.asarray(scores, float)
  low, high = np.quantile(scores, [0.002, 0.995])
  fig, axes = _axes()
  bins = np.histogram_bin_edges([low, high], 40)
  for name, rows, color in (("known", ~unknown, KNOWN), ("unknown", unknown, UNKNOWN)):
    if rows.any():
      share = np.full(rows.sum(), 1 / rows.sum())
      label = f"{name} ({rows.sum():,} rows)"
      values = scores[rows].clip(low, high)
      axes.hist(values, bins, weights=share, color=color, alpha=0.6, label=label)
  if threshold is not None and np.isfinite(threshold):
    axes.axvline(threshold, color="black", linestyle="--", label="threshold")
  axes.yaxis.set_major_formatter(ticker.PercentFormatter(1))
  axes.set(xlabel="unknown score", ylabel="share of rows")
  axes.legend(frameon=False)
  return fig


def plot_tradeoff(
  is_unknown: ArrayLike, scores: ArrayLike, *, rejected: ArrayLike | None = None
) -> figure.Figure:
  """Draws unknown recall against known rejection, and marks where `rejected` lies."""
  unknown = np.asarray(is_unknown, bool)
  if unknown.all() or not unknown.any():
    raise ValueError("The trade-off needs both known and unknown rows.")
  fig, axes = _axes()
  axes.plot(*metrics.roc_curve(unknown, scores)[:2], color=KNOWN)
  if rejected is not None:
    said = np.asarray(rejected, bool)
    point = said[~unknown].mean(), said[unknown].mean()
    axes.plot(*point, "o", color=UNKNOWN, label="this model")
    axes.legend(frameon=False, loc="lower right")
  axes.set_xscale("function", functions=(lambda x: np.sqrt(np.abs(x)), np.square))
  axes.set(xlabel="known rows rejected", ylabel="unknown rows caught")
  axes.set(xlim=(0, 1), ylim=(0, 1.02), xticks=[0, 0.01, 0.05, 0.1, 0.25, 0.5, 1])
  for axis in (axes.xaxis, axes.yaxis):
    axis.set_major_formatter(ticker.PercentFormatter(1, 0))
  axes.grid(alpha=0.3)
  return fig


def plot_class_rejection(
  y_true: ArrayLike, y_pred: ArrayLike, classes: ArrayLike, *, rate: float | None = None
) -> figure.Figure:
  """Draws each known class's rejected share beside `rate`; at most the worst 25."""
  classes = np.asarray(classes)
  truth, said = (labels.indices(classes, np.asarray(y)) for y in (y_true, y_pred))
  counts = np.bincount(truth[truth >= 0], minlength=len(classes))
  rejected = np.bincount(truth[(truth >= 0) & (said < 0)], minlength=len(classes))
  shares = rejected / counts.clip(1)
  present = np.flatnonzero(counts)
  shown = present[np.argsort(-shares[present], kind="stable")][:_MOST_CLASSES]
  fig, axes = _axes(height=1.3 + 0.2 * max(len(shown), 8))
  names = [f"{literal(classes[c])} ({counts[c]:,})" for c in shown]
  axes.barh(range(len(shown)), shares[shown], color=KNOWN, tick_label=names)
  axes.invert_yaxis()
  if rate is not None:
    axes.axvline(rate, color="black", linestyle="--", label="requested rate")
    fig.legend(frameon=False, loc="outside lower right")
  if len(shown) < len(present):
    axes.set_title(f"the {len(shown)} most rejected of {len(present)} classes", size=10)
  axes.xaxis.set_major_formatter(ticker.PercentFormatter(1))
  axes.locator_params("x", nbins=5)
  axes.set(xlabel="rows rejected", ylabel="class (rows)", xlim=(0, None))
  return fig


def plot_confusion(
  y_true: ArrayLike, y_pred: ArrayLike, classes: ArrayLike
) -> figure.Figure:
  """Draws the confusion matrix, shaded by row share. Past 25 classes, the worst 25."""
  classes = np.asarray(classes)
  truth, said = (labels.indices(classes, np.asarray(y)) for y in (y_true, y_pred))
  wrong = np.concatenate([truth[truth != said], said[truth != said]])
  errors = np.bincount(wrong[wrong >= 0], minlength=len(classes))
  shown = np.sort(np.argsort(-errors, kind="stable")[:_MOST_CLASSES])
  names = [literal(c, 20) for c in classes[shown]]
  names += ["(other known)"] * (len(shown) < len(classes)) + ["(unknown)"]
  place = np.full(len(classes) + 1, len(shown))
  place[shown], place[-1] = np.arange(len(shown)), len(names) - 1
  counts = np.zeros((len(names), len(names)), int)
  np.add.at(counts, (place[truth], place[said]), 1)
  shares = counts / counts.sum(axis=1, keepdims=True).clip(1)
  side = 3.4 + 0.22 * len(names)
  fig, axes = _axes(side, side)
  axes.imshow(shares, cmap="Blues", norm=colors.PowerNorm(0.5, 0, 1))
  for i, j in np.argwhere(counts):
    color = "white" if shares[i, j] > 0.4 else "black"
    axes.text(j, i, counts[i, j], ha="center", va="center", size=8, color=color)
  slanted = {"rotation": 50, "ha": "right", "rotation_mode": "anchor"}
  axes.set_xticks(range(len(names)), names, **slanted)
  axes.set_yticks(range(len(names)), names)
  axes.set(xlabel="predicted", ylabel="true")
  if len(shown) < len(classes):
    axes.set_title(f"the {len(shown)} most confused of {len(classes)} classes", size=10)
  return fig


def plot_images(
  rows: dict[str, np.ndarray],
  *,
  captions: dict[str, Sequence[Any]] | None = None,
  columns: int = 12,
) -> figure.Figure:
  """Draws one titled strip for each named set of `[n, h, w, c]` images."""
  fig = figure.Figure((0.75 * columns, 1.2 * len(rows)), layout="constrained")
  strips = fig.subfigures(len(rows), squeeze=False).ravel()
  for strip, (name, images) in zip(strips, rows.items(), strict=True):
    strip.suptitle(literal(name, 90), x=0.005, ha="left", size=10)
    for i, axes in enumerate(strip.subplots(1, columns, squeeze=False).ravel()):
      axes.set_axis_off()
      if i < len(images):
        values = pixels.unit_range(images[i]).clip(0, 1)
        values = values if values.shape[-1] == 3 else values[..., 0]
        axes.imshow(values, "gray", vmin=0, vmax=1)
        if captions:
          axes.set_title(literal(captions[name][i], 12), size=8)
  return fig


def plot_regions(
  predictors: Mapping[str, Callable[[np.ndarray], ArrayLike]],
  x: ArrayLike,
  y: ArrayLike,
) -> figure.Figure:
  """Draws each named predictor's decision regions around 2-D training rows."""
  x = np.asarray(x)
  classes, index = np.unique(y, return_inverse=True)
  margin = np.ptp(x, axis=0) / 4
  low, high = x.min(axis=0) - margin, x.max(axis=0) + margin
  grid = np.meshgrid(*np.linspace(low, high, 240).T)
  points = np.stack(grid, axis=-1).reshape(-1, 2)
  palette = colors.to_rgba_array([*(f"C{c}" for c in range(len(classes))), "0.6"])
  tints = 0.68 + 0.32 * palette
  fig = figure.Figure((4.2 * len(predictors), 3.3), layout="constrained")
  panels = fig.subplots(1, len(predictors), squeeze=False).ravel()
  for axes, (name, predict) in zip(panels, predictors.items(), strict=True):
    said = labels.indices(classes, np.asarray(predict(points)))
    axes.pcolormesh(*grid, tints[said.reshape(grid[0].shape)])
    axes.scatter(*x[:800].T, c=palette[index[:800]], s=3, linewidths=0)
    axes.set(title=literal(name, 50), xticks=[], yticks=[])
  grey = patches.Patch(color=tints[-1], ec="grey", label="unknown")
  panels[-1].legend(handles=[grey], loc="upper right")
  return fig
