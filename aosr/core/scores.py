"""The unknown score: the head's opinion, fused with distances to reference rows."""

import dataclasses
import functools

import chex
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from aosr.core import kernels, reductions

TERMS = ("head", "distance", "margin")
_BLOCK_ENTRIES = 2**22
# A term from the logits is at most this many deviations below the distance term.
_TRUST = 4.0


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class References:
  """Training rows kept for distances. Call it on `[k, d]` rows to get `[k, C]`.

  The result is the log distance to each class: to its nearest row, which follows its
  shape, blended with that to its mean, which is steadier where the class is one blob.

  Attributes:
    rows: `[C, r, d + 1]`: rows that lie about the origin, each followed by its squared
      length, so that one product gives the distances. A small class repeats its rows.
    means: `[C, d]`.
    floor: Added to squared distances, so that duplicates have a finite logarithm.
    pull: The mean's share in the blend.
  """

  rows: jax.Array
  means: jax.Array
  floor: jax.Array
  pull: jax.Array

  @jax.jit
  def __call__(self, x: ArrayLike) -> jax.Array:
    classes, each, width = self.rows.shape
    x = reductions.as_float(x)
    chex.assert_shape(x, (None, width - 1))

    def block(rows: jax.Array) -> jax.Array:
      # Queries come last, so that the minimum runs across vector lanes.
      queries = jnp.pad(-2 * rows, ((0, 0), (0, 1)), constant_values=1).T
      least = kernels.matmul(self.rows, queries).min(axis=1).T
      to_row = jnp.maximum(least + jnp.sum(rows**2, axis=1, keepdims=True), 0)
      to_mean = kernels.squared_distances(rows, self.means)
      near, central = (
        jnp.log(squared + self.floor) / 2 for squared in (to_row, to_mean)
      )
      return near + self.pull * (central - near)

    return reductions.map_blocks(block, x, max(256, _BLOCK_ENTRIES // (classes * each)))


def head_scores(logits: jax.Array) -> jax.Array:
  """Returns the log odds of unknown against each known class, `[n, C]`."""
  return logits[:, -1:] - logits[:, :-1]


def _distance_margin(own: jax.Array) -> jax.Array:
  """Returns each class's log distance minus that of the nearest other class."""
  first = own.min(axis=1, keepdims=True)
  is_nearest = (own == first) & (jnp.sum(own == first, axis=1, keepdims=True) == 1)
  second = jnp.where(is_nearest, jnp.inf, own).min(axis=1, keepdims=True)
  return own - (jnp.where(is_nearest, second, first) if own.shape[1] > 1 else own)


def _terms(logits: jax.Array, distances: jax.Array, logit_margin: bool) -> jax.Array:
  """Returns each term of each class's score, `[terms, n, C]`."""
  classes = logits.shape[1] - 1
  own, pooled = distances[:, :classes], distances[:, classes:]
  if logit_margin:
    margin = logits.mean(axis=1, keepdims=True) - logits[:, :-1]
  else:
    margin = _distance_margin(own)
  terms = [head_scores(logits), own, margin]
  return jnp.stack([*terms, own - pooled] if pooled.shape[1] else terms)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Fusion:
  """Maps logits `[n, C+1]` and log distances to each class's unknown score, `[n, C]`.

  The score of class c adds three standardised terms: the log odds of unknown against
  c, the log distance to c, and a margin: that minus the log distance to the nearest
  other class. If the distances have one more column, for a pool's unknown rows, a
  fourth term is the log distance to c minus that; it counts twice.
  A row's unknown score is its least over the classes. No term from the logits may fall
  far below the second, so a distant row scores high whatever the network says of it.

  Attributes:
    center: Each term's mean on known rows.
    scale: Each term's standard deviation.
    logit_margin: Makes the margin the mean logit minus c's. It suits a network that was
      trained on images end to end.
  """

  center: jax.Array
  scale: jax.Array
  logit_margin: bool = dataclasses.field(metadata={"static": True})

  @jax.jit
  def __call__(self, logits: jax.Array, distances: jax.Array) -> jax.Array:
    terms = _terms(logits, distances, self.logit_margin) - self.center[:, None, None]
    head, distance, margin, *pooled = terms / self.scale[:, None, None]
    head = jnp.maximum(head, distance - _TRUST)
    if self.logit_margin:
      margin = jnp.maximum(margin, distance - _TRUST)
    return head + distance + margin + 2 * sum(pooled)


@functools.partial(jax.jit, static_argnames="logit_margin")
def fit_fusion(
  logits: jax.Array, distances: jax.Array, *, logit_margin: bool = False
) -> Fusion:
  """Standardises the score's terms on known rows that are not among the references."""
  least = _terms(logits, distances, logit_margin).min(axis=2)
  # Few or identical rows have no spread.
  floor = jnp.full(len(least), 0.02).at[0].set(0.5)
  return Fusion(least.mean(axis=1), jnp.maximum(least.std(axis=1), floor), logit_margin)
