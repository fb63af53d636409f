"""The tables and embeddings, and their class splits."""

import functools
import pathlib
import re

import numpy as np
from sklearn import datasets, decomposition, model_selection

from aosr.data import tables
from aosr.evaluation import comparison
from experiments import harness, image_sets

MAIN = ("letter", "dry_bean", "digits", "clinc25", "clinc50", "clinc75")
FURTHER = ("iris", "wine", "heavy_tailed", "unbalanced", "fashion_pca")
Part = tuple[np.ndarray, np.ndarray]


def _csv(path: pathlib.Path, label: str) -> Part:
  frame = tables.read_table(path, text=[label])
  return frame.drop(columns=label).to_numpy(), frame[label].to_numpy(str)


def _synthetic(name: str) -> Part:
  """Ten classes in 12 columns, beside 8 of noise: with long tails, or unequal sizes."""
  rng = np.random.default_rng(7)
  shares = 0.65 ** np.arange(10) if name == "unbalanced" else np.ones(10)
  y = rng.choice(10, 6000, p=shares / shares.sum())
  noise = rng.standard_t(3 if name == "heavy_tailed" else 100, (len(y), 20))
  x = np.pad(1.5 * rng.normal(size=(10, 12)), ((0, 0), (0, 8)))[y] + noise
  if name == "heavy_tailed":
    x[:, :4] = np.exp(x[:, :4] / 2)
  return x, y


@functools.cache
def _whole(config: harness.Config, name: str) -> Part:
  if name == "letter":
    return _csv(pathlib.Path(config.data, "letter-recognition.data"), "column_0")
  if name == "dry_bean":
    return _csv(pathlib.Path(config.data, "Dry_Bean_Dataset.csv"), "Class")
  if name in ("digits", "iris", "wine"):
    return getattr(datasets, f"load_{name}")(return_X_y=True)
  if name == "fashion_pca":
    x, y = image_sets.load(config, "fashion_mnist", "test")
    return x.reshape(len(x), -1) / 255, y
  if name in FURTHER:
    return _synthetic(name)
  raise ValueError(f"{name} is not among {', '.join(MAIN + FURTHER)}.")


def train_and_test(config: harness.Config, name: str, seed: int) -> tuple[Part, Part]:
  """Returns a set's own split, or else a random 70 to 30 one."""
  if name.startswith("clinc"):
    with np.load(pathlib.Path(config.data, "clinc150_minilm.npz")) as file:
      x = np.concatenate([file["x_test"], file["x_oos"]])
      y = np.concatenate([file["y_test"], np.full(len(file["x_oos"]), -1)])
      return (file["x_train"], file["y_train"]), (x, y)
  x, y = _whole(config, name)
  if name == "letter":
    cut = len(x) * 4 // 5
    return (x[:cut], y[:cut]), (x[cut:], y[cut:])
  x, x_test, y, y_test = model_selection.train_test_split(
    x, y, test_size=0.3, random_state=seed, stratify=y
  )
  return (x, y), (x_test, y_test)


def known_classes(name: str, y: np.ndarray, seed: int) -> np.ndarray:
  """Draws 60% of the classes, or the percentage that ends the set's name."""
  classes, percent = np.unique(y), int((re.findall(r"\d+$", name) or [60])[0])
  return np.random.default_rng(seed).permutation(classes)[
    : round(len(classes) * percent / 100)
  ]


def protocol(config: harness.Config, name: str, seed: int) -> comparison.Protocol:
  """Returns one class split."""
  (x, y), (x_test, y_test) = train_and_test(config, name, seed)
  known = known_classes(name, y, seed)
  train, test = np.isin(y, known), np.isin(y_test, known)
  if name == "fashion_pca":
    pca = decomposition.PCA(50, random_state=0).fit(x[train])
    x, x_test = pca.transform(x), pca.transform(x_test)
  unknowns = {name: x_test[~test]}
  return comparison.Protocol(x[train], y[train], x_test[test], y_test[test], unknowns)
