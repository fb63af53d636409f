"""How a model did on labelled rows: as figures, and as one self-contained HTML page."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn import utils

from aosr import atomic, estimator
from aosr.detector import maps
from aosr.evaluation import changes, metrics, pages, plots, promises
from aosr.inputs import labels
from aosr.insight import operating, overlays, scanning

_MISTAKES, _WORSE, _MOST_LISTED = 12, 100, 20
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
  "fpr_at_95_known": (
    "FPR at 95% known",
    "unknowns accepted to keep 95% of known rows",
  ),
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


def _percent(flags: pd.Series, groups: pd.Series | None = None) -> str:
  """Returns the share of true flags, with its interval."""
  if flags.empty:
    return "n/a"
  low, high = metrics.interval(flags, groups)
  return f"{flags.mean():.1%} ({low:.1%} to {high:.1%})"


def _side_by_side(changed: changes.Changes) -> tuple[str, pd.DataFrame]:
  """Returns a heading, and two models' metrics on the same unknowns."""
  heading = f"On the {changed.shared.sum():,} rows whose label both know, or neither"
  both = {"old model": shown(changed.old), "new model": shown(changed.new)}
  return heading, pd.DataFrame(both).reset_index(names="metric")


def _records(table: pd.DataFrame) -> list[dict[str, Any]]:
  """Returns a table's rows as JSON takes them, with None for what is undefined."""
  return table.astype(object).where(table.notna(), None).to_dict("records")


def _defined(values: dict[str, float]) -> dict[str, float | None]:
  return {key: None if np.isnan(value) else value for key, value in values.items()}


class Evaluation:
  """A model's answers for rows `x`, beside their labels `y`.

  Attributes:
    model: The model.
    found: Its `predict_frame`, with each row's `name`, `group` and `truth`, whether
      that is `unseen`, and whether the best known class is `right`.
    measured: The `open_set_metrics`.
    sets: The coverage and the mean size of the known rows' prediction sets.
    intervals: The 95% interval of each of those figures that is a share of rows.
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
    groups: Any = None,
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
    self._has_groups = groups is not None
    self.found = found.assign(
      name=list(names or index),
      group=[*map(str, groups)] if self._has_groups else found.index,
      truth=y,
      unseen=self.unknown,
      right=right,
    )
    self.model, self._x, self._normal, self._by_rate = model, x, normal, by_rate

    known, unseen = self.found[~self.unknown], self.found[self.unknown]
    flags = {
      "closed_set_accuracy": known["right"],
      "measured_known_rejection": known["is_unknown"],
      "unknown_recall": unseen["is_unknown"],
    }
    self.sets = {"set_coverage": np.nan, "mean_set_size": np.nan}
    if model.known_rejection is not None and len(known):
      sets = model.predict_set(x)[known.index]
      covered = pd.Series(sets[range(len(known)), truth[known.index]], known.index)
      self.sets = {"set_coverage": covered.mean(), "mean_set_size": sets.sum(1).mean()}
      flags["set_coverage"] = covered
    self.intervals = {
      key: metrics.interval(each, self.found["group"][each.index])
      for key, each in flags.items()
      if len(each)
    }

  def _figures(self) -> dict[str, str]:
    """Returns every figure as people read it, with its interval if it has one."""
    figures = shown(self.measured | self.sets)
    for key, (low, high) in self.intervals.items():
      figures[MEANINGS[key][0]] += f" ({low:.3f} to {high:.3f})"
    return figures

  def rates(self) -> pd.DataFrame:
    """Returns the operating points as people read them, without undefined columns."""
    shares = self.points.dropna(axis=1, how="all").rename(columns=_RATE_COLUMNS)
    table = shares.map("{:.1%}".format, na_action="ignore").fillna("n/a")
    rates = [None if np.isnan(rate) else rate for rate in self.points.known_rejection]
    for name, rows in (("known lost", ~self.unknown), ("unknown caught", self.unknown)):
      if rows.any():
        rejected = (pd.Series(self._by_rate[rate].is_unknown[rows]) for rate in rates)
        table[name] = [_percent(each, self.found["group"][rows]) for each in rejected]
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

  def _groups_shown(self) -> pd.DataFrame:
    table = self.by_group().rename(columns=_RATE_COLUMNS)
    shares = table.iloc[:, 3:].map("{:.1%}".format, na_action="ignore").fillna("n/a")
    return table.assign(**shares).rename(columns=lambda name: name.replace("_", " "))

  def changes_from(self, old: "Evaluation") -> changes.Changes:
    """Compares it with an older model on the same rows."""
    return changes.Changes(old.found, self.found)

  def as_json(self, old: "Evaluation | None" = None) -> dict[str, Any]:
    """Returns the figures as JSON takes them, with the changes from an `old` model."""
    said: dict[str, Any] = _defined(self.measured | self.sets) | {
      "intervals": self.intervals,
      "known_rejection": self.model.known_rejection,
      "warning": self.broken,
      "rows": len(self.unknown),
      "unknown_rows": int(self.unknown.sum()),
      "operating_points": _records(self.points),
    }
    if self._has_groups:
      said["groups"] = _records(self.by_group())
    if old is not None:
      changed = self.changes_from(old)
      said["against"] = _defined(changed.old) | {
        "new": _defined(changed.new),
        "rows": int(changed.shared.sum()),
        "p_value": changed.p_value,
        "verdict": changed.verdict,
        "by_label": _records(changed.by_label),
        "worse": _records(changed.worse),
      }
    return said

  def as_text(self, old: "Evaluation | None" = None) -> str:
    """Returns the figures for a terminal, with the changes from an `old` model."""

    def listed(heading: str, table: pd.DataFrame) -> list[str]:
      more = [f"and {len(table) - _MOST_LISTED:,} more"] * (len(table) > _MOST_LISTED)
      rows = table.head(_MOST_LISTED).to_string(index=False)
      return ["", heading, rows, *more] if len(table) else []

    rows = f"{len(self.unknown):,}, of which {self.unknown.sum():,} unknown"
    facts = {"Rows": rows, **self._figures(), "Promise": promises.described(self.model)}
    width = max(map(len, facts)) + 2
    lines = [f"{name:<{width}}{value}" for name, value in facts.items()]
    lines += listed("At each --known_rejection, with 95% intervals", self.rates())
    lines += listed("In each group, with 95% intervals", self._groups_shown())
    if old is not None:
      changed = self.changes_from(old)
      lines += ["", f"Against the old model, {changed}."]
      lines += listed(*_side_by_side(changed))
      lines += listed("The share that is right, by label", changed.changed())
      lines += listed("From right to wrong", changed.worse)
    return "\n".join(lines)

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

  @property
  def _has_maps(self) -> bool:
    has_term = maps.patch_term(self.model._state.model.detector.terms) is not None
    return has_term and len(getattr(self._x, "shape", ())) == 4

  def _examples(self, rows: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray | None]:
    """Returns some rows with the model's explanation of each, and their images."""
    x = utils._safe_indexing(self._x, rows.index.to_numpy())
    batch = scanning.Batch.of(self.model._fitted(), x)
    why = self.model.explain(x).set_axis(rows.index)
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
    if self._has_maps and rows["is_unknown"].all():
      images = np.array(list(overlays.overlaid(self.model, x)))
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
    if self._has_maps:
      kinds["Unknown photos that were caught"] = rejected.query("unseen")
    for heading, rows in kinds.items():
      if len(rows):
        yield heading, len(rows), *self._examples(rows.head(_MISTAKES))

  def write(
    self, path: atomic.Path, title: str, old: "Evaluation | None" = None
  ) -> None:
    """Writes the page, with the changes from an `old` model if one is given."""
    measured = pd.DataFrame(MEANINGS.values(), columns=["metric", "meaning"])
    measured.insert(1, "value", measured["metric"].map(self._figures()))
    changed = worse = None
    if old is not None:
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
      groups=self._groups_shown(),
      changes=changed,
      side_by_side=changed and _side_by_side(changed),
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
