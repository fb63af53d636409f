"""Each binary runs offline, for a few steps, on small generated files."""

import importlib
import json
import shutil

import numpy as np
import pandas as pd
import pytest

from aosr.encoders import convnets
from experiments import harness
from tests import samples

FEW = "--seeds=1 --epochs=0.5"
IMAGES = f"{FEW} --encoder=tiny --encoder_epochs=0.5 --num_auxiliary=384"
# Each binary's flags, a figure that it draws, and some text of its tables.
RUNS = {
  "double_moon": (
    "--seeds=2 --widths=8 --steps=5 --rows=200 --epochs=1",
    "figure_10b",
    "±",
  ),
  "mnist": (f"{IMAGES} --known_rejection=0.05", "samples_mnist", "MNIST-Noise"),
  "cifar10": (IMAGES, "samples_cifar10", "LSUN clean crop"),
  "class_splits": (f"{IMAGES} --sets=svhn,cifar_plus", "auroc", "CIFAR+50"),
  "ablations": (
    f"{IMAGES} --multiples=3 --gains=1 --drop_fractions=0",
    "figure_10a",
    "3n",
  ),
  "tabular": (f"{FEW} --sets=clinc50", "auroc", "openmax"),
  "tabular --study=parts": (f"{FEW} --sets=letter", "auroc", "no margin term"),
  "pool": (f"{FEW} --sets=letter", None, "20% unknown"),
  "photos": (
    "--seeds=1 --known=3 --train_images=8 --test_images=2 --scratch_epochs=1 "
    "--encoder_weights=weights",
    "auroc",
    "from scratch",
  ),
  "convergence": ("--seeds=4 --sizes=100,400", "rates", "Lemma 6"),
  "benchmark": ("--only=exact --scale=0.01", None, "relative error"),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
  folder, rng = tmp_path_factory.mktemp("experiments"), np.random.default_rng(0)
  (data := folder / "data").mkdir()
  shapes = {"mnist": (28, 28, 1), "omniglot": (30, 30, 1), "cifar100": (32, 32, 3)}
  shapes |= dict.fromkeys(["cifar10", "svhn", "imagenet_crop"], (32, 32, 3))
  for name, shape in shapes.items():
    y = np.arange(200) % (20 if name == "cifar100" else 10) + (name == "svhn")
    x = rng.integers(0, 256, (200, *shape), np.uint8)
    np.savez(data / name, x_train=x, y_train=y, x_test=x[::-1], y_test=y)
  pictures = samples.stripes(5, side=40, channels=3)
  shutil.make_archive(
    data / "lsun_test", "gztar", samples.write_images(folder / "lsun", *pictures)
  )
  x, y = samples.blobs(1000)[0], np.arange(1000) % 5
  table = pd.DataFrame(x, np.array([*"ABCDE"])[y])
  table.to_csv(data / "letter-recognition.data", header=False)
  arrays = {"x_train": x, "y_train": y, "x_test": x + 1, "y_test": y, "x_oos": -x}
  np.savez(data / "clinc150_minilm", **arrays)
  samples.write_dinov2(folder / "weights")
  return folder


@pytest.fixture(autouse=True)
def quick_encoders(monkeypatch):
  """Convolutions are slow to compile, and are tested elsewhere."""

  class Pixels(convnets.Encoder):
    def __call__(self, x, train):
      return x[:, 0, :8, 0], x[:, 1, :2, 0]

  monkeypatch.setitem(convnets.NETWORKS, "tiny", Pixels)
  monkeypatch.setitem(convnets.NETWORKS, "small", Pixels)


def execute(name, *flags):
  module = importlib.import_module(f"experiments.{name}")
  harness.execute(name, module.PRESETS, module.run, [name, *flags])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("line", RUNS)
def test_a_binary_writes_its_results(line, folder, tmp_path, monkeypatch):
  monkeypatch.chdir(folder)
  flags, picture, text = RUNS[line]
  execute(*f"{line} {flags} --output_dir={tmp_path} --data_dir=tfds".split())
  assert text in (tmp_path / "tables.md").read_text()
  assert json.loads((tmp_path / "results.json").read_text())
  assert json.loads((tmp_path / "settings.json").read_text())["data"] == "data"
  assert picture is None or (tmp_path / f"{picture}.png").stat().st_size


def test_a_bad_flag_ends_with_a_message():
  with pytest.raises(SystemExit, match="error: .*widht"):
    execute("double_moon", "--widht=8")
