"""BERT (Devlin et al., 2019) in Flax, pooled as in Sentence-BERT, on packed rows.

A packed row holds several texts end to end, and each attends only to itself. So texts
of any length share two compiled shapes, and little work is spent on padding.
"""

import bisect
import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from aosr.encoders import transformer

SLOTS = 16  # The most texts in a row.
SHORT_ROW = 64  # Tokens. Attention costs the square of a row's length.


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


class _Block(nn.Module):
  config: Config

  @nn.compact
  def __call__(self, x: jax.Array, visible: jax.Array) -> jax.Array:
    c = self.config
    x += transformer.attention(x, c.heads, visible)
    x = nn.LayerNorm(c.epsilon, name="norm1")(x)
    x += transformer.feed_forward(x, c.hidden)
    return nn.LayerNorm(c.epsilon, name="norm2")(x)


class Bert(nn.Module):
  """Maps packed rows to the embedding of each slot, `[rows, SLOTS, width]`."""

  config: Config

  @nn.compact
  def __call__(self, rows: Packed) -> jax.Array:
    c = self.config

    def look_up(table: str, indices: jax.Array) -> jax.Array:
      return jnp.asarray(self.get_variable("params", f"{table}_embeddings"))[indices]

    x = look_up("word", rows.tokens) + look_up("position", rows.positions)
    x += look_up("token_type", jnp.zeros((1, 1), int))
    x = nn.LayerNorm(c.epsilon, name="norm")(x)
    same_text = rows.slots[:, :, None] == rows.slots[:, None, :]
    for layer in range(c.layers):
      x = _Block(c, name=f"layer{layer}")(x, same_text)
    members = jax.nn.one_hot(rows.slots, SLOTS, axis=1)
    if c.pooling == "first":
      members *= rows.positions[:, None, :] == 0
    pooled = members @ x / jnp.maximum(members.sum(axis=2, keepdims=True), 1)
    if c.normalize:
      pooled /= jnp.maximum(jnp.linalg.norm(pooled, axis=2, keepdims=True), 1e-12)
    return pooled
