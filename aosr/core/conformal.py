"""Split-conformal p-values."""

import chex
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from aosr.core import reductions
from aosr.model import calibration


@jax.jit
def conformal_p_values(calibration_scores: ArrayLike, scores: ArrayLike) -> jax.Array:
  """Returns `(1 + #{calibration_scores >= score}) / (n + 1)` for each score.

  If a row is exchangeable with the calibration rows, its p-value is at most `a` with
  probability at most `a`. Ties count against rejection, which keeps that true.

  Args:
    calibration_scores: Scores of held-out known rows, `[n]`; higher is more unknown.
    scores: Any shape.

  Returns:
    P-values in `(0, 1]`, shaped like `scores`.
  """
  reference = reductions.as_float(calibration_scores)
  chex.assert_rank(reference, 1)
  p_values = calibration.p_values(jnp.sort(reference), reductions.as_float(scores))
  return p_values.astype(reference.dtype)
