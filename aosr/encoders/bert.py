"""BERT (Devlin et al., 2019), pooled as in Sentence-BERT, on packed rows.

A packed row holds several texts end to end, and each attends only to itself. So texts
of any length share two compiled shapes, and little work is spent on padding.
"""

import bisect
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from aosr.detector.encoding import Array
from aosr.encoders import operations, transformer
from aosr.encoders.operations import Params

SLOTS = 16  # The most texts in a row.
SHORT_ROW = 64  # Tokens. Attention costs the square of a row's length.
_LEAST_SQUARES = 1e-24  # An empty slot has no length to divide by.


@dataclasses.dataclass(frozen=True)
class Config:
  """The architecture and the pooling. Saved models hold these names.

  Attributes:
    width: Of a token, and of the embedding.
    hidden: The width inside the feed-forward layers.
    layers: Their number.
    heads: Of attention.
    epsilon: Of the layer norms.
    max_tokens: A text is cut to this length, counting its two end marks.
    pooling: "mean" of the tokens, or "first" token.
    normalize: Whether embeddings have unit length.
    prompt: What is put before every text.
  """

  width: int
  hidden: int
  layers: int
  heads: int
  epsilon: float
  max_tokens: int
  pooling: str
  normalize: bool
  prompt: str = ""


class Packed(NamedTuple):
  """Rows of tokens, each array `[rows, length]`.

  Attributes:
    tokens: Their ids.
    positions: Each token's place in its own text.
    slots: Its text's place in the row; -1 for padding.
  """

  tokens: Any
  positions: Any
  slots: Any


def _fill_rows(sizes: list[int], longest: int) -> dict[int, list[list[int]]]:
  """Returns, by row length, the texts of each row: always the longest that fits."""
  waiting = sorted(range(len(sizes)), key=sizes.__getitem__)
  rows: dict[int, list[list[int]]] = {}
  while waiting:
    length = SHORT_ROW if sizes[waiting[-1]] <= SHORT_ROW < longest else longest
    row: list[int] = []
    room = length
    while len(row) < SLOTS:
      fitting = bisect.bisect_right(waiting, room, key=sizes.__getitem__)
      if not fitting:
        break
      row.append(waiting.pop(fitting - 1))
      room -= sizes[row[-1]]
    rows.setdefault(length, []).append(row)
  return rows


def pack(texts: list[list[int]], longest: int) -> Iterator[tuple[Packed, np.ndarray]]:
  """Packs texts of at most `longest` tokens.

  Yields:
    The rows of one length, and `[rows, SLOTS]`: the index of each slot's text, or -1.
  """
  for length, rows in _fill_rows([len(text) for text in texts], longest).items():
    tokens, positions = np.zeros((2, len(rows), length), np.int32)
    slots, owners = np.full_like(tokens, -1), np.full((len(rows), SLOTS), -1)
    for row, members in enumerate(rows):
      end = 0
      for slot, index in enumerate(members):
        start, end = end, end + len(texts[index])
        tokens[row, start:end] = texts[index]
        positions[row, start:end] = np.arange(end - start)
        slots[row, start:end], owners[row, slot] = slot, index
    yield Packed(tokens, positions, slots), owners


def in_rows(
  run: Callable[[Packed], np.ndarray], texts: list[list[int]], longest: int
) -> np.ndarray:
  """Returns each text's embedding, given a function that `embed`s packed rows."""
  found: dict[int, np.ndarray] = {}
  for rows, owners in pack(texts, longest):
    found |= dict(zip(owners[owners >= 0], run(rows)[owners >= 0], strict=True))
  return np.array([found[index] for index in range(len(texts))])


def embed(config: Config, params: Params, rows: Packed, slots: int = SLOTS) -> Array:
  """Returns the embedding of each of the first slots, `[rows, slots, width]`."""
  xp = rows.tokens.__array_namespace__()

  def norm(x: Array, layer: Params) -> Array:
    return operations.layer_norm(x, layer, config.epsilon)

  x = operations.look_up(params["word_embeddings"], rows.tokens)
  x = x + operations.look_up(params["position_embeddings"], rows.positions)
  x = norm(x + params["token_type_embeddings"][0, :], params["norm"])
  same_text = rows.slots[:, :, None] == rows.slots[:, None, :]
  for layer in range(config.layers):
    block = params[f"layer{layer}"]
    x = x + transformer.attention(x, block, config.heads, same_text)
    x = norm(x, block["norm1"])
    x = norm(x + transformer.feed_forward(x, block), block["norm2"])
  members = rows.slots[:, None, :] == xp.arange(slots)[None, :, None]
  if config.pooling == "first":
    members = members & (rows.positions[:, None, :] == 0)
  weights = xp.astype(members, xp.float32)
  counts = xp.maximum(xp.sum(weights, axis=2, keepdims=True), 1.0)
  pooled = operations.matmul(weights, x) / counts
  if not config.normalize:
    return pooled
  squares = xp.sum(pooled * pooled, axis=2, keepdims=True)
  return pooled / xp.sqrt(xp.maximum(squares, _LEAST_SQUARES))
