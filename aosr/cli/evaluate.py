"""`aosr evaluate`, and `aosr demo`, which evaluates on built-in data."""

import json
import pathlib
import warnings

import numpy as np
import pandas as pd
from matplotlib import figure
from sklearn import datasets as toy_sets
from sklearn import linear_model, model_selection

from aosr import atomic, estimator
from aosr.cli import opening, options, outputs
from aosr.evaluation import metrics, plots, report, timeline
from aosr.insight import events
from aosr.readers import labelled, logs

_KNOWN = np.arange(6)


def _evaluation(
  path: str, flags: options.Flags, normal: str | None = None
) -> report.Evaluation:
  model = opening.model(path, flags)
  data, fitted = labelled.to_evaluate(opening.source(flags, model)), model._fitted()
  x = logs.cut(data, fitted.kind).x
  result = report.Evaluation(model, x, data.y, data.names, normal, data.groups)
  if data.recordings is not None:
    found = events.find(fitted, x, result.found, data.recordings, normal)
    faults = np.where(result.unknown, pd.factorize(data.y)[0], -1)
    result.events = events.measure(found, faults, data.recordings, fitted.kind.window)
    result.events["expected"] = np.sum(faults < 0) / model.rows_per_false_event_
    if flags.report:
      result.timeline = timeline.draw(fitted, data, result.found.unknown_score, found)
  return result


def evaluate(flags: options.Flags) -> None:
  """Prints the metrics, and writes the report if it is asked for."""
  found = _evaluation(flags.model, flags, flags.normal)
  old = _evaluation(flags.against, flags) if flags.against else None
  if found.broken:
    warnings.warn(found.broken, stacklevel=1)
  if flags.report:
    title = f"{pathlib.Path(flags.model).name} on {pathlib.Path(flags.data[0]).name}"
    found.write(flags.report, title, old)
    outputs.note(f"Wrote {flags.report}.")
  print(
    json.dumps(found.as_json(old), default=str) if flags.json else found.as_text(old)
  )


def _digits() -> figure.Figure:
  x, y = toy_sets.load_digits(return_X_y=True)
  x_train, x_test, y_train, y_test = model_selection.train_test_split(
    x, y, test_size=0.3, random_state=0, stratify=y
  )
  known = np.isin(y_train, _KNOWN)
  model = estimator.OpenSetClassifier().fit(x_train[known], y_train[known])
  ours = report.Evaluation(model, x_test, y_test)
  closed = linear_model.LogisticRegression(max_iter=1000)
  chances = closed.fit(x_train[known] / 16, y_train[known]).predict_proba(x_test / 16)
  guess, doubt = chances.argmax(axis=1), -chances.max(axis=1)
  theirs = report.shown(metrics.open_set_metrics(y_test, guess, guess, doubt, _KNOWN))

  print(f"Trained on the digits 0 to 5, and tested on {len(y_test)} images of all ten.")
  print()
  lines = {k: f"{v}   {theirs[k]}" for k, v in report.shown(ours.measured).items()}
  outputs.show({"": "aosr    closed-set (logistic regression)", **lines})

  said, unseen = model.predict(x_test), ours.unknown
  rejected = said == model.unknown_label_
  strips = {
    "Known digits, accepted (with the predicted class)": ~unseen & ~rejected,
    "Unseen digits, rejected": unseen & rejected,
    "Known digits, wrongly rejected": ~unseen & rejected,
    "Unseen digits, wrongly accepted": unseen & ~rejected,
  }
  pictures = x_test.reshape(-1, 8, 8, 1) / 16
  captions = np.where(rejected, "?", said.astype(str))
  return plots.plot_images(
    {name: pictures[rows] for name, rows in strips.items()},
    captions={name: list(captions[rows]) for name, rows in strips.items()},
  )


def _moons() -> figure.Figure:
  x, y = toy_sets.make_moons(2000, noise=0.1, random_state=0)
  model = estimator.OpenSetClassifier(known_rejection=0.01).fit(x, y)
  predictors = {
    "Closed-set: every point gets a class": lambda x: model.predict_proba(x).argmax(1),
    "Open-set, at 1% known rejection": model.predict,
  }
  return plots.plot_regions(predictors, x, y)


def demo(flags: options.Flags) -> None:
  """Prints the digits' metrics, and writes two pictures."""
  folder = pathlib.Path(flags.output_dir)
  folder.mkdir(parents=True, exist_ok=True)
  pictures = {folder / "digits.png": _digits, folder / "double_moon.png": _moons}
  outputs.check_writable(map(str, pictures))
  for path, draw in pictures.items():
    with atomic.replacing(path) as file:
      draw().savefig(file, format="png", dpi=120)
  print("\nWrote", " and ".join(map(str, pictures)))
