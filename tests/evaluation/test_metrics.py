import numpy as np
import pandas as pd
import pytest
from scipy import stats

from aosr import evaluation
from aosr.evaluation import metrics

CLASSES = ["a", "b", "c"]
TRUTH = ["a", "a", "b", "b", "x", "y"]
BEST = ["a", "b", "b", "b", "a", "a"]
SAID = ["a", "b", "b", "unknown", "unknown", "a"]
SCORES = [0, 1, 2, 4, 5, 2]


def test_every_metric_by_hand():
  found = evaluation.open_set_metrics(TRUTH, SAID, BEST, SCORES, CLASSES)
  assert found == pytest.approx(
    {
      "macro_f1": (0.5 + 0.5 + 0 + 0.5) / 4,  # The absent class c still counts.
      "auroc": 6.5 / 8,
      "fpr_at_95_tpr": 0.5,
      "fpr_at_95_known": 0.5,
      "oscr": 4.5 / 8,
      "closed_set_accuracy": 0.75,
      "measured_known_rejection": 0.25,
      "unknown_recall": 0.5,
    }
  )


@pytest.mark.parametrize("seed", range(5))
def test_oscr_is_the_area_under_its_curve_with_ties(seed):
  truth, best, scores = np.random.default_rng(seed).integers(
    0, [[4], [3], [6]], (3, 60)
  )
  accepted = scores <= np.arange(-1, 6)[:, None]
  right = (accepted & (truth == best))[:, truth < 3].mean(1)
  area = np.trapezoid(right, accepted[:, truth == 3].mean(1))
  assert evaluation.oscr(truth, best, scores, range(3)) == pytest.approx(area)
  accuracy = evaluation.closed_set_accuracy(truth, best, range(3))
  assert evaluation.oscr(truth, best, truth == 3, range(3)) == pytest.approx(accuracy)


@pytest.mark.parametrize("seed", range(3))
def test_aupr_is_the_mean_precision_at_each_unknown_rows_score(seed):
  unknown, scores = np.random.default_rng(seed).integers(0, [[2], [9]], (2, 40))
  precisions = [unknown[scores >= score].mean() for score in scores[unknown == 1]]
  assert evaluation.aupr(unknown, scores) == pytest.approx(np.mean(precisions))
  assert np.isnan(evaluation.aupr(0 * unknown, scores))


def test_undefined_metrics_are_nan():
  found = evaluation.open_set_metrics(
    TRUTH[:4], SAID[:4], BEST[:4], SCORES[:4], CLASSES
  )
  undefined = {name for name, value in found.items() if np.isnan(value)}
  assert undefined == {
    "auroc",
    "fpr_at_95_tpr",
    "fpr_at_95_known",
    "oscr",
    "unknown_recall",
  }
  with pytest.raises(ValueError, match="differ in length"):
    evaluation.macro_f1(TRUTH, SAID[1:], CLASSES)


def test_the_two_conventions_of_fpr_swap_the_positive_class():
  unknown, scores = np.arange(120) >= 100, np.r_[np.arange(100), 90.5 + np.arange(20)]
  assert evaluation.fpr_at_95_tpr(unknown, scores) == 8 / 100  # Those from 92 on.
  assert evaluation.fpr_at_95_known(unknown, scores) == 4 / 20  # Those up to 94.


@pytest.mark.parametrize("count", [0, 7, 40])
def test_the_interval_is_the_exact_binomial_one(count):
  expected = stats.binomtest(count, 40).proportion_ci()
  assert metrics.interval(np.arange(40) < count) == pytest.approx(tuple(expected))


def test_copies_in_a_group_do_not_narrow_the_interval():
  flags = np.arange(200) < 30
  copied = metrics.interval(np.repeat(flags, 9), np.repeat(range(200), 9))
  assert copied == pytest.approx(metrics.interval(flags), abs=1e-3)


@pytest.mark.parametrize("split", [evaluation.class_split, evaluation.later_split])
def test_a_split_holds_out_classes_and_rows(split):
  y = np.arange(100) % 5
  x = pd.DataFrame({"row": range(100), "y": y})
  data = split(x, y, seed=1)
  parts = data.x_train, data.x_test, data.unknowns["unseen"]
  assert [len(part) for part in parts] == [42, 18, 12]
  assert pd.concat(parts)["row"].is_unique
  assert list(parts[0]["y"]) == list(data.y_train)
  assert list(parts[1]["y"]) == list(data.y_test)
  assert set(data.y_train) == set(data.y_test) == set(y) - set(parts[2]["y"])
  is_later = parts[0]["row"].is_monotonic_increasing and parts[1]["row"].min() >= 70
  assert is_later == (split is evaluation.later_split)
  assert len({frozenset(split(x, y, seed).y_train) for seed in range(5)}) > 1
  with pytest.raises(ValueError, match="must leave"):
    split(x, y, 0, known_share=1)


def test_paired_differences_are_students_paired_test(rng):
  values = rng.normal(size=(5, 1)) + rng.normal([0, 0.3], 0.1, (5, 2))
  results = pd.DataFrame(
    {"seed": seed, "method": ["default", "mine"][i], "auroc": values[seed, i]}
    for seed, i in np.ndindex(5, 2)
  ).assign(unknowns="u", known_rejection=0.05)[:-1]  # The last seed lacks a method.
  [found] = evaluation.paired_differences(results, "auroc").to_dict("records")
  low, high = stats.ttest_rel(values[:4, 1], values[:4, 0]).confidence_interval()
  assert (found["method"], found["seeds"]) == ("mine", 4)
  assert (found["low"], found["high"]) == pytest.approx((low, high))
  with pytest.raises(ValueError, match="none of the methods"):
    evaluation.paired_differences(results, "auroc", against="theirs")
