"""`aosr demo`: real digits and the double moon, with nothing to download."""

import pathlib

import numpy as np
from absl import flags
from matplotlib import figure
from sklearn import datasets, linear_model, model_selection

from aosr import estimator
from aosr.cli import outputs
from aosr.evaluation import metrics, plots, report
from aosr.files import atomic

_KNOWN = np.arange(6)


def _digits() -> figure.Figure:
  x, y = datasets.load_digits(return_X_y=True)
  x_train, x_test, y_train, y_test = model_selection.train_test_split(
    x, y, test_size=0.3, random_state=0, stratify=y
  )
  known = np.isin(y_train, _KNOWN)
  model = estimator.OpenSetClassifier().fit(x_train[known], y_train[known])
  found = model.predict_frame(x_test)
  said, best, scores, _, rejected = (found[name].to_numpy() for name in found)
  ours = metrics.open_set_metrics(y_test, said, best, scores, _KNOWN)
  closed = linear_model.LogisticRegression(max_iter=1000).fit(
    x_train[known] / 16, y_train[known]
  )
  guess, doubt = (
    closed.predict(x_test / 16),
    -closed.predict_proba(x_test / 16).max(axis=1),
  )
  theirs = metrics.open_set_metrics(y_test, guess, guess, doubt, _KNOWN)

  print(
    f"Trained on the digits 0 to 5, and tested on {len(y_test)} images of all ten.\n"
  )
  lines = {report.MEANINGS[k][0]: f"{ours[k]:.3f}   {theirs[k]:.3f}" for k in ours}
  outputs.show({"": "aosr    closed-set (logistic regression)", **lines})

  unseen = ~np.isin(y_test, _KNOWN)
  strips = {
    "Known digits, accepted (with the predicted class)": ~unseen & ~rejected,
    "Unseen digits, rejected": unseen & rejected,
    "Known digits, wrongly rejected": ~unseen & rejected,
    "Unseen digits, wrongly accepted": unseen & ~rejected,
  }
  pictures, captions = (
    x_test.reshape(-1, 8, 8, 1) / 16,
    np.where(rejected, "?", said.astype(str)),
  )
  return plots.plot_images(
    {name: pictures[rows] for name, rows in strips.items()},
    captions={name: list(captions[rows]) for name, rows in strips.items()},
  )


def _moons() -> figure.Figure:
  x, y = datasets.make_moons(2000, noise=0.1, random_state=0)
  model = estimator.OpenSetClassifier(known_rejection=0.01).fit(x, y)
  predictors = {
    "Closed-set: every point gets a class": lambda x: model.predict_proba(x).argmax(
      axis=1
    ),
    "Open-set, at 1% known rejection": model.predict,
  }
  return plots.plot_regions(predictors, x, y)


def run(values: flags.FlagValues) -> None:
  """Prints the digits' metrics, and writes two pictures."""
  folder = pathlib.Path(values.output_dir)
  folder.mkdir(parents=True, exist_ok=True)
  pictures = {folder / "digits.png": _digits, folder / "double_moon.png": _moons}
  for path in pictures:
    outputs.check_writable(str(path))
  for path, draw in pictures.items():
    with atomic.replacing(path) as file:
      draw().savefig(file, format="png", dpi=120)
  print("\nWrote", " and ".join(map(str, pictures)))
