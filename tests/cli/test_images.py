import json
import pathlib
import shutil

import numpy as np
import pytest

from aosr.cli import opening
from aosr.parallel import devices
from tests import samples


@pytest.fixture
def run(aosr_command):
  samples.write_images("train", *samples.stripes())
  samples.write_images("test", *samples.stripes(40, seed=1, classes=range(4)))
  return aosr_command


def test_a_folder_from_scratch(run):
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
  monkeypatch.setattr(opening, "_SMALL_FILE_BYTES", 0)  # NumPy rounds unlike JAX.
  # One image a batch: so narrow a network may round by an image's place in the batch.
  monkeypatch.setattr(devices, "memory", lambda: 1)
  samples.write_dinov2(tmp_path / "weights")
  options = "--encoder_weights=weights"
  assert (
    "dinov2-small" in run(f"fit --data=train --model=m.aosr --epochs=40 {options}").err
  )
  for name in ("train", "test"):
    run(f"embed --data={name} --output={name}.npz {options}")
  shutil.rmtree("weights")
  run("fit --data=train.npz --model=e.aosr --epochs=40")
  direct = run("predict --model=m.aosr --data=test").table()
  embedded = run("predict --model=e.aosr --data=test.npz").table()
  np.testing.assert_array_equal(direct, embedded)


def test_photos_choose_it_and_offline_the_way_out_is_named(aosr_command, monkeypatch):
  monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", "empty")
  samples.write_images("photos", *samples.stripes(120, side=32, channels=3))
  said = aosr_command("fit --data=photos --model=m.aosr", 1).err
  assert "88 MB to download" in said
  assert "--encoder_weights" in said and "--encoder=small" in said
