import copy
import dataclasses

import numpy as np
import pytest
from scipy import stats

import aosr
from aosr.detector import calibration
from aosr.insight import alarms, operating
from tests import samples
from tests.insight.conftest import table


def ranked(rng, scores, among=200):
  return calibration.p_values(np.sort(rng.normal(size=among)), scores)


def test_clean_batches_give_valid_p_values_and_no_timid_ones(rng):
  ranks = (alarms.Ranks(ranked(rng, rng.normal(size=500)), [200]) for _ in range(200))
  chances = np.array([alarms.least(each.chances()) for each in ranks])
  assert 0.07 < np.mean(chances <= 0.2) < 0.23


def test_shares_get_fishers_test_and_those_that_cannot_differ_cost_nothing():
  usual, now = np.array([[10, 30, 0, np.nan], [20, 2, 0, 9]])
  tables = [[a, 200 - a, b, 100 - b] for a, b in ((10, 20), (30, 2))]
  less, greater = (
    [stats.fisher_exact(np.reshape(t, (2, 2)), side).pvalue for t in tables]
    for side in ("less", "greater")
  )
  chances = alarms.Shares([*"abcd"], usual / 200, now / 100, 200, 100).chances
  np.testing.assert_allclose(chances, [4 * less[0], 4 * greater[1], 1, 1])


def test_only_an_excess_beyond_chance_outweighs_a_share_that_is_sure():
  even = (np.arange(1000) + 0.5) / 1000

  def estimate(odd_rows, sure):
    p_values = np.r_[np.full(odd_rows, 0.03), even]
    return alarms.Ranks(p_values, [200]).unknown_share(sure)

  assert (estimate(25, sure=0), estimate(25, sure=0.01)) == (0, 0.01)
  assert estimate(250, sure=0.01) == pytest.approx(0.2, abs=0.005)


@pytest.mark.filterwarnings("ignore:.*calibration rows")
def test_the_false_discovery_rate_holds_and_is_used_up(fitted, rng):
  shares = []
  for _ in range(400):
    scores = rng.normal(size=200) + 4 * (np.arange(200) >= 160)
    flagged = operating.flag(fitted._state, ranked(rng, scores), 0.2)
    shares.append(flagged[:160].sum() / max(flagged.sum(), 1))
  assert 0.13 < np.mean(shares) < 0.17  # At most 0.2 times the known share.


def test_false_discovery_says_how_many_calibration_rows_it_needs(fitted, recwarn):
  x = samples.blobs(300, seed=1)[0]
  fitted.is_unknown(x, false_discovery=0.01)
  assert not recwarn
  x[:60] += 100
  with pytest.warns(UserWarning, match="all 120 calibration rows.*at least 4\\d\\d "):
    assert not fitted.is_unknown(x, false_discovery=0.01).any()
  model = copy.copy(fitted).calibrate(*samples.blobs(499, seed=2))
  assert model.is_unknown(x, false_discovery=0.01)[:60].all()


def test_false_discovery_is_the_step_up_rule(fitted):
  x = samples.blobs(203, seed=1, classes=range(4))[0]
  p = fitted.p_value(x)
  passing = np.sort(p) <= 0.3 * np.arange(1, 204) / 203
  expected = p <= np.sort(p)[passing].max()
  np.testing.assert_array_equal(fitted.is_unknown(x, false_discovery=0.3), expected)
  assert (expected != fitted.is_unknown(x)).any()
  assert fitted.is_unknown(x[:0], false_discovery=0.3).shape == (0,)
  with pytest.raises(ValueError, match="false_discovery must be above 0"):
    fitted.is_unknown(x, false_discovery=10)


@pytest.mark.parametrize("scope", ["overall", "per_class"])
def test_a_clean_batch_raises_no_alarm_and_a_new_class_does(on_table, scope):
  model = copy.copy(on_table).set_params(calibration=scope)
  state = model.monitor(table(2000, 1)[0])
  assert (state.alarm, state.cause, state.rows) == (False, None, 2000)
  with pytest.raises(dataclasses.FrozenInstanceError):
    state.alarm = True
  x = table(2000, 1, range(4))[0]
  state = model.monitor(x)
  assert (state.alarm, state.cause, state.groups) == (True, "new classes", 1)
  assert state.rejected_share == model.is_unknown(x).mean()
  assert state.unknown_share == pytest.approx(0.25, abs=0.1)
  assert "model.discover(x)" in state.advice


@pytest.mark.parametrize("shift", [3, 12])
def test_a_column_that_moves_in_every_class_is_drift(on_table, shift):
  x = table(1500, 2)[0]
  state = on_table.monitor(x.assign(speed=x["speed"] + shift))
  assert (state.cause, list(state.columns)[0]) == ("drift", "speed")
  assert state.unknown_share is None and "Unknown share" not in state.facts()


def test_a_baseline_forgives_old_drift_and_shows_what_is_new(on_table):
  (before, _), (x, y) = table(1500, 3), table(1500, 4)
  before["speed"] += 3
  x["speed"] += 3
  assert on_table.monitor(x).alarm
  assert not on_table.monitor(x, before).alarm
  x.loc[(y == "bee") & (x.index < 600), "age"] -= 0.12
  state = on_table.monitor(x, baseline=before)
  assert state.cause == "new classes"
  assert state.expected_share == on_table.is_unknown(before).mean()
  assert (list(state.classes)[0], list(state.columns)[0]) == ("bee", "age")
  assert state.unknown_share == pytest.approx(200 / 1500, abs=0.06)


def test_a_few_new_rows_that_lie_together_raise_an_alarm(fitted, rng):
  usual = samples.blobs(600, seed=1)[0]
  p_values = fitted.p_value(usual)
  usual = usual[p_values > p_values.min()][:478]  # None adds to the new rows' count.
  x = np.concatenate([usual, [6, 0, 0, 9] + 0.3 * rng.normal(size=(22, 4))])
  ranks = alarms.Ranks(fitted.p_value(x), [fitted.calibration_counts_.sum()])
  assert alarms.least(ranks.chances()) > alarms.LEVEL  # Their number alone is no proof.
  for baseline in (None, samples.blobs(1000, seed=2)[0]):
    assert not fitted.monitor(usual, baseline).alarm
    state = fitted.monitor(x, baseline)
    assert (state.alarm, state.cause) == (True, "new classes")
    assert state.unknown_share == pytest.approx(22 / 500, abs=0.01)


def related(units, seed, kind):
  """Blobs whose rows each come eight times: as copies, near copies, or loose runs."""
  rng, (x, y) = np.random.default_rng(seed), samples.blobs(units, seed)
  spread = {"copies": 0, "near copies": 0.05, "runs": 0.4}[kind]
  centers = samples.CENTERS[y]
  x = np.repeat(centers + np.sqrt(1 - spread**2) * (x - centers), 8, axis=0)
  x += spread * rng.normal(size=x.shape)
  order = np.arange(len(x)) if kind == "runs" else rng.permutation(len(x))
  return x[order], np.repeat(y, 8)[order], np.repeat(range(units), 8)[order]


@pytest.mark.parametrize("kind", ["copies", "near copies", "runs", "groups"])
def test_the_level_holds_among_related_rows(fitted, kind):
  model, chances = copy.copy(fitted), []
  for seed in range(1, 30, 3):
    if kind == "groups":
      x, y, groups = related(75, seed, "runs")
      model.calibrate(x, y, groups=groups)
    else:
      model.calibrate(*samples.blobs(600, seed))
    alike = "runs" if kind == "groups" else kind
    x, before = (related(60, seed + i, alike)[0] for i in (1, 2))
    chances.append([model.monitor(x).p_value, model.monitor(x, before).p_value])
  assert np.min(chances) > alarms.LEVEL
  assert np.mean(np.array(chances) <= 0.2) <= 0.2


def test_one_class_that_moves_is_drift_and_one_class_alone_is_unclear(fitted):
  x, y = samples.blobs(600, seed=1)
  x[y == 1, 3] += 12
  assert fitted.monitor(x).cause == "drift"
  state = fitted.monitor(x[y == 1])
  assert (state.cause, "model.discover(x)" in state.advice) == ("unclear", True)


def test_a_group_in_traffic_that_lacks_most_classes_proves_no_new_class(fitted, rng):
  x, y = samples.blobs(1500, seed=1)
  odd = [16, 0, 0, 0] + rng.normal(size=(100, 4))
  assert fitted.monitor(np.concatenate([x, odd])).cause == "new classes"
  assert fitted.monitor(np.concatenate([x[y == 0], odd])).cause == "unclear"


def test_monitoring_needs_rows_and_something_to_compare_with(fitted):
  x = samples.blobs(300, seed=1)[0]
  with pytest.raises(ValueError, match="baseline has no rows"):
    fitted.monitor(x, x[:0])
  argmax = copy.copy(fitted).set_params(known_rejection=None)
  with pytest.raises(ValueError, match="promises no rate"):
    argmax.monitor(x)
  assert not argmax.monitor(x, x).alarm


def test_columns_that_go_empty_are_named(on_table):
  (before, _), (x, _) = table(600, 3), table(600, 4)
  x.loc[:149, "age"], x.loc[:59, "Color"] = np.nan, None
  for baseline in (None, before):
    state = on_table.monitor(x, baseline)
    assert (state.cause, state.unknown_share) == ("missing values", None)
    assert state.missing == {"age": (0, 0.25), "Color": (0, 0.1)}
    assert state.alarm and "age from 0.0% to 25.0%" in state.advice
  before.loc[:139, "age"], before.loc[:64, "Color"] = np.nan, None
  assert not on_table.monitor(x, before).alarm


def test_a_new_class_is_still_the_cause_beside_a_few_missing_values(on_table):
  x = table(1200, 4, range(4))[0]
  x.loc[:99, "Height"] = np.nan
  state = on_table.monitor(x)
  assert (state.cause, list(state.missing)) == ("new classes", ["Height"])


def test_missing_values_as_common_as_in_training_raise_no_alarm():
  (x, y), (new, _) = table(600, 0), table(600, 4)
  x.loc[::5, "age"] = new.loc[::5, "age"] = np.nan
  model = aosr.OpenSetClassifier().fit(x, y)
  assert not model.monitor(new).missing
  assert list(model.monitor(new.assign(speed=np.nan)).missing) == ["speed"]


def test_a_class_that_takes_over_alarms_only_against_a_baseline(on_table):
  x = table(600, 4, [0, 1, 2, 2, 2, 2])[0]
  assert not on_table.monitor(x).alarm
  state = on_table.monitor(x, table(600, 3)[0])
  assert (state.alarm, state.cause, state.unknown_share) == (True, "class shares", None)
  assert next(iter(state.class_shares)) == "cat" and "cat from" in state.advice
  assert state.class_shares["cat"] == pytest.approx((1 / 3, 2 / 3), abs=0.03)
