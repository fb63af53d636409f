"""The scaled space, the coded one, and gaps."""

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, spatial
from sklearn import preprocessing

import aosr
from aosr.detector import coding, missing
from aosr.detector.encoding import Encoding
from tests import samples

X, Y = samples.blobs()
X_TEST, Y_TEST = samples.blobs(400, seed=1, classes=range(4))


def test_the_standard_scaling():
  found = aosr.fit_scaling(X, Y, kind="standard")(X_TEST)
  np.testing.assert_allclose(found, (X_TEST - X.mean(0)) / X.std(0), atol=1e-5)


def test_the_robust_scaling_and_its_inverse():
  low, median, high = np.quantile(X[:500], [0.01, 0.5, 0.99], axis=0)

  def squashed(x):
    z = 4 * (x - median) / (high - low)
    return 2 * np.arcsinh(z / 2) + z / 200

  z = squashed(X)
  z, y = z[:500], Y[:500]  # More rows are searched in blocks.
  apart = spatial.distance.cdist(z, z) + 1e9 * ((y[:, None] != y) + np.eye(500))
  steps = z - z[apart.argmin(1)]
  moments = steps.T @ steps / 500
  floor = (0.1 + 4 / 500) * np.trace(moments) / 4
  whitening = linalg.inv(linalg.sqrtm(moments / floor + np.eye(4)))
  fitted = aosr.fit_scaling(X[:500], y)
  np.testing.assert_allclose(fitted(X_TEST), squashed(X_TEST) @ whitening, atol=1e-4)
  np.testing.assert_allclose(fitted.invert(fitted(50 * X)), 50 * X, 1e-3, 1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_no_decision_depends_on_a_columns_units(seed):
  rng = np.random.default_rng(seed)
  x, test = (np.c_[rows, np.zeros(len(rows))] for rows in (X, X_TEST))
  test[::10, 4] = 1  # A flag that training never saw raised.
  units, origin = 10 ** rng.uniform(-6, 6, 5), rng.normal(size=5)
  usual, moved = (
    aosr.OpenSetClassifier().fit(f(x), Y).predict_frame(f(test))
    for f in (lambda rows: rows, lambda rows: (rows + origin) * units)
  )
  assert moved["is_unknown"][::10].all()
  assert moved["prediction"].equals(usual["prediction"])
  np.testing.assert_allclose(moved["unknown_score"], usual["unknown_score"], atol=0.02)


def test_noise_columns_get_little_weight_and_a_bump_gets_much(rng):
  bump = np.where(Y == 0, 0, rng.choice([-3, 3], 600))  # The class means are all 0.
  z = np.c_[X[:, 0], bump + rng.normal(size=600), rng.normal(size=(600, 300))]
  weights = coding.relevance(np.float32(z), Y, 3)
  assert weights[:2].min() > 3 * weights[2:].max()


def test_a_columns_ramps_add_up_to_it():
  z = np.float32(X)
  codes = coding.Coding.fit(z, Y, 3)
  for j in range(4):
    whole, *ramps = (codes(z) / codes.gain).T[codes.column == j]
    assert len(ramps) == 16
    inner = whole.clip(*np.quantile(whole, [3 / 600, 597 / 600]))
    np.testing.assert_allclose(np.sum(ramps, axis=0), inner - inner.mean(), atol=1e-4)


def test_gaps_are_filled_from_the_nearest_donor_and_flagged(rng):
  donors, z = np.float32(X), np.float32(X_TEST)
  z[rng.random(z.shape) < 0.2] = np.nan
  z = z[~np.isnan(z).all(1)]
  nearest = np.nansum((z[:, None] - donors) ** 2, axis=2).argmin(1)
  expected = np.c_[np.where(np.isnan(z), donors[nearest], z), 2 * np.isnan(z[:, 2])]
  found = missing.Imputer(donors, np.array([2]))(z.copy())
  assert np.mean(np.all(found == expected, axis=1)) > 0.98  # Near ties may round apart.


@pytest.mark.filterwarnings("ignore:.*empty cell")
def test_gaps_tell_classes_apart_and_do_not_raise_the_rejection(rng):
  y = Y + 3 * (rng.random(600) < 0.5)
  frame = pd.DataFrame(X).assign(asked=np.where(y > 2, np.nan, rng.normal(size=600)))
  model = aosr.OpenSetClassifier().fit(frame, y)
  assert model.held_out_accuracy_ > 0.95
  new = pd.DataFrame(X_TEST).assign(asked=0.0)
  blanked = new.mask(rng.random(new.shape) < 0.1)
  whole, gappy = (model.is_unknown(rows) for rows in (new, blanked))
  assert gappy[Y_TEST < 3].mean() < whole[Y_TEST < 3].mean() + 0.02
  assert gappy[Y_TEST == 3].mean() > whole[Y_TEST == 3].mean() - 0.2 > 0.5


def test_the_hidden_distance_is_between_the_heads_unit_activations():
  model = aosr.OpenSetClassifier(epochs=40).fit(X, Y)._state.model
  head, space = model.detector, model.detector.spaces["hidden"]
  rows = model.scaling.scaled(Encoding(X_TEST[:20]))
  layer = head.coding(rows.columns).astype(float)
  for weights in head.layers[:-1]:
    layer = np.maximum(layer @ weights["kernel"] + weights["bias"], 0)
  points = preprocessing.normalize(layer) @ space.projection
  kept = space.references
  for c, own in enumerate(map(kept.rows, range(3))):
    to_row = np.square(points[:, None] - own).sum(axis=2).min(axis=1)
    to_mean = np.square(points - own.mean(axis=0)).sum(axis=1)
    expected = np.log(to_row + kept.floor) * 3 / 8 + np.log(to_mean + kept.floor) / 8
    found = model.detector.evidence(rows)[0].hidden_distances[:, c]
    np.testing.assert_allclose(found, expected, atol=0.04)


def test_wrong_labels_raise_the_ridge(rng, fitted):
  x, y = samples.blobs(2000)
  x = np.c_[x, rng.normal(size=(2000, 12))]
  given = np.where(rng.random(2000) < 0.3, (y + rng.integers(1, 3, 2000)) % 3, y)
  model = aosr.OpenSetClassifier(mu=0).fit(x[:1600], given[:1600])
  assert np.mean(model.predict_frame(x[1600:])["best_known"] == y[1600:]) > 0.98
  assert model.settings_["ridge"] > fitted.settings_["ridge"]
