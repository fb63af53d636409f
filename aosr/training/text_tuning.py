"""Tuning a copy of a sentence encoder's top layers on the known classes."""

import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from aosr.networks import bert, encoders, tokens
from aosr.networks.sentences import SentenceEncoder
from aosr.training import checkpoints, jobs, loop, steps

# What the lower layers make of the texts is held in memory, so both are capped.
_MOST_TEXTS, _MOST_TOKENS = 20_000, bert.SHORT_ROW
_BATCH_ROWS = 8
_LEARNING_RATE = 7e-4
_COSINE_SCALE = 16.0


class _Cosines(nn.Module):
  """Maps packed rows to each slot's logits: its cosines to a vector for each class."""

  config: bert.Config

  def __call__(self, x: jax.Array, train: bool = True) -> jax.Array:
    params = self.variables["params"]
    positions, slots = x[..., -2].astype(int), x[..., -1].astype(int)
    rows, states = bert.Packed(None, positions, slots), x[..., :-2].astype(jnp.float32)
    embeddings = bert.pooled(self.config, params[bert.TUNED], states, rows)
    cosines = bert.unit_length(embeddings) @ bert.unit_length(params["classes"]).T
    return _COSINE_SCALE * cosines


def _row_loss(logits: jax.Array, labels: jax.Array) -> jax.Array:
  """Sums the cross-entropy over each row's slots. An empty one has the label -1."""
  chosen = jax.nn.one_hot(labels, logits.shape[-1])
  return -jnp.sum(chosen * jax.nn.log_softmax(logits), axis=(1, 2))


def _below_top(config: bert.Config, params: Any, rows: bert.Packed) -> jax.Array:
  """Returns the tokens as the top layers get them, each with its position and slot."""
  places = jnp.stack([rows.positions, rows.slots], axis=2)
  states = bert.below_top(config, params, rows)
  return jnp.concatenate([states, places], axis=2).astype(jnp.float16)


def _packed(encoder: SentenceEncoder, texts: np.ndarray) -> tuple[np.ndarray, ...]:
  """Returns the network's input rows, and the index of each slot's text, or -1."""
  starts = [tokens.shortened(ids, _MOST_TOKENS) for ids in encoder.tokenizer(texts)]
  ((rows, owners),) = bert.pack(starts, _MOST_TOKENS)
  run = encoders.in_jax(_below_top, encoder.config, encoder.params, _BATCH_ROWS)
  return run(rows, "Encoding"), owners


def tuned(
  job: jobs.Job, encoder: SentenceEncoder, texts: np.ndarray, frozen: np.ndarray
) -> SentenceEncoder:
  """Returns the encoder with tuned top layers beside its own.

  Args:
    job: The rows that may tune it.
    encoder: As it was published.
    texts: Those of the job's rows.
    frozen: Their embeddings.
  """
  classes = range(job.num_classes)
  sums = np.stack([frozen[job.labels == label].sum(axis=0) for label in classes])
  start = {
    bert.TUNED: bert.top_layers(encoder.config, encoder.params),
    "classes": bert.unit_length(sums.astype(np.float32)),
  }
  texts, labels = texts[:_MOST_TEXTS], job.labels[:_MOST_TEXTS]
  rows, owners = _packed(encoder, texts)
  slot_labels = np.where(owners < 0, -1, labels[owners])
  passes = job.recipe.encoder_epochs or 0
  count = math.ceil(passes * len(rows) / _BATCH_ROWS)
  objective = steps.Objective(
    _Cosines(encoder.config),
    count,
    _LEARNING_RATE,
    loss=_row_loss,
    optimizer=steps.plain_adam,
  )
  spelt = np.frombuffer(repr(texts.tolist()).encode(), np.uint8)
  origin = {"starting weights": checkpoints.digest(*jax.tree.leaves(start[bert.TUNED]))}
  variables = loop.train(
    objective,
    loop.Batches(rows, slot_labels, job.recipe.seed, batch_size=_BATCH_ROWS),
    variables={"params": start},
    checkpoint=job.checkpoint("encoder", spelt, labels, steps=count, **origin),
    description="Tuning the encoder",
  )
  top = {bert.TUNED: variables["params"][bert.TUNED]}
  return encoder.replace(params=encoder.params | top)
