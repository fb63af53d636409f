"""How a model did on labelled rows: as figures, and as one self-contained HTML page."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn import utils

from aosr import atomic, estimator, messages
from aosr.detector import promise
from aosr.evaluation import changes, metrics, pages, plots
from aosr.fitted import Fitted
from aosr.inputs import labels
from aosr.insight import alarms, explaining, operating, overlays, scanning

MEANINGS = {
  "macro_f1": ("Macro-F1", "over the known classes and unknown"),
  "auroc": ("AUROC", "the chance that an unknown row outscores a known one"),
  "fpr_at_95_tpr": ("FPR at 95% TPR", "known rows rejected to catch 95% of unknowns"),
  "fpr_at_95_known": ("FPR at 95% known", "unknowns accepted to keep 95% of known"),
  "oscr": ("OSCR", "accuracy, averaged over all thresholds"),
  "closed_set_accuracy": ("Closed-set accuracy", "on known rows, with none rejected"),
  "measured_known_rejection": ("Known rejection", "known rows called unknown"),
  "unknown_recall": ("Unknown recall", "unknown rows called unknown"),
  "set_coverage": ("Set coverage", "known rows whose prediction set holds their class"),
  "mean_set_size": ("Mean set size", "classes in a known row's prediction set"),
}


def shown(measured: dict[str, float]) -> dict[str, str]:
  """Returns `open_set_metrics` as people read them."""
  return {
    MEANINGS[key][0]: "n/a" if np.isnan(value) else f"{value:.3f}"
    for key, value in measured.items()
  }


def _records(table: pd.DataFrame) -> list[dict[str, Any]]:
  """Returns a table's rows as JSON takes them, with None for what is undefined."""
  return table.astype(object).where(table.notna(), None).to_dict("records")


def _defined(values: dict[str, float]) -> dict[str, float | None]:
  return {key: None if np.isnan(value) else value for key, value in values.items()}


def _broken(fitted: Fitted, p_values: np.ndarray) -> str | None:
  """Explains it if known rows break the promise, and chance cannot be the reason."""
  rate, share = fitted.rule.rate, fitted.calibration.effective_share
  if rate is None or not len(p_values):
    return None
  ranks = alarms.Ranks(p_values, fitted.calibration.sizes(fitted.rule), share, share)
  rejected = np.mean(p_values <= rate)
  if rejected <= rate or alarms.least(ranks.chances()) > alarms.LEVEL:
    return None
  command = "aosr calibrate --model=... --data=... --output=..."
  return (
    f"{rejected:.1%} of the known rows were rejected, which exceeds the promised "
    f"{100 * rate:g}%. The promise covers rows drawn like the calibration rows; these "
    "have drifted, or mix the classes otherwise. To restore it, label a few hundred "
    "such rows, chosen at random, and run "
    f"{messages.either(python='model.calibrate(x, y)', command=command)}."
  )


class Evaluation:
  """A model's answers for rows `x`, beside their labels `y`.

  Attributes:
    model: The model.
    found: Its `predict_frame`, with each row's `name`, `group` and `truth`, whether
      that is `unseen`, and whether the best known class is `right`.
    measured: The `open_set_metrics`.
    sets: The coverage and the mean size of the known rows' prediction sets.
    intervals: The 95% interval of each of those figures that is a share of rows.
    normal: The class on which false alarms are counted, if any.
    points: The model's `operating_points`.
    unknown: Whether each row's label is none of the model's classes.
    broken: A warning, if more known rows were rejected than the promise allows.
    events: For a log, the counts of found and false events, and the delay.
    timeline: For a log, a figure of its channels.
  """

  events: dict[str, Any] | None = None
  timeline: Any = None

  def __init__(
    self,
    model: estimator.OpenSetClassifier,
    x: Any,
    y: Any,
    names: Sequence[Any] = (),
    normal: Any = None,
    groups: Any = None,
  ) -> None:
    by_rate, classes = model._by_rate(x), model.classes_
    self._fitted = model._fitted()
    self.points = operating.points(by_rate, classes, y, normal)
    found = pd.DataFrame(model._named(by_rate[self._fitted.rule.rate]))
    answers = found["prediction"], found["best_known"], found["unknown_score"]
    self.measured = metrics.open_set_metrics(y, *answers, classes)
    truth = labels.indices(classes, y)
    self.unknown = truth < 0
    self.broken = _broken(self._fitted, found["p_value"].to_numpy()[~self.unknown])
    right = labels.indices(classes, found["best_known"].to_numpy()) == truth
    index = x.index if isinstance(x, pd.DataFrame | pd.Series) else found.index
    self._has_groups = groups is not None
    self.found = found.assign(
      name=list(names or index),
      group=[*map(str, groups)] if self._has_groups else found.index,
      truth=y,
      unseen=self.unknown,
      right=right,
    )
    self.model, self._x, self.normal, self._by_rate = model, x, normal, by_rate

    known, unseen = self.found[~self.unknown], self.found[self.unknown]
    flags = {
      "closed_set_accuracy": known["right"],
      "measured_known_rejection": known["is_unknown"],
      "unknown_recall": unseen["is_unknown"],
    }
    if len(classes) == 1:  # It cannot name a wrong class.
      del self.measured["closed_set_accuracy"], flags["closed_set_accuracy"]
    self.sets = {"set_coverage": np.nan, "mean_set_size": np.nan}
    if model.known_rejection is not None and len(known):
      sets = model.predict_set(x)[known.index]
      covered = pd.Series(sets[range(len(known)), truth[known.index]], known.index)
      self.sets = {"set_coverage": covered.mean(), "mean_set_size": sets.sum(1).mean()}
      flags["set_coverage"] = covered
    self.intervals = {key: self._interval(f) for key, f in flags.items() if len(f)}

  def _interval(self, flags: pd.Series) -> tuple[float, float]:
    return metrics.interval(flags, self.found["group"][flags.index])

  def figures(self) -> pd.DataFrame:
    """Returns each metric as people read it, with any interval, and its meaning."""
    measured = self.measured | self.sets
    table = pd.DataFrame(MEANINGS, ["metric", "meaning"])[list(measured)].T
    table.insert(1, "value", shown(measured).values())
    for key, (low, high) in self.intervals.items():
      table.loc[key, "value"] += f" ({low:.3f} to {high:.3f})"
    return table

  def rates(self) -> pd.DataFrame:
    """Returns the operating points that are defined, two of them with intervals."""

    def share(rate: float, rows: np.ndarray) -> str:
      found = self._by_rate[None if np.isnan(rate) else rate]
      flags = pd.Series(found.is_unknown)[rows]
      return "{:.1%} ({:.1%} to {:.1%})".format(flags.mean(), *self._interval(flags))

    kinds = {"measured_known_rejection": ~self.unknown, "unknown_recall": self.unknown}
    table = self.points.dropna(axis=1, how="all").copy()
    for name in table.columns.intersection(list(kinds)):
      table[name] = [share(rate, kinds[name]) for rate in self.points.known_rejection]
    return table

  def by_group(self) -> pd.DataFrame:
    """Returns each group's rates. The surest excess of rejected known rows is first."""
    lines = []
    for group, rows in self.found.groupby("group") if self._has_groups else ():
      known, unseen = rows.is_unknown[~rows.unseen], rows.is_unknown[rows.unseen]
      rates = known.mean(), *metrics.interval(known), unseen.mean()
      lines.append((group, len(known), len(unseen), *rates))
    names = ["measured_known_rejection", "low", "high", "unknown_recall"]
    table = pd.DataFrame(lines, columns=["group", "known_rows", "unknown_rows", *names])
    return table.sort_values("low", ascending=False, kind="stable")

  def as_json(self, old: "Evaluation | None" = None) -> dict[str, Any]:
    """Returns the figures as JSON takes them, with the changes from an `old` model."""
    said: dict[str, Any] = _defined(self.measured | self.sets) | {
      "intervals": self.intervals,
      "known_rejection": self.model.known_rejection,
      "warning": self.broken,
      "events": self.events,
      "rows": len(self.unknown),
      "unknown_rows": int(self.unknown.sum()),
      "operating_points": _records(self.points),
    }
    if self._has_groups:
      said["groups"] = _records(self.by_group())
    if old is not None:
      changed = changes.Changes(old.found, self.found)
      said["against"] = _defined(changed.old) | {
        "new": _defined(changed.new),
        "rows": int(changed.shared.sum()),
        "p_value": changed.p_value,
        "verdict": changed.verdict,
        "by_label": _records(changed.by_label),
        "worse": _records(changed.worse),
      }
    return said

  def _filled(self, template: str, old: "Evaluation | None", **more: Any) -> str:
    changed = old and changes.Changes(old.found, self.found)
    promised = promise.described(self._fitted.rule, self._fitted.calibration)
    values = {"now": self, "changes": changed, "promise": promised, "shown": shown}
    return pages.render(template, **values, **more)

  def as_text(self, old: "Evaluation | None" = None) -> str:
    """Returns the figures for a terminal, with the changes from an `old` model."""
    return self._filled("report.txt", old).rstrip()

  def write(
    self, path: atomic.Path, title: str, old: "Evaluation | None" = None
  ) -> None:
    """Writes the page, with the changes from an `old` model if one is given."""
    atomic.write_text(path, self._filled("report.html", old, title=title))

  def plots(self) -> dict[str, Any]:
    """Returns the page's figures, by their headings."""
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

  def unseen_labels(self) -> pd.DataFrame:
    """Lists each unseen label's recall, those with the most missed rows first."""
    lines = []
    for label, rows in self.found[self.unknown].groupby("truth", sort=False):
      missed = rows.best_known[~rows.is_unknown]
      taken_for = missed.value_counts().index[0] if len(missed) else ""
      lines.append((label, len(rows), rows.is_unknown.mean(), len(missed), taken_for))
    header = ["label", "rows", "recall", "missed", "most often taken for"]
    return pd.DataFrame(sorted(lines, key=lambda line: -line[3]), columns=header)

  @property
  def has_maps(self) -> bool:
    """Whether the model can show where in these pictures it finds them odd."""
    return self._fitted.kind.has_patches and len(getattr(self._x, "shape", ())) == 4

  def examples(self, rows: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray | None]:
    """Returns some rows with the model's explanation of each, and their images."""
    x = utils._safe_indexing(self._x, rows.index.to_numpy())
    batch = scanning.Batch.of(self._fitted, x)
    why = explaining.explain(batch).set_axis(rows.index)
    position = ("position " + why["nearest"].astype(str)).where(why["nearest"] >= 0, "")
    columns = {
      "row": rows["name"],
      "text": "" if batch.texts is None else batch.texts,
      "true label": rows["truth"],
      "old answer": rows.get("before", ""),
      "new answer": rows.get("after", ""),
      "closest class": rows["best_known"],
      "p-value": rows["p_value"].map("{:.3f}".format),
      "nearest example": why["example"].where(why["example"] != "", position),
      "why": why["reason"],
    }
    images = None if batch.images is None else np.asarray(x)
    if self.has_maps and rows["is_unknown"].all():
      images = np.array(list(overlays.overlaid(batch)))
    return pd.DataFrame(columns), images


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
