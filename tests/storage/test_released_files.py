"""Files that a release saved must open, whole, in every later one."""

import hashlib
import json
import shutil

import jax
import numpy as np
import pytest
from sklearn import linear_model

import aosr
from aosr import archive
from aosr.networks import convnets
from tests.storage import kinds

MODELS = sorted(kinds.FIXTURES.glob("*/*.aosr"))


def test_every_format_version_has_fixtures():
  versions = {f"v{number + 1}" for number in range(archive.VERSION)}
  assert {path.parent.name for path in MODELS} == versions


@pytest.mark.parametrize("path", MODELS, ids=lambda p: f"{p.parent.name}-{p.stem}")
def test_a_saved_model_predicts_as_it_did(path):
  expected = json.loads(path.with_name("expected.json").read_text())[path.stem]
  x = np.array(expected["x"], object)
  model = aosr.load(path, encoder=kinds.ENCODERS.get(path.stem))
  found = model.predict_frame(x.astype(np.uint8) if x.ndim == 4 else x)
  for name in ("prediction", "best_known"):
    assert found[name].tolist() == expected[name]
  np.testing.assert_allclose(
    found["unknown_score"], expected["unknown_score"], 2e-3, 5e-3
  )
  np.testing.assert_allclose(found["p_value"], expected["p_value"], atol=1e-9)


@pytest.mark.parametrize("kind", ["sparse", "guard"])
@pytest.mark.parametrize("load", [aosr.load, aosr.load_predictor])
def test_the_releases_other_kinds_predict_as_they_did(kind, load):
  folder = kinds.FIXTURES / "others/v3"
  mine = linear_model.LogisticRegression(tol=1e-9, max_iter=999).fit(*kinds.data(kind))
  model = load(folder / f"{kind}.aosr", classifier=mine if kind == "guard" else None)
  found = model.p_value(kinds.data(kind, n=8, seed=1, classes=range(4))[0])
  expected = json.loads((folder / "expected.json").read_text())[kind]
  np.testing.assert_allclose(found, expected, atol=1e-9)


@pytest.mark.parametrize("path", sorted(kinds.FIXTURES.glob("*/*.checkpoint")))
def test_a_saved_checkpoint_is_resumed(path, tmp_path):
  shutil.copy(path, tmp_path)
  model = aosr.OpenSetClassifier(**kinds.MODULE, work_dir=tmp_path)
  model.fit(*kinds.data("module")).save(tmp_path / "m.aosr")
  then, now = (
    aosr.load(file, encoder=kinds.MODULE["encoder"])._state.kind.encoder.variables
    for file in (path.with_name("module.aosr"), tmp_path / "m.aosr")
  )
  np.testing.assert_equal(now, then)


def test_a_released_work_folder_resumes_under_the_defaults_that_made_it(tmp_path):
  work = shutil.copytree(kinds.FIXTURES / "work/v2", tmp_path / "work")
  module, first = kinds.ENCODERS["module"], work / "encoder.checkpoint"
  then = aosr.load(work / "finished.aosr", encoder=module)
  for _ in range(2):
    now = aosr.OpenSetClassifier(encoder=module, work_dir=work)
    now.fit(*kinds.data("module"))
    np.testing.assert_equal(
      *(model._state.kind.encoder.variables for model in (now, then))
    )
    # An unfinished stage would by now have been saved in today's version.
    archive.write(first, "checkpoint", archive.read(first, "checkpoint")[1])


# A digest of the names and shapes of each encoder's variables.
LAYOUTS = {
  "tiny": "a2a80aa985df",
  "small": "698d1d995f80",
  "paper_mnist": "116c1e62aeb9",
  "resnet18": "c7be25b39288",
  "vgg": "524e83445455",
}


@pytest.mark.parametrize("name", convnets.NETWORKS)
def test_a_released_encoder_keeps_its_layers(name):
  network = aosr.ImageClassifier(name, 3)
  shapes = jax.eval_shape(network.init, jax.random.key(0), np.zeros((1, 64, 64, 3)))
  layout = json.dumps(jax.tree.map(lambda x: str(x.shape), shapes), sort_keys=True)
  assert hashlib.sha256(layout.encode()).hexdigest()[:12] == LAYOUTS[name]
