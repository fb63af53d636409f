"""Sentence encoders, from the files that sentence-transformers publishes."""

import dataclasses
import functools
import json
import pathlib
from typing import Any, Self

import numpy as np

from aosr import progress
from aosr.detector.encoding import Array, Encoding
from aosr.networks import bert, encoders, tokens
from aosr.networks.operations import Params

_RENAMES = {
  r".*(pooler\..*|position_ids)": "",
  r"LayerNorm\.gamma": "LayerNorm.weight",
  r"LayerNorm\.beta": "LayerNorm.bias",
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
# The settings of `tokenizer_config.json` that overrule those of a `BertNormalizer`.
_NORMALIZER = {
  "do_lower_case": "lowercase",
  "strip_accents": "strip_accents",
  "tokenize_chinese_chars": "handle_chinese_chars",
}
_TEXTS_AT_ONCE = 2048  # Bounds the memory for tokens and slots.
_BLAS_ROWS = 4  # NumPy multiplies 12 tokens a quarter faster than 11.


def _pooling(settings: dict[str, Any]) -> str:
  modes = [k for k, on in settings.items() if k.startswith("pooling_mode_") and on]
  modes = np.ravel(settings.get("pooling_mode", modes)).tolist()
  if len(modes) != 1 or modes[0] not in _POOLINGS:
    raise ValueError(f"it pools by {modes}")
  return _POOLINGS[modes[0]]


def _processing(settings: dict[str, Any]) -> dict[str, Any]:
  """Returns the tokenizer's arguments, if they do no more than pad and cut the end."""
  by_input = settings.get("processing_kwargs") or {}
  arguments = by_input.get("common", {}) | by_input.get("text", {})
  for name, value in arguments.items():
    cuts = name == "truncation" and value in (True, "longest_first")
    if not cuts and name not in ("max_length", "padding", "pad_to_multiple_of"):
      raise ValueError(f"its processing_kwargs set {name} to {value!r}")
  return arguments


def _config(files: dict[str, Any]) -> bert.Config:
  """Reads the JSON files. Refuses a model that `bert.embed` would get wrong."""
  model, modules, limits, pooling, _, tokenizer, whole = files.values()
  encoders.require(tokenizer | whole | limits | model, _USUAL)
  steps = [module["type"].split(".")[-1] for module in modules]
  if steps[2:] not in ([], ["Normalize"]):
    raise ValueError(f"its modules are {steps}")
  prompt = whole.get("prompts", {}).get(whole.get("default_prompt_name"), "")
  if prompt:
    encoders.require(pooling, {"include_prompt": True})
  positions = model["max_position_embeddings"]
  limit = limits.get("max_seq_length") or tokenizer.get("model_max_length", positions)
  limit = _processing(limits).get("max_length") or limit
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
  """Returns `tokenizer.json`, with what the other files say of case and accents."""
  definition, settings = files["tokenizer.json"], files["tokenizer_config.json"]
  steps = [definition["normalizer"]] if definition.get("normalizer") else []
  if steps and steps[0]["type"] == "BertNormalizer":
    steps[0] |= {_NORMALIZER[k]: v for k, v in settings.items() if k in _NORMALIZER}
  if files["sentence_bert_config.json"].get("do_lower_case"):
    steps = [{"type": "Lowercase"}, *steps]
    definition["normalizer"] = {"type": "Sequence", "normalizers": steps}
  return json.dumps(definition, ensure_ascii=False).encode()


def _embed(config: bert.Config, params: Params, rows: Array) -> tuple[Array]:
  """Embeds packed rows that are stacked, `[n, 3, length]`."""
  return (bert.embed(config, params, bert.Packed(*rows.swapaxes(0, 1))),)


class SentenceEncoder(encoders.Published):
  """A BERT, and its `tokenizer.json`. A subclass names one published model."""

  takes = "text"
  what = "a sentence-transformers BERT with mean or first-token pooling, as"
  files = (
    "config.json",
    "modules.json",
    "sentence_bert_config.json",
    "1_Pooling/config.json",
    "tokenizer.json",
    "model.safetensors",
  )
  config_type = bert.Config
  definition: bytes = dataclasses.field(repr=False)

  @property
  def width(self) -> int:
    """Of an embedding."""
    return self.config.width * (2 if bert.TUNED in self.params else 1)

  @functools.cached_property
  def tokenizer(self) -> tokens.Tokenizer:
    """Maps texts to their token ids."""
    return tokens.Tokenizer(self.definition, self.config.max_tokens, self.config.prompt)

  def _network(self) -> tuple[encoders.Network, Any, Params]:
    return _embed, self.config, self.params

  def _embedded(self, run: encoders.Runner, texts: list[list[int]]) -> np.ndarray:
    longest = self.config.max_tokens
    if run == self._in_numpy:  # It compiles nothing, so rows may be of any length.
      longest = min(longest, -(-sum(map(len, texts)) // _BLAS_ROWS) * _BLAS_ROWS)
    embeddings = np.empty((len(texts), self.width), np.float32)
    for rows, owners in bert.pack(texts, longest):
      (slots,) = run(np.stack(rows, axis=1))
      embeddings[owners[owners >= 0]] = slots[owners >= 0]
    return embeddings

  def _encode(self, run: encoders.Runner, x: Any, description: str | None) -> Encoding:
    """Tokenizes the texts a part at a time, and warns of what could not be read."""
    embeddings = np.empty((len(x), self.width), np.float32)
    unreadable = cut = 0
    for first in progress.each(description, range(0, len(x), _TEXTS_AT_ONCE)):
      part = slice(first, first + _TEXTS_AT_ONCE)
      texts, are_cut = self.tokenizer.split(x[part])
      cut += sum(are_cut)
      unreadable += sum(map(self.tokenizer.is_unreadable, texts))
      embeddings[part] = self._embedded(run, texts)
    tokens.warn(len(x), cut, unreadable)
    return Encoding(embeddings)

  def state(self) -> dict[str, Any]:
    """Returns what is saved, with the tokenizer."""
    return super().state() | {"tokenizer": np.frombuffer(self.definition, np.uint8)}

  @classmethod
  def restore(cls, state: dict[str, Any], *_: Any) -> Self:
    """Inverts `state`."""
    return super().restore(state, state["tokenizer"].tobytes())

  @classmethod
  def _read(cls, paths: list[pathlib.Path]) -> Self:
    *settings, weights = paths
    contents = [json.loads(path.read_bytes()) for path in settings]
    files = dict(zip(cls.files, contents, strict=False))
    for path in map(weights.with_name, _OPTIONAL_FILES):
      files[path.name] = json.loads(path.read_bytes()) if path.exists() else {}
    config, definition = _config(files), _definition(files)
    encoder = cls(config, encoders.read_params(weights, _RENAMES), definition)
    # A damaged tokenizer, or weights by other names, fail here.
    encoder._embedded(encoder._in_numpy, encoder.tokenizer([""]))
    return encoder


class MiniLM(SentenceEncoder):
  """all-MiniLM-L6-v2, for English."""

  name = "minilm"
  repository = "sentence-transformers/all-MiniLM-L6-v2"
  revision = "1110a243fdf4706b3f48f1d95db1a4f5529b4d41"
  megabytes = 91


class MultilingualMiniLM(SentenceEncoder):
  """paraphrase-multilingual-MiniLM-L12-v2, for some 50 languages."""

  name = "minilm-multilingual"
  repository = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
  revision = "e8f8c211226b894fcb81acc59f3b34ba3efd5f42"
  megabytes = 480
