import importlib.util
import shutil
import socket
import subprocess
import sys

import numpy as np
import pytest
import tensorflow_datasets as tfds
from PIL import Image

from aosr import data
from aosr.readers import pipelines, unknown_sets
from experiments import protocols
from tests import samples

X, Y = samples.stripes(1100)


class Stripes(tfds.core.GeneratorBasedBuilder):
  """Stands in for a stock set: PNG images of mixed sizes, and class labels."""

  VERSION = tfds.core.Version("1.0.0")
  url_infos = {}

  def _info(self):
    features = {
      "image": tfds.features.Image(),
      "label": tfds.features.ClassLabel(num_classes=3),
    }
    return tfds.core.DatasetInfo(
      builder=self,
      features=tfds.features.FeaturesDict(features),
      disable_shuffling=True,
    )

  def _split_generators(self, _):
    return {"train": self._generate_examples(), "extra": self._generate_examples()}

  def _generate_examples(self):
    for i in range(6):
      image = Image.new("RGB", (8 + i, 8), (i, i, i))
      yield i, {"image": image, "label": i % 3}


@pytest.fixture
def as_if_tensorflow(monkeypatch):
  monkeypatch.setattr(pipelines, "_need_tensorflow", lambda task: None)


def test_an_npz_file_is_read_with_no_copy(tmp_path):
  np.savez(tmp_path / "a.npz", x_test=X, y_test=Y)
  found = data.load_images(tmp_path / "a.npz", "test", data_dir=tmp_path / "tfds")
  np.testing.assert_equal(found, (X, Y))
  assert not (tmp_path / "tfds").exists()
  x, _ = data.load_images(tmp_path / "a.npz", "test", shape=(8, 8, 3))
  np.testing.assert_array_equal(x, X.repeat(3, axis=3))
  np.savez(tmp_path / "grey.npz", x=X[..., 0], y=Y)
  np.testing.assert_equal(data.load_images(tmp_path / "grey.npz"), (X, Y))


def test_a_tarball_is_read_with_no_copy_that_could_go_stale(tmp_path):
  for images in (X[:2], 255 - X[:3]):
    labels = ["a", "b", "é"][: len(images)]
    folder = samples.write_images(tmp_path / "set", images, labels)
    packed = shutil.make_archive(tmp_path / "set", "gztar", folder)
    x, y = data.load_images(packed, data_dir=tmp_path / "tfds")
    np.testing.assert_equal((x, y.tolist()), (images, labels))
  assert not (tmp_path / "tfds").exists()


def test_tfds_is_left_as_it_was_and_no_community_index_is_asked(tmp_path, monkeypatch):
  asked = []
  monkeypatch.setattr(tfds, "builder", lambda name, **_: asked.append(name))
  with pytest.raises(ValueError, match="neither a file nor"):
    data.load_images("someone:theirs", data_dir=tmp_path)
  assert not asked
  assert tfds.core.visibility.DatasetType.COMMUNITY_PUBLIC.is_available()


def test_a_tfds_that_fails_to_load_is_explained():
  script = "import sys; sys.modules['tensorflow_metadata'] = None; "
  script += "from aosr.data import load_images"
  command = [sys.executable, "-c", script]
  said = subprocess.run(
    command, cwd=samples.ROOT, capture_output=True, text=True
  ).stderr
  assert 'pip install "tensorflow-metadata<1.21"' in said.splitlines()[-1]


def test_a_set_by_name(tmp_path, as_if_tensorflow):
  x, y = data.load_images("stripes", data_dir=tmp_path)
  assert (x.shape, x[:, 0, 0, 0].tolist()) == ((6, 8, 8, 3), list(range(6)))
  assert y.tolist() == [0, 1, 2] * 2
  assert len(data.load_images("stripes", "train[:2]", data_dir=tmp_path)[0]) == 2
  for split, count in {"all": 12, "train+extra": 12, "train[:2]+extra[4:]": 4}.items():
    x, _ = data.load_images("stripes", split, data_dir=tmp_path)
    assert len(x) == count
  assert x[:, 0, 0, 0].tolist() == [0, 1, 4, 5]
  x, _ = data.load_images("stripes", "extra[3:]", data_dir=tmp_path)
  assert x.shape == (3, 8, 8, 3)  # As the training split is cropped.
  with pytest.raises(ValueError, match="no split 'train.test'; it has train"):
    data.load_images("stripes", "train+test", data_dir=tmp_path)
  with pytest.raises(ValueError, match="neither a file nor"):
    data.load_images("no_such_set", data_dir=tmp_path)


def test_preparing_a_stock_set_names_the_extra(tmp_path, monkeypatch):
  find = importlib.util.find_spec
  monkeypatch.setattr(
    importlib.util,
    "find_spec",
    lambda n, *a: None if n == "tensorflow" else find(n, *a),
  )
  with pytest.raises(ValueError, match=r'pip install "\.\[tensorflow\]"'):
    data.load_images("mnist", data_dir=tmp_path)


def test_a_failed_download_is_explained(tmp_path, monkeypatch, as_if_tensorflow):
  monkeypatch.setenv("no_proxy", "127.0.0.1")
  with socket.socket() as deaf:
    deaf.bind(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{deaf.getsockname()[1]}/a.gz"
    info = tfds.download.checksums.UrlInfo(1, "", "a.gz")
    monkeypatch.setattr(Stripes, "url_infos", {url: info})
    with pytest.raises(ValueError, match="Could not download and prepare stripes"):
      data.load_images("stripes", data_dir=tmp_path)


def test_the_unknown_sets_follow_their_definitions():
  digits = np.where(X > 100, X, 0)
  noisy = unknown_sets.noisy_background(digits, 0)
  np.testing.assert_array_equal(noisy[digits > 0], digits[digits > 0])
  assert abs(noisy[digits == 0].mean() - 127.5) < 2
  np.testing.assert_array_equal(noisy, unknown_sets.noisy_background(digits, 0))
  paper = unknown_sets.omniglot(np.full((3, 105, 105, 3), 255, np.uint8), 0)
  assert (paper.shape, paper.max()) == ((3, 28, 28, 1), 0)
  ramp = np.broadcast_to(np.arange(64).reshape(8, 8, 1), (400, 8, 8, 1))
  corners = set(protocols.cropped(ramp, 6, 0)[:, 0, 0, 0])
  assert corners == {8 * i + j for i in range(3) for j in range(3)}
  assert len(unknown_sets.subset(np.zeros(13_180), 0)) == 10_000
  assert len(set(protocols.animal_classes(50, 0))) == 50
  assert protocols.known_classes("mnist", 0) == [2, 4, 5, 9, 8, 3]
