"""From raw text and pixels, JAX, NumPy and ONNX Runtime make the same decisions."""

import dataclasses
import json
import pickle
import subprocess
import sys
import tracemalloc

import jax
import ndonnx as ndx
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import tokenizers

import aosr
from aosr import archive
from aosr.cli import main
from aosr.inputs.images import Images
from aosr.networks import convnets, dinov2, sentences, tokens, trained
from aosr.storage import onnx_encoders
from tests import samples
from tests.storage import kinds

pytestmark = pytest.mark.filterwarnings("ignore:.*(empty cell|encoder reads)")
ODD_TEXTS = ["", " \t", "My  CARD ", "我的卡", "abc " * 99]
TEXT, IMAGES = kinds.FIXTURES / "v2/text.aosr", kinds.FIXTURES / "v2/images.aosr"


def tokenized(definition, texts):
  tokenizer = tokenizers.Tokenizer.from_str(definition)
  tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
  found = tokenizer.encode_batch(texts)
  return {
    "input_ids": np.array([text.ids for text in found], np.int64),
    "attention_mask": np.array([text.attention_mask for text in found], np.int64),
  }


def exported(path, folder):
  assert main.main(["export", f"--model={path}", f"--output={folder}/m.onnx"]) == 0
  return onnxruntime.InferenceSession(folder / "m.onnx")


def assert_all_agree(path, x, session, inputs):
  expected = aosr.load(path).predict_frame(x)
  names = ["best_known", "unknown_score", "is_unknown"]
  in_onnx = dict(zip(names, session.run(names, inputs), strict=True))
  classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
  in_onnx["best_known"] = np.array(classes)[in_onnx["best_known"]]
  for found in (aosr.load_predictor(path).predict_frame(x), in_onnx):
    for name in ("best_known", "is_unknown"):
      assert found[name].tolist() == expected[name].tolist()
    np.testing.assert_allclose(
      found["unknown_score"], expected["unknown_score"], 1e-3, 5e-3
    )
  assert 0 < expected["is_unknown"].mean() < 1
  return expected


def in_onnx(encoder, schema, inputs):
  """Returns what the graph of an encoder alone gives."""
  arguments, encoded = onnx_encoders.start(encoder, schema)
  outputs = {k: v for k, v in encoded._asdict().items() if v is not None}
  graph = ndx.build(arguments, outputs).SerializeToString()
  return onnxruntime.InferenceSession(graph).run(None, inputs)


@pytest.mark.parametrize(("alone", "passes"), [(True, 0), (False, 0), (False, 2)])
def test_text(alone, passes, tmp_path):
  def table(texts, y):
    numbers = y + np.random.default_rng(0).normal(size=len(y))
    return pd.DataFrame({"said": texts, "a": numbers, "town": np.array([*"wxyz"])[y]})

  samples.write_minilm(tmp_path)
  model = aosr.OpenSetClassifier(encoder=tmp_path, text="said")
  model.set_params(encoder_epochs=passes)
  texts, y = samples.sentences()
  model.fit(texts if alone else table(texts, y), y).save(path := tmp_path / "m.aosr")
  texts, y = samples.sentences(40, 1)
  texts[: len(ODD_TEXTS)] = ODD_TEXTS
  session, x = exported(path, tmp_path), texts if alone else table(texts, y)
  inputs = tokenized((tmp_path / "m.tokenizer.json").read_text("utf-8"), texts)
  inputs |= {} if alone else {"a": x["a"].to_numpy(), "town": x["town"].to_numpy()}
  expected = assert_all_agree(path, x, session, inputs)
  assert expected["is_unknown"][:2].all()

  predictor = aosr.load_predictor(path)
  row = {"said": texts[9]} if alone else x.iloc[9].to_dict()
  assert predictor.predict(row).tolist() == [expected["prediction"][9]]
  assert predictor.is_unknown(row | {"said": None}).tolist() == [True]
  for same in (pd.Series(x), np.array(x)) if alone else (x.to_numpy(),):
    assert predictor.predict(same).tolist() == expected["prediction"].tolist()
  assert predictor.predict(x[:0]).shape == (0,)
  with pytest.raises(ValueError, match="lacks the model's text column"):
    predictor.predict({"a": 1, "town": "w"})


def test_a_released_model_of_text(tmp_path):
  session, (texts, _) = exported(TEXT, tmp_path), samples.sentences(12, 1, range(4))
  texts += ODD_TEXTS
  definition = (tmp_path / "m.tokenizer.json").read_text("utf-8")
  assert_all_agree(TEXT, texts, session, tokenized(definition, texts))


def test_the_command_answers_a_few_texts_without_jax(tmp_path, monkeypatch):
  recorded = json.loads(TEXT.with_name("expected.json").read_text())["text"]
  pd.DataFrame({"text": recorded["x"]}).to_csv(data := tmp_path / "x.csv", index=False)
  monkeypatch.setattr(sentences.SentenceEncoder, "encode", None)
  words = [f"--model={TEXT}", f"--data={data}", f"--output={tmp_path}/y.csv"]
  assert main.main(["predict", *words]) == 0
  found = pd.read_csv(tmp_path / "y.csv")["prediction"]
  assert found.tolist() == recorded["prediction"]


def test_the_graph_follows_the_prompt_and_the_pooling(tmp_path):
  samples.write_minilm(tmp_path)
  plain = sentences.MiniLM.load(tmp_path)
  config = dataclasses.replace(plain.config, prompt="the ", pooling="first")
  encoder = dataclasses.replace(plain, config=config)
  definition = tokens.standalone(encoder.definition, config.max_tokens, config.prompt)
  [found] = in_onnx(encoder, None, tokenized(definition, ODD_TEXTS))
  np.testing.assert_allclose(found, encoder.encode(ODD_TEXTS).features, atol=1e-5)


@pytest.mark.parametrize("name", ["v1/images", "v2/pretrained"])
def test_released_models_of_images(name, tmp_path):
  path, (x, _) = kinds.FIXTURES / f"{name}.aosr", samples.stripes(24, 1, range(4))
  assert_all_agree(path, x, exported(path, tmp_path), {"x": x})


@pytest.mark.parametrize("name", convnets.NETWORKS)
def test_each_network_is_as_flax_runs_it(name, rng):
  # Odd and even sides pad differently, and `small` has a layer for large images only.
  shape = {"small": (50, 53, 3), "tiny": (18, 21, 1), "paper_mnist": (19, 22, 1)}
  x = rng.integers(256, size=(3, *shape.get(name, (9, 8, 3))), dtype=np.uint8)
  network = aosr.ImageClassifier(name, 4)

  def drawn(path, spec):
    if path[-1].key in ("var", "scale"):
      return rng.uniform(0.5, 1.5, spec.shape).astype(np.float32)
    spread = np.prod(spec.shape[:-1]) ** -0.5 if spec.ndim > 1 else 0.2
    return rng.standard_normal(spec.shape, np.float32) * np.float32(spread)

  shapes = jax.eval_shape(network.init, jax.random.key(0), x.astype(np.float32))
  mean, deviation = np.float32(rng.uniform(0.2, 0.3, (2, x.shape[3])))
  options = {"mirror": name != "vgg", "fine_tuned": name != "paper_mnist"}
  variables = jax.tree.map_with_path(drawn, shapes)
  encoder = trained.TrainedEncoder(name, variables, mean, deviation, **options)
  views = [(x / 255 - mean) / deviation]
  views += [views[0][:, :, ::-1]] * encoder.mirror
  describe = jax.jit(lambda *given: network.apply(*given, method="describe"))
  outputs = zip(*(describe(variables, view) for view in views), strict=True)
  logits, *features = (np.mean(each, axis=0) for each in outputs)
  expected = [np.hstack(features), logits] if encoder.fine_tuned else [logits[:, :-1]]
  schema = Images(x.shape[1:], unit_pixels=True)
  for found in (encoder.encode_in_numpy(x), in_onnx(encoder, schema, {"x": x})):
    for ours, theirs in zip(found[: len(expected)], expected, strict=True):
      np.testing.assert_allclose(ours, theirs, 1e-4, 1e-4)


@pytest.mark.parametrize(("mean", "is_unit"), [(0.0, True), (120.0, False)])
def test_a_network_trained_on_other_ranges_takes_floats(mean, is_unit):
  encoder = aosr.load_predictor(IMAGES)._state.kind.encoder
  encoder = dataclasses.replace(encoder, mean=np.float32([mean]))
  x = np.float32(samples.stripes(2)[0] / 255 - 0.5 + mean)
  schema = Images((8, 8, 1), unit_pixels=is_unit)
  found, _ = in_onnx(encoder, schema, {"x": np.r_[x, x * np.nan]})
  np.testing.assert_allclose(found[:2], encoder.encode_in_numpy(x).features, 1e-4, 1e-4)
  assert np.isfinite(found).all()


def test_the_graph_resizes_as_pillow_does(rng):
  x = ndx.argument(shape=("n", "h", "w", "c"), dtype=ndx.uint8)
  graph = ndx.build({"x": x}, {"y": onnx_encoders._preprocessed(dinov2.Config(), x)})
  session = onnxruntime.InferenceSession(graph.SerializeToString())
  for shape in [(32, 32, 3), (256, 256, 3), (301, 517, 3), (700, 90, 1), (1, 3, 1)]:
    images = rng.integers(256, size=(2, *shape), dtype=np.uint8)
    [found] = session.run(None, {"x": images})
    apart = np.abs(found - dinov2.preprocess(dinov2.Config(), images))
    assert apart.max() <= 2 and apart.mean() < 0.005, shape


def test_mistaken_inputs_are_refused():
  predictor, (x, _) = aosr.load_predictor(IMAGES), samples.stripes(2)
  mistakes = {
    r"x\[None\]": x[0],
    "must have shape": x[:, :4],
    "channels came first": x.transpose(0, 3, 1, 2),
    "NaN": x * np.nan,
  }
  for message, bad in mistakes.items():
    with pytest.raises(ValueError, match=message):
      predictor.predict(bad)
  with pytest.warns(UserWarning, match="expects uint8"):
    predictor.predict(x.astype(int))
  assert predictor.predict(x[:0]).shape == (0,)
  with pytest.raises(ValueError, match="a list of texts"):
    aosr.load_predictor(TEXT).predict("my card")


@pytest.mark.parametrize(
  ("kind", "flag", "message"),
  [
    ("module", "", "own network (Mine)"),
    ("function", "", "own encoder (four_pixels)"),
    ("images", "--embeddings", "takes no embeddings"),
  ],
)
def test_what_cannot_be_exported_is_refused(kind, flag, message, tmp_path, capsys):
  path = kinds.FIXTURES / f"v1/{kind}.aosr"
  words = ["export", f"--model={path}", f"--output={tmp_path}/m.onnx", *flag.split()]
  assert main.main(words) != 0
  assert message in capsys.readouterr().err
  assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
  ("kind", "needs"), [("text", "tokenizers"), ("images", ""), ("pretrained", "PIL")]
)
def test_a_used_predictor_pickles_and_needs_few_libraries(kind, needs):
  script = """
import multiprocessing, pickle, sys
allowed = {"aosr", "numpy", sys.argv[2], *sys.stdlib_module_names}
class Only:
  def find_spec(self, name, *_):
    if name.split(".")[0] not in allowed and name[0] != "_":
      raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Only())
import aosr
sent, x, expected = pickle.load(sys.stdin.buffer)
predictor = aosr.load_predictor(sys.argv[1])
def answer(x):
  return predictor.predict(x).tolist()
assert answer(x) == sent.predict(x).tolist() == expected
with multiprocessing.get_context("fork").Pool(1) as workers:
  assert workers.map(answer, [x]) == [expected]
"""
  path = kinds.FIXTURES / f"v2/{kind}.aosr"
  x, _ = kinds.data(kind, n=8, seed=1, classes=range(4))
  recorded = json.loads(path.with_name("expected.json").read_text())[kind]
  (predictor := aosr.load_predictor(path)).predict(x)
  sent = pickle.dumps((predictor, x, recorded["prediction"]))
  command = [sys.executable, "-c", script, path, needs]
  subprocess.run(command, input=sent, cwd=samples.ROOT, check=True, timeout=120)


def test_reading_a_file_holds_its_arrays_once(tmp_path):
  archive.write(tmp_path / "m", "model", {"weights": (weights := np.ones(2**20))})
  tracemalloc.start()
  archive.read(tmp_path / "m", "model")
  _, peak = tracemalloc.get_traced_memory()
  tracemalloc.stop()
  assert peak < 1.2 * weights.nbytes
