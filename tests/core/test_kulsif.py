import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import aosr
from tests import oracles

KEY = jax.random.key(0)
SETTINGS = {"bandwidth": 0.8, "regularization": 1e-2}
_rng = np.random.default_rng(0)
S, T, X = (
  scale * _rng.standard_normal((n, 3), np.float32)
  for scale, n in ((0.6, 70), (1, 110), (1, 50))
)
SOLVERS = {
  "exact": aosr.kulsif,
  "nystrom": functools.partial(aosr.nystrom_kulsif, KEY, rank=180),
}
both = pytest.mark.parametrize("solve", SOLVERS.values(), ids=SOLVERS)


class VariantsTest(chex.TestCase):
  @chex.all_variants(without_device=False)
  def test_kernel_matches_the_oracle(self):
    found = self.variant(lambda x, y: aosr.gaussian_kernel(x, y, bandwidth=0.8))(S, T)
    np.testing.assert_allclose(found, oracles.kernel(S, T, 0.8), atol=2e-6)

  @chex.variants(with_jit=True, without_jit=True, with_pmap=True)
  def test_exact_solve_matches_the_oracle(self):
    found = self.variant(lambda s, t: aosr.kulsif(s, t, **SETTINGS)(X))(S, T)
    assert oracles.relative_error(found, oracles.kulsif(S, T, **SETTINGS)(X)) < 1e-4

  @chex.variants(with_jit=True, without_jit=True, with_pmap=True)
  def test_nystrom_matches_the_oracle_on_its_centres(self):
    solve = self.variant(
      lambda s, t: aosr.nystrom_kulsif(KEY, s, t, rank=32, **SETTINGS)
    )
    ratio = solve(S, T)
    expected = oracles.nystrom(S, T, np.asarray(ratio.centers), **SETTINGS)(X)
    assert oracles.relative_error(ratio(X), expected) < 1e-3
    assert len(np.unique(ratio.centers, axis=0)) == 32


def test_kernel_by_hand_on_integers():
  found = aosr.gaussian_kernel(
    np.uint8([[0, 0]]), np.uint8([[0, 0], [3, 4]]), bandwidth=5
  )
  np.testing.assert_allclose(found, [[1, np.exp(-0.5)]], rtol=1e-6)


@both
def test_the_solution_minimises_the_objective(solve, rng):
  ratio = solve(S, T, **SETTINGS)
  j = functools.partial(
    oracles.objective, centers=ratio.centers, known=S, auxiliary=T, **SETTINGS
  )
  best = np.asarray(ratio.coefficients, float)
  for step in 0.01 * rng.normal(size=(20, len(best))):
    assert j(best) < min(j(best + step), j(best - step))


def test_nystrom_approaches_the_exact_solution():
  exact = oracles.kulsif(S, T, **SETTINGS)(X)
  errors = [
    oracles.relative_error(
      aosr.nystrom_kulsif(KEY, S, T, rank=rank, **SETTINGS)(X), exact
    )
    for rank in (8, 32, 180)
  ]
  assert errors[0] > errors[1] > errors[2]
  assert errors[2] < 1e-3


@both
def test_accuracy_far_from_the_origin(solve):
  s, t, x = (rows + np.float32(1e4) for rows in (S, T, X))
  expected = oracles.kulsif(s, t, 0.8, 1e-3)(x)
  assert (
    oracles.relative_error(solve(s, t, bandwidth=0.8, regularization=1e-3)(x), expected)
    < 2e-3
  )


@both
@pytest.mark.parametrize("regularization", [1e-3, 1e-5, 1e-7, 1e-9])
def test_a_small_residual_means_an_accurate_answer(solve, regularization):
  ratio = solve(S, T, bandwidth=1.5, regularization=regularization)
  error = oracles.relative_error(ratio(T), oracles.kulsif(S, T, 1.5, regularization)(T))
  assert error < 0.03 or not ratio.residual <= 0.01
  assert regularization != 1e-3 or ratio.residual < 0.01


def test_large_solves_stream_and_iterate(rng):
  s, t = rng.standard_normal((2, 2100, 2), np.float32) * np.float32([[[0.6]], [[1]]])
  expected = oracles.kulsif(s, t, 0.8, 1e-3)(t[:200])
  for solve in (aosr.kulsif, functools.partial(aosr.nystrom_kulsif, KEY, rank=512)):
    found = solve(s, t, bandwidth=0.8, regularization=1e-3)(t[:200])
    assert oracles.relative_error(found, expected) < 3e-3


def test_nystrom_holds_no_matrix_of_all_rows():
  rows = jax.ShapeDtypeStruct((400_000, 3), np.float32)
  compiled = aosr.nystrom_kulsif.lower(KEY, rows, rows, rank=256, **SETTINGS).compile()
  assert compiled.memory_analysis().temp_size_in_bytes < 400_000 * 256 * 4 / 10


@both
def test_vmap_and_gradients_over_the_settings(solve):
  def mean_ratio(settings):
    return solve(S, T, bandwidth=settings[0], regularization=settings[1])(X).mean()

  grid = np.array([[0.8, 0.05], [1.2, 0.1]])
  values, gradients = jax.jit(jax.vmap(jax.value_and_grad(mean_ratio)))(
    jnp.asarray(grid)
  )
  for settings, value, gradient in zip(grid, values, gradients, strict=True):
    at = [
      oracles.kulsif(S, T, *(settings + d))(X).mean()
      for d in ([0, 0], [1e-6, 0], [0, 1e-6])
    ]
    np.testing.assert_allclose(value, at[0], rtol=1e-3)
    np.testing.assert_allclose(gradient, (np.array(at[1:]) - at[0]) / 1e-6, rtol=0.02)


def test_gradient_at_zero_distance_is_finite():
  gradient = jax.grad(lambda x: aosr.gaussian_kernel(x, x, bandwidth=1.0).sum())(
    jnp.ones((3, 2))
  )
  np.testing.assert_array_equal(gradient, 0)


def _padded(x):
  """Pads with NaN to four equal shards, and returns the mask of real rows."""
  extra = -len(x) % 4
  return np.pad(x, ((0, extra), (0, 0)), constant_values=np.nan), np.arange(
    len(x) + extra
  ) < len(x)


def _sharded(bandwidth, s, s_mask, t, t_mask, axis_name="i"):
  masks = {"known_mask": s_mask, "auxiliary_mask": t_mask}
  ratio = aosr.nystrom_kulsif(
    KEY,
    s,
    t,
    bandwidth=bandwidth,
    regularization=1e-2,
    rank=32,
    axis_name=axis_name,
    **masks,
  )
  return jnp.mean(ratio(X) ** 2)  # The plain mean is near 1 at any bandwidth.


def test_four_devices_agree_with_one_under_pmap_and_shard_map():
  one = functools.partial(_sharded, s=S, s_mask=None, t=T, t_mask=None, axis_name=None)
  expected = jax.jit(jax.value_and_grad(one))(0.8)
  rows = (*_padded(S), *_padded(T))
  mapped = jax.pmap(
    lambda *a: jax.lax.pmean(jax.value_and_grad(_sharded)(0.8, *a), "i"), "i"
  )
  found = mapped(*(x.reshape(4, -1, *x.shape[1:]) for x in rows))
  np.testing.assert_allclose(np.array(found).T, [expected] * 4, rtol=2e-3)
  spec, mesh = jax.sharding.PartitionSpec, jax.sharding.Mesh(jax.devices(), ("i",))
  sharded = jax.shard_map(
    _sharded, mesh=mesh, in_specs=(spec(), *[spec("i")] * 4), out_specs=spec()
  )
  np.testing.assert_allclose(
    jax.jit(jax.value_and_grad(sharded))(0.8, *rows), expected, rtol=2e-3
  )


def test_a_ratio_is_a_frozen_jittable_pytree_and_never_negative():
  ratio = aosr.kulsif(S, T, **SETTINGS)
  np.testing.assert_allclose(jax.jit(ratio)(3 * X), ratio(3 * X), atol=1e-4)
  assert ratio(3 * X).min() == 0
  with pytest.raises(AttributeError):
    ratio.bandwidth = 1


def test_bad_values_do_not_raise_but_too_many_rows_do():
  assert np.isnan(aosr.kulsif(S, T * np.nan, **SETTINGS).residual)
  with pytest.raises(ValueError, match="nystrom_kulsif"):
    aosr.kulsif(S, np.zeros((200_000, 3), np.float32), **SETTINGS)
