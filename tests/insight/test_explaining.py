import numpy as np
import pandas as pd
import pytest
from scipy.spatial import distance

import aosr
from aosr.insight import phrasing
from tests import samples
from tests.insight.conftest import NAMES, table

TRAINING, LABELS = table(600, 0)


@pytest.fixture(scope="module")
def exact():
  return aosr.OpenSetClassifier(keep_rows=True).fit(TRAINING, LABELS)


def test_the_nearest_row_is_the_nearest_that_the_model_keeps():
  fitted = aosr.OpenSetClassifier(keep_rows=True).fit(*samples.blobs())
  x, training = samples.blobs(50, 1, range(4))[0], samples.blobs()[0]
  kept = np.unique(fitted._state.examples.positions)
  apart = distance.cdist(*(fitted._state.model.scaling(a) for a in (x, training[kept])))
  why = fitted.explain(x)
  plain = why["nearest"] == kept[apart.argmin(axis=1)]
  assert plain[~why["is_unknown"]].all()  # A rejected row may have one wild cell.
  np.testing.assert_array_equal(fitted.explain(training[kept])["nearest"], kept)
  spoiled = training[kept] + [30, 0, 0, 0]
  assert np.mean(fitted.explain(spoiled)["nearest"] == kept) > 0.95
  shared = ["best_known", "p_value", "is_unknown"]
  pd.testing.assert_frame_equal(why[shared], fitted.predict_frame(x)[shared])


def test_putting_back_the_first_column_lowers_the_score_most(exact):
  x = table(60, 1, [3])[0]
  why = exact.explain(x)
  examples = TRAINING.iloc[why["nearest"]].set_axis(x.index)
  scores = pd.DataFrame(
    {name: exact.unknown_score(x.assign(**{name: examples[name]})) for name in x}
  )
  for row, named in why["columns"].items():
    np.testing.assert_allclose(
      scores.loc[row, named], np.sort(scores.loc[row])[: len(named)], atol=0.01
    )
  assert set(why["columns"].map(len)) <= {1, 2, 3}


@pytest.mark.parametrize("name", NAMES)
def test_a_spoiled_column_is_named_first(on_table, name):
  x = table(60, 2)[0].set_axis(range(100, 160))
  x[name] += 8 * TRAINING[name].std()
  why = on_table.explain(x[x.columns[::-1]])
  assert list(why.index) == list(x.index)
  assert set(why["columns"].str[0]) == {name}


def test_a_stray_training_row_does_not_hide_the_cell_that_it_shares():
  x, y = samples.blobs()
  x[:6] = [[-6, -6, 9, 30], [9, -6, -6, 30], [-6, 9, -6, 30]] * 2 + x[:6] / 9
  model = aosr.OpenSetClassifier().fit(x, y)
  spoiled = samples.blobs(60, seed=1)[0]
  spoiled[:, 3] = 30
  assert np.mean(model.explain(spoiled)["columns"].str[0] == 3) > 0.95


def test_a_usual_value_is_set_beside_the_examples(exact):
  why = exact.explain(table(200, 4)[0])
  pattern = r"^Height is (\S+) \(\w+: usually (\S+) to (\S+?)(?:, and (\S+) in the|\))"
  said = why["reason"].str.extract(pattern).astype(float).dropna(subset=0)
  usual = said[0].between(said[1], said[2])
  assert usual.any() and not usual.all() and usual.equals(said[3].notna())
  heights = TRAINING["Height"][why["nearest"][said.index[usual]]]
  np.testing.assert_allclose(said[3][usual], heights, atol=0.002)


def test_the_reason_gives_the_value_beside_the_usual_range(on_table):
  row = TRAINING[LABELS == "bee"].head(1).assign(**{"weight (kg)": 123456.0})
  why = on_table.explain(row).iloc[0]
  said, usual = why["reason"].split("; ")[0].rstrip(")").split(": usually ")
  assert said == f"weight (kg) is 123,456 ({why['best_known']}"
  own = TRAINING["weight (kg)"][why["best_known"] == LABELS]
  ends = [float(end.replace(",", "")) for end in usual.split(" to ")]
  np.testing.assert_allclose(ends, own.quantile([0.05, 0.95]), atol=400)


def test_an_unseen_category_is_named_as_such(on_table):
  with pytest.warns(UserWarning, match="Color"):
    why = on_table.explain(TRAINING.head(20).assign(Color="Mauve"))
  assert why["reason"].str.startswith("Color is 'Mauve', a category unseen").all()
  usual = why["best_known"].map({"ant": "'Red')", "bee": "'Blue')", "cat": "'Red')"})
  assert list(
    why["reason"].str.split("; ").str[0].str.split("usually ").str[1]
  ) == list(usual)


def test_the_ends_of_a_usual_range_are_usual(rng):
  x, y = samples.blobs()
  rates = rng.choice([0, 0.3, 1], (600, 8), p=[0.8, 0.05, 0.15]) * np.arange(1, 9) / 7
  model = aosr.OpenSetClassifier().fit(np.c_[rates, x], y)
  wording = phrasing.Wording(model._fitted())
  for i, end in enumerate(rates.max(axis=0)):
    assert wording.is_usual(i, end, 0) and not wording.is_usual(i, 1.02 * end, 0)


def test_an_unseen_category_is_named_even_beside_wilder_cells():
  x = TRAINING.assign(shade=np.random.default_rng(0).choice(list("abcdef"), 600))
  model = aosr.OpenSetClassifier().fit(x, LABELS)
  with pytest.warns(UserWarning, match="shade"):
    why = model.explain(x.head(20).assign(shade="z", speed=1e3, age=1e3, Height=1e3))
  assert why["reason"].str.contains("shade is 'z', a category unseen").all()
  assert any("shade" not in named for named in why["columns"])


def test_examples_have_the_names_that_they_were_given(on_table):
  model = aosr.OpenSetClassifier()
  model.fit(TRAINING, LABELS, ids=[f"row {i}" for i in range(600)])
  why = model.explain(table(5, 3)[0])
  assert list(why["example"]) == [f"row {i}" for i in why["nearest"]]
  assert on_table.explain(TRAINING[:0]).shape == (0, why.shape[1])


def test_a_released_model_names_columns_but_no_example():
  model = aosr.load(samples.ROOT / "tests/storage/fixtures/v1/table.aosr")
  x = pd.DataFrame([{c.name: c.fill for c in model._state.kind.columns}])
  name = x.select_dtypes("number").columns[0]
  why = model.explain(x.assign(**{name: 1e4})).iloc[0]
  assert (why["nearest"], why["example"], why["columns"][0]) == (-1, "", name)


def test_what_is_usual_is_the_rows_range_and_not_their_means(rng):
  x, y = samples.blobs()
  frame = pd.DataFrame(np.c_[x, rng.normal(size=(600, 20))]).add_prefix("c")
  model = aosr.OpenSetClassifier().fit(frame, y)
  reasons = model.explain(frame[y == 0][:20].assign(c9=40.0))["reason"]
  said = reasons.str.extract(r"c9 is 40 \(0: usually (\S+) to (\S+?)\)").dropna()
  expected = np.quantile(frame["c9"][y == 0], [0.05, 0.95])
  np.testing.assert_allclose(said.astype(float).iloc[0], expected, atol=0.2)
