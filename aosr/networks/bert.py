"""BERT (Devlin et al., 2019), pooled as in Sentence-BERT, on packed rows.

A packed row holds several texts end to end, and each attends only to itself. So texts
of any length share two compiled shapes, and little work is spent on padding.
"""

import bisect
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from aosr.detector.encoding import Array
from aosr.frozen import Frozen
from aosr.networks import operations
from aosr.networks.operations import Params

SLOTS = 16  # The most texts in a row.
SHORT_ROW = 64  # Tokens. Attention costs the square of a row's length.
TUNED = "tuned"  # Among the parameters, the tuned copy of the top layers.
_TOP_LAYERS = 2  # Tuning more was slower, and told unknowns apart no better.
_LEAST_SQUARES = 1e-24  # An empty slot has no length to divide by.


class Config(Frozen, eq=True):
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


def _through(config: Config, blocks: Params, x: Array, slots: Array) -> Array:
  """Passes tokens through some of the layers, in their order."""
  same_text = slots[:, :, None] == slots[:, None, :]
  for name in layer_names(config):
    if block := blocks.get(name):
      x = x + operations.attention(x, block, config.heads, same_text)
      x = operations.layer_norm(x, block["norm1"], config.epsilon)
      x = x + operations.feed_forward(x, block)
      x = operations.layer_norm(x, block["norm2"], config.epsilon)
  return x


def layer_names(config: Config) -> list[str]:
  """Returns the layers' names among the parameters, from the lowest up."""
  return [f"layer{layer}" for layer in range(config.layers)]


def top_layers(config: Config, params: Params) -> Params:
  """Returns the layers that can be tuned."""
  return {name: params[name] for name in layer_names(config)[-_TOP_LAYERS:]}


def below_top(config: Config, params: Params, rows: Packed) -> Array:
  """Returns the tokens as the top layers get them, `[rows, length, width]`."""
  x = operations.look_up(params["word_embeddings"], rows.tokens)
  x = x + operations.look_up(params["position_embeddings"], rows.positions)
  x = x + params["token_type_embeddings"][0, :]
  x = operations.layer_norm(x, params["norm"], config.epsilon)
  lower = {name: params[name] for name in layer_names(config)[:-_TOP_LAYERS]}
  return _through(config, lower, x, rows.slots)


def pooled(
  config: Config, top: Params, x: Array, rows: Packed, slots: int = SLOTS
) -> Array:
  """Finishes what `below_top` began, with the `top` layers."""
  xp, x = x.__array_namespace__(), _through(config, top, x, rows.slots)
  members = rows.slots[:, None, :] == xp.arange(slots)[None, :, None]
  if config.pooling == "first":
    members = members & (rows.positions[:, None, :] == 0)
  weights = xp.astype(members, xp.float32)
  counts = xp.maximum(xp.sum(weights, axis=2, keepdims=True), 1.0)
  means = operations.matmul(weights, x) / counts
  return unit_length(means) if config.normalize else means


def unit_length(x: Array) -> Array:
  """Scales the last axis to length 1."""
  xp = x.__array_namespace__()
  return x / xp.sqrt(xp.maximum(xp.sum(x * x, axis=-1, keepdims=True), _LEAST_SQUARES))


def embed(config: Config, params: Params, rows: Packed, slots: int = SLOTS) -> Array:
  """Returns the embedding of each of the first slots, `[rows, slots, width]`.

  If the top layers have a tuned copy, its embedding follows, which doubles the width.
  """
  x = below_top(config, params, rows)
  frozen = pooled(config, top_layers(config, params), x, rows, slots)
  if TUNED not in params:
    return frozen
  tuned = unit_length(pooled(config, params[TUNED], x, rows, slots))
  return x.__array_namespace__().concat([frozen, tuned], axis=2)
