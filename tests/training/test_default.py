"""The default's arithmetic against float64 oracles, and `fit_default`."""

import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import linalg, spatial
from sklearn import datasets, model_selection

import aosr
from aosr import evaluation
from aosr.detector.references import Layout, References
from aosr.training import closed_form
from tests import samples

KEY = jax.random.key(0)
X, Y = samples.blobs(120)
X = np.float32(X)
NEW = np.float32(samples.blobs(40, 1, range(4))[0])


def laplace(a, b, bandwidth):
  return np.exp(-np.sqrt(spatial.distance.cdist(a, b) ** 2 / bandwidth**2 + 1e-3))


def median_distance(points):
  return np.sqrt(np.median(spatial.distance.pdist(points) ** 2))


def regression(points, labels, ridge):
  bandwidth = median_distance(points)
  gram = laplace(points, points, bandwidth) + ridge * np.eye(len(points))
  coefficients = linalg.solve(gram, np.eye(3)[labels])
  return lambda x: laplace(x, points, bandwidth) @ coefficients


@pytest.fixture(scope="module")
def model():
  return aosr.fit_default(KEY, X, Y, 3)


def test_the_closed_form_minimises_the_proxy_risk(rng):
  points, t = X - X.mean(axis=0), np.float32(4 * rng.normal(size=(50, 4)))
  weights, mu, ridge = np.float32(rng.random(50) * (np.arange(50) % 3)), 0.7, 0.1
  [kernel] = closed_form.fit_kernels(points, Y, 3, t, mu * weights / 50, [ridge])
  centers, shortfalls = np.r_[points, t], References.fit(points, Y, 3).shortfalls
  gram = laplace(centers, centers, median_distance(points))
  found = linalg.solve(gram, kernel(centers, shortfalls(centers))[:, :3])

  def squared(logits, labels):
    return jnp.sum((logits - jax.nn.one_hot(labels, 4))[:, :3] ** 2, axis=1)

  def objective(coefficients):
    outputs = jnp.pad(gram @ coefficients, ((0, 0), (0, 1)))
    risk = aosr.proxy_risk(
      outputs[:120], Y, outputs[120:], weights, mu=mu, loss=squared
    )
    return risk + ridge / 120 * jnp.sum(coefficients * (gram @ coefficients))

  steepest = np.abs(jax.grad(objective)(0 * found)).max()
  assert np.abs(jax.grad(objective)(found)).max() < 1e-4 * steepest


def test_a_tight_cluster_far_out_is_solved_accurately(rng):
  points = np.float32(np.r_[X, 3000 + 2 * rng.normal(size=(30, 4))])
  labels, no_t = np.r_[Y, Y[:30]], (points[:1], np.zeros(1))
  [kernel] = closed_form.fit_kernels(points, labels, 3, *no_t, [0.01])
  gram = laplace(points, points, kernel.bandwidth) + 0.01 * np.eye(150)
  expected = Layout.of(labels, 3).arrange(linalg.solve(gram, np.eye(3)[labels]))
  np.testing.assert_allclose(kernel.coefficients, expected.reshape(-1, 3), atol=0.1)


def test_the_metric_is_the_fourth_root_of_the_gradients_outer_products():
  points = X - X.mean(axis=0)
  function, moments = regression(points.astype(float), Y, 0.01), np.zeros((4, 4))
  steps = [function(points + h) - function(points - h) for h in 1e-5 * np.eye(4)]
  for gradients in np.transpose(steps, (2, 1, 0)):
    moments += gradients.T @ gradients
  expected = linalg.sqrtm(4 * moments / np.trace(moments))
  found = closed_form.fit_metric(points, Y, np.arange(120), 3, np.float32(0))
  np.testing.assert_allclose(found @ found.T, expected, atol=0.02)


def test_it_agrees_with_a_float64_regression_in_its_own_space():
  model = aosr.fit_default(KEY, X, Y, 3, mu=0.0, ridge=[0.1] * 3)
  detector = model.detector
  known, new = (
    np.float64(
      detector.spaces["codes"].points(detector.coding(model.scaling.columns(x)))
    )
    for x in (X, NEW)
  )
  outputs = regression(known, Y, 0.1)(new)
  expected = np.c_[outputs, 1 - outputs.sum(axis=1)]
  np.testing.assert_allclose(
    model.logits(NEW) / detector.sharpness, expected, atol=2e-3
  )


class Variants(chex.TestCase):
  @chex.variants(without_jit=True, with_jit=True, with_pmap=True)
  def test_it_gives_the_same_scores(self):
    def scores(x, labels, mu):
      return aosr.fit_default(KEY, x, labels, 3, mu=mu).unknown_score(NEW)

    expected = aosr.fit_default(KEY, X, Y, 3).unknown_score(NEW)
    np.testing.assert_allclose(self.variant(scores)(X, Y, 1.0), expected, atol=0.02)


def test_four_devices_share_the_folds_and_agree_with_one(model, four_devices):
  shared = aosr.fit_default(KEY, X, Y, 3)
  np.testing.assert_allclose(
    shared.unknown_score(NEW), model.unknown_score(NEW), atol=0.02
  )
  np.testing.assert_allclose(
    shared.out_of_fold_scores, model.out_of_fold_scores, atol=0.02
  )


def test_it_lowers_for_accelerators():
  fit = jax.jit(lambda x, y: aosr.fit_default(KEY, x, y, 3).unknown_score(NEW))
  lowered = jax.export.export(fit, platforms=["cuda", "tpu"])(X, Y).mlir_module()
  products = [line for line in lowered.splitlines() if "hlo.dot_general" in line]
  assert products and all("HIGHEST" in line for line in products)


def test_a_label_out_of_range_gives_nan():
  spoiled = aosr.fit_default(KEY, X, np.r_[3, Y[1:]], 3)
  assert np.isnan(spoiled.unknown_score(NEW)).all()


def test_on_digits_it_matches_the_estimator_and_keeps_the_rate(optimized):
  x, y = datasets.load_digits(return_X_y=True)
  x, x_test, y, y_test = model_selection.train_test_split(
    x, y, test_size=0.6, random_state=0
  )
  x, y, new = x[y < 6], y[y < 6], y_test >= 6
  pure = aosr.fit_default(KEY, x, y, 6)
  scores = pure.unknown_score(x_test)
  auroc = functools.partial(evaluation.auroc, new)
  usual = aosr.OpenSetClassifier().fit(x, y).unknown_score(x_test)
  assert auroc(np.asarray(scores)) == pytest.approx(auroc(usual), abs=0.01)
  rejected = aosr.conformal_p_values(pure.out_of_fold_scores, scores) <= 0.05
  assert 0.02 < rejected[~new].mean() < 0.07 and rejected[new].mean() > 0.7
