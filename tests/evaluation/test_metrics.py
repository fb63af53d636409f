import numpy as np
import pytest

from aosr import evaluation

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
  assert undefined == {"auroc", "fpr_at_95_tpr", "oscr", "unknown_recall"}
  with pytest.raises(ValueError, match="differ in length"):
    evaluation.macro_f1(TRUTH, SAID[1:], CLASSES)
