import dataclasses

import numpy as np
import pandas as pd
import pytest
from scipy import spatial, special, stats
from sklearn import ensemble

import aosr
from aosr import evaluation
from aosr.evaluation import methods, networks
from aosr.training import fine_tuning
from tests import samples
from tests.relatives import test_finding

X, Y = samples.blobs()
TEST, Y_TEST = samples.blobs(300, seed=1)
NEW, _ = samples.blobs(100, seed=2, classes=[3])
DATA = evaluation.Protocol(X, Y, TEST, Y_TEST, {"new": NEW})
IMAGES = evaluation.Protocol(
  *samples.stripes(), *samples.stripes(60, 1), {"new": samples.stripes(30, 2, [3])[0]}
)
ENERGY = evaluation.BASELINES["energy"]


def compare(data, chosen, **options):
  return evaluation.compare(lambda seed: data, chosen, seeds=[0], **options)


def converted(data, convert, **fields):
  parts = convert(data.x_train), data.y_train, convert(data.x_test), data.y_test
  unknowns = {name: convert(x) for name, x in data.unknowns.items()}
  return evaluation.Protocol(*parts, unknowns, **fields)


def nearest_mean(trial):
  means = [trial.x[trial.labels == c].mean(0) for c in range(3)]

  def predict(x):
    distances = spatial.distance.cdist(x, means)
    return evaluation.Prediction(distances.argmin(1), distances.min(1))

  return predict


def test_a_comparison_fits_as_the_estimator_does(fitted):
  (found,) = compare(DATA, {"default": evaluation.recipe()}).itertuples()
  assert found.unknown_recall == fitted.is_unknown(NEW).mean()
  assert found.measured_known_rejection == fitted.is_unknown(TEST).mean()
  scores = fitted.unknown_score(np.r_[TEST, NEW])
  assert found.aupr == pytest.approx(evaluation.aupr(np.arange(400) >= 300, scores))


def test_ones_own_method_is_calibrated_to_the_rate():
  def protocol(seed):
    train, test = samples.blobs(1000, 2 * seed), samples.blobs(2000, 2 * seed + 1)
    return evaluation.Protocol(*train, *test, {"new": NEW})

  results = evaluation.compare(
    protocol,
    {},
    extra={"mine": nearest_mean},
    seeds=range(16),
    known_rejection=(0.05, 0.2),
  )
  for rate, runs in results.groupby("known_rejection"):
    # With 200 calibration and 2,000 test rows in each of 16 runs.
    error = np.sqrt(rate * (1 - rate) * (1 / 200 + 1 / 2000) / 16)
    assert runs["measured_known_rejection"].mean() == pytest.approx(rate, abs=3 * error)
  row = f"| mine | {runs['macro_f1'].mean():.3f} ± {stats.sem(runs['macro_f1']):.3f} |"
  assert row in evaluation.table(runs, "macro_f1")


@pytest.mark.filterwarnings("ignore:Of")
def test_with_runs_every_method_calibrates_on_the_same_folds(rng):
  x, y = test_finding.in_runs(rng)
  new, sizes = test_finding.independent(rng), []

  def spy(trial):
    sizes.append((len(trial.x), len(trial.held_out)))
    return nearest_mean(trial)

  data = evaluation.Protocol(x, y, *new, {"new": new[0] + 1})
  ours, _ = compare(data, {"ours": evaluation.recipe(), "spy": spy}).itertuples()
  model = aosr.OpenSetClassifier().fit(x, y)
  assert sizes[0] == (1600, 0) and [sum(each) for each in sizes] == [1600] * 6
  assert sum(held for _, held in sizes) == model.calibration_counts_.sum() == 1600
  assert ours.unknown_recall == pytest.approx(
    model.is_unknown(new[0] + 1).mean(), abs=0.003
  )
  assert ours.held_out_accuracy == model.held_out_accuracy_


def test_every_method_is_fitted_before_any_sees_a_test_row():
  events = []

  def spy(trial):
    events.append("fit")
    predict = nearest_mean(trial)
    return lambda x: events.append("predict") or predict(x)

  compare(DATA, {"a": spy, "b": spy})
  assert events == ["fit"] * 2 + ["predict"] * 6


def table(x):
  frame = pd.DataFrame(x, columns=[*"abcd"]).mask(x * 1000 % 1 < 0.05)
  return frame.assign(
    kind=np.array(["low", "high", None])[np.digitize(x[:, 0], [3, 7])]
  )


def test_baselines_get_one_hot_categories_and_median_fills():
  train = pd.DataFrame({"kind": ["b", "a", None, "a"], "size": [0, 1, np.nan, 7]})
  new = pd.DataFrame({"size": [np.nan, 7], "kind": ["unseen", None]})
  filled = stats.zscore([0, 1, 1, 7])
  encode = networks.fit_columns(train, gaps=False)
  np.testing.assert_allclose(
    encode(new), [[filled[1], 0, 0, 0], [filled[3], 1, 0, 0]], 1e-6
  )
  assert np.isnan(networks.fit_columns(train, gaps=True)(new)).sum() == 1


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("copies", [1, 2])
def test_a_table_holds_out_the_estimators_rows(copies):
  frame, y = pd.concat([table(X)] * copies), np.tile(Y, copies)
  trial, plain = (
    evaluation.Trial(frame, y, 3),
    evaluation.Trial(np.tile(X, (copies, 1)), y, 3),
  )
  assert len(trial.held_out) == len(plain.held_out) == 120
  assert not set(trial.x.index) & set(trial.held_out.index)
  np.testing.assert_array_equal(Y[trial.x.index], trial.labels)


@pytest.mark.filterwarnings("ignore")
def test_peers_and_baselines_on_a_table_with_categories_and_gaps():
  data = converted(DATA, table)
  chosen = {
    name: evaluation.PEERS[name] for name in ("extra_trees", "local_outlier_factor")
  }
  chosen["mahalanobis"] = evaluation.scorer(evaluation.BASELINES["mahalanobis"])
  results = compare(data, chosen).set_index("method")
  assert (results[["auroc", "closed_set_accuracy"]] > 0.9).all(axis=None)
  trial = evaluation.Trial(data.x_train, Y, 0)
  trees = ensemble.ExtraTreesClassifier(200, random_state=0)
  trees.fit(trial.columns(trial.x, gaps=True), trial.labels)
  rows = trial.columns(table(np.r_[TEST, NEW]), gaps=True)
  expected = evaluation.auroc(np.arange(400) >= 300, -trees.predict_proba(rows).max(1))
  assert results.loc["extra_trees", "auroc"] == expected


def backbone(x):
  return evaluation.Activations(x[:, :3], x)


def test_a_backbones_logits_and_calibration_rows_are_used_as_they_are():
  fresh = samples.blobs(99, seed=3)[0]
  data = converted(DATA, backbone, x_calibration=backbone(fresh))
  sizes = []

  def counting(train, labels):
    sizes.append(len(train))
    return ENERGY(train, labels)

  chosen = {
    "energy": evaluation.scorer(counting),
    "aosr": evaluation.recipe(),
  }
  energy, ours = compare(data, chosen).itertuples()
  held, test = (-special.logsumexp(x[:, :3], 1) for x in (fresh, TEST))
  assert energy.measured_known_rejection == np.mean(test > np.sort(held)[-5])
  assert sizes == [len(X)] and ours.auroc > 0.9
  with pytest.raises(ValueError, match="need x_calibration"):
    compare(converted(DATA, backbone), chosen)
  with pytest.raises(ValueError, match="each of the 2 classes"):
    compare(dataclasses.replace(data, y_train=Y % 2), chosen)


def test_a_frozen_encoder_runs_once_on_each_image():
  seen = []

  def encoder(images):
    seen.append(len(images))
    return samples.four_pixels(images)

  chosen = {"aosr": evaluation.recipe(), "energy": evaluation.scorer(ENERGY)}
  results = compare(IMAGES, chosen, encoder=encoder)
  assert sum(seen) == 180 + 60 + 30
  assert (results["closed_set_accuracy"] > 0.9).all()


def test_methods_have_their_own_encoder_settings_and_share_equal_ones(tmp_path):
  chosen = {
    "shared": evaluation.scorer(ENERGY),
    "longer": evaluation.scorer(ENERGY, encoder_epochs=6),
    "longer too": evaluation.recipe(
      "theory", encoder_epochs=6, weighting="none", epochs=1
    ),
    "frozen": evaluation.scorer(ENERGY, encoder=samples.four_pixels),
  }
  shared = {"encoder": samples.Mine(), "encoder_epochs": 2, "label_smoothing": 0.0}
  results = compare(IMAGES, chosen, work_dir=tmp_path, **shared)
  assert len(results) == 4
  assert len(list(tmp_path.glob("seed0*/encoder.checkpoint"))) == 2


def test_image_baselines_get_the_defaults_budget_with_and_without_smoothing(
  monkeypatch,
):
  trial = evaluation.Trial(IMAGES.x_train, IMAGES.y_train, 0, encoder_epochs=4)
  monkeypatch.setattr(methods, "scorer", lambda baseline, **own: trial.using(**own))
  monkeypatch.setattr(
    methods, "recipe", lambda name="default", **own: trial.using(recipe=name, **own)
  )
  trials = methods.standard_methods(trial, epochs=3)
  field = {k: v.training() for k, v in trials.items() if k != "final_neighbor"}
  budgets = {
    name: (field[name]["encoder_epochs"], field[name]["label_smoothing"])
    for name in ("energy", "energy_smoothed", "published", "theory")
  }
  assert budgets == dict.fromkeys(budgets, (7, 0)) | {"energy_smoothed": (7, 0.1)}


def test_a_baseline_of_your_own_gets_all_of_the_defaults_passes(monkeypatch):
  passes, train = [], fine_tuning.closed_set

  def briefly(job):
    passes.append(job.recipe.encoder_epochs)
    recipe = dataclasses.replace(job.recipe, encoder_epochs=1)
    return train(dataclasses.replace(job, recipe=recipe))

  monkeypatch.setattr(fine_tuning, "closed_set", briefly)
  chosen = {"mine": evaluation.scorer(ENERGY)}
  compare(IMAGES, chosen, encoder=samples.Mine())
  compare(IMAGES, chosen, encoder=samples.Mine(), encoder_epochs=2)
  # On so few images, the default makes 5 closed-set passes and 50 open-set ones.
  assert passes == [55, 2]


def test_settings_that_would_be_ignored_are_refused():
  with pytest.raises(TypeError, match="tau"):
    compare(DATA, None, tau=1)
  with pytest.raises(TypeError, match="taus"):
    evaluation.recipe(taus=1)
  with pytest.raises(TypeError, match="epochs"):
    evaluation.scorer(ENERGY, epochs=1)
  with pytest.raises(ValueError, match="mirror=True would be ignored"):
    compare(DATA, {"energy": evaluation.scorer(ENERGY, mirror=True)})
  with pytest.raises(ValueError, match="calibration_fraction would be ignored"):
    compare(dataclasses.replace(DATA, x_calibration=TEST), {}, calibration_fraction=0.3)


@pytest.mark.filterwarnings("ignore")
def test_a_table_with_categories_is_scored_as_the_estimator_scores_it():
  data = converted(DATA, table)
  rows = pd.concat([data.x_test, data.unknowns["new"].assign(kind="unseen")])
  ours = evaluation.recipe()(evaluation.Trial(data.x_train, Y, 0))(rows)
  model = aosr.OpenSetClassifier().fit(data.x_train, Y)
  np.testing.assert_allclose(ours.scores, model.unknown_score(rows), atol=1e-4)


@pytest.mark.parametrize("margins", [None, (-2.0, 1.0)])
def test_the_rivals_risks_are_the_published_ones(rng, margins):
  on_s, on_t, y = rng.normal(size=(7, 4)), rng.normal(size=(5, 4)), np.arange(7) % 3
  s, t = (special.logsumexp(logits[:, :3], 1) for logits in (on_s, on_t))
  extra = np.mean(t - on_t[:, :3].mean(1))
  if margins:
    extra = np.mean((2 - s).clip(0) ** 2) + np.mean((1 + t).clip(0) ** 2)
  found = methods._Exposure(0.3, margins)(on_s, y, on_t, np.full(5, 0.3))
  assert found == pytest.approx(np.mean(s - on_s[range(7), y]) + 0.3 * extra, rel=1e-5)


def test_the_rivals_train_with_the_defaults_budget_and_find_unknowns():
  trial = evaluation.Trial(*samples.stripes(), 0, encoder=samples.Mine())
  x, y = samples.stripes(120, 1, range(4))
  parts = {"encoder_epochs": 10, "epochs": 20}
  usual = trial.using(**parts).training()
  for rival in (evaluation.outlier_exposure, evaluation.energy_regularization):
    predict = rival(**parts)(trial)
    own = predict.trial.training()
    changed = {name for name in own if own[name] != usual[name]}
    assert changed == {"risk", "mu", "weighting", "tau", "scoring"}
    assert evaluation.auroc(y == 3, predict(x).scores) > 0.9


def test_a_sampler_gets_labels_and_a_term_its_weight():
  seen = []

  def sampler(key, known, count, labels):
    seen.append((np.asarray(known), labels))
    return aosr.box_sampler(key, known, count)

  def first_column(rows):
    return rows.features[:, 0]

  def scores(weight):
    first_column.weight = weight
    model = aosr.OpenSetClassifier(sampler=sampler, scoring=first_column)
    return model.fit(X, Y).unknown_score(TEST)

  once, twice, thrice = map(scores, (1, 2, 3))
  np.testing.assert_allclose(thrice - twice, twice - once, atol=1e-4)
  assert np.std(twice - once) == pytest.approx(1, abs=0.2)  # It is standardised.
  known, labels = seen[-1]
  means = [known[labels == c].mean(0) for c in range(3)]
  assert np.mean(spatial.distance.cdist(known, means).argmin(1) == labels) > 0.95
  with pytest.raises(ValueError, match="weight must be positive"):
    scores(-1)
