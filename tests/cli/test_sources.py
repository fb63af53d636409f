import json
import types

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from aosr.inputs import kind
from aosr.inputs.dataset import Dataset
from aosr.readers import datasets, frames, labelled
from aosr.readers.sources import Layout, Source
from tests import samples


def read(*paths, **how):
  return datasets.read(Source(list(map(str, paths)), labelled=True, **how))


def test_the_model_remembers_the_range_of_deep_pictures(tmp_path):
  ramp = np.arange(64).reshape(8, 8)
  for name, step in {"bright": 65, "dim": 4}.items():
    Image.fromarray((step * ramp).astype("u2")).save(tmp_path / f"{name}.png")
  train = read(tmp_path)
  state = types.SimpleNamespace(kind=kind.Kind((8, 8, 1)), params={})
  model = types.SimpleNamespace(_state=state, metadata_={}, classes_=None)
  with pytest.warns(UserWarning, match="knows no range"):
    assert (
      np.asarray(read(tmp_path / "dim.png", layout=Layout.of(model)).x).max() == 252
    )
  train.layout.store(model)
  model.metadata_ = json.loads(json.dumps(model.metadata_))
  dim = read(tmp_path / "dim.png", layout=Layout.of(model))
  np.testing.assert_array_equal(np.asarray(dim.x)[0, ..., 0], 4 * ramp * 255 // 4095)


def test_a_truncated_zip_file_is_called_so(tmp_path):
  (tmp_path / "a.zip").write_bytes(b"PK")
  with pytest.raises(ValueError, match="may be truncated"):
    read(tmp_path / "a.zip", layout=Layout(shape=(4,)))


def test_each_command_reads_its_part_of_a_split_folder(tmp_path):
  x, _ = samples.stripes(3)
  samples.write_images(tmp_path / "train", x, "abc")
  samples.write_images(tmp_path / "test", x[:2], "ad")
  for split, labels in {"train": "abc", "test": "ad"}.items():
    with pytest.warns(UserWarning, match=f"read '{split}'"):
      assert read(tmp_path, split=split).y.tolist() == [*labels]


def test_repeated_tables_are_one_table(tmp_path, monkeypatch):
  monkeypatch.chdir(tmp_path)
  pd.DataFrame({"a": [1, 2], "b": [3, 4], "y": [*"pq"]}).to_csv("1.csv", index=False)
  pd.DataFrame({"y": ["r"], "B": [6], "a": [5]}).to_csv("2.csv", index=False)
  pd.DataFrame({"y": ["r"], "a": [5]}).to_csv("short.csv", index=False)
  np.savez("arrays.npz", x=np.ones((1, 2)), y=[0])
  found = read("1.csv", "2.csv", label="y")
  assert found.x.astype(float).to_dict("list") == {"a": [1, 2, 5], "b": [3, 4, 6]}
  assert (list(found.y), found.names) == ([*"pqr"], [1, 2, 3])
  for other, message in {"short.csv": "lacks.*'b'", "arrays.npz": "other rows"}.items():
    with pytest.raises(ValueError, match=message):
      read("1.csv", other, label="y")


def test_repeated_folders_take_the_first_ones_shape(tmp_path, monkeypatch):
  monkeypatch.chdir(tmp_path)
  samples.write_images("p", samples.stripes(2)[0], "ab")
  samples.write_images("q", samples.stripes(1, side=16)[0], "a")
  found = read("p", "q")
  assert np.asarray(found.x).shape == (3, 8, 8, 1)
  assert found.names == ["p/a/000.png", "p/b/001.png", "q/a/000.png"]


def test_a_list_keeps_its_order_and_names_all_its_faults(tmp_path):
  x, _ = samples.stripes(2)
  samples.write_images(tmp_path, x, "ab")
  path = tmp_path / "list.csv"
  path.write_text("b\\001.png,p\na/000.png,q\nb/001.png,r\n")
  found = read(path, label="1", images="0", form=frames.Format(header=False))
  np.testing.assert_array_equal(found.x, x[[1, 0, 1]])
  assert list(found.y) == [*"pqr"]
  for lines, message in {
    "gone.png,p\na/000.png,q\nlost.png,r": "gone.png: No such.*lost.png: No such",
    "a/000.png,p\n,q": "no picture in row 2",
  }.items():
    path.write_text(f"shot,y\n{lines}\n")
    with pytest.raises(ValueError, match=message):
      read(path, label="y", images="shot")


def test_one_class_takes_plain_and_dated_folders_but_none_beside_its_own(tmp_path):
  x, _ = samples.stripes(3)
  samples.write_images(tmp_path / "days", x, ["mon", "mon", "tue"])
  samples.write_images(tmp_path / "sorted", x, ["ok", "ok", "bent"])
  for name, count in {"days": 3, "days/mon": 2, "sorted/ok": 2}.items():
    found = labelled.read(Source([str(tmp_path / name)], one_class="ok"))
    assert list(found.y) == ["ok"] * count
  with pytest.raises(ValueError, match="holds 'bent' beside 'ok'"):
    labelled.read(Source([str(tmp_path / "sorted")], one_class="ok"))


def test_a_dataset_takes_the_same_rows_of_every_field():
  whole = Dataset(pd.DataFrame({"a": [5, 6, 7]}, [2, 1, 0]), np.arange(3), ids=[*"pqr"])
  for rows in (slice(1, None), np.array([1, 2]), np.array([False, True, True])):
    part = whole.take(rows)
    assert (list(part.x["a"]), list(part.y), part.ids) == ([6, 7], [1, 2], [*"qr"])
    assert (len(part), part.groups) == (2, None)
