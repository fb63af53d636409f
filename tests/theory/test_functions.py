import itertools
import math

import chex
import jax
import numpy as np
import pytest

import aosr
from aosr import theory

KEY = jax.random.key(0)
LOSS = np.asarray(theory.zero_one_loss(2))
JOINT = np.array([[0.5, 0.1], [0, 0.4], [0, 0], [0, 0]])
P, Q = np.array([[0, 0, 0.25, 0.75], [0, 0, 0.5, 0.5]])
H = np.array([[0, 1, 2, 0], [0, 2, 0, 2], [1, 1, 0, 0]])


class VariantsTest(chex.TestCase):
  @chex.all_variants(without_device=False)
  def test_risks_by_hand(self):
    def everything(h):
      return (
        theory.alpha_risk(h, JOINT, P, LOSS, alpha=0.2),
        theory.disparity_discrepancy(h[0], h, P, Q, LOSS),
        theory.combined_risk(h, P, Q, LOSS),
      )

    risks, discrepancy, combined = self.variant(everything)(H)
    np.testing.assert_allclose(risks, [0.23, 0.45, 0.6], 1e-6)
    np.testing.assert_allclose([discrepancy, combined], [0.25, 0.75], 1e-6)


def test_rademacher_complexity_matches_enumeration(rng):
  values = rng.random((5, 8))
  signs = np.array(list(itertools.product([-1, 1], repeat=8)))
  exact = (signs @ values.T).max(1).mean() / 8
  found = theory.rademacher_complexity(KEY, values, draws=20_000)
  np.testing.assert_allclose(found, exact, atol=0.005)


@pytest.mark.parametrize(
  ("hypotheses", "dimension"),
  [
    ([[0, 1, 2]], 0),
    (np.tri(6, 5, -1), 1),
    ([[a <= x < b for x in range(5)] for a in range(6) for b in range(a, 6)], 2),
    (list(itertools.product(range(3), repeat=3)), 3),
    ([[0, 0], [1, 1], [0, 2], [2, 1]], 1),
  ],
  ids=["one", "thresholds", "intervals", "all", "four patterns that are no square"],
)
def test_natarajan_dimension(hypotheses, dimension):
  assert theory.natarajan_dimension(hypotheses) == dimension


def test_too_many_points_are_refused():
  with pytest.raises(ValueError, match="at most"):
    theory.natarajan_dimension(np.zeros((2, 17)))


def test_explicit_bounds_against_their_formulas():
  m, d, c, b, tau, beta = 500, 3, 2.0, 1.5, 0.2, 0.6
  growth = math.sqrt((4 * d * math.log(m) + 8 * d * math.log(5)) / m)
  tail = 4 * c * math.sqrt(2 * math.log(4 / 0.05) / m)
  shared = {"dimension": d, "num_classes": 4, "delta": 0.05, "loss_bound": c}
  weights = {"tau": tau, "beta": beta, "norm_bound": b}
  found = [
    theory.rademacher_bound(0.1, m, bound=c, delta=0.05),
    theory.natarajan_bound(m, **shared),
    theory.auxiliary_deviation_bound(m, **weights, **shared),
    theory.proxy_deviation_bound(m, **weights, **shared),
  ]
  expected = [
    0.2 + tail,
    2 * c * growth + tail,
    2 * c * (3 * b / m**0.5 + (b + beta) * growth) + (b + beta) * tail,
    2 * c * (4 * b / m**0.5 + (b + beta) * growth) + (tau + beta) * tail,
  ]
  np.testing.assert_allclose(found, expected, 1e-5)
  slope = jax.vmap(jax.grad(lambda n: theory.natarajan_bound(n, **shared)))
  assert (slope(np.array([1e2, 1e4])) < 0).all()


def test_the_bounds_cover_sampled_deviations_and_fall_as_they_do(rng):
  every = np.array(list(itertools.product(range(3), repeat=4)))
  ratio, weights = np.array([2.4, 0.15, 0, 0]), {"tau": 0.1, "beta": 0.2}
  shared = {"dimension": 4, "num_classes": 2, "delta": 0.05}

  def slack(n):
    """Returns each bound over the 95% quantile of the gap that it bounds."""
    joint = rng.multinomial(n, JOINT.ravel(), 400).reshape(-1, 4, 2) / n - JOINT
    gaps = [jax.vmap(theory.known_risk, (None, 0, None))(every, joint, LOSS)]
    bounds = [theory.natarajan_bound(n, **shared)]
    error = rng.multinomial(n, [0.25] * 4, 400) / n - 0.25
    risks = jax.vmap(theory.unknown_risk, (None, 0, None))
    for weight, bound in (
      (aosr.auxiliary_weight, theory.auxiliary_deviation_bound),
      (aosr.unknown_weight, theory.proxy_deviation_bound),
    ):
      gaps.append(risks(every, error * np.asarray(weight(ratio, **weights)), LOSS))
      bounds.append(bound(n, norm_bound=2.5, **weights, **shared))
    return np.array(bounds) / np.quantile(np.abs(gaps).max(axis=2), 0.95, axis=1)

  # The bounds are loose by a constant, so the test is of their rate: the gaps fall
  # thirtyfold here, and the bounds may lag by no more than their root of log n.
  small, large = slack(2_000), slack(2_000_000)
  assert (small > 1).all()
  assert (large / small > 0.95).all() and (large / small < 1.55).all()
