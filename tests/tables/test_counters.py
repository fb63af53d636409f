"""Counters and clocks are left out, and measurements never."""

import numpy as np
import pandas as pd
import pytest

from aosr import messages
from aosr.inputs import column_types

ROWS = 600
COUNTERS = {
  "row numbers": lambda rng: np.arange(ROWS) + 1,
  "newest first": lambda rng: np.arange(ROWS)[::-1],
  "shuffled": lambda rng: rng.permutation(ROWS),
  "shuffled tens": lambda rng: 10 * rng.permutation(ROWS),
  "shuffled with gaps": lambda rng: rng.permutation(rng.integers(1, 6, ROWS).cumsum()),
  "wide gaps": lambda rng: 7000 + rng.integers(1, 900, ROWS).cumsum(),
  "a few added rows": lambda rng: np.arange(ROWS) % (ROWS - 40),
  "seconds": lambda rng: 1.7e9 + rng.integers(3, size=ROWS).cumsum(),
  "fractions of a second": lambda rng: 1.7e9 + rng.exponential(size=ROWS).cumsum(),
  "createdAt": lambda rng: rng.uniform(1.6e12, 1.7e12, ROWS).round(),
  "Visit ID": lambda rng: np.arange(ROWS) // 5,
  "time": lambda rng: np.arange(ROWS) / 10,
  "order date": lambda rng: rng.integers(45_000, 45_200, ROWS),
}
MEASUREMENTS = {
  "age": lambda rng: rng.integers(18, 80, ROWS),
  "sorted age": lambda rng: np.sort(rng.integers(18, 80, ROWS)),
  "hour": lambda rng: np.arange(ROWS) % 24,
  "price": lambda rng: rng.integers(20_000, size=ROWS),
  "sorted area": lambda rng: np.sort(rng.normal(5e7, 1e7, ROWS).round()),
  "sorted by class": lambda rng: np.sort(rng.integers(9000, size=(3, 200))).ravel(),
  "sorted share": lambda rng: np.sort(rng.random(ROWS)),
  "hertz": lambda rng: rng.normal(1.42e9, 1e5, ROWS).round(),
  "pay per day": lambda rng: rng.integers(40_000, 50_000, ROWS),
  "validated_price": lambda rng: rng.integers(40_000, 50_000, ROWS),
  "sales to date": lambda rng: rng.integers(40_000, 50_000, ROWS),
  "packets_per_day": lambda rng: rng.uniform(1.2e9, 2e9, ROWS),
  "NO": lambda rng: np.sort(rng.integers(200, size=ROWS)),
  "flux_NO": lambda rng: np.sort(rng.lognormal(size=ROWS)),
  "centre-row": lambda rng: np.sort(rng.integers(250, size=ROWS)),
  "shop id": lambda rng: rng.integers(40, size=ROWS),
}


def training_rows(name, make, seed):
  rng = np.random.default_rng(seed)
  frame = pd.DataFrame({"width": rng.random(ROWS), name: make(rng)})
  return frame[rng.random(ROWS) < 0.8]


@pytest.mark.parametrize("name", COUNTERS)
def test_a_counter_is_left_out_unless_it_is_marked(name):
  for seed in range(5):
    frame = training_rows(name, COUNTERS[name], seed)
    with pytest.warns(UserWarning, match=f"'{name}'.* left out.*Float64"):
      assert len(column_types.fit_columns(frame)) == 1
  with messages.as_flags(), pytest.warns(UserWarning, match=f"--numeric={name}"):
    assert len(column_types.fit_columns(frame.astype(str))) == 1
  assert len(column_types.fit_columns(frame.astype("Float64"))) == 2


@pytest.mark.parametrize("name", MEASUREMENTS)
def test_a_measurement_is_kept(name):
  for seed in range(20):
    assert (
      len(column_types.fit_columns(training_rows(name, MEASUREMENTS[name], seed))) == 2
    )
