import shutil
import tarfile

import numpy as np
import pytest
from PIL import Image

from aosr import data
from aosr.data import arrays, images
from tests import samples

X, Y = samples.stripes(6, channels=3)
ORDER = np.argsort(Y, kind="stable")


@pytest.fixture
def folder(tmp_path):
  folder = samples.write_images(tmp_path / "wrapper/set", X, Y)
  for stray in (".DS_Store", "0/._000.png", "__MACOSX/0/000.png", "1/notes.txt"):
    (folder / stray).parent.mkdir(parents=True, exist_ok=True)
    (folder / stray).write_text("not an image")
  return folder


@pytest.mark.parametrize("packing", [None, "zip", "gztar"])
def test_folders_and_archives_read_alike(folder, packing, tmp_path):
  path = packing and shutil.make_archive(tmp_path / "packed", packing, folder.parent)
  found = data.read_images(path or folder)
  np.testing.assert_array_equal(found.x, X[ORDER])
  assert found.labels.tolist() == list(Y[ORDER].astype(str))
  assert found.names[0].endswith("0/000.png")


def test_mixed_sizes_formats_and_modes(tmp_path):
  grey = Image.new("L", (12, 20), 100)
  grey.save(tmp_path / "a.BMP")
  grey.convert("CMYK").resize((50, 30)).save(tmp_path / "b.jpg")
  grey.convert("P").save(tmp_path / "c.gif")
  Image.fromarray(np.full((9, 9), 25_700, np.uint16)).save(tmp_path / "d.png")
  Image.new("RGBA", (8, 8), (0, 0, 0, 155)).save(tmp_path / "e.png")
  found = data.read_images(tmp_path, (8, 8, 3))
  np.testing.assert_allclose(found.x, np.full((5, 8, 8, 3), 100), atol=2)
  assert set(found.labels) == {""}


def test_exif_rotation_is_honoured(tmp_path):
  exif = Image.Exif()
  exif[0x0112] = 6
  Image.fromarray(np.rot90(X[0, :6])).save(tmp_path / "a.png", exif=exif)
  np.testing.assert_array_equal(data.read_images(tmp_path / "a.png").x, X[:1, :6])


def test_a_corrupt_image_is_named(folder):
  path = folder / "1/001.png"
  path.write_bytes(path.read_bytes()[:80])
  with pytest.raises(ValueError, match="1/001.png"):
    data.read_images(folder)


@pytest.mark.parametrize(
  ("module", "limit"), [(images, "MAX_PIXELS"), (arrays, "MAX_UNPACKED_BYTES")]
)
def test_limits(module, limit, folder, tmp_path, monkeypatch):
  monkeypatch.setattr(module, limit, 10)
  with pytest.raises(ValueError, match="the limit is"):
    data.read_images(shutil.make_archive(tmp_path / "packed", "zip", folder))


def test_nothing_is_extracted(folder, tmp_path, monkeypatch):
  monkeypatch.chdir(folder)
  with tarfile.open(tmp_path / "a.tar", "w") as tar:
    tar.add(folder / "0/000.png", "../outside.png")
  before = set(tmp_path.rglob("*"))
  assert len(data.read_images(tmp_path / "a.tar").x) == 1
  assert set(tmp_path.rglob("*")) == before
