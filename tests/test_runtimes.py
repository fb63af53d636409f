"""JAX, NumPy and ONNX Runtime make the same decisions."""

import concurrent.futures
import json
import subprocess
import sys

import ndonnx as ndx
import numpy as np
import onnxruntime
import pandas as pd
import pytest

import aosr
from aosr.networks import sentences
from aosr.storage import models, onnx_graphs
from tests import samples
from tests.storage import kinds
from tests.tables import test_patterns

pytestmark = pytest.mark.filterwarnings("ignore:.*(empty cell|has categories)")


def table(n, seed, classes=(0, 1, 2), tied=False):
  """Numbers, a list, a constant and categories, with some gaps."""
  (x, y), rng = samples.blobs(n, seed, classes), np.random.default_rng(seed)
  x = np.float64(x > 3) if tied else x
  frame = pd.DataFrame({"a": 1e9 + x[:, 0], "b": x[:, 1], "constant": 0.1})
  frame["town"] = np.array(["Zürich", "a.b (c)", "7", "Straße"], object)[y]
  frame = frame.mask(rng.random(frame.shape) < 0.05)
  return frame.assign(pair=list(x[:, 2:])), np.array([*"wxyz"])[y]


def onnx_answers(path, x):
  graph = onnx_graphs.build(models.load_without_encoder(path))
  assert [opset.domain for opset in graph.opset_import] == [""]
  session = onnxruntime.InferenceSession(graph.SerializeToString())
  if isinstance(x, pd.DataFrame):
    inputs = {
      each.name: x[each.name].where(x[each.name].notna(), "").to_numpy(object)
      if each.type == "tensor(string)"
      else np.array(x[each.name].where(x[each.name].notna(), np.nan).tolist(), float)
      for each in session.get_inputs()
    }
  else:
    is_single = session.get_inputs()[0].type == "tensor(float)"
    inputs = {"x": np.asarray(x, np.float32 if is_single else float)}
  names = ["best_known", "unknown_score", "p_value", "is_unknown"]
  found = pd.DataFrame(dict(zip(names, session.run(names, inputs), strict=True)))
  classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
  return found.assign(best_known=np.array(classes)[found["best_known"]])


def assert_all_agree(path, x, embedded=None):
  expected = aosr.load(path).predict_frame(x).reset_index(drop=True)
  second, first = np.sort(aosr.load(path).logits(x)[:, :-1])[:, -2:].T
  is_tie = expected["is_unknown"] & (first - second < 1e-3)  # Rounding names the class.
  x = x if embedded is None else embedded
  plain = x.to_dict("list") if isinstance(x, pd.DataFrame) else x
  for found in (aosr.load_predictor(path).predict_frame(plain), onnx_answers(path, x)):
    assert found["is_unknown"].tolist() == expected["is_unknown"].tolist()
    assert ((found["best_known"].to_numpy() == expected["best_known"]) | is_tie).all()
    np.testing.assert_allclose(
      found["unknown_score"], expected["unknown_score"], 1e-4, 5e-3
    )
    np.testing.assert_allclose(found["p_value"], expected["p_value"], atol=0.03)
  return expected


@pytest.mark.parametrize("kind", ["gaps", "ties", "a pool, per class"])
def test_table_models(kind, tmp_path):
  tied, pooled = kind == "ties", "pool" in kind
  model = aosr.OpenSetClassifier(calibration="per_class" if pooled else "overall")
  pool = table(600, 2, range(4))[0] if pooled else None
  model.fit(*table(600, 0, tied=tied), unlabeled=pool).save(tmp_path / "m.aosr")
  assert not pooled or model.pool_weights_.any()
  x, _ = table(200, 1, range(4), tied)
  x["town"] = x["town"].replace({"Zürich": " ZU\u0308RICH", "7": "7.0"})
  assert 0.2 < assert_all_agree(tmp_path / "m.aosr", x)["is_unknown"].mean() < 0.35

  predictor, row = aosr.load_predictor(tmp_path / "m.aosr"), x.iloc[0].to_dict()
  assert predictor.predict(row) == model.predict(x[:1])
  with pytest.raises(ValueError, match="Row 0, column 'b': 'oops' is not a finite"):
    predictor.predict(row | {"b": "oops"})
  with pytest.raises(ValueError, match="lacks 4 of the model's columns"):
    predictor.predict({"a": [1]})


GAPS = [None, np.nan, pd.NA, pd.NaT, np.float32("nan"), np.datetime64("NaT")]


@pytest.mark.parametrize("seed", range(2))
def test_any_script_gap_and_size_of_number(seed, tmp_path):
  rng = np.random.default_rng(seed)
  words = np.array(test_patterns.WORDS[seed::2], object)
  spread = 10.0 ** rng.integers(-60, 60, 4)
  center = spread * 10.0 ** rng.integers(10, size=4) * rng.choice([1, -1], 4)

  def rows(n, classes, words):
    x, y = samples.blobs(n, seed + n, classes)
    frame = pd.DataFrame(center + spread * x, dtype=object).add_prefix("x")
    frame["word"] = rng.choice(words, n)
    for name in frame:
      gaps = GAPS + ["", " \xa0"] * (name == "word")
      for row in rng.choice(n, n // 20):
        frame.loc[row, name] = gaps[row % len(gaps)]
    return frame, y

  model = aosr.OpenSetClassifier().fit(*rows(600, range(3), words))
  model.save(tmp_path / "m.aosr")
  typed = np.array(test_patterns.spellings(rng, words, len(words)), object)
  found = assert_all_agree(tmp_path / "m.aosr", rows(300, range(4), typed)[0])
  assert 0.2 < found["is_unknown"].mean() < 0.8


def test_an_array_is_float32_only_where_that_is_precise_enough(tmp_path):
  x, y = samples.blobs()
  model = aosr.OpenSetClassifier().fit(5.4e6 + x / 10, y)
  model.save(path := tmp_path / "m.aosr")
  assert_all_agree(path, 5.4e6 + samples.blobs(100, 1, range(4))[0] / 10)
  cases = [(0, 1), (2020, 1), (7, 0), (0, 0), (0, 1e50), (0, 1e-50), (1e50, 0)]
  found = [onnx_graphs._input_type(*np.array([case], float).T) for case in cases]
  assert found == [ndx.float32] * 4 + [ndx.float64] * 3


def test_a_model_too_large_for_onnx_is_refused_at_once(monkeypatch):
  fitted = models.load_without_encoder(kinds.FIXTURES / "v2/gaps.aosr")
  monkeypatch.setattr(
    onnx_graphs, "MAX_BYTES", fitted.model.scaling.imputer.donors.nbytes
  )
  monkeypatch.setattr(onnx_graphs, "Inputs", None)
  with pytest.raises(ValueError, match="an ONNX file holds at most 2"):
    onnx_graphs.build(fitted)


def test_arrays_and_threads(fitted, tmp_path):
  fitted.save(path := tmp_path / "m.aosr")
  x, _ = samples.blobs(300, seed=1, classes=range(4))
  expected = assert_all_agree(path, np.r_[x, 1e9 * x[:4]])["prediction"][:300]
  predictor = aosr.load_predictor(path)
  with concurrent.futures.ThreadPoolExecutor(4) as threads:
    found = list(threads.map(predictor.predict, np.split(x, 100)))
  np.testing.assert_array_equal(np.concatenate(found), expected)
  assert onnx_answers(path, x[:9] * [np.nan, 1, 1, 1])["is_unknown"].all()
  assert predictor.predict(x[:0]).shape == (0,)
  for bad, message in ((x[:, :3], r"shape \[n, 4\]"), (x * np.nan, "NaN")):
    with pytest.raises(ValueError, match=message):
      predictor.predict(bad)


@pytest.mark.parametrize("kind", ["table", "theory"])
def test_version_1_files(kind):
  x, _ = kinds.data(kind, n=100, seed=1, classes=range(4))
  assert_all_agree(kinds.FIXTURES / f"v1/{kind}.aosr", x)


@pytest.mark.parametrize("alone", [True, False])
def test_text_models_take_embeddings(alone, tmp_path):
  def rows(*args):
    x, y = table(*args)
    x["said"] = samples.sentences(*args)[0]
    return x["said"].tolist() if alone else x[["said", "a", "town"]], y

  samples.write_minilm(tmp_path)
  model = aosr.OpenSetClassifier(encoder=tmp_path, text="said")
  model.fit(*rows(600, 0)).save(tmp_path / "m.aosr")
  x, _ = rows(200, 1, range(4))
  texts = x if alone else x["said"].tolist()
  vectors = sentences.MiniLM.load(tmp_path).encode(texts).features
  embedded = vectors if alone else x.assign(said=list(vectors))
  found = assert_all_agree(tmp_path / "m.aosr", x, embedded)
  assert 0.2 < found["is_unknown"].mean() < 0.35


def test_a_frozen_functions_features_are_taken():
  path, (x, _) = kinds.FIXTURES / "v1/function.aosr", samples.stripes(9)
  expected = aosr.load(path, encoder=samples.four_pixels).unknown_score(x)
  found = aosr.load_predictor(path).unknown_score(samples.four_pixels(x / 255))
  np.testing.assert_allclose(found, expected, atol=1e-3)


def test_the_predictor_imports_only_numpy_and_answers_after_a_fork():
  script = """
import sys
before = set(sys.modules)
import aosr, multiprocessing
predictor = aosr.load_predictor(sys.argv[1])
def answer(a):
  return predictor.predict({"a": a, "b": 0, "é": 0, "c": "up"})[0]
assert answer(6) == "w"
with multiprocessing.get_context("fork").Pool(1) as workers:
  assert workers.map(answer, [6, 600]) == ["w", "unknown"]
roots = {name.split(".")[0] for name in set(sys.modules) - before if name[0] != "_"}
assert roots - sys.stdlib_module_names == {"aosr", "numpy"}, roots
"""
  command = [sys.executable, "-c", script, kinds.FIXTURES / "v1/table.aosr"]
  subprocess.run(command, cwd=samples.ROOT, check=True, timeout=120)
