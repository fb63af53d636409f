"""Each binary runs offline, with few methods and steps, on small generated files."""

import concurrent.futures
import importlib
import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest

from aosr.networks import convnets
from experiments import harness
from tests import samples

FEW = "--seeds=1 --epochs=0.5"
IMAGES = f"{FEW} --encoder=tiny --encoder_epochs=0.5"
SPLITS = f"{IMAGES} --methods=energy"
# Each binary's flags, and some text of its tables.
RUNS = {
  "double_moon": (
    "--seeds=2 --widths=8 --steps=5 --rows=200 --epochs=1 --regions=closed_set",
    "±",
  ),
  "mnist": (
    f"{IMAGES} --methods=default,final_neighbor,vim --most_images=150,50,50",
    "| MNIST-Noise | 0.",
  ),
  "cifar10": (f"{SPLITS} --odin=data", "LSUN resize, rebuilt"),
  "class_splits": (f"{SPLITS} --sets=cifar_plus", "CIFAR+50"),
  "ablations": (f"{IMAGES} --multiples=3 --methods=*3n", "m = 3n"),
  "reproduce": (
    f"{FEW} --preset=paper --sets=authors --encoder_epochs=0.5 --num_auxiliary=600",
    "authors + authors_head",
  ),
  "tabular": (f"{FEW} --sets=clinc50,nsl_kdd --methods=local*", "| mean |"),
  "tabular --study=parts": (f"{FEW} --sets=letter --methods=default,*term", " term |"),
  "tabular --protocol=later": (
    f"{FEW} --sets=wine --methods=default,guarded,input_near*",
    "Held-out accuracy minus",
  ),
  "unknowns": (f"{FEW} --sets=letter --counts=12", "12 labelled"),
  "intrusions": (f"{FEW} --methods=local*", "false alarms"),
  "robustness": (
    f"{FEW} --sets=100x20000,iris+blanks --methods=random_forest",
    "peak GB",
  ),
  "sparse_rows": (f"{FEW} --sets=500x2000", "peak GB"),
  "pool": (f"{FEW} --sets=letter --methods=20*", "20% unknown"),
  "photos": (
    "--seeds=1 --known=3 --train_images=8 --test_images=2 --encoder_weights=weights "
    "--methods=cosine_neighbor,linear_probe",
    "flowers17",
  ),
  "convergence": ("--seeds=2 --sizes=100 --taus=0.1", "Lemma 6"),
  "benchmark": ("--only=exact --scale=0.01", "relative error"),
}
NAMES = sorted({line.split()[0] for line in RUNS})


def write_tables(data):
  x, y = samples.blobs(750)[0], np.arange(750) % 5
  table = pd.DataFrame(x, np.array([*"ABCDE"])[y])
  table.to_csv(data / "letter-recognition.data", header=False)
  arrays = {"x_train": x, "y_train": y, "x_test": x + 1, "y_test": y, "x_oos": -x}
  np.savez(data / "clinc150_minilm", **arrays)
  (tables := data / "tables").mkdir()
  attacks, train = np.array(["normal", *"abcd"])[y], (x[:, 3] > 0) & (y < 4)
  flows = pd.DataFrame({"size": x[:, 0], "kind": np.where(x[:, 1] > 3, "tcp", "udp")})
  parts = flows.assign(label=attacks, split=np.where(train, "train", "test"))
  parts.to_parquet(tables / "nsl_kdd.parquet")
  flows = flows.assign(attack=attacks, difficulty=0)
  (tables / "kdd_columns.txt").write_text("\n".join(flows))
  for name, rows in {"train": train, "test": ~train}.items():
    flows[rows].to_csv(tables / f"kdd_{name}.txt.gz", header=False, index=False)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
  folder, rng = tmp_path_factory.mktemp("experiments"), np.random.default_rng(0)
  (data := folder / "data").mkdir()
  shapes = {"mnist": (28, 28, 1), "omniglot": (30, 30, 1), "cifar100": (32, 32, 3)}
  shapes |= dict.fromkeys(["cifar10", "imagenet_crop"], (32, 32, 3))
  for name, shape in shapes.items():
    y = np.arange(200) % (20 if name == "cifar100" else 10)
    x = rng.integers(0, 256, (200, *shape), np.uint8)
    np.savez(data / name, x_train=x, y_train=y, x_test=x[::-1], y_test=y)
  pictures = samples.write_images(
    folder / "a", *samples.stripes(30, side=40, channels=3)
  )
  shutil.make_archive(data / "lsun_test", "gztar", pictures)
  shutil.make_archive(data / "photos/flowers17", "zip", pictures)
  write_tables(data)
  samples.write_dinov2(folder / "weights")
  return folder


@pytest.fixture(autouse=True)
def quick(monkeypatch, folder):
  """Leaves out what is slow: convolutions, drawing figures, and new processes."""

  def pixels(layers, x):
    return x[:, 0, :8, 0], x[:, 1:2, :1]

  for name in ("tiny", "paper_mnist"):
    monkeypatch.setitem(convnets.NETWORKS, name, pixels)
  monkeypatch.setattr(harness, "save_figure", lambda config, name, fig: None)
  monkeypatch.setattr(
    concurrent.futures,
    "ProcessPoolExecutor",
    lambda *_: concurrent.futures.ThreadPoolExecutor(1),
  )
  monkeypatch.chdir(folder)


def execute(line):
  name, *flags = line.split()
  module = importlib.import_module(f"experiments.{name}")
  harness.execute(name, module.PRESETS, module.run, [name, *flags])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("line", RUNS)
def test_a_binary_writes_its_results(line, tmp_path):
  flags, text = RUNS[line]
  execute(f"{line} {flags} --output_dir={tmp_path}")
  assert text in (tmp_path / "tables.md").read_text()
  assert json.loads((tmp_path / "results.json").read_text())
  assert json.loads((tmp_path / "settings.json").read_text())["data"] == "data"


def test_runs_that_are_split_and_merged_give_the_same_tables(tmp_path):
  line = f"tabular --methods=local* --output_dir={tmp_path}"
  execute(f"{line}/whole --sets=wine,iris --seeds=2")
  execute(f"{line}/part1 --sets=iris --seeds=2")
  execute(f"{line}/part2 --sets=wine,digits --seeds=1")
  execute(f"{line}/part3 --sets=wine --seeds=2")
  execute(f"{line}/merged --sets=wine,iris --merge={tmp_path}/part*")
  whole, merged = (tmp_path / name for name in ("whole", "merged"))
  assert (merged / "tables.md").read_text() == (whole / "tables.md").read_text()
  assert len(json.loads((merged / "results.json").read_text())) == 4


@pytest.mark.parametrize("name", sorted(set(NAMES) - {"benchmark"}))
def test_help_says_what_each_flag_means(name, capsys):
  with pytest.raises(SystemExit, match="0"):
    execute(f"{name} --help")
  explained = re.findall(r"^ *--(\w+)\b.*: \w", capsys.readouterr().out, re.MULTILINE)
  usual = importlib.import_module(f"experiments.{name}").PRESETS["cpu"]
  assert set(explained) >= {"preset", *vars(usual)}


@pytest.mark.parametrize(
  ("line", "cause"),
  [
    ("double_moon --widht=8", "widht"),
    ("tabular --sets=irises", "irises"),
    ("tabular --sets=iris --methods=forest", "random_forest"),
    ("tabular --merge=nowhere", "nowhere"),
  ],
)
def test_a_bad_flag_ends_with_a_message(line, cause, tmp_path):
  with pytest.raises(SystemExit, match=f"error: .*{cause}"):
    execute(f"{line} --output_dir={tmp_path}")


def test_the_settings_are_written_before_the_run(tmp_path):
  with pytest.raises(SystemExit, match="irises"):
    execute(f"tabular --sets=irises --output_dir={tmp_path}")
  assert json.loads((tmp_path / "settings.json").read_text())["sets"] == ["irises"]
