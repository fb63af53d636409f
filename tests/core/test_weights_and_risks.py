import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import aosr
from tests import oracles

_rng = np.random.default_rng(1)
ROWS = (
  _rng.standard_normal((8, 4), np.float32),
  _rng.integers(0, 3, 8),
  _rng.standard_normal((12, 4), np.float32),
  np.linspace(0, 4, 12, dtype=np.float32),
)
RISKS = (aosr.auxiliary_risk, aosr.proxy_risk)


class VariantsTest(chex.TestCase):
  @chex.all_variants(without_device=False)
  def test_weights_match_the_oracle_on_both_sides_of_each_threshold(self):
    x = np.array([0, 0.1, 0.25, 0.26, 0.4, 0.5, 0.51, 3], np.float32)
    for name in ("auxiliary_weight", "unknown_weight"):
      found = self.variant(
        lambda x, t, name=name: getattr(aosr, name)(x, tau=t, beta=2.0)
      )
      for tau in (0.0, 0.25):
        expected = [getattr(oracles, name)(value, tau, 2) for value in x]
        np.testing.assert_allclose(found(x, tau), expected, atol=1e-5)

  @chex.all_variants(without_device=False)
  def test_risks_match_the_oracle(self):
    @self.variant
    def both(*rows):
      return aosr.auxiliary_risk(*rows, gamma=0.7), aosr.proxy_risk(
        *rows, gamma=0.7, mu=0.3
      )

    for scale in (1, 0.1):  # Delta is positive, then clipped.
      rows = (*ROWS[:3], scale * ROWS[3])
      np.testing.assert_allclose(both(*rows), oracles.risks(*rows, 0.7, 0.3), rtol=1e-5)


@pytest.mark.parametrize("weight", [aosr.auxiliary_weight, aosr.unknown_weight])
def test_weight_gradients_are_finite_at_tau_zero(weight):
  gradient = jax.grad(lambda x, tau: weight(x, tau=tau, beta=1.0).sum(), (0, 1))
  chex.assert_tree_all_finite(
    jax.vmap(gradient, (None, 0))(jnp.arange(3.0), jnp.array([0, 0.7]))
  )


def test_constants_by_hand():
  rule = aosr.weight_parameters(np.full(5, 2.0), np.array([0, 1, 1.5, 3]))
  found = (
    rule.tau,
    rule.unknown_mass,
    rule.beta,
    rule.gamma,
    rule.alpha,
    rule.gamma_prime,
  )
  np.testing.assert_allclose(found, [1, 0.5, 2, 0.5, 0.5, 1])
  rule = aosr.weight_parameters(
    np.ones(5), np.array([0, 1, 1.5, 3]), tau=0.1, beta=12.0
  )
  np.testing.assert_allclose([rule.gamma, rule.alpha * rule.gamma_prime], 0.25)
  nothing_unknown = aosr.weight_parameters(np.ones(5), np.ones(4))
  assert (nothing_unknown.gamma, nothing_unknown.gamma_prime) == (1, np.inf)


@pytest.mark.parametrize("risk", RISKS)
def test_weights_carry_no_gradient_and_shapes_are_checked(risk):
  np.testing.assert_array_equal(jax.grad(risk, 3)(*ROWS), 0)
  with pytest.raises(AssertionError):
    risk(*ROWS[:3], ROWS[3][:, None])


@pytest.mark.parametrize("risk", RISKS)
@pytest.mark.parametrize("label", [-1, 4])
def test_a_label_out_of_range_gives_nan_unless_it_is_masked(risk, label):
  labels, mask = np.r_[label, ROWS[1][1:]], np.arange(8) > 0
  value, gradient = jax.value_and_grad(risk)(ROWS[0], labels, *ROWS[2:])
  assert np.isnan(value) and np.isnan(gradient[0]).all()
  masked = risk(ROWS[0], labels, *ROWS[2:], known_mask=mask)
  np.testing.assert_allclose(masked, risk(ROWS[0][1:], labels[1:], *ROWS[2:]), 1e-6)


def test_a_custom_loss_and_a_sweep_over_mu():
  def zero_one(logits, labels):
    return (logits.argmax(1) != labels).astype(float)

  found = jax.vmap(lambda mu: aosr.proxy_risk(*ROWS, mu=mu, loss=zero_one))(
    jnp.array([0.0, 2.0])
  )
  known = np.mean(ROWS[0].argmax(1) != ROWS[1])
  unknown = np.mean(ROWS[3] * (ROWS[2].argmax(1) != 3))
  np.testing.assert_allclose(found, [known, known + 2 * unknown], rtol=1e-6)


@pytest.mark.parametrize("risk", RISKS)
def test_masked_shards_give_the_global_value_and_gradient(risk):
  # Delta is negative on the first shard, so a max taken before averaging would differ.
  def of_scale(scale, s, y, t, w, s_mask=None, t_mask=None, axis_name=None):
    masks = {"known_mask": s_mask, "auxiliary_mask": t_mask}
    return risk(scale * s, y, scale * t, w, axis_name=axis_name, **masks)

  real = ROWS[0][:6], ROWS[1][:6], ROWS[2][:11], ROWS[3][:11]
  expected = jax.value_and_grad(of_scale)(1.0, *real)
  rows, sharded = (
    (*ROWS, np.arange(8) < 6, np.arange(12) < 11),
    functools.partial(of_scale, axis_name="i"),
  )
  mapped = jax.pmap(
    lambda *a: jax.lax.pmean(jax.value_and_grad(sharded)(1.0, *a), "i"), "i"
  )
  found = mapped(*(x.reshape(4, -1, *x.shape[1:]) for x in rows))
  np.testing.assert_allclose(np.array(found).T, [expected] * 4, rtol=1e-5)
  spec, mesh = jax.sharding.PartitionSpec, jax.sharding.Mesh(jax.devices(), ("i",))
  mapped = jax.shard_map(
    sharded, mesh=mesh, in_specs=(spec(), *[spec("i")] * 6), out_specs=spec()
  )
  np.testing.assert_allclose(
    jax.jit(jax.value_and_grad(mapped))(1.0, *rows), expected, rtol=1e-5
  )
