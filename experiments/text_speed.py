"""Raw text in each runtime, beside MiniLM's public file in ONNX Runtime.

It needs Linux, `clinc150.parquet`, and the `onnx` extra with `onnxruntime`. Set
OMP_NUM_THREADS to give NumPy and ONNX Runtime fewer threads than there are cores.
"""

import dataclasses
import os
import pathlib
import tempfile
import time
from collections.abc import Callable, Sequence
from typing import Any

import huggingface_hub
import numpy as np
import pandas as pd

import aosr
from aosr.networks import sentences
from aosr.storage import models
from experiments import cold_starts, harness

_PEER = "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"
_PEER_REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
_PEER_BATCHES = (16, 32, 128)
_TURNS, _WARM_TEXTS = 5, 100
Embed = Callable[[Sequence[str]], np.ndarray]


@dataclasses.dataclass(frozen=True)
class Config(harness.Config):
  """The model knows so many `intents`, and the rates are over so many `texts`."""

  intents: int = 30
  texts: int = 500


PRESETS = {"cpu": Config(), "paper": Config(intents=150, texts=2000)}


def _session(graph: Any) -> Any:
  import onnxruntime

  options = onnxruntime.SessionOptions()
  options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS", 0))
  return onnxruntime.InferenceSession(graph, options)


def onnx_embedder(encoder: sentences.SentenceEncoder, batch: int) -> Embed:
  """Returns all-MiniLM-L6-v2 in ONNX Runtime, on batches of texts of like length."""
  session = _session(huggingface_hub.hf_hub_download(*_PEER, revision=_PEER_REVISION))

  def embed(texts: Sequence[str]) -> np.ndarray:
    ids = encoder.tokenizer(texts)
    order = np.argsort([len(text) for text in ids])
    sums = np.empty((len(ids), encoder.config.width), np.float32)
    for first in range(0, len(ids), batch):
      chosen = order[first : first + batch]
      sizes = np.array([len(ids[i]) for i in chosen])
      mask = np.arange(sizes.max()) < sizes[:, None]
      tokens = np.zeros(mask.shape, np.int64)
      tokens[mask] = np.concatenate([ids[i] for i in chosen])
      inputs = {
        "input_ids": tokens,
        "attention_mask": mask.astype(np.int64),
        "token_type_ids": np.zeros_like(tokens),
      }
      sums[chosen] = (session.run(None, inputs)[0] * mask[..., None]).sum(axis=1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)

  return embed


def compare(texts: Sequence[str], repeats: int = 3) -> dict[str, float]:
  """Returns warm rates in texts a second, and the embeddings' largest difference.

  They take turns, and each keeps its fastest; ONNX Runtime's is over three batch sizes
  too. All times include tokenizing.
  """
  encoder = sentences.MiniLM.load()
  methods: dict[object, Embed] = {
    "aosr": lambda x: encoder.encode(x).features,
    "numpy": lambda x: encoder.encode_in_numpy(x).features,
  }
  methods |= {batch: onnx_embedder(encoder, batch) for batch in _PEER_BATCHES}
  methods["aosr"](texts)  # Compiles.
  rates, found = dict.fromkeys(methods, 0.0), {}
  for _ in range(repeats):
    for name, embed in methods.items():
      start = time.perf_counter()
      found[name] = embed(texts)
      rates[name] = max(rates[name], len(texts) / (time.perf_counter() - start))
  ours = np.array([found["aosr"], found["numpy"]])
  return {
    "aosr": rates["aosr"],
    "numpy": rates["numpy"],
    "onnxruntime": max(rates[batch] for batch in _PEER_BATCHES),
    "largest_difference": float(np.abs(ours - found[_PEER_BATCHES[0]]).max()),
  }


def _cold(path: pathlib.Path, text: str) -> dict[str, float]:
  found = {}
  for opener in ("load", "load_predictor"):
    code = f"import aosr; aosr.{opener}({path.name!r}).predict([{text!r}])"
    taken, peak = cold_starts.first_answer(str(path.parent), code)
    found[f"`{opener}`: start, load and answer one text, s"] = taken
    found[f"`{opener}`: its peak memory, MB"] = peak
  return found


def _warm(path: pathlib.Path, texts: Sequence[str]) -> dict[str, float]:
  """Returns each runtime's median milliseconds for one text, in its fastest turn."""
  from aosr.storage import onnx_graphs

  fitted = models.load_without_jax(path)
  encoder: Any = fitted.kind.encoder
  session = _session(onnx_graphs.build(fitted).SerializeToString())

  def exported(texts: Sequence[str]) -> Any:
    ids = np.array(encoder.tokenizer(texts), np.int64)
    return session.run(None, {"input_ids": ids, "attention_mask": np.ones_like(ids)})

  def milliseconds(answer: Callable[[Sequence[str]], Any], text: str) -> float:
    start = time.perf_counter()
    answer([text])
    return 1e3 * (time.perf_counter() - start)

  methods: dict[str, Callable[[Sequence[str]], Any]] = {
    "`load_predictor`: one warm text, ms": aosr.load_predictor(path).predict,
    "`aosr export`: the same, ms": exported,
    "the public ONNX file: only its embedding, ms": onnx_embedder(encoder, 1),
  }
  found = dict.fromkeys(methods, np.inf)
  for _ in range(_TURNS):
    for name, answer in methods.items():
      median = np.median([milliseconds(answer, text) for text in texts])
      found[name] = min(found[name], float(median))
  return found


def run(config: Config) -> None:
  """Fits a model of some intents, and times its answers."""
  frame = pd.read_parquet(pathlib.Path(config.data, "clinc150.parquet"))
  train = frame[(frame["split"] == "train") & (frame["label"] != "oos")]
  train = train[train["label"].isin(train["label"].unique()[: config.intents])]
  texts = frame["text"].sample(config.texts, random_state=0).tolist()
  with tempfile.TemporaryDirectory() as folder:
    path = pathlib.Path(folder, "m.aosr")
    aosr.OpenSetClassifier().fit(train["text"], train["label"]).save(path)
    found = _cold(path, texts[0]) | _warm(path, texts[:_WARM_TEXTS])
  rates = compare(texts, repeats=2)
  found |= {
    "texts encoded a second, in JAX": rates["aosr"],
    "in NumPy": rates["numpy"],
    "by the public ONNX file": rates["onnxruntime"],
    "the embeddings' largest difference": rates["largest_difference"],
  }
  lines = ["| Work | Measured |", "| --- | --- |"]
  lines += [f"| {work} | {value:.3g} |" for work, value in found.items()]
  harness.save_results(config, pd.DataFrame([found]), {"Raw text": "\n".join(lines)})


if __name__ == "__main__":
  harness.main("text_speed", PRESETS, run)
