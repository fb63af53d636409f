"""A user's own classifier names the class, and aosr says when it is none."""

import copy
import json

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from scipy import special, stats
from sklearn import (
  compose,
  ensemble,
  frozen,
  linear_model,
  model_selection,
  pipeline,
  preprocessing,
  svm,
  tree,
)
from sklearn.feature_extraction import text

import aosr
from aosr import evaluation
from aosr.cli import main
from aosr.detector.confidence import Confidence
from aosr.detector.encoding import Outputs
from aosr.storage import models, onnx_graphs
from tests import samples

NAMES = np.array(["low", "mid", "high", "new"])


def table(n, seed, classes=(0, 1, 2)):
  x, y = samples.blobs(n, seed, classes)
  frame = pd.DataFrame(x, columns=[*"abcd"])
  return frame.assign(side=pd.Categorical(np.where(x[:, 3] > 0, "up", "down"))), NAMES[
    y
  ]


(X, Y), HELD = table(480, 0), table(120, 1)
TEST, Y_TEST = table(2000, 2, range(4))
KNOWN = Y_TEST != "new"


def with_flags(last):
  flags = preprocessing.OneHotEncoder(), ["side"]
  columns = compose.make_column_transformer(flags, remainder="passthrough")
  return pipeline.make_pipeline(columns, last)


FOREST = with_flags(ensemble.RandomForestClassifier(20, random_state=0)).fit(X, Y)


def guard(**params):
  return aosr.OpenSetClassifier(**params)


def with_shares(x):
  shares = pd.DataFrame(FOREST.predict_proba(x), x.index, FOREST.classes_)
  return x.join(shares.add_prefix("p_").iloc[:, ::-1])


@pytest.fixture(scope="module")
def guarded():
  return guard(classifier=frozen.FrozenEstimator(FOREST)).fit(X, Y, held_out=HELD)


def test_the_classifier_names_the_class_and_the_promise_holds(guarded):
  found = guarded.predict_frame(TEST)
  np.testing.assert_array_equal(found["best_known"], FOREST.predict(TEST))
  shares = FOREST.predict_proba(TEST)
  np.testing.assert_allclose(guarded.predict_proba(TEST), shares, atol=1e-5)
  assert guarded.held_out_accuracy_ == FOREST.score(*HELD)
  assert evaluation.auroc(~KNOWN, found["unknown_score"]) > 0.97
  assert guarded.is_unknown(TEST[:1].assign(d=1e3)).all()
  model = copy.copy(guarded)
  rates = [
    model.calibrate(*table(199, seed)).is_unknown(TEST[KNOWN]).mean()
    for seed in range(10, 40)
  ]
  assert 0.035 < np.mean(rates) < 0.058


def test_the_confidence_joins_by_the_sum_of_log_ranks(rng):
  held, new = (
    Outputs(None, rng.normal(size=(n, 1)), None, rng.normal(size=(n, 1)))
    for n in (99, 9)
  )
  new = new._replace(class_scores=new.class_scores.clip(max=1))
  own, doubt = (
    np.log(100 / (1 + np.sum(b <= a.T, axis=1)))
    for a, b in ((held.class_scores, new.class_scores), (held.doubt, new.doubt))
  )
  confidence = Confidence.fit(held, False, 0)
  np.testing.assert_allclose(confidence(new)[:, 0], own + 0.75 * doubt, atol=1e-5)
  ranks = stats.rankdata(-held.class_scores), stats.rankdata(-held.doubt)
  expected = np.log(100 / ranks[0]).clip(max=4) + 0.75 * np.log(100 / ranks[1])
  np.testing.assert_allclose(confidence(held, True)[:, 0], expected, atol=1e-5)


def test_the_confidence_alone():
  x, mine = X[[*"abcd"]], linear_model.LogisticRegression()
  model = guard(classifier=mine, scoring="confidence").fit(x, Y)
  assert not hasattr(mine, "classes_")
  top = model.classifier_.predict_proba(TEST[[*"abcd"]]).max(axis=1)
  scores = model.unknown_score(TEST[[*"abcd"]])
  np.testing.assert_allclose(scores, -special.logit(top), atol=1e-3)
  assert model.explain(x[:1].assign(d=50.0))["columns"][0][0] == "d"


class Remembering(linear_model.LogisticRegression):
  def fit(self, x, y):
    self.seen_, self.asked_ = set(x.index), []
    return super().fit(x[[*"abcd"]], y)

  def predict_proba(self, x):
    self.asked_ += list(x.index)
    return super().predict_proba(x[[*"abcd"]])


def test_a_clone_never_trains_on_the_rows_that_calibrate():
  mine = guard(classifier=Remembering()).fit(X, Y).classifier_
  assert len(mine.seen_) == 384 and not mine.seen_ & set(mine.asked_[:96])
  assert mine.seen_ | set(mine.asked_[:96]) == set(range(480))


def _lightgbm():
  import lightgbm

  return lightgbm.LGBMClassifier(n_estimators=10, verbose=-1, n_jobs=1)


def _xgboost():
  import xgboost

  return xgboost.XGBClassifier(n_estimators=10, enable_categorical=True, n_jobs=1)


@pytest.mark.parametrize("make", [_lightgbm, _xgboost, lambda: with_flags(_xgboost())])
def test_boosted_trees_on_the_users_own_table(make):
  model = guard(classifier=make()).fit(X, Y, held_out=HELD)
  said = model.predict_frame(TEST[KNOWN])["best_known"]
  assert np.mean(said == Y_TEST[KNOWN]) > 0.98
  again = guard(classifier=frozen.FrozenEstimator(model.classifier_))
  np.testing.assert_array_equal(
    again.fit(X, Y, held_out=HELD).p_value(TEST), model.p_value(TEST)
  )


def test_a_pipeline_of_texts_gets_texts(tmp_path):
  samples.write_minilm(tmp_path)
  counts = text.CountVectorizer(analyzer="char")
  mine = pipeline.make_pipeline(counts, linear_model.LogisticRegression())
  model = guard(classifier=mine, encoder_weights=tmp_path).fit(*samples.sentences())
  assert model.score(*samples.sentences(200, 1, range(4))) > 0.9


def test_columns_of_probabilities_give_the_same_model(guarded, tmp_path):
  held = with_shares(HELD[0]), HELD[1]
  for x in (X, with_shares(X)):
    model = guard(probabilities="p_").fit(x, Y, held_out=held)
    assert model.predict_frame(with_shares(TEST)).equals(guarded.predict_frame(TEST))
  model.save(tmp_path / "m.aosr")
  row = with_shares(TEST).iloc[3].to_dict()
  assert aosr.load_predictor(tmp_path / "m.aosr").predict(row) == ["unknown"]


def test_it_is_saved_without_its_code_and_answers_in_every_runtime(guarded, tmp_path):
  guarded.save(path := tmp_path / "m.aosr")
  expected = guarded.predict_frame(TEST)
  for load in (aosr.load, aosr.load_predictor):
    with pytest.raises(ValueError, match="guards your own classifier"):
      load(path)
    found = load(path, classifier=FOREST).predict(TEST)
    np.testing.assert_array_equal(found, expected["prediction"])
  graph = onnx_graphs.build(models.load_without_encoder(path))
  session = onnxruntime.InferenceSession(graph.SerializeToString())
  inputs = {name: np.asarray(TEST[name]) for name in TEST}
  inputs["probabilities"] = FOREST.predict_proba(TEST)
  best, rejected = session.run(["best_known", "is_unknown"], inputs)
  classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
  np.testing.assert_array_equal(np.take(classes, best), expected["best_known"])
  np.testing.assert_array_equal(rejected, expected["is_unknown"])


def test_it_explains_discovers_monitors_and_reports(guarded, tmp_path):
  why = guarded.explain(TEST[:40].assign(b=-30.0))
  assert why["is_unknown"].all() and set(why["columns"].str[0]) == {"b"}
  groups = guarded.discover(TEST).groups
  assert np.mean(Y_TEST[groups == 0] == "new") > 0.9
  assert guarded.monitor(TEST).alarm and not guarded.monitor(TEST[KNOWN]).alarm
  evaluation.write_report(tmp_path / "r.html", guarded, TEST[:200], Y_TEST[:200])
  assert "high" in (tmp_path / "r.html").read_text()


def test_training_rows_cannot_calibrate(guarded):
  for mine in (
    frozen.FrozenEstimator(FOREST),
    pipeline.make_pipeline(guarded.classifier),
  ):
    with pytest.raises(ValueError, match="trained already.*held_out"):
      guard(classifier=mine).fit(X, Y)
  with pytest.raises(ValueError, match="trained already.*held_out"):
    guard(probabilities="p_").fit(with_shares(X), Y)
  for model in (guard(), guard(classifier=guarded.classifier)):
    with pytest.raises(ValueError, match="are training rows too"):
      model.fit(X, Y, held_out=(X[:120], Y[:120]))
  with pytest.raises(ValueError, match="are training rows too"):
    copy.copy(guarded).calibrate(pd.concat([X[:60], HELD[0]]), np.r_[Y[:60], HELD[1]])


def test_a_classifier_that_remembers_the_held_out_rows_is_suspected(rng):
  y = np.where(rng.random(600) < 0.2, 0, samples.blobs()[1])
  x = samples.blobs()[0]
  mine = frozen.FrozenEstimator(ensemble.ExtraTreesClassifier(5).fit(x, y))
  with pytest.warns(UserWarning, match="If it has trained on them"):
    guard(classifier=mine).fit(x[:480], y[:480], held_out=(x[480:], y[480:]))


@pytest.mark.filterwarnings("ignore:.*empty cell")
@pytest.mark.parametrize(
  ("change", "message"),
  [
    (lambda x: x.drop(columns="p_mid"), "do not match.*lack 'mid'"),
    (lambda x: x.assign(p_other=0.5, p_mid=x["p_mid"] + 0.5), "add up to 1"),
    (lambda x: x.assign(p_mid=100 * x["p_mid"]), "add up to 1, but those at position"),
    (lambda x: x.assign(p_mid=np.nan), "add up to 1"),
    (lambda x: x.assign(p_mid=x["p_mid"] - 1, p_low=x["p_low"] + 1), "from 0 to 1"),
  ],
)
def test_bad_probabilities_are_refused(change, message):
  with pytest.raises(ValueError, match=message):
    guard(probabilities="p_").fit(
      X, Y, held_out=(change(with_shares(HELD[0])), HELD[1])
    )


def test_other_mistakes_are_named(guarded):
  other = [np.where(y == "mid", "middle", y) for y in (Y, HELD[1])]
  with pytest.raises(ValueError, match="classes_ lack 'middle', and have 'mid'"):
    guard(classifier=guarded.classifier).fit(X, other[0], held_out=(HELD[0], other[1]))
  with pytest.raises(ValueError, match="confidence needs classifier"):
    guard(scoring="confidence").fit(X, Y)
  with pytest.raises(ValueError, match="classes_ and predict_proba"):
    guard(classifier=object()).fit(X, Y, held_out=HELD)


def test_the_held_out_rows_tell_what_xgboosts_codes_stand_for():
  codes = pd.Series(Y).map({"low": 0, "mid": 1, "high": 2})
  mine = frozen.FrozenEstimator(_xgboost().fit(X, codes))
  model = guard(classifier=mine).fit(X, Y, held_out=HELD)
  assert np.mean(model.predict_frame(TEST[KNOWN])["best_known"] == Y_TEST[KNOWN]) > 0.98
  without_high = HELD[0][HELD[1] != "high"], HELD[1][HELD[1] != "high"]
  with pytest.raises(ValueError, match="do not show what they stand for"):
    guard(classifier=mine).fit(X, Y, held_out=without_high)


def test_a_loaded_guard_knows_its_classifier_and_takes_columns_too(guarded, tmp_path):
  guarded.save(path := tmp_path / "m.aosr")
  another = with_flags(linear_model.LogisticRegression(C=100)).fit(X, Y)  # As good.
  for load in (aosr.load, aosr.load_predictor):
    with pytest.raises(ValueError, match="answers otherwise"):
      load(path, classifier=another)
  with_shares(TEST[:50]).assign(p_value=1).to_csv(tmp_path / "new.csv", index=False)
  line = f"predict --model={path} --data={tmp_path}/new.csv --output={tmp_path}/o.csv"
  assert main.main([*line.split(), "--probabilities=p_"]) == 0
  said = pd.read_csv(tmp_path / "o.csv")["prediction"]
  assert said.tolist() == guarded.predict(TEST[:50]).tolist()
  with pytest.raises(ValueError, match="lacks the columns .*'p_high', 'p_low'"):
    aosr.load(path, probabilities="p_").predict(TEST)


def test_a_tuned_threshold_names_the_class():
  x, y = X[[*"cd"]], Y == "low"
  mine = model_selection.FixedThresholdClassifier(
    linear_model.LogisticRegression(), threshold=0.1
  )
  model = guard(classifier=mine).fit(x, y)
  said = model.predict_frame(x)["best_known"]
  np.testing.assert_array_equal(said, model.classifier_.predict(x))
  assert said.sum() > np.sum(model.classifier_.predict_proba(x)[:, 1] > 0.5)


class ChangesItsArguments(linear_model.LogisticRegression):
  """As CatBoost does, it cannot be cloned, and has no classes but the attribute."""

  classes_ = None

  def __init__(self, columns=()):
    super().__init__()
    self.columns = list(columns)


def test_classifiers_that_are_not_what_they_seem():
  x = X[[*"abcd"]]
  assert guard(classifier=ChangesItsArguments([1])).fit(x, Y).held_out_accuracy_ > 0.95
  with pytest.warns(UserWarning, match="trained, but not frozen.*FrozenEstimator"):
    guard(classifier=FOREST).fit(X, Y)
  with pytest.raises(ValueError, match="predict_proba"):
    guard(classifier=svm.SVC(), encoder="would be ignored").fit(x, Y)
  with pytest.warns(UserWarning, match="tie for the highest score.*single tree"):
    guard(classifier=tree.DecisionTreeClassifier(), scoring="confidence").fit(x, Y)
