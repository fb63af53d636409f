import copy
import gc
import os
import pickle
import weakref
from unittest import mock

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn import datasets, exceptions, model_selection, pipeline, preprocessing

import aosr
from aosr import evaluation
from aosr.detector.encoding import Encoding
from tests import samples

# Beside array-api-compat, scikit-learn 1.6 imports its checks only with this set.
with mock.patch.dict(os.environ, SCIPY_ARRAY_API="1"):
  from sklearn.utils import estimator_checks

X, Y = samples.blobs()
X_TEST, Y_TEST = samples.blobs(400, seed=1, classes=range(4))


def quick(**params):
  return aosr.OpenSetClassifier(**params)


def test_it_classifies_the_known_and_rejects_the_rest(fitted):
  assert fitted.score(X_TEST, Y_TEST) > 0.88
  assert evaluation.auroc(Y_TEST == 3, fitted.unknown_score(X_TEST)) > 0.97


def test_the_outputs_agree_with_each_other(fitted):
  logits, proba, p = (
    f(X_TEST) for f in (fitted.logits, fitted.predict_proba, fitted.p_value)
  )
  assert (logits.shape, proba.shape) == ((400, 4), (400, 3))
  np.testing.assert_allclose(proba.sum(1), 1)
  np.testing.assert_array_equal(fitted.is_unknown(X_TEST), p <= 0.05)
  best = fitted.predict_frame(X_TEST)["best_known"]
  np.testing.assert_array_equal(fitted.predict(X_TEST), np.where(p <= 0.05, -1, best))
  np.testing.assert_array_equal(best[p > 0.05], proba.argmax(1)[p > 0.05])
  assert (np.diff(p[np.argsort(fitted.unknown_score(X_TEST))]) <= 0).all()
  by_argmax = copy.copy(fitted).set_params(known_rejection=None)
  np.testing.assert_array_equal(by_argmax.predict(X_TEST) % 4, logits.argmax(1))
  own = fitted._state.model(Encoding(X_TEST))[1].logits  # In NumPy.
  np.testing.assert_allclose(logits, own, atol=3e-3)  # That one is float32.
  assert fitted.predict(X_TEST[:0]).shape == (0,)


def test_a_row_scores_the_same_in_any_batch_with_no_new_compilation(fitted):
  whole, compiled = fitted.unknown_score(X_TEST), []
  jax.monitoring.register_event_duration_secs_listener(
    lambda name, *_, **__: compiled.append(name)
  )
  for rows in (slice(0, 1), slice(7, 90), slice(None, None, -1)):
    np.testing.assert_array_equal(fitted.unknown_score(X_TEST[rows]), whole[rows])
  fitted.predict(np.tile(X_TEST, (3, 1)))
  assert not compiled
  jax.jit(lambda x: x + 1)(1.0)
  assert compiled


def test_far_inputs_are_unknown(fitted, rng):
  directions = np.concatenate([np.eye(4), -np.eye(4), rng.normal(size=(200, 4))])
  directions /= np.linalg.norm(directions, axis=1, keepdims=True)
  for distance in (40, 1e3, 1e8, 1e30, 1e300):
    assert fitted.is_unknown(distance * directions).all()


def test_the_seed_alone_decides_and_offsets_change_nothing(fitted):
  usual = fitted.unknown_score(X_TEST)
  same, other = (quick(random_state=s).fit(X, Y).unknown_score(X_TEST) for s in (0, 1))
  np.testing.assert_array_equal(same, usual)
  assert not np.allclose(other, usual)
  moved = quick().fit(X + 1e9, Y).unknown_score(X_TEST + 1e9)
  assert np.corrcoef(moved, usual)[0, 1] > 0.999


def test_a_fit_on_other_rows_compiles_nothing():
  compiled = []
  jax.monitoring.register_event_duration_secs_listener(
    lambda name, *_, **__: compiled.append(name)
  )
  quick().fit(X, Y)
  compiled.clear()
  quick().fit(X[:550], Y[:550]).predict(X)
  assert not compiled


def test_the_default_keeps_its_accuracy_on_digits(optimized):
  x, y = datasets.load_digits(return_X_y=True)
  x, x_test, y, y_test = model_selection.train_test_split(
    x, y, test_size=0.4, random_state=0
  )
  model, new = aosr.OpenSetClassifier().fit(x[y < 6], y[y < 6]), y_test >= 6
  assert evaluation.auroc(new, model.unknown_score(x_test)) > 0.965
  assert np.mean(model.predict_proba(x_test[~new]).argmax(1) == y_test[~new]) > 0.98
  # The distances carry much of that. This is what the proxy risk alone has taught.
  by_argmax = model.set_params(known_rejection=None).is_unknown(x_test)
  assert by_argmax[new].mean() > 0.9 and by_argmax[~new].mean() < 0.12


def first_feature(rows):
  return rows.features[:, 0]


def test_a_term_of_ones_own_joins_the_score_and_is_given_again(fitted, tmp_path):
  model = quick(scoring=first_feature).fit(X, Y)
  added = model.unknown_score(X) - fitted.unknown_score(X)
  assert np.corrcoef(added, model._state.model.scaling(X)[:, 0])[0, 1] > 0.9999
  assert added.std() == pytest.approx(1, abs=0.1)
  model.save(path := tmp_path / "m.aosr")
  reopened = aosr.load(path, scoring=first_feature)
  np.testing.assert_array_equal(reopened.p_value(X), model.p_value(X))
  with pytest.raises(ValueError, match=r"first_feature.*scoring=function"):
    aosr.load(path)


def test_two_terms_of_one_name_keep_their_places(tmp_path):
  scoring = [lambda rows: rows.features[:, 0], lambda rows: 9 + rows.distances]
  model = quick(scoring=scoring).fit(X, Y)
  model.save(path := tmp_path / "m.aosr")
  reopened = aosr.load(path, scoring=scoring)
  np.testing.assert_array_equal(reopened.p_value(X), model.p_value(X))


def test_a_model_that_has_answered_is_freed(fitted):
  model = pickle.loads(pickle.dumps(fitted))
  model.predict(X)
  detector = weakref.ref(model._state.model.detector)
  del model
  gc.collect()
  assert detector() is None


@pytest.mark.parametrize(
  "params",
  [
    {"recipe": "theory"},
    {"recipe": "theory", "risk": "auxiliary"},
    {"recipe": "published", "head_widths": (32, 32), "epochs": 200},
  ],
  ids=str,
)
def test_the_papers_recipes_learn_the_unknown_class(params):
  model = aosr.OpenSetClassifier(
    known_rejection=None, **{"epochs": 60, "num_auxiliary": 2000} | params
  )
  said = model.fit(X, Y).predict(X_TEST)
  assert np.mean(said[Y_TEST < 3] == Y_TEST[Y_TEST < 3]) > 0.75
  assert np.mean(said[Y_TEST == 3] == -1) > 0.7


@pytest.mark.parametrize(
  "part",
  [
    {"sampler": "box"},
    {
      "sampler": lambda key, known, count: (
        3 * jax.random.normal(key, (count, known.shape[1]))
      )
    },
    {"weighting": "none"},
    {"weighting": lambda key, known, auxiliary: np.abs(auxiliary[:, 0])},
    {"risk": lambda *args, **kwargs: aosr.proxy_risk(*args, mu=9.0, **kwargs)},
    {"scaling": "standard"},
    {"scoring": "head"},
    {"tau": 0.01},
    {"beta": 9.0},
    {"mu": 0.0},
    {"learning_rate": 1e-3},
    {"max_references": 30},
  ],
  ids=lambda part: next(iter(part)),
)
def test_no_part_is_ignored(part, fitted):
  usual, changed = (m.unknown_score(X_TEST) for m in (fitted, quick(**part).fit(X, Y)))
  assert not np.allclose(usual, changed, atol=1e-3)


AWKWARD = {
  "one class": (X, 0 * Y),
  "a class of one row": (X, np.r_[2, Y[1:] % 2]),
  "constant and duplicate columns": (np.c_[X[:, 0], X[:, 0], X[:, 1], np.ones(600)], Y),
  "duplicate rows": (np.tile(X[:6], (100, 1)), Y),
  "identical rows": (np.ones((600, 4)), Y),
  "more columns than rows": (np.tile(X[:100], 75), Y[:100]),
  "uint8": ((10 * X + 100).astype(np.uint8), Y),
  "float16": (X.astype(np.float16), Y),
  "huge": (X * 1e200, Y),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_data(name):
  x, y = AWKWARD[name]
  model = quick(num_auxiliary=2000 if len(x) < 600 else None).fit(x, y)
  assert np.isfinite(model.unknown_score(x)).all()
  assert model.is_unknown(x).mean() < 0.15
  assert model.is_unknown(-1e4 * np.abs(x[:3], dtype=float) - 1e4).all()
  np.testing.assert_array_equal(model.classes_, np.unique(y))


@pytest.mark.parametrize(
  ("classes", "requested", "expected"),
  [
    (np.array(["a", "b", "c"]), None, "unknown"),
    (np.uint8([1, 2, 255]), None, -1),
    (np.int8([-128, -1, 5]), None, -129),
    (np.uint64([1, 2, 2**63 + 1]), None, -1),
    (np.array([0.5, 1.5, 2.5]), None, -1),
    (np.array([1, 2, 3]), "other", "other"),
    (np.array(["a", "b", "c"], object), 0, 0),
  ],
)
def test_labels_come_back_as_given(classes, requested, expected):
  model = quick(unknown_label=requested).fit(X, classes[Y])
  said = model.predict(np.r_[samples.CENTERS[:3], np.full((1, 4), 1e3)])
  assert said.tolist() == [*classes.tolist(), expected]


@pytest.mark.parametrize(
  ("params", "x", "y", "message"),
  [
    ({}, np.where(X > 8, np.nan, X), Y, "NaN"),
    ({}, np.where(X > 8, np.inf, X), Y, "infinity"),
    ({}, X[:, 0], Y, "2D"),
    ({}, X[..., None], Y, "channel axis"),
    ({}, X, Y[1:], "600 rows but y has 599"),
    ({}, X, np.where(Y == 0, np.nan, Y), "y is missing"),
    ({}, X, np.array([1, "a"] * 300, object), "mixes"),
    ({}, np.ones((2, 20_001)), [0, 1], "limit is 20,000"),
    ({}, np.zeros((10_001, 1)), np.arange(10_001), "limit is 10,000"),
    ({}, X, np.full(600, "unknown"), "none is known"),
    ({"known_rejection": 5}, X, Y, "known_rejection must"),
    ({"calibration": "both"}, X, Y, "calibration must"),
    ({"calibration_fraction": 1}, X, Y, "calibration_fraction must"),
    ({"recipe": "best"}, X, Y, "recipe must"),
    ({"sampler": "ball"}, X, Y, "sampler must"),
    ({"sampler": "image"}, X, Y, "needs images"),
    ({"beta": 0}, X, Y, "beta must"),
    ({"head_widths": 64}, X, Y, "head_widths must"),
    ({"drop_fraction": 0.1}, X, Y, "would be ignored"),
    ({"recipe": "published", "tau": 0.1}, X, Y, "would be ignored"),
    ({"encoder": "tiny"}, X, Y, "would be ignored"),
    ({"work_dir": "work"}, X, Y, "would be ignored"),
    ({"sampler": lambda key, known, count: known}, X, Y, "sampler must return"),
    (
      {"weighting": lambda key, known, t: -np.ones(len(t))},
      X,
      Y,
      "weighting must return",
    ),
    ({"learning_rate": 1e30}, X, Y, "diverged"),
  ],
)
def test_mistakes_are_named(params, x, y, message):
  with pytest.raises(ValueError, match=message):
    quick(**params).fit(x, y)


def test_mistakes_at_prediction(fitted):
  with pytest.raises(exceptions.NotFittedError):
    quick().predict(X)
  with pytest.raises(ValueError, match="3 features.*expecting 4"):
    fitted.predict(X[:, :3])
  with pytest.raises(ValueError, match="NaN"):
    fitted.predict(X * np.nan)


def test_a_pool_teaches_the_unknowns_that_occur():
  between = samples.CENTERS[0] + [0, 0, 0, 3.5]
  rng = np.random.default_rng(5)
  known, new = samples.blobs(800, seed=2)[0], between + rng.normal(size=(500, 4))
  test, is_new = np.r_[X_TEST[Y_TEST < 3], new[200:]], np.arange(600) >= 300
  plain, mixed, clean = (
    quick().fit(X, Y, unlabeled=pool) for pool in (None, np.r_[known, new[:200]], known)
  )
  errors = [
    1 - evaluation.auroc(is_new, m.unknown_score(test)) for m in (plain, mixed, clean)
  ]
  assert errors[1] < errors[0] / 2
  assert abs(errors[2] - errors[0]) < 0.01
  assert mixed.pool_weights_[800:].mean() > 0.6 > 0.1 > mixed.pool_weights_[:800].mean()
  assert 0.1 < mixed.pool_unknown_share_ < 0.3
  assert clean.pool_unknown_share_ < 0.1
  assert not clean.pool_weights_.any()
  assert plain.pool_weights_ is None


def test_labelled_unknowns_teach_their_kind_and_blind_it_to_no_other(rng, fitted):
  near = samples.CENTERS[0] + [0, 0, 0, 3.5] + rng.normal(size=(330, 4))
  model = quick().fit(X, Y, unknown=near[:30])
  assert model.calibration_counts_.sum() == 120

  def error(model, new):
    rows = np.r_[new, X_TEST[Y_TEST < 3]]
    return 1 - evaluation.auroc(
      np.arange(len(rows)) < len(new), model.unknown_score(rows)
    )

  assert error(model, near[30:]) < error(fitted, near[30:]) / 2
  other = samples.CENTERS[1] - [0, 0, 0, 4] + rng.normal(size=(300, 4))
  assert error(model, other) < error(fitted, other) + 0.01


def test_rows_with_the_unknown_label_are_such_unknowns():
  new, names = X_TEST[Y_TEST == 3][:12], np.array([*"abc", "unknown"])
  expected = quick().fit(X, Y, unknown=new).unknown_score(X_TEST)
  x, y = np.r_[new, X], np.r_[[3] * 12, Y]
  for model in (
    quick().fit(x, names[y]),
    quick(unknown_label=3).fit(x, y),
    quick().fit(X, Y, add=(new, [-1] * 12)),
    quick().fit(pd.DataFrame(X), Y, add=(pd.DataFrame(new), ["unknown"] * 12)),
  ):
    assert len(model.classes_) == 3
    np.testing.assert_allclose(model.unknown_score(X_TEST), expected, atol=1e-3)


def test_pickle_pipeline_and_grid_search(fitted):
  np.testing.assert_array_equal(
    pickle.loads(pickle.dumps(fitted)).p_value(X), fitted.p_value(X)
  )
  steps = pipeline.make_pipeline(preprocessing.StandardScaler(), quick())
  grid = {"opensetclassifier__known_rejection": [0.5, 0.05]}
  search = model_selection.GridSearchCV(steps, grid, cv=2, refit=False).fit(
    *samples.blobs(1200)
  )
  assert "x" not in fitted.get_metadata_routing().fit.requests
  assert search.best_params_ == {"opensetclassifier__known_rejection": 0.05}


@pytest.mark.filterwarnings("ignore:Column 'kind' has categories")
def test_data_frames_match_by_name_and_fill_gaps(rng):
  frame = pd.DataFrame(X[:, :2], columns=["a", 7]).assign(
    kind=np.array(["x", "y", "y"])[Y]
  )
  frame.loc[3, "a"] = np.nan
  with pytest.warns(UserWarning, match="1 empty cell .*'a'"):
    model = quick().fit(frame, Y)
  assert model.categories_ == {"kind": ["x", "y"]}
  rows = frame.iloc[10:40]
  shuffled = rows[["kind", 7, "a"]].assign(extra=1)
  pd.testing.assert_frame_equal(
    model.predict_frame(shuffled), model.predict_frame(rows)
  )
  assert (
    model.unknown_score(rows.assign(kind="new")).mean()
    > model.unknown_score(rows).mean()
  )
  with pytest.raises(ValueError, match="lacks 1 of the model's columns: 'a'"):
    model.predict(rows.drop(columns="a"))


_REJECTS = "predict may answer unknown, which predict_proba has no column for"
EXPECTED_FAILURES = {
  "check_classifiers_train": _REJECTS,
}


@pytest.mark.filterwarnings("ignore")
@estimator_checks.parametrize_with_checks(
  [aosr.OpenSetClassifier()],
  expected_failed_checks=lambda _: EXPECTED_FAILURES,
)
def test_scikit_learn_conventions(estimator, check):
  check(estimator)
