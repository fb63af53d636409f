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
from aosr.detector.encoding import Encoding
from aosr.detector.references import Averaging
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
    f"fit {data} {flags}",
    f"export --output={exported}",
    "inspect",
  ):
    assert main.main([*line.split(), f"--model={saved}"]) == 0

  model, arrays, keeps = aosr.load(saved), arrays_of(saved, exported), "keep" in flags
  detector = model._state.model.detector
  rows = model._state.model.scaling.scaled(Encoding(np.r_[x, x[:12] + 9]))
  coded = detector.spaces["codes"].points(detector.coding(rows.columns))
  places = [rows.columns, rows.features, coded]
  assert [rows_held(points, arrays) > 0 for points in places[:3]] == [keeps] * 3
  extremes = np.abs(rows.columns[:6]).max(axis=0)[:, None]
  edges = np.abs(np.r_[detector.coding.low, detector.coding.high])
  assert times == 3 or np.abs(extremes - edges).min() > 1e-4
  assert (b"secret" in saved.read_bytes()) == keeps
  assert b"secret" not in exported.read_bytes()
  assert ("exact training rows, with their ids" in capsys.readouterr().out) == keeps


def test_texts_are_quoted_while_at_hand_and_never_saved(tmp_path):
  samples.write_minilm(tmp_path)
  texts, y = samples.sentences()
  model = aosr.OpenSetClassifier(encoder_weights=tmp_path).fit(texts, y)
  why = model.explain(texts[:30])
  assert list(why["example"]) == [texts[i] for i in why["nearest"]]
  assert np.mean(y[why["nearest"]] == y[:30]) > 0.9
  model.save(tmp_path / "m.aosr")
  content = (tmp_path / "m.aosr").read_bytes()
  assert not any(text.encode() in content for text in texts)
  again = aosr.load(tmp_path / "m.aosr").explain(texts[:30])
  assert again["nearest"].equals(why["nearest"]) and not any(again["example"])


@pytest.mark.parametrize("seed", range(5))
def test_each_reference_is_a_mean_of_three_unrelated_rows_or_more(seed):
  rng = np.random.default_rng(seed)
  family = rng.permutation(np.repeat(np.arange(40), rng.integers(1, 4, 40)))
  labels = np.digitize(family, [3, 20])
  # Each family has a direction of its own, so a mean shows whom it is made of.
  x = np.float32(np.eye(40)[family] + rng.normal(0, 1e-3, (len(family), 40)))
  for units in (family, np.arange(len(x))):
    averaging = Averaging.fit(x, labels, units, keep_rows=False)
    means, classes = averaging(x), averaging.labels
    assert np.sum(np.abs(means) > 0.02, axis=1).min() >= 3
    assert (np.digitize(means.argmax(axis=1), [3, 20]) == classes).all()
    assert len(means) >= len(x) // 3 - 4


def test_the_command_names_the_nearest_row_by_its_number(tmp_path):
  x, y = samples.blobs(classes=range(4))
  pd.DataFrame(x).add_prefix("c").assign(y=y).to_csv(tmp_path / "t.csv", index=False)
  files = f"--data={tmp_path}/t.csv --model={tmp_path}/m.aosr"
  fit = f"fit {files} --label=y --withhold=1"
  for line in (fit, f"predict {files} --explain --output={tmp_path}/why.csv"):
    assert main.main(line.split()) == 0
  nearest = pd.read_csv(tmp_path / "why.csv")["nearest"]
  assert np.mean((y[nearest - 1] == y)[y != 1]) > 0.97


def test_a_sparse_column_that_one_row_fills_is_not_given_away(rng):
  x, y = samples.blobs()
  cells = sparse.csr_array(np.c_[x, np.diag(rng.random(600) + 1)])
  digest = aosr.OpenSetClassifier().fit(cells, y)._state.kind.chosen
  np.testing.assert_allclose(digest.mean[:4], x.mean(axis=0), atol=0.3)
  # One value for the columns of training rows, and one for those of calibration rows.
  assert len(set(digest.mean[4:])) == len(set(digest.spread[4:])) == 2


@pytest.mark.parametrize("rows", [1, 2])
def test_a_class_too_small_to_average_is_named_but_not_given_away(rows, tmp_path):
  x, y = samples.blobs()
  rare = (
    samples.CENTERS[3] + np.array([[0.123, 0.456, 0.789, 0.321], [0, 1, 0, 0]])[:rows]
  )
  frame = pd.DataFrame(np.r_[x, rare]).assign(
    owner=[f"u{i % 60}@a.org" for i in range(600 + rows)]
  )
  with pytest.warns(UserWarning, match="owner"):
    model = aosr.OpenSetClassifier().fit(frame, np.r_[y, [3] * rows])
  assert model.predict(frame[600:]).tolist() == [3] * rows
  state = model._state
  kept = state.model.scaling.invert(state.model.detector.references.rows(3))
  assert spatial.distance.cdist(kept, np.r_[rare, rare.mean(0)[None]]).min() > 0.1
  assert np.isnan(state.examples.ranges[3]).all()
  model.save(tmp_path / "m.aosr")
  assert b"@a.org" not in (tmp_path / "m.aosr").read_bytes()


def test_inspect_reports_what_the_file_holds_whatever_the_arguments_say(
  tmp_path, capsys
):
  x, y = samples.blobs()
  frame = pd.DataFrame(x).assign(side=np.where(x[:, 3] > 0, "up", "down"))
  model = aosr.OpenSetClassifier(keep_rows=True).fit(frame, y, ids=range(600))
  model.set_params(keep_rows=False).save(tmp_path / "m.aosr")
  assert main.main(["inspect", f"--model={tmp_path}/m.aosr"]) == 0
  assert (
    "exact training rows; every value of the columns 'side'" in capsys.readouterr().out
  )
