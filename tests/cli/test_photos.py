"""Small defects, and the maps that show them, under a DINOv2 of random weights."""

import dataclasses
import json
import pathlib
import zipfile

import numpy as np
import onnxruntime
import pytest
from PIL import Image
from scipy import ndimage

import aosr
from aosr.detector import maps, terms
from aosr.readers import datasets, sources
from tests import samples
from tests.storage import kinds

HEIGHT, WIDTH = 32, 96


def rails(count, seed, flaw=None):
  """Wide grey photos, each with a red square whose left edge is at `flaw`."""
  x = np.random.default_rng(seed).normal(150, 6, (count, HEIGHT, WIDTH, 3))
  if flaw is not None:
    x[:, :8, flaw : flaw + 12] = 230, 20, 20
  return np.uint8(x)


def save(folder, photos):
  folder.mkdir(parents=True)
  for i, photo in enumerate(photos):
    Image.fromarray(photo).save(folder / f"{i}.png")


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
  samples.write_dinov2(folder := tmp_path_factory.mktemp("weights"))
  path = folder / "preprocessor_config.json"
  larger = {"crop_size": {"height": 32, "width": 32}}
  path.write_text(json.dumps(json.loads(path.read_text()) | larger))
  return folder


@pytest.fixture(scope="module")
def model(weights):
  return aosr.OpenSetClassifier(encoder_weights=weights).fit(rails(60, 0), ["ok"] * 60)


@pytest.mark.parametrize(
  ("flaw", "said"), [(0, "top left"), (48, "top ("), (84, "top right")]
)
def test_a_flaw_is_caught_and_found_anywhere(model, flaw, said):
  x = rails(8, 1, flaw)
  assert model.is_unknown(x).all()
  found = model.unknown_map(x)
  assert found.shape == (8, HEIGHT, WIDTH)
  down, across = np.unravel_index(found.reshape(8, -1).argmax(axis=1), found.shape[1:])
  assert (down < 8).all() and (abs(across - flaw - 6) <= 12).all()
  assert model.explain(x)["reason"].str.contains(said, regex=False).all()


def test_sound_photos_keep_the_rate_and_all_of_them_train(model):
  assert model.is_unknown(rails(300, 2)).mean() < 0.12
  assert model.calibration_counts_.sum() == model.class_counts_.sum() == 60


def test_a_map_is_scipys_interpolation(rng):
  grid, term = rng.uniform(0.1, 1, (2, 4, 5)), terms.Term("patches", center=-1, scale=2)
  zoom = 1, 13 / 4, 31 / 5
  standard = (np.log(grid) + 1) / 2
  expected = ndimage.zoom(standard, zoom, order=1, mode="nearest", grid_mode=True)
  np.testing.assert_allclose(maps.draw(term, grid, 13, 31), expected, atol=1e-5)


def test_every_runtime_gives_the_same_map(model, aosr_command):
  x = np.concatenate([rails(4, 3), rails(4, 3, 60)])
  model.save("m.aosr")
  aosr_command("export --model=m.aosr --output=m.onnx")
  session = onnxruntime.InferenceSession("m.onnx")
  others = [session.run(["unknown_map", "is_unknown"], {"x": x})]
  for other in aosr.load("m.aosr"), aosr.load_predictor("m.aosr"):
    others.append((other.unknown_map(x), other.is_unknown(x)))
  for drawn, rejected in others:
    np.testing.assert_allclose(drawn, model.unknown_map(x), atol=0.05)
    np.testing.assert_array_equal(rejected, model.is_unknown(x))


def test_embeddings_never_score_above_their_photos(model, weights):
  x = np.concatenate([rails(20, 4), rails(4, 4, 0)])
  embeddings = aosr.load_pretrained(weights)(x)
  with pytest.warns(UserWarning, match="hold no patches"):
    lower = model.unknown_score(x) - model.unknown_score(embeddings)
    with pytest.raises(ValueError, match="needs the photos"):
      model.unknown_map(embeddings)
  assert lower.min() > -1e-3 and lower[-4:].min() > 1


def test_from_a_folder_to_maps_and_a_report(weights, aosr_command, tmp_path):
  save(tmp_path / "good", rails(40, 0))
  save(tmp_path / "new/ok", rails(2, 1))
  save(tmp_path / "new/flawed", rails(2, 1, 84))
  line = f"fit --data=good --one_class=ok --encoder_weights={weights} --model=m.aosr"
  assert "accuracy" not in aosr_command(line).out
  aosr_command("predict --model=m.aosr --data=new --maps=maps")
  assert len(list(tmp_path.glob("maps/*/*.map.png"))) == 4
  drawn = np.asarray(Image.open("maps/flawed/0.png.map.png"), int)
  redness = drawn[..., 0] - drawn[..., 1]
  assert redness.shape == (HEIGHT, WIDTH)
  assert redness[:8, 84:].mean() > 100 > 20 > redness[16:, :48].mean()
  aosr_command("evaluate --model=m.aosr --data=new --report=r.html")
  page = pathlib.Path("r.html").read_text()
  assert page.partition("photos that were caught")[2].count("top right") == 2


def test_maps_stay_in_their_folder(model, aosr_command, tmp_path):
  model.save("m.aosr")
  save(tmp_path / "new", rails(1, 1))
  with zipfile.ZipFile("new.zip", "w") as packed:
    packed.write("new/0.png", "../up.png")
  aosr_command("predict --model=m.aosr --data=new.zip --maps=maps")
  [written] = tmp_path.rglob("*.map.png")
  assert tmp_path / "maps" in written.parents


def test_another_model_says_that_it_has_no_maps():
  with pytest.raises(ValueError, match="draws no maps"):
    aosr.load(kinds.FIXTURES / "v3/pretrained.aosr").unknown_map(rails(1, 0))


@pytest.mark.parametrize("name", ["images", "pretrained"])
def test_only_a_released_model_crops(name, model, tmp_path):
  wide = np.zeros((1, HEIGHT, WIDTH, 3), np.uint8)
  wide[:, :, :8] = 255
  save(tmp_path / "new", wide)
  aosr.load(kinds.FIXTURES / f"v3/{name}.aosr").save(tmp_path / "again.aosr")
  source = sources.Source([str(tmp_path / "new")] * 2)
  for fitted, sees in (aosr.load(tmp_path / "again.aosr"), False), (model, True):
    read = datasets.read(dataclasses.replace(source, layout=sources.Layout.of(fitted)))
    assert np.asarray(read.x).any(axis=(1, 2, 3)).tolist() == [sees] * 2
