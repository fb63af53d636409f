"""The tables and embeddings, and their class splits."""

import functools
import pathlib
from typing import Any

import numpy as np
import pandas as pd
from sklearn import datasets, decomposition, model_selection

from aosr.evaluation import comparison
from experiments import harness, image_sets

# Each is `tables/NAME.parquet` in the data folder, with a column `label`.
PARQUET = (
  "avila",
  "cnae9",
  "crop_recommendation",
  "har_small",
  "krkopt",
  "mfeat_fourier",
  "mfeat_morphological",
  "mice_protein",
  "nsl_kdd",
  "nursery",
  "pbmc_cells",
  "segment",
  "soybean",
  "texture",
  "vowel",
  "yeast",
)
# Each has a column `split`: earlier rows, and then later ones or another run.
TIMED = ("gas_drift", "tennessee_eastman")
# These are in the order of their collection: by mouse, speaker, writer or year.
LOGGED = ("rfid_older_people", "touch_keystrokes", "wall_robot", "wisdm_features")
ORDERED = ("mice_protein", "vowel", *TIMED, "digits", "wine", "yeast", *LOGGED)
REAL_TABLES = ("letter", "dry_bean", "digits", "iris", "wine", *PARQUET)
EMBEDDINGS = ("clinc25", "clinc50", "clinc75")
GENERATED = ("heavy_tailed", "unbalanced")
ALL = (*REAL_TABLES, *TIMED, *LOGGED, *EMBEDDINGS, *GENERATED, "fashion_pca")
_KNOWN_PERCENT = 60
_TEST_SHARE = 0.3
Part = tuple[Any, np.ndarray]  # An array or a DataFrame, and its labels.


def labelled(frame: pd.DataFrame, label: Any) -> Part:
  """Returns a table's other columns, with text marked as categories, and its labels."""
  x = frame.drop(columns=label)
  marked = dict.fromkeys(x.select_dtypes(exclude="number"), "category")
  return x.astype(marked), frame[label].to_numpy(str)


def _generated(name: str) -> Part:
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
  folder = pathlib.Path(config.data)
  if name == "letter":
    x, y = labelled(pd.read_csv(folder / "letter-recognition.data", header=None), 0)
    return x.to_numpy(), y
  if name == "dry_bean":
    file = folder / "Dry_Bean_Dataset.csv"
    x, y = labelled(pd.read_csv(file, sep=None, engine="python"), "Class")
    return x.to_numpy(float), y
  if name in (*PARQUET, *TIMED, *LOGGED):  # A fit is not told of the groups.
    frame = pd.read_parquet(folder / f"tables/{name}.parquet")
    return labelled(frame.drop(columns="group", errors="ignore"), "label")
  if name in ("digits", "iris", "wine"):
    return getattr(datasets, f"load_{name}")(return_X_y=True)
  if name == "fashion_pca":
    x, y = image_sets.load(config, "fashion_mnist", "test")
    return x.reshape(len(x), -1) / 255, y
  if name in GENERATED:
    return _generated(name)
  raise ValueError(f"{name} is not among {', '.join(ALL)}.")


def train_and_test(
  config: harness.Config, name: str, seed: int, order: str = "shuffled"
) -> tuple[Part, Part]:
  """Returns a set's own split, or else a 70 to 30 one.

  Args:
    config: The flags.
    name: The set.
    seed: Of the split.
    order: "shuffled" splits at random. "kept" does too, but leaves the training rows in
      the file's order. "later" tests on the end of each class.
  """
  if name in EMBEDDINGS:
    with np.load(pathlib.Path(config.data, "clinc150_minilm.npz")) as file:
      x = np.concatenate([file["x_test"], file["x_oos"]])
      y = np.concatenate([file["y_test"], np.full(len(file["x_oos"]), -1)])
      return (file["x_train"], file["y_train"]), (x, y)
  x, y = _whole(config, name)
  if name == "letter":
    cut = len(x) * 4 // 5
    return (x[:cut], y[:cut]), (x[cut:], y[cut:])
  if name in ("nsl_kdd", *TIMED):
    x, part = labelled(x, "split")
    train = part == "train"
    return (x[train], y[train]), (x[~train], y[~train])
  train, test = model_selection.train_test_split(
    np.arange(len(y)), test_size=_TEST_SHARE, random_state=seed, stratify=y
  )
  if order == "later":
    by_class = pd.Series(y).groupby(y)
    early = by_class.cumcount() < (1 - _TEST_SHARE) * by_class.transform("size")
    train, test = np.flatnonzero(early), np.flatnonzero(~early)
  train = train if order == "shuffled" else np.sort(train)
  rows = x.iloc if isinstance(x, pd.DataFrame) else x
  return (rows[train], y[train]), (rows[test], y[test])


def known_classes(name: str, y: np.ndarray, seed: int) -> np.ndarray:
  """Draws 60% of the training classes, or the percentage that ends an embedding's name.

  NSL-KDD keeps them all, since its test part has new attacks of its own.
  """
  percent = int(name[-2:]) if name in EMBEDDINGS else _KNOWN_PERCENT
  classes = np.random.default_rng(seed).permutation(np.unique(y))
  return (
    classes if name == "nsl_kdd" else classes[: round(len(classes) * percent / 100)]
  )


def split(name: str, train: Part, test: Part, known: Any) -> comparison.Protocol:
  """Trains on the `known` classes; the test rows of the others are the unknowns."""
  (x, y), (x_test, y_test) = train, test
  kept, seen = np.isin(y, known), np.isin(y_test, known)
  unknowns = {name: x_test[~seen]}
  return comparison.Protocol(x[kept], y[kept], x_test[seen], y_test[seen], unknowns)


def protocol(
  config: harness.Config, name: str, seed: int, order: str = "shuffled"
) -> comparison.Protocol:
  """Returns one class split."""
  (x, y), (x_test, y_test) = train_and_test(config, name, seed, order)
  known = known_classes(name, y, seed)
  if name == "fashion_pca":
    pca = decomposition.PCA(50, random_state=0).fit(x[np.isin(y, known)])
    x, x_test = pca.transform(x), pca.transform(x_test)
  return split(name, (x, y), (x_test, y_test), known)
