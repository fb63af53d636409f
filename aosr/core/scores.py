"""A fitted model's distances and score as jitted functions, for your own loops."""

import dataclasses
import functools

import chex
import jax
from jax.typing import ArrayLike

from aosr.core import reductions
from aosr.model import distances, terms

_BLOCK_ENTRIES = 2**22


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class References(distances.References):
  """Training rows by class. It maps `[k, d]` rows to log distances, `[k, C]`."""

  @jax.jit
  def __call__(self, x: ArrayLike) -> jax.Array:
    classes, each, width = self.rows.shape
    x = reductions.as_float(x)
    chex.assert_shape(x, (None, width - 1))
    block_rows = max(256, _BLOCK_ENTRIES // (classes * each))
    with jax.default_matmul_precision("highest"):
      return reductions.map_blocks(super().__call__, x, block_rows)


def _values(
  logits: jax.Array, distances: jax.Array, logit_margin: bool
) -> dict[terms.Term, jax.Array]:
  classes = logits.shape[1] - 1
  own, pooled = distances[:, :classes], distances[:, classes:]
  evidence = terms.Evidence(None, logits, own, own, own)
  names = ("head", "distance", "logit_margin" if logit_margin else "margin")
  values = {terms.TERMS[name]: terms.TERMS[name].function(evidence) for name in names}
  return values | ({terms.POOL: own - pooled} if pooled.shape[1] else {})


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Fusion:
  """Maps logits `[n, C+1]` and log distances to each class's unknown score, `[n, C]`.

  It adds the standardised terms `head`, `distance` and `margin`. If the distances have
  one more column, for a pool's unknown rows, it adds `pool` too.

  Attributes:
    center: Each term's mean on known rows.
    scale: Each term's standard deviation.
    logit_margin: Whether `logit_margin` takes the place of `margin`.
  """

  center: jax.Array
  scale: jax.Array
  logit_margin: bool = dataclasses.field(metadata=terms.STATIC)

  @jax.jit
  def __call__(self, logits: jax.Array, distances: jax.Array) -> jax.Array:
    values = _values(logits, distances, self.logit_margin)
    fitted = [
      dataclasses.replace(term, center=center, scale=scale)
      for term, center, scale in zip(values, self.center, self.scale, strict=True)
    ]
    return terms.fuse(fitted, list(values.values()))


@functools.partial(jax.jit, static_argnames="logit_margin")
def fit_fusion(
  logits: jax.Array, distances: jax.Array, *, logit_margin: bool = False
) -> Fusion:
  """Standardises the score's terms on known rows that are not among the references."""
  values = _values(logits, distances, logit_margin)
  fitted = [term.standardized(value) for term, value in values.items()]
  center = jax.numpy.stack([term.center for term in fitted])
  return Fusion(center, jax.numpy.stack([term.scale for term in fitted]), logit_margin)
