import jax
import numpy as np
from scipy import spatial, stats
from sklearn import ensemble

from aosr import recipes
from aosr.detector.references import References
from aosr.training import pools, ratios, weighting
from tests import oracles, samples

KEY = jax.random.key(0)
X, Y = samples.blobs()
X = np.float32(X - X.mean(0))
PROBES = np.arange(600) % 5 == 4


def test_the_weights_are_l_minus_of_the_ratio_along_the_nearest_distance(rng):
  auxiliary = np.float32(
    rng.choice(X, 600) + rng.normal(size=(600, 4)) * rng.random((600, 1)) * 3
  )
  kept = References.fit(X[~PROBES], Y[~PROBES], 3)
  distances = kept.to_nearest(X[PROBES]), kept.to_nearest(auxiliary)
  found = weighting.weigh(KEY, recipes.Recipe(), X, auxiliary, lambda: distances)

  squares = spatial.distance.cdist(np.r_[X[PROBES], auxiliary], X[~PROBES]) ** 2
  floor = 1e-4 * np.median(np.sum(X**2, axis=1))
  probes, rows = np.split(np.log(squares.min(1) + floor) / 2, [120])
  s, t = (
    np.clip((d - probes.mean()) / probes.std(), 0, 6)[:, None] for d in (probes, rows)
  )
  ratio = oracles.kulsif(s, t, 0.5, 1e-3)
  tau = np.quantile(ratio(s), 0.1) / 2
  beta = 1 / np.mean(ratio(t) <= tau)
  expected = np.interp(ratio(t), [0, tau, 2 * tau], [beta, tau + beta, 0])
  np.testing.assert_allclose([found.tau, found.beta], [tau, beta], rtol=0.06)
  assert oracles.relative_error(found.values, expected) < 0.08
  assert not found.values[t[:, 0] < 0.5].any() and found.values[t[:, 0] > 4].min() > 1


def test_the_ratio_along_a_coordinate_is_the_true_one(rng):
  ratio = ratios.along_coordinate(rng.normal(size=4000), 2 * rng.normal(size=9000))
  at = np.linspace(-3, 3, 13)
  np.testing.assert_allclose(
    ratio(at), stats.norm.pdf(at) / stats.norm.pdf(at, 0, 2), atol=0.15
  )


def test_the_forests_weights_follow_the_authors(rng):
  auxiliary = rng.uniform(-8, 8, (200, 4))
  seed = int(jax.random.randint(KEY, (), 0, 2**31 - 1))
  forest = ensemble.IsolationForest(max_samples=540, random_state=seed).fit(X)
  scores = forest.score_samples(auxiliary)
  expected = 1 - (scores - scores.min()) / np.ptp(scores)
  expected[expected < np.sort(expected)[20]] = 0
  found = weighting.forest_weights(KEY, X, auxiliary, 0.1)
  np.testing.assert_allclose(found, expected / expected.mean())


def test_a_pool_of_known_rows_gets_weight_at_the_stated_level(rng):
  """Scores that follow position, as real ones do, reinforce each other when spread."""
  fired = []
  for _ in range(100):
    x, y = samples.blobs(900, rng.integers(2**31))
    rows = np.r_[x[:600][PROBES], x[600:]]
    pool = pools.weigh(x[:600][~PROBES], rows, rows[:, 3:], 120, in_runs=False)
    fired.append(pool.weights.any())
  assert np.sum(fired) <= 3
