import json
import pickle
import warnings

import huggingface_hub
import numpy as np
import pytest
import safetensors.numpy
from scipy import special

from aosr import archive, messages
from aosr.networks import bert, operations, registry, sentences
from tests import samples

pytestmark = pytest.mark.filterwarnings("ignore:.*longer than the encoder reads")
TEXTS = ["My card, the card!", "", "x", "where is it? " * 7, "lost " * 99]


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
  folder = tmp_path_factory.mktemp("minilm")
  samples.write_minilm(folder)
  return sentences.MiniLM.load(folder)


def embed(encoder, texts):
  return encoder.encode(np.array(texts, object)).features


def reference(tensors, ids):
  """One text's tokens in float64, read straight from PyTorch's layout."""

  def linear(x, name):
    return x @ tensors[f"{name}.weight"].T + tensors[f"{name}.bias"]

  def norm(x, name):
    x = (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)
    return x * tensors[f"{name}.LayerNorm.weight"] + tensors[f"{name}.LayerNorm.bias"]

  x = tensors["embeddings.word_embeddings.weight"][ids].astype(float)
  x += tensors["embeddings.position_embeddings.weight"][: len(ids)]
  x = norm(x + tensors["embeddings.token_type_embeddings.weight"][0], "embeddings")
  for layer in ("encoder.layer.0", "encoder.layer.1"):
    parts = [
      linear(x, f"{layer}.attention.self.{n}") for n in ("query", "key", "value")
    ]
    heads = zip(*(np.split(part, 4, axis=1) for part in parts), strict=True)
    y = np.hstack([special.softmax(q @ k.T / 2, axis=1) @ v for q, k, v in heads])
    x = x + linear(y, f"{layer}.attention.output.dense")
    x = norm(x, f"{layer}.attention.output")
    y = linear(x, f"{layer}.intermediate.dense")
    y = linear(y * special.ndtr(y), f"{layer}.output.dense")
    x = norm(x + y, f"{layer}.output")
  return x


def test_the_architecture_on_random_weights(tiny, tmp_path):
  tensors, ids = samples.write_minilm(tmp_path), tiny.tokenizer(TEXTS)
  assert [len(text) for text in ids] == [8, 2, 3, 72, 96]
  means = np.array([reference(tensors, text).mean(axis=0) for text in ids])
  expected = means / np.linalg.norm(means, axis=1, keepdims=True)
  np.testing.assert_allclose(embed(tiny, TEXTS), expected, atol=1e-5)
  np.testing.assert_allclose(tiny.encode_in_numpy(TEXTS).features, expected, atol=1e-5)


def test_the_gelu_is_the_exact_one():
  x = np.r_[np.linspace(-9, 9, 9999), -1e9, 1e9].astype(np.float32)
  np.testing.assert_allclose(operations.gelu(x), x * special.ndtr(x), 3e-7, 5e-7)


def rewrite(path, change):
  content = json.loads(path.read_text()) if path.exists() else {}
  path.write_text(json.dumps(change(content)))


def test_pooling_and_normalisation_follow_the_files(tmp_path):
  tensors = samples.write_minilm(tmp_path)
  rewrite(tmp_path / "modules.json", lambda steps: steps[:2])
  rewrite(
    tmp_path / "1_Pooling/config.json", lambda _: {"pooling_mode_cls_token": True}
  )
  encoder = sentences.MiniLM.load(tmp_path)
  expected = [reference(tensors, text)[0] for text in encoder.tokenizer(TEXTS[:3])]
  np.testing.assert_allclose(embed(encoder, TEXTS[:3]), expected, atol=1e-5)


def test_a_folder_of_sentence_transformers_6(tiny, tmp_path):
  samples.write_minilm(tmp_path)
  rewrite(tmp_path / "1_Pooling/config.json", lambda _: {"pooling_mode": "mean"})
  rewrite(tmp_path / "sentence_bert_config.json", lambda _: {})
  assert sentences.MiniLM.load(tmp_path).config.max_tokens == 100
  rewrite(tmp_path / "tokenizer_config.json", lambda _: {"model_max_length": 96})
  assert sentences.MiniLM.load(tmp_path).config == tiny.config


def test_the_case_and_the_prompt_follow_the_files_and_are_saved(tiny, tmp_path):
  def ids(text):
    state = sentences.MiniLM.load(tmp_path).state()
    return sentences.MiniLM.restore(state).tokenizer([text])

  samples.write_minilm(tmp_path)
  rewrite(tmp_path / "tokenizer_config.json", lambda _: {"do_lower_case": False})
  assert ids("My Card") != ids("my card") == tiny.tokenizer(["my card"])
  rewrite(tmp_path / "sentence_bert_config.json", lambda c: c | {"do_lower_case": True})
  assert ids("My Card") == tiny.tokenizer(["my card"])
  prompts = {"prompts": {"ask": "the ", "other": "x "}, "default_prompt_name": "ask"}
  rewrite(tmp_path / "config_sentence_transformers.json", lambda _: prompts)
  assert ids("card") == tiny.tokenizer(["the card"])
  rewrite(tmp_path / "1_Pooling/config.json", lambda c: c | {"include_prompt": False})
  with pytest.raises(messages.InputError, match="include_prompt"):
    ids("card")


def test_accents_and_the_tokenizers_arguments_follow_the_files(tiny, tmp_path):
  samples.write_minilm(tmp_path)
  assert tiny.tokenizer(["thé"]) == tiny.tokenizer(["the"])
  rewrite(tmp_path / "tokenizer_config.json", lambda _: {"strip_accents": False})
  arguments = {"processing_kwargs": {"text": {"max_length": 5, "truncation": True}}}
  rewrite(tmp_path / "sentence_bert_config.json", lambda c: c | arguments)
  accented, long = sentences.MiniLM.load(tmp_path).tokenizer(["thé", "my " * 9])
  assert (accented, long) == ([2, 1, 3], [2, 4, 4, 4, 3])


def test_weights_are_read_by_their_older_names_or_refused(tiny, tmp_path):
  tensors = samples.write_minilm(tmp_path)

  def renamed(scale, bias):
    def name(key):
      return key.replace("Norm.weight", scale).replace("Norm.bias", bias)

    older = {name(key): value for key, value in tensors.items()}
    safetensors.numpy.save_file(older, tmp_path / "model.safetensors")
    return sentences.MiniLM.load(tmp_path)

  found = embed(renamed("Norm.gamma", "Norm.beta"), TEXTS)
  np.testing.assert_array_equal(found, embed(tiny, TEXTS))
  with pytest.raises(messages.InputError, match="does not hold"):
    renamed("Norm.g", "Norm.b")


def test_texts_that_are_cut_are_counted(tiny):
  with warnings.catch_warnings(action="error"):
    embed(tiny, ["my " * 94])  # With its two marks, it just fits.
  with pytest.warns(UserWarning, match=r"2 of 5 texts \(40.0%\) are longer"):
    embed(tiny, ["my " * 94, "my " * 95, " " * 4000 + "card", "card", ""])


@pytest.mark.parametrize("longest", [10, 64, 256])
def test_packing_holds_each_text_once_and_wastes_little(longest, rng):
  sizes = np.minimum(2 + rng.geometric(0.05, 500), longest)
  texts = [rng.integers(1, 99, size).tolist() for size in sizes]
  unpacked, room = [], 0
  for rows, owners in bert.pack(texts, longest):
    assert rows.tokens.shape[1] in (bert.SHORT_ROW, longest)
    room += rows.tokens.size
    for row, slot in np.argwhere(owners >= 0):
      own = rows.slots[row] == slot
      assert rows.positions[row, own].tolist() == list(range(own.sum()))
      unpacked.append((owners[row, slot], rows.tokens[row, own].tolist()))
  assert sorted(unpacked) == list(enumerate(texts))
  assert sizes.sum() > 0.9 * room


def test_an_embedding_does_not_depend_on_its_batch(tiny, rng, monkeypatch):
  texts = [" ".join(rng.choice(list("abcdef"), n)) for n in rng.integers(0, 110, 30)]
  texts += list("abcdefghijklmnopqrstuvwxyz")  # More than one row has slots for.
  alone = np.concatenate([embed(tiny, [text]) for text in texts])
  monkeypatch.setattr(sentences, "_TEXTS_AT_ONCE", 25)
  np.testing.assert_allclose(embed(tiny, texts), alone, atol=1e-6)
  assert embed(tiny, []).shape == (0, 16)


def test_four_devices_agree_with_one(tiny, request):
  expected = embed(tiny, TEXTS[:3] * 200)
  request.getfixturevalue("four_devices")
  again = pickle.loads(pickle.dumps(tiny))
  np.testing.assert_allclose(embed(again, TEXTS[:3] * 200), expected, atol=1e-6)


def test_blank_huge_and_broken_texts(tiny):
  pairs = {
    " \n\t": "",
    "my card " * 1_250_000: "my card " * 47,
    " " * 96 * 40 + "never read": "",
    "my \ud83d card": "my ? card",
  }
  assert tiny.tokenizer(pairs) == tiny.tokenizer(pairs.values())


@pytest.mark.parametrize("foreign", ["我的卡丢了 my", "да да"])
def test_other_scripts_get_a_pointer(tiny, foreign):
  with pytest.warns(UserWarning, match="encoder='minilm-multilingual'"):
    embed(tiny, ["my card"] * 18 + [foreign])
  with warnings.catch_warnings(action="error"):
    embed(tiny, ["my card", "", "the 卡", "café"] * 5 + [foreign])


def test_a_saved_encoder_needs_no_other_file(tiny, tmp_path):
  archive.write(tmp_path / "m", "model", tiny.state())
  state = archive.read(tmp_path / "m", "model")[1]
  again = registry.PRETRAINED[state["kind"]].restore(state)
  np.testing.assert_array_equal(embed(again, TEXTS), embed(tiny, TEXTS))


@pytest.mark.parametrize(
  ("name", "change", "cause"),
  [
    ("config.json", lambda c: c | {"model_type": "mpnet"}, "model_type is 'mpnet'"),
    ("config.json", lambda c: c | {"hidden_act": "relu"}, "not 'gelu'"),
    ("modules.json", lambda steps: [*steps, {"type": "Dense"}], "'Dense'"),
    ("1_Pooling/config.json", lambda c: c | {"pooling_mode_max_tokens": 1}, "max_tok"),
    ("1_Pooling/config.json", lambda _: {"pooling_mode": ["cls", "mean"]}, "pools by"),
    ("config.json", lambda c: c | {"position_embedding_type": "relative_key"}, "relat"),
    ("config_sentence_transformers.json", lambda _: {"truncate_dim": 8}, "truncate"),
    (
      "sentence_bert_config.json",
      lambda _: {"processing_kwargs": {"common": {"add_special_tokens": False}}},
      "add_special_tokens",
    ),
    ("tokenizer.json", lambda c: c | {"model": {"type": "?"}}, "does not hold"),
  ],
)
def test_a_model_that_would_be_misread_is_refused(tmp_path, name, change, cause):
  samples.write_minilm(tmp_path)
  rewrite(tmp_path / name, change)
  with pytest.raises(messages.InputError, match=cause):
    sentences.MiniLM.load(tmp_path)


def test_downloads_are_pinned_and_a_failure_is_explained(monkeypatch):
  asked = []

  def offline(repository, name, revision):
    asked.append(revision)
    raise OSError

  monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
  for encoder in registry.PRETRAINED.values():
    with pytest.raises(messages.InputError, match="pass that as encoder_weights"):
      encoder.load()
  assert [len(commit) for commit in asked] == [40] * len(registry.PRETRAINED)


REAL_TEXTS = [
  "I lost my card, what should I do?",
  "",
  "我的银行卡丢了",
  "Où est ma carte ? 💳",
  "the card is lost and " * 80,
]
# The first values that sentence-transformers 5.3 gives for each text.
PUBLISHED = {
  "minilm": [
    [-0.02784, 0.02545, 0.02269],
    [-0.11884, 0.0483, -0.00255],
    [-0.02442, 0.07811, 0.04099],
    [0.00016, -0.01781, 0.06943],
    [-0.01686, 0.06574, -0.05091],
  ],
  "minilm-multilingual": [
    [0.19334, 0.21836, -0.0282],
    [0.22692, 0.08178, 0.02354],
    [0.10973, 0.15736, -0.22468],
    [0.21337, 0.1152, -0.11778],
    [0.31853, 0.37404, 0.00384],
  ],
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_the_real_weights_match_sentence_transformers(name, cached, recwarn):
  encoder = cached(registry.PRETRAINED[name].load)
  for encode in (encoder.encode, encoder.encode_in_numpy):
    found = encode(REAL_TEXTS).features
    np.testing.assert_allclose(found[:, :3], PUBLISHED[name], atol=1e-4)
  assert any("reads English" in str(w.message) for w in recwarn) == (name == "minilm")
