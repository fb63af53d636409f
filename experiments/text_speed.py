"""The sentence encoder beside ONNX Runtime: the same embeddings, and at what rate.

It needs `onnxruntime`, which aosr does not install.
"""

import time
from collections.abc import Callable, Sequence

import numpy as np

from aosr.encoders import published, sentences

ONNX = published.Source(
  "Xenova/all-MiniLM-L6-v2",
  "751bff37182d3f1213fa05d7196b954e230abad9",
  ("onnx/model.onnx",),
  megabytes=90,
)
_PEER_BATCHES = (16, 32, 128)
Embed = Callable[[Sequence[str]], np.ndarray]


def onnx_embedder(encoder: sentences.SentenceEncoder, batch: int) -> Embed:
  """Returns all-MiniLM-L6-v2 in ONNX Runtime, on batches of texts of like length."""
  import onnxruntime

  session = onnxruntime.InferenceSession(published.download(ONNX, ONNX.files[0]))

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
  """Returns both warm rates in texts a second, and the embeddings' largest difference.

  The two take turns, and each keeps its fastest; ONNX Runtime's is over three batch
  sizes too. Both times include tokenizing.
  """
  encoder = sentences.MiniLM.load()
  methods: dict[object, Embed] = {"aosr": lambda x: encoder.encode(x).features}
  methods |= {batch: onnx_embedder(encoder, batch) for batch in _PEER_BATCHES}
  methods["aosr"](texts)  # Compiles.
  rates, found = dict.fromkeys(methods, 0.0), {}
  for _ in range(repeats):
    for name, embed in methods.items():
      start = time.perf_counter()
      found[name] = embed(texts)
      rates[name] = max(rates[name], len(texts) / (time.perf_counter() - start))
  difference = np.abs(found["aosr"] - found[_PEER_BATCHES[0]]).max()
  return {
    "aosr": rates["aosr"],
    "onnxruntime": max(rates[batch] for batch in _PEER_BATCHES),
    "largest_difference": float(difference),
  }
