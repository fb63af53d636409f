import json
import types

import numpy as np
import pytest
from PIL import Image

from aosr.cli import options, rows, sources
from tests import samples


def read(path, layout, split="train"):
  values = options.parse("fit", [f"--data={path}", "--model=m"])
  return sources.read(str(path), values, layout, split=split, labelled=True)


def test_the_model_remembers_the_range_of_deep_pictures(tmp_path):
  ramp = np.arange(64).reshape(8, 8)
  for name, step in {"bright": 65, "dim": 4}.items():
    Image.fromarray((step * ramp).astype("u2")).save(tmp_path / f"{name}.png")
  train = read(tmp_path, rows.Layout())
  model = types.SimpleNamespace(
    settings_={"encoder": "tiny"}, input_shape_=(8, 8, 1), metadata_={}
  )
  with pytest.warns(UserWarning, match="knows no range"):
    assert np.asarray(read(tmp_path / "dim.png", rows.Layout.of(model)).x).max() == 252
  train.layout.store(model)
  model.metadata_ = json.loads(json.dumps(model.metadata_))
  dim = read(tmp_path / "dim.png", rows.Layout.of(model))
  np.testing.assert_array_equal(np.asarray(dim.x)[0, ..., 0], 4 * ramp * 255 // 4095)
  del model.metadata_["levels"]  # As in a file of format version 1.
  bright = read(tmp_path / "bright.png", rows.Layout.of(model))
  np.testing.assert_array_equal(np.asarray(bright.x)[0, ..., 0], 65 * ramp // 257)


def test_a_truncated_zip_file_is_called_so(tmp_path):
  (tmp_path / "a.zip").write_bytes(b"PK")
  with pytest.raises(ValueError, match="may be truncated"):
    read(tmp_path / "a.zip", rows.Layout(shape=(4,)))


def test_each_command_reads_its_part_of_a_split_folder(tmp_path):
  x, _ = samples.stripes(3)
  samples.write_images(tmp_path / "train", x, "abc")
  samples.write_images(tmp_path / "test", x[:2], "ad")
  for split, labels in {"train": "abc", "test": "ad"}.items():
    with pytest.warns(UserWarning, match=f"read '{split}'"):
      assert read(tmp_path, rows.Layout(), split).labels.tolist() == [*labels]
