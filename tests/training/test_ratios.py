import jax
import numpy as np
import pytest

import aosr
from aosr.training import ratios
from tests import oracles

KEY = jax.random.key(0)
_rng = np.random.default_rng(0)
S, T = 0.7 * _rng.normal(size=(1501, 2)), _rng.normal(size=(2003, 2))


def test_selection_finds_the_true_ratio():
  ratio = aosr.select_kulsif(KEY, S, T, rank=64)
  truth = np.exp((1 - 0.7**-2) * (T**2).sum(1) / 2) / 0.7**2
  assert oracles.relative_error(ratio(T), truth) < 0.1
  alone = aosr.nystrom_kulsif(
    KEY, S, T, bandwidth=ratio.bandwidth, regularization=ratio.regularization, rank=64
  )
  scale = alone(S).mean() / np.mean(alone(T) ** 2)
  assert scale > 1.002
  assert oracles.relative_error(ratio(T), scale * alone(T)) < 1e-3


def test_small_samples_are_solved_exactly_and_lemma_2_sets_lambda():
  ratio = aosr.select_kulsif(
    KEY, S[:100], T[:200], bandwidth=1.0, regularization="lemma2"
  )
  np.testing.assert_allclose(ratio.regularization, 100**-0.9, rtol=1e-6)
  expected = oracles.kulsif(S[:100], T[:200], 1.0, 100**-0.9)(T)
  assert oracles.relative_error(ratios.ratio_values(ratio, T), expected) < 1e-4


def test_tiny_lambda_is_refused_in_float32_and_solved_in_float64():
  def solve():
    return aosr.select_kulsif(
      KEY, S[:100], T[:200], bandwidth=1.0, regularization=1e-8
    )(T[:200])

  with pytest.raises(ValueError, match="residual.*float64"):
    solve()
  jax.config.update("jax_enable_x64", True)
  try:
    found = solve()
  finally:
    jax.config.update("jax_enable_x64", False)
  assert (
    oracles.relative_error(found, oracles.kulsif(S[:100], T[:200], 1.0, 1e-8)(T[:200]))
    < 1e-5
  )


@pytest.mark.parametrize(
  ("known", "auxiliary", "options", "message"),
  [
    (S * np.nan, T, {}, "known contains NaN"),
    (S, T[:, :1], {}, "2 columns"),
    (S[:0], T, {}, "0 sample"),
    (S, T, {"bandwidth": -1}, "bandwidth must"),
    (S, T, {"regularization": "best"}, "regularization must"),
    (S, T, {"solver": "qr"}, "solver must"),
    (S, np.zeros((10**5, 2)), {"solver": "exact"}, "limit is 4 GiB.*nystrom"),
  ],
)
def test_bad_input_is_named(known, auxiliary, options, message):
  with pytest.raises(ValueError, match=message):
    aosr.select_kulsif(KEY, known, auxiliary, **options)


@pytest.mark.parametrize("seed", range(8))
def test_a_coordinate_with_many_equal_rows_still_solves(seed):
  rng = np.random.default_rng(seed)
  known, auxiliary = (
    rng.normal(center, spread, n).clip(0, 6)
    for center, spread, n in ((0, 1, 5), (2 * seed - 4, 4, 2000))
  )
  ratio = ratios.along_coordinate(known, auxiliary)
  assert ratio(known).mean() > ratio(auxiliary).mean()
