import copy
import io
import json
import re

import numpy as np
import pytest
from scipy import stats

import aosr
from aosr import evaluation
from aosr.evaluation import report
from tests import samples

X, Y = samples.blobs(200, seed=1, classes=range(4))
HOSTILE = np.array(["<script>alert(1)</script>", r"$\bad{$", '"><img src=x>', "new"])


def test_the_page_is_self_contained_and_labels_stay_text(fitted, tmp_path):
  model = copy.copy(fitted)
  model.classes_, model.unknown_label_ = HOSTILE[:3], "unknown"
  evaluation.write_report(tmp_path / "r.html", model, X, HOSTILE[Y], title="<b>")
  page = (tmp_path / "r.html").read_text()
  assert "&lt;script&gt;" in page
  assert not re.search("<script|<b>|<img src=x|http", page)
  assert page.count('src="data:image/png') == page.count(' src="') == 4
  assert f"{evaluation.auroc(Y == 3, model.unknown_score(X)):.3f}" in page


def test_each_unseen_label_has_its_recall_and_mistakes_are_explained(fitted, tmp_path):
  x = np.concatenate([X, X[Y == 0][:10], X[Y == 1][:1] + [0, 0, 0, 50]])
  y = np.concatenate([Y, np.full(10, 7), [1]])
  evaluation.write_report(tmp_path / "r.html", fitted, x, y)
  page, rejected = (tmp_path / "r.html").read_text(), fitted.is_unknown(x)
  for label, rows in ((3, 50), (7, 10)):
    recall = rejected[y == label].mean()
    assert f"<tr><td>{label}</td><td>{rows}</td><td>{recall:.1%}</td>" in page
  why = fitted.explain(x[-1:]).iloc[0]
  assert f"<td>position {why['nearest']}</td><td>{why['reason']}</td>" in page


@pytest.mark.parametrize("drift", [0, 3])
def test_a_broken_promise_comes_first(fitted, tmp_path, drift):
  evaluation.write_report(tmp_path / "r.html", fitted, X + [0, 0, 0, drift], Y)
  first = (tmp_path / "r.html").read_text().split("</h1>")[1].split("</p>")[0]
  assert ("exceeds the promised 5%" in first) == bool(drift)


@pytest.mark.parametrize("kept", [Y < 3, Y == 3], ids=["no unknowns", "no known rows"])
def test_the_page_works_with_one_kind_of_row(fitted, tmp_path, kept):
  evaluation.write_report(tmp_path / "r.html", fitted, X[kept], Y[kept])
  assert "needs both known and unknown" in (tmp_path / "r.html").read_text()


def test_many_classes_show_the_worst_and_lose_no_row():
  truth = np.arange(300) % 150
  said = np.where(np.arange(300) == 149, -1, truth)
  axes = evaluation.plot_confusion(truth, said, range(150)).axes[0]
  assert sum(int(text.get_text()) for text in axes.texts) == 300
  assert "149" in [tick.get_text() for tick in axes.get_yticklabels()]
  fig = evaluation.plot_class_rejection(truth, said, range(150), rate=0.05)
  assert [bar.get_width() for bar in fig.axes[0].patches] == [0.5] + [0] * 24
  fig.savefig(io.BytesIO())


def test_sets_intervals_and_a_noisy_site_are_reported(fitted, tmp_path, rng):
  x, y = samples.blobs(1000, seed=2, classes=range(4))
  sites = np.array([f"<site {i}>" for i in np.arange(1000) // 80])
  x[sites == "<site 5>"] += rng.normal(0, 2, (80, 4))
  plain, found = (report.Evaluation(fitted, x, y, groups=g) for g in (None, sites))
  said, known = json.loads(json.dumps(found.as_json(), allow_nan=False)), y < 3
  sets, rejected = fitted.predict_set(x[known]), fitted.is_unknown(x)
  assert said["set_coverage"] == sets[range(750), y[known]].mean()
  assert said["mean_set_size"] == sets.sum() / 750
  low, high = stats.binomtest(rejected[known].sum(), 750).proportion_ci()
  key, worst = "measured_known_rejection", said["groups"][0]
  assert plain.intervals[key] == pytest.approx((low, high), abs=1e-3)
  assert said["intervals"][key][1] > high + 0.02  # Another site may be noisy too.
  assert (worst["group"], worst["known_rows"]) == ("<site 5>", 60)
  assert worst[key] == rejected[known & (sites == "<site 5>")].mean()
  assert re.search(rf"<site 5> +60 +20 +{worst[key]:.1%}", found.as_text())
  assert "groups" not in plain.as_json() and "group" not in plain.as_text()
  found.write(tmp_path / "r.html", "", plain)
  assert "<td>&lt;site 5&gt;</td><td>60</td>" in (tmp_path / "r.html").read_text()


def test_two_models_are_compared_on_the_same_unknowns_by_a_paired_test(fitted):
  fewer = aosr.OpenSetClassifier().fit(*samples.blobs(classes=[0, 1]))
  old, new = (report.Evaluation(model, X, Y) for model in (fewer, fitted))
  said, shared = new.as_json(old)["against"], Y != 2
  for model, measured in ((fewer, said), (fitted, said["new"])):
    scores, named = model.unknown_score(X[shared]), model.predict(X[shared])
    assert measured["auroc"] == evaluation.auroc(Y[shared] == 3, scores)
    assert measured["unknown_recall"] == np.mean(named[Y[shared] == 3] == -1)
  before, after = (m.predict(X) == np.where(Y == 3, -1, Y) for m in (fewer, fitted))
  expected = stats.binomtest(np.sum(after & ~before), np.sum(after != before)).pvalue
  assert (said["verdict"], said["p_value"]) == ("better", pytest.approx(expected))
  assert "worse by more than noise" in old.as_text(new)
  assert "may be noise" in new.as_text(new)
  by_halves = report.Evaluation(fitted, X, Y, groups=np.arange(200) // 100)
  assert by_halves.as_json(old)["against"]["verdict"] == "noise"


def test_a_model_of_one_class_has_no_accuracy(tmp_path):
  model = aosr.OpenSetClassifier().fit(*samples.blobs(classes=[0]))
  found = report.Evaluation(model, X, Y)
  found.write(tmp_path / "r.html", "")
  for said in (found.as_text(), (tmp_path / "r.html").read_text()):
    assert "AUROC" in said and "Closed-set accuracy" not in said
  assert "closed_set_accuracy" not in json.dumps(found.as_json())
