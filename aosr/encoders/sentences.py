"""Frozen sentence encoders, from the files that sentence-transformers publishes."""

import dataclasses
import functools
import json
from typing import Any, Self

import jax
import numpy as np

from aosr.detector.encoding import Encoding
from aosr.encoders import bert, published, tokens
from aosr.notices import messages, progress
from aosr.parallel import streaming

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
_POOLINGS = {"pooling_mode_mean_tokens": "mean", "pooling_mode_cls_token": "first"}
_TEXTS_AT_ONCE = 2048  # Bounds the memory for tokens and slots.
_BATCH_ROWS = 4  # More are hardly faster, and one text alone costs a whole batch.


def _config(model: Any, modules: Any, limits: Any, pooling: Any) -> bert.Config:
  """Reads the four JSON files. Refuses a model that `bert.Bert` would get wrong."""
  steps = [module["type"].split(".")[-1] for module in modules]
  modes = [key for key, on in pooling.items() if key.startswith("pooling_mode") and on]
  faults = {
    f"it is a {model['model_type']}": model["model_type"] != "bert",
    "its activation is not gelu": model.get("hidden_act") != "gelu",
    f"its modules are {steps}": steps[2:] not in ([], ["Normalize"]),
    f"it pools by {modes}": len(modes) != 1 or modes[0] not in _POOLINGS,
    "it lowers the case outside its tokenizer": limits.get("do_lower_case"),
  }
  for fault, found in faults.items():
    if found:
      raise ValueError(fault)
  return bert.Config(
    width=model["hidden_size"],
    hidden=model["intermediate_size"],
    layers=model["num_hidden_layers"],
    heads=model["num_attention_heads"],
    epsilon=model["layer_norm_eps"],
    max_tokens=min(limits["max_seq_length"], model["max_position_embeddings"]),
    pooling=_POOLINGS[modes[0]],
    normalize="Normalize" in steps,
  )


@dataclasses.dataclass(frozen=True, eq=False)
class SentenceEncoder(published.Encoder):
  """A frozen BERT, and its `tokenizer.json`. A subclass names one published model."""

  takes = "text"
  definition: bytes = dataclasses.field(repr=False)

  @functools.cached_property
  def tokenizer(self) -> tokens.Tokenizer:
    """Maps texts to their token ids."""
    return tokens.Tokenizer(self.definition, self.config.max_tokens)

  @functools.cached_property
  def _map(self) -> streaming.RowMap:
    fn = jax.tree_util.Partial(published.embedder(bert.Bert(self.config)), self.params)
    return streaming.RowMap(fn, _BATCH_ROWS)

  def encode(self, x: Any, description: str | None = None) -> Encoding:
    """Returns the embeddings of a sequence of strings."""
    embeddings = np.empty((len(x), self.config.width), np.float32)
    unreadable = 0
    with progress.bar(description, len(x)) as bar:
      for first in range(0, len(x), _TEXTS_AT_ONCE):
        texts = self.tokenizer(x[first : first + _TEXTS_AT_ONCE])
        unreadable += sum(map(self.tokenizer.is_unreadable, texts))
        for packed, owners in bert.pack(texts, self.config.max_tokens):
          filled = owners >= 0
          embeddings[first + owners[filled]] = self._map(packed)[filled]
        bar.update(len(texts))
    tokens.warn_if_unreadable(unreadable, len(x))
    return Encoding(embeddings)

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
    *settings, tokenizer, weights = cls.files(folder)
    try:
      config = _config(*(json.loads(path.read_bytes()) for path in settings))
      params = published.read_params(weights, _RENAMES)
      encoder = cls(config, params, tokenizer.read_bytes())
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
