"""Sentence encoders, from the files that sentence-transformers publishes."""

import dataclasses
import functools
import json
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from aosr import messages
from aosr.detector.encoding import Encoding
from aosr.networks import bert, published, runners, tokens

_FILES = (
  "config.json",
  "modules.json",
  "sentence_bert_config.json",
  "1_Pooling/config.json",
  "tokenizer.json",
  "model.safetensors",
)
_RENAMES = {
  r".*(pooler\..*|position_ids)": "",
  r"_embeddings\.weight": "_embeddings",
  r"embeddings\.LayerNorm": "norm",
  r"attention\.output\.LayerNorm": "norm1",
  r"output\.LayerNorm": "norm2",
  r"intermediate\.dense": "fc1",
  r"(?<=\d\.)output\.dense": "fc2",
}
_OPTIONAL_FILES = ("tokenizer_config.json", "config_sentence_transformers.json")
_USUAL = {
  "model_type": "bert",
  "hidden_act": "gelu",
  "position_embedding_type": "absolute",
  "is_decoder": False,
  "transformer_task": "feature-extraction",
  "truncation_side": "right",
  "truncate_dim": None,
}
# By their names in sentence-transformers 6, and before it.
_POOLINGS = {"mean": "mean", "cls": "first"}
_POOLINGS |= {"pooling_mode_mean_tokens": "mean", "pooling_mode_cls_token": "first"}
_TEXTS_AT_ONCE = 2048  # Bounds the memory for tokens and slots.
_BATCH_ROWS = 4  # More are hardly faster, and one text alone costs a whole batch.
_BLAS_ROWS = 4  # NumPy multiplies 12 tokens a quarter faster than 11.


def _pooling(settings: dict[str, Any]) -> str:
  modes = [k for k, on in settings.items() if k.startswith("pooling_mode_") and on]
  modes = np.ravel(settings.get("pooling_mode", modes)).tolist()
  if len(modes) != 1 or modes[0] not in _POOLINGS:
    raise ValueError(f"it pools by {modes}")
  return _POOLINGS[modes[0]]


def _config(files: dict[str, Any]) -> bert.Config:
  """Reads the JSON files. Refuses a model that `bert.embed` would get wrong."""
  model, modules, limits, pooling, _, tokenizer, whole = files.values()
  published.require(tokenizer | whole | limits | model, _USUAL)
  steps = [module["type"].split(".")[-1] for module in modules]
  if steps[2:] not in ([], ["Normalize"]):
    raise ValueError(f"its modules are {steps}")
  prompt = whole.get("prompts", {}).get(whole.get("default_prompt_name"), "")
  if prompt:
    published.require(pooling, {"include_prompt": True})
  positions = model["max_position_embeddings"]
  limit = limits.get("max_seq_length") or tokenizer.get("model_max_length", positions)
  return bert.Config(
    width=model["hidden_size"],
    hidden=model["intermediate_size"],
    layers=model["num_hidden_layers"],
    heads=model["num_attention_heads"],
    epsilon=model["layer_norm_eps"],
    max_tokens=min(limit, positions),
    pooling=_pooling(pooling),
    normalize="Normalize" in steps,
    prompt=prompt,
  )


def _definition(files: dict[str, Any]) -> bytes:
  """Returns `tokenizer.json`, with what the other files say of the letters' case."""
  definition, settings = files["tokenizer.json"], files["tokenizer_config.json"]
  steps = [definition["normalizer"]] if definition.get("normalizer") else []
  if steps and steps[0]["type"] == "BertNormalizer" and "do_lower_case" in settings:
    steps[0]["lowercase"] = settings["do_lower_case"]
  if files["sentence_bert_config.json"].get("do_lower_case"):
    steps = [{"type": "Lowercase"}, *steps]
    definition["normalizer"] = {"type": "Sequence", "normalizers": steps}
  return json.dumps(definition, ensure_ascii=False).encode()


@dataclasses.dataclass(frozen=True, eq=False)
class SentenceEncoder(published.Encoder):
  """A BERT, and its `tokenizer.json`. A subclass names one published model."""

  takes = "text"
  definition: bytes = dataclasses.field(repr=False)

  @property
  def width(self) -> int:
    """Of an embedding."""
    return self.config.width * (2 if bert.TUNED in self.params else 1)

  @functools.cached_property
  def tokenizer(self) -> tokens.Tokenizer:
    """Maps texts to their token ids."""
    return tokens.Tokenizer(self.definition, self.config.max_tokens, self.config.prompt)

  @functools.cached_property
  def _map(self) -> runners.Runner:
    return runners.in_jax(bert.embed, self.config, self.params, _BATCH_ROWS)

  def _embedded(
    self, x: Any, embed: Callable[[list[list[int]]], np.ndarray]
  ) -> Encoding:
    """Tokenizes the texts a part at a time, and warns of what could not be read."""
    embeddings = np.empty((len(x), self.width), np.float32)
    unreadable = cut = 0
    for first in range(0, len(x), _TEXTS_AT_ONCE):
      part = slice(first, first + _TEXTS_AT_ONCE)
      texts, are_cut = self.tokenizer.split(x[part])
      cut += sum(are_cut)
      unreadable += sum(map(self.tokenizer.is_unreadable, texts))
      embeddings[part] = embed(texts)
    tokens.warn_if_unreadable(unreadable, len(x))
    tokens.warn_if_cut(cut, len(x))
    return Encoding(embeddings)

  def encode(self, x: Any, description: str | None = None) -> Encoding:
    """Returns the embeddings of a sequence of strings."""
    from aosr import progress

    def embed(texts: list[list[int]]) -> np.ndarray:
      embeddings = bert.in_rows(self._map, texts, self.config.max_tokens)
      bar.update(len(texts))
      return embeddings

    with progress.bar(description, len(x)) as bar:
      return self._embedded(x, embed)

  def encode_in_numpy(self, x: Any) -> Encoding:
    """Returns the same without JAX."""

    def run(rows: bert.Packed) -> np.ndarray:
      each = zip(*(array[:, None] for array in rows), strict=True)
      packed = (bert.Packed(*row) for row in each)
      return np.concatenate([bert.embed(self.config, self.params, p) for p in packed])

    def embed(texts: list[list[int]]) -> np.ndarray:
      # Nothing is compiled, so a row need be no longer than its texts.
      needed = -(-sum(map(len, texts)) // _BLAS_ROWS) * _BLAS_ROWS
      return bert.in_rows(run, texts, min(needed, self.config.max_tokens))

    return self._embedded(x, embed)

  def state(self) -> dict[str, Any]:
    """Returns what is saved, with the tokenizer."""
    return super().state() | {"tokenizer": np.frombuffer(self.definition, np.uint8)}

  @classmethod
  def restore(cls, state: dict[str, Any]) -> Self:
    """Inverts `state`."""
    config = bert.Config(**state["config"])
    return cls(config, state["params"], state["tokenizer"].tobytes())

  @classmethod
  def load(cls, folder: published.Folder = None) -> Self:
    """Reads the published files from `folder`, or from the model hub."""
    *paths, weights = cls.files(folder)
    try:
      contents = [json.loads(path.read_bytes()) for path in paths]
      files = dict(zip(_FILES[:-1], contents, strict=True))
      for name in _OPTIONAL_FILES:
        path = weights.with_name(name)
        files[name] = json.loads(path.read_bytes()) if path.exists() else {}
      config, definition = _config(files), _definition(files)
      encoder = cls(config, published.read_params(weights, _RENAMES), definition)
      encoder.tokenizer([])  # A damaged one fails here.
    except (OSError, KeyError, ValueError) as error:
      raise messages.InputError(
        f"{weights.parent} does not hold a sentence-transformers BERT with mean or "
        f"first-token pooling, as {', '.join(_FILES)} ({error})."
      ) from error
    return encoder


class MiniLM(SentenceEncoder):
  """all-MiniLM-L6-v2, for English."""

  name = "minilm"
  source = published.Source(
    "sentence-transformers/all-MiniLM-L6-v2",
    "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    _FILES,
    megabytes=91,
  )


class MultilingualMiniLM(SentenceEncoder):
  """paraphrase-multilingual-MiniLM-L12-v2, for some 50 languages."""

  name = "minilm-multilingual"
  source = published.Source(
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
    _FILES,
    megabytes=480,
  )
