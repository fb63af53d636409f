"""Sets of classes, and the table of rates."""

import copy

import numpy as np
import pytest

import aosr
from aosr.detector import calibration, confidence
from aosr.detector.encoding import Outputs
from tests import samples

X, Y = samples.blobs(600, seed=1, classes=range(4))
WIDTHS = np.array([0.7, 1.0, 1.8])


def overlapping(rng, units, run):
  """Three classes on a line, of unequal widths, with `run` near copies of each row."""
  y = np.repeat(rng.integers(3, size=units), run)
  noise = np.repeat(rng.normal(size=units), run) + 0.05 * rng.normal(size=len(y))
  distances = np.abs((2 * y + WIDTHS[y] * noise)[:, None] - 2 * np.arange(3))
  doubt = distances + rng.normal(size=distances.shape)
  return Outputs(-distances, distances, doubt.argmin(axis=1), doubt), y


@pytest.mark.parametrize("guarded", [False, True], ids=["own", "guarded"])
@pytest.mark.parametrize("run", [1, 8], ids=["independent", "runs"])
@pytest.mark.parametrize("per_class", [False, True], ids=["overall", "per_class"])
def test_sets_hold_the_true_class_at_the_promised_rate(rng, per_class, run, guarded):
  rule, missed = calibration.Rule(0.1, per_class), []
  for _ in range(150):
    held, y = overlapping(rng, 150, run)
    joined = confidence.Confidence.fit(held, False, 0.01) if guarded else None
    units = np.arange(len(y)) // run
    found = calibration.Calibration.fit(held, y, units, confidence=joined)
    new, y = overlapping(rng, 600, 1)
    new = new._replace(best_known=new.class_scores.argmin(axis=1))
    holds = found.sets(new, rule)[np.arange(len(y)), y]
    missed.append([1 - holds[y == c].mean() for c in range(3)])
  missed = np.mean(missed, axis=0)
  assert 0.06 < missed.mean() < 0.105
  assert (missed.max() < 0.105) == per_class


@pytest.mark.parametrize("scope", ["overall", "per_class"])
def test_sets_agree_with_predict_in_both_runtimes(fitted, tmp_path, scope):
  model = copy.copy(fitted).set_params(calibration=scope)
  sets, found = model.predict_set(X), model.predict_frame(X)
  assert (sets.shape, sets.dtype) == ((600, 3), bool)
  assert found["is_unknown"][~sets.any(axis=1)].all()
  assert np.mean(~sets[Y == 3].any(axis=1)) > 0.8
  np.testing.assert_array_equal(sets[range(600), found["best_known"]], sets.any(axis=1))
  model.save(tmp_path / "m.aosr")
  assert (
    np.mean(aosr.load_predictor(tmp_path / "m.aosr").predict_set(X) != sets) < 0.002
  )
  with pytest.raises(ValueError, match="Sets need a rate"):
    model.set_params(known_rejection=None).predict_set(X)


@pytest.mark.parametrize("scope", ["overall", "per_class"])
@pytest.mark.filterwarnings("ignore:Per class")
def test_each_operating_point_is_what_predict_gives_at_its_rate(fitted, scope):
  model = copy.copy(fitted).set_params(known_rejection=0.07, calibration=scope)
  points = model.operating_points(X, Y, normal=1).set_index("known_rejection")
  assert list(points.index) == [0.01, 0.02, 0.05, 0.07, 0.1, 0.2, 0.3]  # Of 120 rows.
  for rate, point in points.iterrows():
    said = model.set_params(known_rejection=rate).predict(X)
    assert point.to_dict() == {
      "measured_known_rejection": np.mean(said[Y < 3] == -1),
      "unknown_recall": np.mean(said[Y == 3] == -1),
      "accepted_accuracy": np.sum(said == Y) / np.sum(said != -1),
      "false_alarms": np.mean(said[Y == 1] != 1),
      "passed_as_normal": np.mean(said[Y != 1] == 1),
    }


def test_operating_points_check_their_labels(fitted):
  assert fitted.operating_points(X[Y < 3], Y[Y < 3])["unknown_recall"].isna().all()
  named = np.where(Y == 3, "other", Y.astype(object))
  assert fitted.operating_points(X, named).equals(fitted.operating_points(X, Y))
  with pytest.raises(ValueError, match="normal=3 is none of the model's classes"):
    fitted.operating_points(X, Y, normal=3)
  with pytest.raises(ValueError, match="600 rows but y has 5"):
    fitted.operating_points(X, Y[:5])
