import os
import shutil
import struct
import tarfile
import zipfile
import zlib

import numpy as np
import pytest
from PIL import Image

from aosr import data
from aosr.readers import decoding, numpy_files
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


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_exif_rotation_is_honoured(tmp_path, name):
  exif = Image.Exif()
  exif[0x0112] = 6
  Image.fromarray(np.rot90(X[0, :6])).save(tmp_path / name, exif=exif)
  np.testing.assert_array_equal(data.read_images(tmp_path / name).x, X[:1, :6])


@pytest.mark.parametrize("packing", [None, "zip"])
@pytest.mark.parametrize("shape", [None, (8, 8, 3)])
def test_every_bad_image_is_named_in_one_run(folder, tmp_path, packing, shape):
  Image.fromarray(X[0]).resize((99, 99)).save(folder / "0/cut.jpg")
  for name, end in {"0/cut.jpg": -50, "1/001.png": 80, "2/002.png": 0}.items():
    (folder / name).write_bytes((folder / name).read_bytes()[:end])
  path = (
    shutil.make_archive(tmp_path / "packed", packing, folder) if packing else folder
  )
  with pytest.raises(ValueError, match="0/cut.jpg: .*1/001.png: .*2/002.png: unknown"):
    data.read_images(path, shape)


@pytest.mark.parametrize(
  ("module", "limit"),
  [(decoding, "MAX_PIXELS"), (numpy_files, "MAX_UNPACKED_BYTES")],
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


RAMP = np.tile(np.linspace(0, 1, 16), (16, 1))


@pytest.mark.parametrize(
  ("black", "white", "dtype", "suffix"),
  [
    (0, 1, "f4", "tif"),
    (-3, 3, "f4", "tif"),
    (0, 255, "u2", "png"),
    (0, 4095, "u2", "tif"),
    (0, 65535, "u2", "png"),
    (29_000, 30_000, "u2", "png"),
    (-1000, 3000, "i4", "tif"),
  ],
)
def test_deep_pictures_share_one_range(black, white, dtype, suffix, tmp_path):
  for name, share in {"bright": 1, "dim": 0.2}.items():
    pixels = black + (white - black) * share * RAMP
    Image.fromarray(pixels.astype(dtype)).save(tmp_path / f"{name}.{suffix}")
  found = data.read_images(tmp_path)
  np.testing.assert_allclose(found.x[..., 0], [255 * RAMP, 51 * RAMP], atol=1.5)
  alone = data.read_images(tmp_path / f"dim.{suffix}", levels=found.levels)
  np.testing.assert_array_equal(alone.x[0], found.x[1])


def test_unlike_deep_pictures_survive_with_a_warning(tmp_path):
  Image.fromarray(RAMP.astype("f4")).save(tmp_path / "a.tif")
  Image.fromarray((4095 * RAMP).astype("u2")).save(tmp_path / "b.png")
  with pytest.warns(UserWarning, match="mixes kinds"):
    found = data.read_images(tmp_path)
  np.testing.assert_allclose(found.x[..., 0], [255 * RAMP] * 2, atol=1.5)
  with pytest.warns(UserWarning, match="0 to 4095.*detail is lost"):
    data.read_images(tmp_path / "b.png", levels={"integer TIFF": (0, 255)})


def deep_png(pixels, colour_type):
  rows = b"".join(b"\0" + row.tobytes() for row in (4095 * pixels).astype(">u2"))
  head = b"IHDR" + struct.pack(">IIBBBBB", 16, 16, 16, colour_type, 0, 0, 0)
  png = b"\x89PNG\r\n\x1a\n"
  for chunk in (head, b"IDAT" + zlib.compress(rows), b"IEND"):
    png += struct.pack(">I", len(chunk) - 4) + chunk
    png += struct.pack(">I", zlib.crc32(chunk))
  return png


def deep_tiff(strips, dtype, photometric=1, deflated=False):
  """Returns a 16 by 16 picture with one strip for each of its planes."""
  order, body, count = dtype[0], b"", len(strips)
  for strip in strips:
    raw = (4095 * strip).astype(dtype).tobytes()
    body += zlib.compress(raw) if deflated else raw
  size = len(body) // count
  tags = {256: [16], 257: [16], 258: [8 * int(dtype[2])] * count}
  tags |= {259: [8 if deflated else 1], 262: [photometric]}
  tags |= {273: [8 + size * i for i in range(count)], 277: [count], 278: [16]}
  tags |= {279: [size] * count, 284: [min(count, 2)], 339: ["uif".index(dtype[1]) + 1]}
  entries = b""
  for tag, values in tags.items():
    value = values[0] if len(values) == 1 else 8 + len(body)
    entries += struct.pack(f"{order}HHII", tag, 4, len(values), value)
    body += struct.pack(f"{order}{len(values)}I", *values)
  head = (b"II" if order == "<" else b"MM") + struct.pack(
    f"{order}HI", 42, 8 + len(body)
  )
  return head + body + struct.pack(f"{order}H", len(tags)) + entries + bytes(4)


COLOUR = np.stack([RAMP, RAMP.T, 1 - RAMP], axis=-1)


@pytest.mark.parametrize(
  ("name", "content", "expected"),
  [
    ("a.png", deep_png(COLOUR, 2), COLOUR),
    ("a.tif", deep_tiff([RAMP], ">u2", deflated=True), RAMP[..., None]),
    ("a.tif", deep_tiff([RAMP], ">f4"), RAMP[..., None]),
    (
      "a.pgm",
      b"P5 16 16 65535 " + (4095 * RAMP).astype(">u2").tobytes(),
      RAMP[..., None],
    ),
    ("a.png", deep_png(COLOUR[..., :2], 4), "grey with alpha"),
    ("a.tif", deep_tiff([RAMP] * 3, "<u2", photometric=2), "separate colour planes"),
    ("a.tif", deep_tiff([RAMP], "<u2", photometric=0), "WhiteIsZero"),
    ("a.tif", deep_tiff([RAMP], ">i2", deflated=True), "compressed big-endian"),
    ("a.tif", deep_tiff([RAMP], ">f4", deflated=True), "compressed big-endian"),
    ("a.ppm", b"P6 16 16 65535 " + bytes(16 * 16 * 6), "PPM .* RGB colour"),
  ],
  ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_deep_layout_is_right_or_refused_by_name(name, content, expected, tmp_path):
  (tmp_path / name).write_bytes(content)
  if isinstance(expected, str):
    with pytest.raises(ValueError, match=f"{name}: .*{expected}"):
      data.read_images(tmp_path)
  else:
    np.testing.assert_allclose(
      data.read_images(tmp_path).x[0], 255 * expected, atol=1.5
    )


def test_a_stack_is_refused_and_a_thumbnail_is_no_page(tmp_path):
  page = Image.fromarray(X[0])
  page.save(tmp_path / "a.tif", append_images=[page], save_all=True)
  page.save(tmp_path / "b.tif", description="ImageJ=1.54f\nimages=12\n")
  page.save(tmp_path / "c.tif", append_images=[page], save_all=True, tiffinfo={254: 1})
  with pytest.raises(ValueError, match="a.tif: it is a stack.*b.tif: it is a stack"):
    data.read_images(tmp_path)
  np.testing.assert_array_equal(data.read_images(tmp_path / "c.tif").x, X[:1])


@pytest.mark.parametrize("stored", ["ébc".encode(), "e\u0301b".encode(), b"\x82bcd"])
def test_a_zip_that_does_not_declare_its_names_encoding(stored, folder, tmp_path):
  path = tmp_path / "a.zip"
  with zipfile.ZipFile(path, "w") as archive:
    archive.write(folder / "0/000.png", "____/0.png")
  path.write_bytes(path.read_bytes().replace(b"____/", stored + b"/"))
  assert data.read_images(path).labels[0].startswith("éb")


def test_hard_links_in_a_tarball(folder, tmp_path):
  os.link(folder / "0/000.png", folder / "2/link.png")
  found = data.read_images(shutil.make_archive(tmp_path / "packed", "tar", folder))
  np.testing.assert_array_equal(found.x, [*X[ORDER], X[0]])


@pytest.mark.parametrize("parts", [("train", "test"), ("Training", "seg_test")])
def test_parts_are_not_classes(parts, tmp_path):
  samples.write_images(tmp_path / parts[0], X[:3], "abc")
  samples.write_images(tmp_path / parts[1], X[3:5], "ad")
  for split, labels in {"train": "abc", "test": "ad", None: "aabcd"}.items():
    with pytest.warns(UserWarning, match="a folder for each part"):
      assert sorted(data.read_images(tmp_path, split=split).labels) == [*labels]
  with pytest.raises(ValueError, match="none for 'val'. Choose one with split"):
    data.read_images(tmp_path, split="val")


def laid_out(root, folders):
  for name in folders.split():
    samples.write_images(root, X[:1], [name])
  return root


INSPECTED = "cog/train/ok cog/test/bent cog/masks/bent nut/train/ok nut/test/ok"


@pytest.mark.filterwarnings("ignore:.*a folder for each part")
@pytest.mark.parametrize(
  ("folders", "split", "expected"),
  [
    (INSPECTED, "train", {"cog/train/ok": "cog", "nut/train/ok": "nut"}),
    ("a/train a/val b/train b/val", "val", {"a/val": "a", "b/val": "b"}),
    ("train2017 val2017", "train", {"train2017": ""}),
    ("train/a train/b test/test", "test", {"test/test": ""}),
    ("train/a test/a masks/a", None, {"train/a": "a", "test/a": "a"}),
    ("train bus", "train", {"train": "train", "bus": "bus"}),
    ("valid forged", "train", {"valid": "valid", "forged": "forged"}),
  ],
)
def test_parts_are_found_at_any_depth(tmp_path, folders, split, expected):
  found = data.read_images(laid_out(tmp_path, folders), split=split)
  read = zip(found.names, found.labels, strict=True)
  assert {name.removesuffix("/000.png"): label for name, label in read} == expected


@pytest.mark.parametrize(
  ("folders", "message"),
  [
    ("x/train/a x/train/b y/train/a y/test/a", "either could be the classes"),
    ("images/train images/val masks/train masks/val", "and of their masks"),
    ("train/images train/masks test/images", "and of their masks"),
  ],
)
def test_an_unclear_layout_is_named(tmp_path, folders, message, recwarn):
  with pytest.raises(ValueError, match=message):
    data.read_images(laid_out(tmp_path, folders), split="train")
