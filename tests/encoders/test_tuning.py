"""Tuning a sentence encoder's top layers."""

import dataclasses

import numpy as np
import pytest

import aosr
from aosr import fitting
from aosr.cli import main
from aosr.networks import bert, sentences
from aosr.training import checkpoints, loop, text_tuning
from tests import samples

TEXTS, Y = samples.sentences()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
  folder = tmp_path_factory.mktemp("minilm")
  samples.write_minilm(folder)
  return folder


def fit(folder, texts=TEXTS, y=Y, **params):
  params = {"encoder": folder, "encoder_epochs": 2} | params
  return aosr.OpenSetClassifier(**params).fit(texts, y)


def encoder_of(model):
  return model._state.kind.encoder


def cosine_to_own_mean(x, y):
  means = np.array([x[y == label].mean(axis=0) for label in np.unique(y)])
  cosines = x @ (means / np.linalg.norm(means, axis=1, keepdims=True)).T
  return np.mean(cosines[np.arange(len(y)), y] - cosines.mean(axis=1))


def test_the_tuned_embedding_follows_the_frozen_one_and_parts_the_classes(folder):
  published, tuned = sentences.MiniLM.load(folder), encoder_of(fit(folder))
  new, y = samples.sentences(90, seed=1)
  before, after = np.split(tuned.encode(new).features, 2, axis=1)
  np.testing.assert_allclose(before, published.encode(new).features, atol=1e-6)
  assert cosine_to_own_mean(after, y) > 1.2 * cosine_to_own_mean(before, y)
  # The same network, with the tuned layers in place of its own, gives the second half.
  params = published.params | tuned.params[bert.TUNED]
  replaced = dataclasses.replace(published, params=params)
  np.testing.assert_allclose(after, replaced.encode(new).features, atol=1e-6)


def in_runs():
  """Each run of ten texts shares all its words but the last."""
  starts, y = samples.sentences(90)
  ends, _ = samples.sentences(900, seed=1)
  order = np.argsort(y, kind="stable")
  texts = [
    f"{starts[run]} {ends[3 * (10 * (run // 3) + i) + y[run]][:3]}"
    for run in order
    for i in range(10)
  ]
  return texts, np.repeat(y[order], 10)


@pytest.mark.parametrize("ordered", [False, True])
def test_no_calibration_row_or_probe_tunes_the_encoder(ordered, folder, monkeypatch):
  tune, job_of, tuned_on, fresh = text_tuning.tuned, fitting.job_of, [], []
  texts, y = in_runs() if ordered else (TEXTS, Y)

  def spy_on_tuning(job, encoder, texts, frozen):
    tuned_on.extend(texts)
    return tune(job, encoder, texts, frozen)

  def spy_on_split(problem, split):
    job = job_of(problem, split)
    fresh.extend(np.array(texts)[np.r_[split.held, job.positions[job.probes]]])
    return job

  monkeypatch.setattr(text_tuning, "tuned", spy_on_tuning)
  monkeypatch.setattr(fitting, "job_of", spy_on_split)
  assert ("runs" in (fit(folder, texts, y).related_ or "")) == ordered
  assert min(len(tuned_on), len(fresh)) > len(texts) / 4
  assert not set(tuned_on) & set(fresh)


def test_stopped_tuning_resumes_to_the_same_model(folder, tmp_path, monkeypatch):
  save = checkpoints.Checkpoint.save

  def stop_after_saving(checkpoint, state):
    save(checkpoint, state)
    raise KeyboardInterrupt

  with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
    patch.setattr(checkpoints.Checkpoint, "save", stop_after_saving)
    clock = iter(range(0, 10**6, 10))
    patch.setattr(loop, "time", type("Clock", (), {"time": clock.__next__}))
    fit(folder, work_dir=tmp_path)
  assert (tmp_path / "encoder.checkpoint").exists()
  resumed, whole = fit(folder, work_dir=tmp_path), fit(folder)
  np.testing.assert_array_equal(resumed.p_value(TEXTS), whole.p_value(TEXTS))
  with pytest.raises(ValueError, match=r"other settings \(data\)"):
    fit(folder, [text[::-1] for text in TEXTS], work_dir=tmp_path)


def test_a_tuned_model_takes_no_published_embeddings(folder, tmp_path, capsys):
  fit(folder).save(path := tmp_path / "m.aosr")
  embeddings = sentences.MiniLM.load(folder).encode(TEXTS[:3]).features
  with pytest.raises(ValueError, match="not a list of 32 finite numbers"):
    aosr.load_predictor(path).predict(embeddings)
  words = [f"--model={path}", f"--output={tmp_path}/m.onnx", "--embeddings"]
  assert main.main(["export", *words]) != 0
  assert "takes no embeddings" in capsys.readouterr().err


@pytest.mark.parametrize(
  ("params", "x", "message"),
  [
    ({"encoder_epochs": -1}, TEXTS, "at least 0"),
    ({"encoder_epochs": 0, "work_dir": "work"}, TEXTS, "work_dir.*would be ignored"),
    ({"encoder_epochs": 2}, samples.blobs()[0], "would be ignored"),
    ({"encoder_epochs": 0}, samples.stripes(600)[0], "positive number to train"),
  ],
)
def test_passes_that_mean_nothing_are_refused(params, x, message):
  with pytest.raises(ValueError, match=message):
    aosr.OpenSetClassifier(**params).fit(x, Y)
