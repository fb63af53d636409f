"""Each baseline against its definition, written out for one row at a time."""

import dataclasses

import numpy as np
import pytest
from scipy import linalg, optimize, spatial, special

from aosr import evaluation
from aosr.evaluation import baselines

_rng = np.random.default_rng(0)
CLASSES, WIDTH = 5, 12
Y = np.arange(400) % CLASSES
_centers = _rng.uniform(0, 4, (CLASSES, WIDTH))
KERNEL = (_centers - _centers.mean(0)).T / 3
BIAS = -0.5 * ((_centers**2).sum(1) - (_centers**2).sum(1).mean()) / 3
X = np.maximum(_centers[Y] + _rng.normal(0, 0.8, (len(Y), WIDTH)), 0)
NEW = np.maximum(_centers[Y[:30]] + _rng.normal(0, 1.3, (30, WIDTH)), 0)
MEANS = np.array([X[c == Y].mean(0) for c in range(CLASSES)])


def logits(x):
  return x @ KERNEL + BIAS


def activations(x):
  return evaluation.Activations(logits(x), x, x, (KERNEL, BIAS))


def energy(x):
  return -np.log(np.exp(logits(x)).sum())


def odds_against_the_top(x):
  top = special.softmax(logits(x)).max()
  return np.log((1 - top) / top)


def gen(x):
  return sum(p**0.1 * (1 - p) ** 0.1 for p in special.softmax(logits(x)))


def weibull_cdf(tail, value):
  """Solves the likelihood equations of a Weibull law that starts at 0."""
  unit = tail / tail.max()

  def slope(k):
    return np.average(np.log(unit), weights=unit**k) - 1 / k - np.log(unit).mean()

  shape = optimize.brentq(slope, 0.1, 200)
  return 1 - np.exp(-(value**shape) / np.mean(tail**shape))


def openmax(x, alpha=3):
  revised, unknown = logits(x), 0
  for rank, c in enumerate(np.argsort(-logits(x))[:alpha]):
    own = logits(X[(c == Y) & (logits(X).argmax(1) == c)])
    tail = np.sort(np.linalg.norm(own - own.mean(0), axis=1))[-20:]
    outlying = weibull_cdf(tail, np.linalg.norm(logits(x) - own.mean(0)))
    moved = revised[c] * outlying * (alpha - rank) / alpha
    revised[c], unknown = revised[c] - moved, unknown + moved
  return special.logit(special.softmax([unknown, *revised])[0])


def ash(x):
  kept = np.where(x >= np.sort(x)[-4], x, 0)  # 65% of 12 is 8.
  return energy(kept * np.exp(x.sum() / kept.sum()))


def vim(x):
  origin = linalg.lstsq(KERNEL.T, -BIAS, cond=1e-10)[0]
  main = linalg.svd(X - origin, full_matrices=False)[2][: WIDTH // 2]

  def off(rows):
    return np.linalg.norm((rows - origin) @ (np.eye(WIDTH) - main.T @ main), axis=-1)

  return off(x) * logits(X).max(1).sum() / off(X).sum() + energy(x)


def fdbd(x):
  top = logits(x).argmax()
  planes = [
    (KERNEL[:, top] - KERNEL[:, c], BIAS[top] - BIAS[c])
    for c in set(range(CLASSES)) - {top}
  ]
  distances = [abs(x @ w + b) / np.linalg.norm(w) for w, b in planes]
  return -np.mean(distances) / np.linalg.norm(x - X.mean(0))


def mahalanobis(x, centers=MEANS, residuals=X - MEANS[Y]):
  inverse = np.linalg.inv(np.cov(residuals.T, bias=True))
  return min(spatial.distance.mahalanobis(x, c, inverse) ** 2 for c in centers)


def by_angle(x):
  return np.sort(np.sqrt(2 * spatial.distance.cdist([x], X, "cosine")[0]))


DEFINITIONS = {
  "softmax_probability": odds_against_the_top,
  "max_logit": lambda x: -max(logits(x)),
  "energy": energy,
  "gen": gen,
  "openmax": openmax,
  "openmax_10": lambda x: openmax(x, CLASSES),
  "react": lambda x: energy(x.clip(max=np.percentile(X, 90))),
  "ash": ash,
  "vim": vim,
  "fdbd": fdbd,
  "mahalanobis": mahalanobis,
  "relative_mahalanobis": lambda x: mahalanobis(x) - mahalanobis(x, [X.mean(0)], X),
  "nearest_neighbor": lambda x: by_angle(x)[0],
  "nearest_neighbor_50": lambda x: by_angle(x)[49],
  "input_mahalanobis": mahalanobis,
  "input_nearest_neighbor": lambda x: np.linalg.norm(X - x, axis=1).min(),
}
every = pytest.mark.parametrize("name", evaluation.BASELINES)


@every
@pytest.mark.parametrize("last_layer", [(KERNEL, BIAS), None], ids=["given", "solved"])
def test_a_baseline_matches_its_definition(name, last_layer):
  train = dataclasses.replace(activations(X), last_layer=last_layer)
  found = evaluation.BASELINES[name](train, Y)(activations(NEW))
  np.testing.assert_allclose(found, [DEFINITIONS[name](x) for x in NEW], 1e-3, 1e-3)


@every
def test_a_baseline_survives_degenerate_features(name):
  flat = baselines.Activations(np.ones((400, 5)), *[np.zeros_like(X)] * 2)
  score = evaluation.BASELINES[name](flat, Y)
  assert np.isfinite([score(activations(NEW)), score(activations(0 * NEW))]).all()
