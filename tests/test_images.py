import dataclasses
import pickle
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import aosr
from aosr import archive, evaluation
from aosr.training import fine_tuning, loop, weighting
from tests import samples

X, Y = samples.stripes()
X_TEST, Y_TEST = samples.stripes(120, seed=1, classes=range(4))


def fit(**params):
  return aosr.OpenSetClassifier(**samples.QUICK_IMAGES | params).fit(X, Y)


def assert_works(model):
  assert (
    np.mean(model.predict_proba(X_TEST[Y_TEST < 3]).argmax(1) == Y_TEST[Y_TEST < 3])
    > 0.95
  )
  assert evaluation.auroc(Y_TEST == 3, model.unknown_score(X_TEST)) > 0.9


def test_the_default_picks_an_encoder_and_saves_it(tmp_path):
  model = fit()
  assert model.settings_["encoder"] == "tiny"
  assert_works(model)
  model.save(tmp_path / "m.aosr")
  scores = model.unknown_score(X_TEST)
  for reopened in (aosr.load(tmp_path / "m.aosr"), pickle.loads(pickle.dumps(model))):
    np.testing.assert_array_equal(reopened.unknown_score(X_TEST), scores)
  # Batch norm is in test mode, and pixels are divided by 255 once.
  np.testing.assert_allclose(
    model.unknown_score(X_TEST[:1] / 255), scores[:1], atol=1e-3
  )
  with pytest.warns(UserWarning, match="floats from 0 to 1"):
    assert model.is_unknown(1e3 * X_TEST).all()
  with pytest.raises(ValueError, match="shape"):
    model.predict(X_TEST[:, :4])


def test_a_users_module_needs_to_be_given_again(tmp_path):
  model, path = fit(encoder=samples.Mine()), tmp_path / "m.aosr"
  assert_works(model)
  model.save(path)
  np.testing.assert_array_equal(
    aosr.load(path, encoder=samples.Mine()).logits(X), model.logits(X)
  )
  with pytest.raises(ValueError, match=r"aosr.load\(path, encoder=module\)"):
    aosr.load(path)
  with pytest.raises(ValueError, match="do not match"):
    aosr.load(path, encoder=samples.Mine(8))


def test_the_head_alone_scores_a_fine_tuned_network():
  assert_works(fit(encoder=samples.Mine(), scoring="head"))


def test_a_frozen_function_as_encoder():
  model = aosr.OpenSetClassifier(encoder=samples.four_pixels)
  assert_works(model.fit(X, Y))


def test_a_pool_of_images():
  pool = (
    np.r_[samples.stripes(150, seed=2)[0], samples.stripes(50, seed=3, classes=[3])[0]]
    / 255
  )
  model = aosr.OpenSetClassifier(encoder=samples.Mine(), **samples.QUICK_IMAGES).fit(
    X, Y, unlabeled=pool
  )
  assert model.pool_weights_[150:].mean() > 0.7 > 0.2 > model.pool_weights_[:150].mean()
  assert_works(model)


def test_mirror_symmetry_is_read_from_the_data(rng):
  either_way = np.where(rng.random((180, 1, 1, 1)) < 0.5, X, X[:, :, ::-1])
  assert fine_tuning.is_mirror_symmetric(either_way, Y)
  assert not fine_tuning.is_mirror_symmetric(X, Y)


def test_mirror_changes_the_views_and_not_the_score(rng):
  x = np.where(rng.random((180, 1, 1, 1)) < 0.5, X[:, :, ::-1], X)
  options = samples.QUICK_IMAGES | {"encoder": samples.Mine()}
  plain, mirrored = (
    aosr.OpenSetClassifier(**options | {"mirror": mirror}).fit(x, Y)
    for mirror in (False, None)
  )
  assert_works(mirrored)
  for model, is_even in ((plain, False), (mirrored, True)):
    one, other = (model.unknown_score(view) for view in (x, x[:, :, ::-1]))
    assert np.allclose(one, other, atol=1e-3) == is_even
  first, second = (
    [(term.name, term.weight) for term in model._state.model.detector.terms]
    for model in (plain, mirrored)
  )
  assert first == second


def test_the_score_is_as_the_method_page_has_it():
  model = fit(encoder=samples.Mine())
  fitted, detector = model._state, model._state.model.detector
  rows = fitted.model.scaling.scaled(fitted.kind.encode(X_TEST))
  logits, known, space = rows.logits, rows.logits[:, :-1], detector.spaces["codes"]
  raw = logits[:, -1:] - known, logits.mean(1, keepdims=True) - known
  near = detector.references(rows.features)
  coded = space.references.to_rows(rows.features @ space.projection)
  h, m, d, k = (
    (value - term.center) / term.scale
    for value, term in zip((*raw, near, coded), detector.terms, strict=True)
  )
  assert d.min() < 1.5 < d.min(axis=1).max()
  h, m, k = (np.maximum(term, d - 4) for term in (h, m, k))
  scores = h + m / 2 + 3 * np.maximum(d, 1.5) + 3 * np.maximum(k, 1.5)
  np.testing.assert_allclose(model.unknown_score(X_TEST), scores.min(1), 1e-3, 1e-2)


def test_the_default_copes_with_images_that_have_no_upright(rng):
  def bars(y):
    """A bar of the class's width along any side; class 3 crosses the middle."""
    x = rng.uniform(0, 0.3, (len(y), 8, 8, 1))
    for image, label in zip(x, y, strict=True):
      image[slice(3, 5) if label == 3 else slice(label + 1)] += 0.6
    return np.array([np.rot90(image, rng.integers(4)) for image in x])

  y, y_new = np.arange(600) % 3, np.arange(400) % 4
  model = aosr.OpenSetClassifier(encoder=samples.Mine(64), independent=True)
  said = model.fit(bars(y), y).predict(bars(y_new))
  assert model.settings_["tau"] == 1  # Its turned images keep some weight.
  assert np.mean(said[y_new < 3] == y_new[y_new < 3]) > 0.88
  assert np.mean(said[y_new == 3] == -1) > 0.9


def test_a_finished_encoder_is_reused_and_other_settings_are_refused(tmp_path):
  fit(encoder=samples.Mine(), work_dir=tmp_path)
  written = (tmp_path / "encoder.checkpoint").stat().st_mtime_ns
  paper = {"encoder": samples.Mine(), "work_dir": tmp_path, "recipe": "published"}
  with pytest.raises(ValueError, match=r"other settings \(label_smoothing\)"):
    fit(**paper, label_smoothing=0.1)
  published = fit(**paper, epochs=300)
  assert (tmp_path / "encoder.checkpoint").stat().st_mtime_ns == written
  assert published.settings_["head_widths"] == []
  assert published.held_out_accuracy_ > 0.9
  with pytest.raises(ValueError, match=r"other settings \(steps\)"):
    fit(encoder=samples.Mine(), work_dir=tmp_path, encoder_epochs=5)
  with pytest.raises(ValueError, match=r"other settings \(seed, data\)"):
    fit(encoder=samples.Mine(), work_dir=tmp_path, random_state=1)


def test_the_open_set_stage_resumes_though_its_weights_differ_a_little(
  tmp_path, monkeypatch
):
  def files():
    return {f.name: f.stat().st_mtime_ns for f in tmp_path.glob("tuned-*")}

  def elsewhere(*args):
    weights = weigh(*args)
    return dataclasses.replace(weights, values=weights.values * (1 + 1e-6))

  fit(encoder=samples.Mine(), work_dir=tmp_path)
  written, weigh = files(), weighting.weigh
  monkeypatch.setattr(weighting, "weigh", elsewhere)
  fit(encoder=samples.Mine(), work_dir=tmp_path)
  assert files() == written
  (tmp_path / min(written)).rename(
    tmp_path / "open-1.checkpoint"
  )  # As version 1 had it.
  with pytest.warns(UserWarning, match="Resuming from open-1"):
    fit(encoder=samples.Mine(), work_dir=tmp_path)
  assert files() == written
  fit(encoder=samples.Mine(), work_dir=tmp_path, mu=0.3)
  assert len(files()) == 2
  model = aosr.OpenSetClassifier(encoder=samples.Mine(), work_dir=tmp_path)
  model.set_params(**samples.QUICK_IMAGES).fit(X, Y, unknown=X_TEST[Y_TEST == 3])
  assert len(files()) == 3


def run_with_checkpoints(path):
  x, y = samples.stripes()
  objective = aosr.Objective(aosr.ImageClassifier(samples.Mine(), 4), 400, 0.01)
  checkpoint = path and aosr.Checkpoint(path, {"run": 1}, interval=0)
  return loop.train(
    objective, aosr.Batches(x / np.float32(255), y, 0), checkpoint=checkpoint
  )


def test_a_killed_run_resumes_to_the_same_result(tmp_path):
  path = tmp_path / "run.checkpoint"
  script = "import pathlib, sys; from tests import conftest, test_images as t; "
  script += "t.run_with_checkpoints(pathlib.Path(sys.argv[1]))"
  with subprocess.Popen(
    [sys.executable, "-c", script, path], cwd=samples.ROOT
  ) as child:
    while not path.exists() and child.poll() is None:
      time.sleep(0.005)
    child.kill()
  assert child.returncode == -signal.SIGKILL
  assert 0 < archive.read(path, "checkpoint")[1]["state"][".step"] < 400
  objective = aosr.Objective(aosr.ImageClassifier(samples.Mine(), 4), 400, 0.01)
  data = aosr.Batches(X / np.float32(255), Y, 0)
  resumed = loop.train(objective, data, checkpoint=aosr.Checkpoint(path, {"run": 1}))
  np.testing.assert_equal(resumed, run_with_checkpoints(None))
