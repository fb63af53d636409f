import numpy as np
import pytest
from scipy import spatial, special

import aosr
from aosr import evaluation
from aosr.evaluation import baselines
from tests import samples

X, Y = samples.blobs()
TEST, _ = samples.blobs(300, seed=1)
NEW, _ = samples.blobs(100, seed=2, classes=[3])


def activations(x):
  return baselines.Activations(x[:, :3], x, x)


def scores(name, x):
  return evaluation.BASELINES[name](activations(X), Y)(activations(x))


@pytest.mark.parametrize("name", evaluation.BASELINES)
def test_baselines_score_unknowns_higher_and_survive_degenerate_features(name):
  assert (
    evaluation.auroc(np.arange(400) >= 300, scores(name, np.r_[TEST, NEW - 2])) > 0.8
  )
  flat = activations(np.ones((600, 4)))
  assert np.isfinite(evaluation.BASELINES[name](flat, Y)(activations(TEST))).all()


def test_baselines_against_their_definitions():
  means = np.array([X[c == Y].mean(0) for c in range(3)])
  own, background = (
    spatial.distance.cdist(
      NEW, centers, "mahalanobis", VI=np.linalg.inv(np.cov(rows.T, bias=True))
    ).min(1)
    ** 2
    for centers, rows in ((means, X - means[Y]), ([X.mean(0)], X))
  )
  top = special.softmax(NEW[:, :3], 1).max(1)
  expected = {
    "softmax_probability": np.log((1 - top) / top),
    "energy": -np.log(np.exp(NEW[:, :3]).sum(1)),
    "mahalanobis": own,
    "relative_mahalanobis": own - background,
    "nearest_neighbor": np.sqrt(2 * spatial.distance.cdist(NEW, X, "cosine").min(1)),
    "input_nearest_neighbor": spatial.distance.cdist(NEW, X).min(1),
  }
  for name, values in expected.items():
    np.testing.assert_allclose(scores(name, NEW), values, 1e-4, 1e-4, err_msg=name)


def protocol(seed):
  return evaluation.Protocol(X, Y, *samples.blobs(300, seed=1), {"new": NEW})


def nearest_mean(trial):
  means = [trial.x[trial.labels == c].mean(0) for c in range(3)]

  def predict(x):
    distances = spatial.distance.cdist(x, means)
    return evaluation.Prediction(distances.argmin(1), distances.min(1))

  return predict


def test_a_comparison_fits_as_the_estimator_does_and_takes_ones_own_method(fitted):
  results = evaluation.compare(
    protocol,
    {"default": evaluation.recipe(epochs=40)},
    extra={"mine": nearest_mean},
    seeds=(0, 1),
    known_rejection=(0.05, 0.2),
  )
  assert len(results) == 8
  gaps = results["measured_known_rejection"] - results["known_rejection"]
  assert gaps.abs().max() < 0.12
  first = results.iloc[0]
  assert first["unknown_recall"] == fitted.is_unknown(NEW).mean()
  assert first["measured_known_rejection"] == fitted.is_unknown(TEST).mean()
  mine = results.query("method == 'mine' and known_rejection == 0.05")["macro_f1"]
  row = f"| mine | {mine.mean():.3f} ± {np.ptp(mine) / 2:.3f} |"
  assert row in evaluation.table(results.query("known_rejection == 0.05"), "macro_f1")


def test_settings_that_would_be_ignored_are_refused():
  with pytest.raises(TypeError, match="tau"):
    evaluation.compare(protocol, tau=1)
  with pytest.raises(TypeError, match="taus"):
    evaluation.compare(protocol, {"typo": aosr.evaluation.recipe(taus=1)})
