import json
import pathlib
import shutil

import numpy as np
import pandas as pd
import pytest

from aosr import devices
from aosr.inputs import kind
from tests import samples


@pytest.fixture
def run(aosr_command):
  samples.write_images("train", *samples.stripes())
  samples.write_images("test", *samples.stripes(40, seed=1, classes=range(4)))
  return aosr_command


def test_a_folder_from_scratch(run, few_auxiliary_images):
  run("fit --data=train --model=m.aosr --encoder_epochs=12 --epochs=3")
  line = (
    "evaluate --model=m.aosr --data=test --json --report=r.html --known_rejection=.3"
  )
  assert json.loads(run(line).out)["auroc"] > 0.9
  assert "<figure><img" in pathlib.Path("r.html").read_text()
  flat = run("predict --model=m.aosr --data=test/1").table()
  assert flat["file"].tolist() == [f"{i:03}.png" for i in range(1, 40, 4)]
  assert set(flat["best_known"]) == {"1"}
  assert run("predict --model=m.aosr --data=test/1/001.png").table().equals(flat[:1])
  assert "one folder for each class" in run("fit --data=test/1 --model=x", 1).err


def test_the_pretrained_encoder_is_saved_within_the_model_and_embeds(
  run, tmp_path, monkeypatch
):
  monkeypatch.setattr(kind.Kind, "quick_bytes", 0)  # Not in NumPy.
  # One image a batch: so narrow a network may round by an image's place in the batch.
  monkeypatch.setattr(devices, "memory", lambda: 1)
  samples.write_dinov2(tmp_path / "weights")
  options = "--encoder_weights=weights"
  assert "dinov2-small" in run(f"fit --data=train --model=m.aosr {options}").err
  for name in ("train", "test"):
    run(f"embed --data={name} --output={name}.npz {options}")
  shutil.rmtree("weights")
  run("fit --data=train.npz --model=e.aosr")
  direct = run("predict --model=m.aosr --data=test").table()
  embedded = run("predict --model=e.aosr --data=test.npz").table()
  alike = ["file", "best_known"]  # Only the photos' own scores have a term for patches.
  np.testing.assert_array_equal(direct[alike], embedded[alike])
  assert np.mean(direct["prediction"] == embedded["prediction"]) > 0.9


def test_a_plain_folder_is_one_class(run, tmp_path):
  samples.write_dinov2(tmp_path / "weights")
  fit = "fit --data=train/1 --model=m.aosr --encoder_weights=weights"
  assert "--one_class" in run(fit, 1).err
  assert "ccuracy" not in run(f"{fit} --one_class=good").out
  found = run("predict --model=m.aosr --data=test").table()
  good = found["file"].str.startswith("1/")
  assert np.mean(found["prediction"] == np.where(good, "good", "unknown")) > 0.85


def test_photos_choose_it_and_offline_the_way_out_is_named(aosr_command, monkeypatch):
  monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", "empty")
  samples.write_images("photos", *samples.stripes(120, side=32, channels=3))
  said = aosr_command("fit --data=photos --model=m.aosr", 1).err
  assert "88 MB to download" in said
  assert "--encoder_weights" in said and "--encoder=small" in said


def write_list(folder, path):
  files = sorted(pathlib.Path(folder).glob("*/*.png"))
  pathlib.Path(path).parent.mkdir(exist_ok=True)
  table = pd.DataFrame({"shot": [f"../{file.as_posix()}" for file in files]})
  table = table.assign(kind=[file.parent.name for file in files], width=8)
  table.to_csv(path, index=False)
  return table


def test_a_list_of_pictures_goes_through_every_command(run, tmp_path):
  samples.write_dinov2(tmp_path / "weights")
  samples.write_images("today", *samples.stripes(120, seed=1, classes=range(4)))
  write_list("train", "lists/train.csv")
  today = write_list("today", "lists/today.csv")
  pretrained = "--encoder_weights=weights"
  fit = f"fit --data=lists/train.csv --label=kind --images=shot {pretrained}"
  run(f"{fit} --model=m.aosr")
  files = "--model=m.aosr --data=lists/today.csv"
  listed = run(f"predict {files}").table()
  assert list(listed.pop("shot")) == list(today["shot"])
  assert listed.equals(run("predict --model=m.aosr --data=today").table().iloc[:, 1:])
  assert json.loads(run(f"evaluate {files} --json").out)["auroc"] > 0.9
  run(f"monitor {files} --baseline=today")
  run("calibrate --model=m.aosr --data=lists/train.csv --output=c.aosr")
  run(f"embed --data=lists/today.csv --images=shot --output=e.npz {pretrained}")
  assert list(np.load("e.npz")["files"]) == list(today["shot"])

  run(f"discover {files} --output=g.csv")
  groups = pd.read_csv("g.csv").query("kind == 'group_0'")
  assert len(groups) > 8 and groups["shot"].str.startswith("today/3/").all()
  groups[::2].assign(kind="slash").to_csv("g.csv", index=False)
  groups[1::2].assign(kind="stroke").to_csv("h.csv", index=False)
  assert "'slash', 'stroke'" in run(f"{fit} --model=n.aosr --add=g.csv --add=h.csv").out


def test_a_list_is_not_taken_for_text(run):
  write_list("train", "lists/train.csv")
  fit = "fit --data=lists/train.csv --label=kind --model=m.aosr"
  said = run(f"{fit} --ignore=width", 1).err
  assert "--images=shot" in said and "--text" not in said
  assert "names a column" in run(f"{fit} --images=shot --text=width", 1).err
