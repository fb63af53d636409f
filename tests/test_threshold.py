"""However independent rows are ordered or spoiled, the rate holds and unknowns show."""

import numpy as np
import pandas as pd
import pytest

import aosr

pytestmark = pytest.mark.filterwarnings("ignore:.*empty cell")


def draw(rng, centers, count, classes=3):
  y = rng.integers(classes, size=count) if classes > 1 else np.full(count, 3)
  size, site = rng.lognormal(0, 0.6, (count, 1)), rng.random(count) < 0.2
  x = centers[site.astype(int), y] * size * rng.lognormal(0, 0.08, (count, 7))
  return x, y, site


def blank_last(x):
  return np.r_[x[:-1], np.full_like(x[:1], np.nan)]


CHANGES = {
  "sorted by total": lambda x, site: np.argsort(x.sum(axis=1)),
  "sorted by a column": lambda x, site: np.argsort(-x[:, 2]),
  "one site after another": lambda x, site: np.argsort(site, kind="stable"),
}


@pytest.mark.parametrize("order", CHANGES)
def test_order_and_one_bad_row_change_little(order):
  rng = np.random.default_rng([len(order), 5])
  centers = np.abs(2 * rng.normal(size=(2, 4, 7))) + 0.2
  x, y, site = draw(rng, centers, 800)
  known, new = draw(rng, centers, 1000)[0], draw(rng, centers, 400, classes=1)[0]
  rows = CHANGES[order](x, site)
  usual = aosr.OpenSetClassifier().fit(pd.DataFrame(x), y).is_unknown(new).mean()
  for spoil in np.asarray, blank_last, lambda x: np.r_[x[:-1], 1e6 * x[-1:]]:
    changed = aosr.OpenSetClassifier().fit(pd.DataFrame(spoil(x[rows])), y[rows])
    assert changed.is_unknown(known).mean() < 0.09
    assert changed.is_unknown(new).mean() > 0.5 * usual > 0.4


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("calibration", ["overall", "per_class"])
def test_a_p_value_does_not_depend_on_the_rate(calibration, rng):
  groups = np.arange(300) // 30
  x = rng.normal(size=(10, 4))[groups] + rng.normal(0, 0.5, (300, 4))
  model = aosr.OpenSetClassifier(calibration=calibration).fit(
    x, groups % 2, groups=groups
  )
  rows = np.r_[x[:9] + 0.5, x[:1] + 99]
  first, *others = (
    model.set_params(known_rejection=rate).p_value(rows) for rate in (None, 0.05, 0.001)
  )
  np.testing.assert_array_equal(others, [first, first])


def test_a_small_set_calibrates_on_folds_and_keeps_the_rate(rng):
  centers, rates = np.abs(2 * rng.normal(size=(2, 4, 7))), []
  for _ in range(12):
    model = aosr.OpenSetClassifier(keep_rows=True).fit(*draw(rng, centers, 200)[:2])
    assert model.calibration_counts_.sum() == 200
    rates.append(model.is_unknown(draw(rng, centers, 500)[0]).mean())
  assert len(model._state.model.detector.references.rows()) == 200
  assert 0.02 < np.mean(rates) < 0.06  # Folds are cautious: they train on fewer rows.
