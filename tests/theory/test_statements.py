"""The appendix's statements, on random finite domains where every risk is exact."""

import itertools
import types

import numpy as np
import pytest

import aosr
from aosr import theory

UNKNOWN = 2
EVERY = np.array(list(itertools.product(range(3), repeat=6)))
LOSSES = {
  "0-1": np.asarray(theory.zero_one_loss(2)),
  "L1": np.abs(np.subtract.outer([0, 0.4, 1], [0, 0.4, 1])),
}
ZERO_ONE = LOSSES["0-1"]
SLACK = 1e-5
losses = pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)


def domains(count=40):
  """Six points, of which the last two are unknown."""
  for seed in range(count):
    rng = np.random.default_rng(seed)
    joint = np.pad(rng.dirichlet(np.full(8, 0.7)).reshape(4, 2), ((0, 2), (0, 0)))
    u, beta = rng.dirichlet(np.full(6, 2.0)), rng.uniform(0.1, 3)
    ratio = joint.sum(1) / u
    density, constants = theory.ideal_auxiliary_weights(ratio, u, beta=beta)
    yield types.SimpleNamespace(
      joint=joint,
      u=u,
      ratio=ratio,
      beta=beta,
      tau=rng.uniform(0.02, 0.6),
      q=np.asarray(density) * u,
      q_unknown=u * (ratio == 0) / u[4:].sum(),
      p_unknown=np.pad(rng.dirichlet([0.5, 0.5]), (4, 0)),
      alpha=float(constants.alpha),
      gamma=float(constants.gamma),
      gamma_prime=float(constants.gamma_prime),
      some=rng.choice(EVERY, 12, replace=False),
    )


def alpha_risks(d, hypotheses, loss):
  """Returns the risks in the true domain and in the auxiliary one."""
  return [
    np.asarray(theory.alpha_risk(hypotheses, d.joint, mass, loss, alpha=d.alpha))
    for mass in (d.p_unknown, d.q_unknown)
  ]


def weighted(d, weight, hypotheses, loss):
  """R_T or R_u with the true ratio and infinite m."""
  mass = d.u * weight(d.ratio, tau=d.tau, beta=d.beta)
  return np.asarray(theory.unknown_risk(hypotheses, mass, loss))


def auxiliary_risk(d, hypotheses, loss):
  total = weighted(d, aosr.auxiliary_weight, hypotheses, loss)
  delta = np.maximum(total - theory.unknown_risk(hypotheses, d.joint.sum(1), loss), 0)
  return d.gamma * (theory.known_risk(hypotheses, d.joint, loss) + delta)


def transfer(d, loss):
  pair = d.p_unknown, d.q_unknown
  gaps = np.array(
    [theory.disparity_discrepancy(h, d.some, *pair, loss) for h in d.some]
  )
  combined = theory.combined_risk(d.some, *pair, loss)
  return theory.transfer_bound(gaps, combined, alpha=d.alpha)


def transition(d):
  return theory.transition_mass(d.ratio, d.u, tau=d.tau)


def test_the_ideal_domain_mixes_the_known_data_with_unknowns():
  for d in domains():
    mixture = (1 - d.alpha) * d.joint.sum(1) + d.alpha * d.q_unknown
    np.testing.assert_allclose(d.q, mixture, atol=SLACK)
    np.testing.assert_allclose(d.alpha * d.gamma_prime, d.gamma, atol=SLACK)


@losses
def test_lemma_1(loss):
  for d in domains():
    known = theory.known_risk(EVERY, d.joint, loss)
    total, part = (theory.unknown_risk(EVERY, m, loss) for m in (d.q, d.joint.sum(1)))
    identity = (1 - d.alpha) * known + np.maximum(total - (1 - d.alpha) * part, 0)
    np.testing.assert_allclose(alpha_risks(d, EVERY, loss)[1], identity, atol=SLACK)


@losses
def test_theorem_1_holds_and_can_be_tight(loss):
  room = np.array(
    [
      transfer(d, loss) - abs(np.subtract(*alpha_risks(d, d.some, loss)))
      for d in domains()
    ]
  )
  assert abs(room.min()) < SLACK


def test_theorem_1_fails_for_a_loss_with_no_triangle_inequality():
  squared = np.subtract.outer([0, 0.5, 1], [0, 0.5, 1]) ** 2
  hypotheses, (p, q) = np.array([[0, 2], [1, 2]]), np.eye(2)
  gap = theory.unknown_risk(hypotheses[0], p - q, squared)
  distance = theory.disparity_discrepancy(hypotheses[0], hypotheses, p, q, squared)
  assert gap == 1 > distance + theory.combined_risk(hypotheses, p, q, squared)


def _closed(hypotheses):
  """Adds what Assumption 1 asks for: each hypothesis, corrected on the unknowns."""
  known_only = hypotheses % 2
  corrected = np.where(np.arange(6) >= 4, UNKNOWN, np.r_[hypotheses, known_only])
  return np.r_[hypotheses, corrected]


@losses
def test_theorem_2(loss):
  for d in domains():
    p, q = alpha_risks(d, _closed(d.some), loss)
    np.testing.assert_allclose(p[q <= q.min() + 1e-7], p.min(), atol=SLACK)
    np.testing.assert_allclose(q.min(), p.min(), atol=SLACK)


@pytest.mark.parametrize(
  "detector",
  [[0, 0, 0], [1, UNKNOWN, UNKNOWN]],
  ids=["no hypothesis finds the unknowns", "not closed under correction"],
)
def test_theorem_2_needs_each_half_of_assumption_1(detector):
  hypotheses = np.array([detector, [0, UNKNOWN, 0], [0, 0, UNKNOWN]])
  d = types.SimpleNamespace(
    joint=np.array([[1.0, 0], [0, 0], [0, 0]]),
    p_unknown=np.array([0, 0.1, 0.9]),
    q_unknown=np.array([0, 0.9, 0.1]),
    alpha=0.5,
  )
  p, q = alpha_risks(d, hypotheses, ZERO_ONE)
  np.testing.assert_allclose(p[q.argmin()] - p.min(), 0.4, atol=SLACK)


@losses
def test_equation_9_and_the_biases_of_lemma_5_and_theorems_3_and_4(loss):
  for d in domains():
    bias = theory.auxiliary_bias(transition(d), beta=d.beta, gamma=d.gamma) + SLACK
    total = d.gamma * weighted(d, aosr.auxiliary_weight, EVERY, loss)
    assert abs(total - theory.unknown_risk(EVERY, d.q, loss)).max() <= bias
    p, q = alpha_risks(d, d.some, loss)
    estimate = auxiliary_risk(d, d.some, loss)
    assert abs(estimate - q).max() <= bias
    assert (abs(estimate - p) <= bias + transfer(d, loss)).all()


def test_equation_17_holds_but_lemma_6_as_printed_does_not():
  past_the_printed_bound = 0
  for d in domains():
    estimate = d.gamma_prime * weighted(d, aosr.unknown_weight, EVERY, ZERO_ONE)
    gap = abs(estimate - theory.unknown_risk(EVERY, d.q_unknown, ZERO_ONE)).max()
    constants = {"beta": d.beta, "gamma_prime": d.gamma_prime}
    assert (
      gap <= theory.unknown_risk_bias(transition(d), tau=d.tau, **constants) + SLACK
    )
    printed = theory.unknown_risk_bias(transition(d), tau=0, **constants)
    past_the_printed_bound += gap > printed + SLACK
  assert past_the_printed_bound


def test_theorems_5_and_6_with_exact_risks():
  worst = 0
  for d in domains():
    p, _ = alpha_risks(d, EVERY, ZERO_ONE)
    proxy = theory.known_risk(EVERY, d.joint, ZERO_ONE)
    proxy += weighted(d, aosr.unknown_weight, EVERY, ZERO_ONE)
    first, second = (
      p[risk.argmin()] - p.min() for risk in (auxiliary_risk(d, EVERY, ZERO_ONE), proxy)
    )
    constants, b = {"beta": d.beta, "gamma": d.gamma}, transition(d)
    assert first <= theory.auxiliary_excess_bias(b, **constants) + SLACK
    assert second <= theory.proxy_excess_bias(b, tau=d.tau, **constants) + SLACK
    worst = max(worst, min(first, second))
  assert worst > 0.01


def test_step_3_of_theorems_5_and_6_needs_a_bound_on_the_unknowns_ratio():
  failures = 0
  for d in domains():
    p, q = (theory.unknown_risk(EVERY, m, ZERO_ONE) for m in (d.p_unknown, d.q_unknown))
    kappa = (d.p_unknown[4:] / d.q_unknown[4:]).max()
    assert (abs(p - q) <= max(1, kappa - 1) * q + SLACK).all()
    failures += (abs(p - q) > q + SLACK).any()
  assert failures


@pytest.mark.parametrize(("tau", "beta"), [(0.5, 0.2), (0.5, 0.8), (0.25, 3.0)])
def test_lipschitz_constants(tau, beta):
  x = np.arange(256) / 64
  plain, minus = (
    np.abs(np.diff(weight(x, tau=tau, beta=beta))).max() * 64
    for weight in (aosr.auxiliary_weight, aosr.unknown_weight)
  )
  assert plain <= max(1, beta / tau) + 1e-3
  np.testing.assert_allclose(
    [plain, minus], [max(1, beta / tau - 1), 1 + beta / tau], 1e-3
  )
