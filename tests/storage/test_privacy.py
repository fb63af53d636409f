"""By default, a saved or exported model holds no training row, id or text."""

import io
import zipfile

import numpy as np
import onnx
import pandas as pd
import pytest
from scipy import sparse, spatial

import aosr
from aosr.cli import main
from aosr.detector import blending
from tests import samples

pytestmark = pytest.mark.filterwarnings("ignore:Of")


def arrays_of(saved, exported):
  with zipfile.ZipFile(saved) as file:
    found = [np.load(io.BytesIO(file.read(n))) for n in file.namelist() if ".npy" in n]
  graph = onnx.load(exported).graph
  tensors = [a.t for node in graph.node for a in node.attribute if a.t.dims]
  found += map(onnx.numpy_helper.to_array, [*graph.initializer, *tensors])
  return [a for a in found if a.dtype.kind == "f"]


def rows_held(points, arrays):
  """Counts the points that stand in an array, alone or before their squared length."""
  width, held = points.shape[1], np.zeros(len(points), bool)
  for array in (side for a in arrays if a.ndim > 1 for side in (a, a.T)):
    if array.shape[-1] in (width, width + 1):
      rows = array.reshape(-1, array.shape[-1])[:, :width]
      held |= spatial.distance.cdist(points, rows).min(axis=1) < 0.02
  return held.sum()


@pytest.mark.parametrize(
  ("times", "flags"), [(1, ""), (3, ""), (3, "--independent"), (1, "--keep_rows")]
)
def test_no_planted_id_or_row_is_in_either_file(times, flags, rng, tmp_path, capsys):
  x, y = samples.blobs()
  x = np.c_[x, rng.normal(size=(600, 4))]
  x[:6] *= 40 + np.arange(6)[:, None]
  frame = pd.DataFrame(x).add_prefix("c")
  table = frame.assign(y=y, mail=[f"secret{i}@example.org" for i in range(600)])
  pd.concat([table] * times).to_csv(tmp_path / "t.csv", index=False)
  (frame[:12] + 9).to_csv(tmp_path / "u.csv", index=False)
  saved, exported = tmp_path / "m.aosr", tmp_path / "m.onnx"
  data = f"--data={tmp_path}/t.csv --unknown={tmp_path}/u.csv --label=y --id=mail"
  for line in (
    f"fit {data} --epochs=2 {flags}",
    f"export --output={exported}",
    "inspect",
  ):
    assert main.main([*line.split(), f"--model={saved}"]) == 0

  model, arrays, keeps = aosr.load(saved), arrays_of(saved, exported), "keep" in flags
  classifier, spaces = model._model.classifier, model._model.detector.spaces
  rows = classifier.head(classifier.scale(classifier.encode(np.r_[x, x[:12] + 9])))
  places = [rows.columns, *(s.points(getattr(rows, f)) for f, s in spaces.items())]
  assert [rows_held(points, arrays) > 0 for points in places[:3]] == [keeps] * 3
  extremes = np.abs(rows.columns[:6]).max(axis=0)[:, None]
  edges = np.abs(np.r_[classifier.head.coding.low, classifier.head.coding.high])
  assert times == 3 or np.abs(extremes - edges).min() > 1e-4
  assert (b"secret" in saved.read_bytes()) == keeps
  assert b"secret" not in exported.read_bytes()
  assert ("exact training rows, with their ids" in capsys.readouterr().out) == keeps


def test_texts_are_quoted_while_at_hand_and_never_saved(tmp_path):
  samples.write_minilm(tmp_path)
  texts, y = samples.sentences()
  model = aosr.OpenSetClassifier(encoder_weights=tmp_path, **samples.QUICK).fit(
    texts, y
  )
  why = model.explain(texts[:30])
  assert list(why["example"]) == [texts[i] for i in why["nearest"]]
  assert np.mean(y[why["nearest"]] == y[:30]) > 0.9
  model.save(tmp_path / "m.aosr")
  content = (tmp_path / "m.aosr").read_bytes()
  assert not any(text.encode() in content for text in texts)
  again = aosr.load(tmp_path / "m.aosr").explain(texts[:30])
  assert again["nearest"].equals(why["nearest"]) and not any(again["example"])


@pytest.mark.parametrize("seed", range(5))
def test_each_blend_is_a_mean_of_three_unrelated_rows_or_more(seed):
  rng = np.random.default_rng(seed)
  family = rng.permutation(np.repeat(np.arange(40), rng.integers(1, 4, 40)))
  labels = np.digitize(family, [1, 3, 20])
  # Each family has a direction of its own, so a mean shows whom it is made of.
  x = np.float32(np.eye(40)[family] + rng.normal(0, 1e-3, (len(family), 40)))
  for units in (family, np.arange(len(x))):
    means, classes = blending.blends(x, labels, units)
    families = np.sum(means > 0.02, axis=1)
    assert families.tolist()[:2] == [1, 2] and families[2:].min() >= 3
    assert (np.digitize(means.argmax(axis=1), [1, 3, 20]) == classes).all()
    assert len(means) >= len(x) // 3 - 4


def test_the_command_names_the_nearest_row_by_its_number(tmp_path):
  x, y = samples.blobs(classes=range(4))
  pd.DataFrame(x).add_prefix("c").assign(y=y).to_csv(tmp_path / "t.csv", index=False)
  files = f"--data={tmp_path}/t.csv --model={tmp_path}/m.aosr"
  fit = f"fit {files} --label=y --withhold=1 --epochs=2"
  for line in (fit, f"predict {files} --explain --output={tmp_path}/why.csv"):
    assert main.main(line.split()) == 0
  nearest = pd.read_csv(tmp_path / "why.csv")["nearest"]
  assert np.mean((y[nearest - 1] == y)[y != 1]) > 0.97


def test_a_sparse_column_that_one_row_fills_is_not_given_away(rng):
  x, y = samples.blobs()
  cells = sparse.csr_array(np.c_[x, np.diag(rng.random(600) + 1)])
  digest = aosr.OpenSetClassifier(**samples.QUICK).fit(cells, y)._schema.digest
  np.testing.assert_allclose(digest.mean[:4], x.mean(axis=0), atol=0.3)
  # One value for the columns of training rows, and one for those of calibration rows.
  assert len(set(digest.mean[4:])) == len(set(digest.spread[4:])) == 2
