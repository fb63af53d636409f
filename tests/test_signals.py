"""Windows of signals, logs, and events."""

import jax.numpy as jnp
import numpy as np
import onnxruntime
import pandas as pd
import pytest
from scipy import signal

import aosr
from aosr.cli import main
from aosr.insight import events
from aosr.networks import filters

CHANNELS, WINDOW = ["flow", "shake"], 16


def waves(count, seed, periods=(6, 15), lengths=(80, 81)):
  rng = np.random.default_rng(seed)
  y = rng.choice(periods, count)
  times = (np.arange(rng.integers(*lengths)) + rng.uniform(0, 99) for _ in y)
  x = [
    np.c_[np.sin(2 * np.pi * t / period), 0 * t] + rng.normal(0, 0.3, (len(t), 2))
    for t, period in zip(times, y, strict=True)
  ]
  return x, y


def pump(seed, recordings=6, rows=200, fault=None):
  """Each recording runs, and then idles. A fault makes the second channel shake."""
  rng, count = np.random.default_rng(seed), recordings * rows
  runs = np.arange(count) % rows < 0.6 * rows
  log = pd.DataFrame(rng.normal(size=(count, 2)), columns=CHANNELS)
  log["flow"] += 6 * runs
  log["state"] = np.where(runs, "running", "idle")
  log["run"] = [f"r{i // rows}" for i in range(count)]
  log["at"] = pd.date_range("2025-03-01", periods=count, freq="s")
  if fault:
    log.loc[fault[0] : fault[1], "shake"] *= 8
    log.loc[fault[0] : fault[1], "state"] = "fault"
  return log


LOG, TODAY = pump(0), pump(1, 3, fault=(230, 300))


def fit_log(log=LOG, **params):
  model = aosr.OpenSetClassifier(**{"window": WINDOW} | params)
  return model.fit(log[CHANNELS], log["state"], groups=log["run"])


@pytest.fixture(scope="module")
def of_log():
  return fit_log()


@pytest.fixture(scope="module")
def of_windows():
  return aosr.OpenSetClassifier(encoder="signals").fit(*waves(150, 0, lengths=(60, 99)))


def test_features_are_those_of_scipy(rng):
  bank, x = filters.Filters.draw(40, 8), rng.normal(size=40).astype(np.float32)
  expected = [*np.quantile(x, [0, 0.25, 0.5, 0.75, 1], method="nearest")]
  expected += [*x.reshape(8, 5).mean(axis=1)]
  for step, taps, biases in zip(bank.dilations, bank.weights, bank.biases, strict=True):
    dilated = np.kron(taps, np.eye(step)[0])[:, : 8 * step + 1]
    outputs = np.array([signal.correlate(x - x.mean(), k, "same") for k in dilated])
    strength = np.abs(outputs).mean(axis=1) + 1e-3
    shares = (outputs > (biases * strength)[:, :, None]).mean(axis=2)
    expected += [*np.log(strength), *shares.ravel()]
  tapered = (x - x.mean()) * signal.windows.hann(42)[1:-1]
  power = np.abs(np.fft.fft(tapered)[1:21] / 40) ** 2
  expected += [*np.log(power.reshape(4, 5).mean(axis=1))]
  for xp in (np, jnp):
    found = bank(xp.asarray(x[:, None]), 40)[:, 0]
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_long_windows_are_filtered_as_short_ones_are(rng, monkeypatch):
  bank, x = filters.Filters.draw(40, 8), rng.normal(size=(40, 5)).astype(np.float32)
  expected = bank(x, 40)
  monkeypatch.setattr(filters, "_AS_MATRIX", 0)
  np.testing.assert_allclose(bank(x, 40), expected, atol=1e-4)


def test_a_gap_takes_the_value_before_it(rng):
  x = np.where(rng.random((50, 37)) < 0.9, np.nan, rng.normal(size=(50, 37)))
  expected = pd.DataFrame(x.T).ffill().bfill().fillna(0).T
  np.testing.assert_array_equal(filters.filled(x.T, 37).T, expected)


def test_windows_of_any_length_and_with_gaps(of_windows, rng):
  x, y = waves(200, 1, (6, 15, 3), (60, 99))
  for own in x:
    own[rng.random(own.shape) < 0.01] = np.nan
  said = of_windows.predict(x)
  assert np.mean(said[y != 3] == y[y != 3]) > 0.88
  assert np.mean(said[y == 3] == -1) > 0.95
  assert np.isfinite(of_windows.unknown_score([x[0][:2], x[0] * np.nan])).all()


def test_windows_of_one_channel_need_no_axis_for_it():
  x, y = waves(60, 0, lengths=(60, 99))
  model = aosr.OpenSetClassifier(encoder="signals").fit([own[:, 0] for own in x], y)
  assert model.score([own[:, :1] for own in x], y) > 0.9


def test_a_row_is_judged_by_the_window_that_ends_there(of_log):
  scores = of_log.unknown_score(TODAY, groups=TODAY["run"])
  values, ends = TODAY[CHANNELS].to_numpy(), [15, 199, 215, 216, 599]
  alone = of_log.unknown_score(np.stack([values[i - 15 : i + 1] for i in ends]))
  np.testing.assert_allclose(scores[ends], alone, atol=1e-3)
  np.testing.assert_allclose(scores[200:215], scores[215], atol=1e-3)
  mixed = TODAY.iloc[np.argsort(TODAY.index % 200, kind="stable")]
  found = of_log.predict_frame(mixed, groups=mixed["run"])["unknown_score"]
  np.testing.assert_allclose(found.sort_index(), scores, atol=1e-3)
  with pytest.warns(UserWarning, match="shorter than the window"):
    assert len(of_log.predict(TODAY[:3])) == 3


@pytest.mark.parametrize("grouped", [True, False])
def test_the_rate_holds_on_new_recordings(grouped):
  log, new = pump(0, 10), pump(2, 40)
  model = fit_log(log if grouped else log.assign(run="one"))
  rejected = model.is_unknown(new, groups=new["run"] if grouped else None)
  assert 0.015 < rejected.mean() < 0.09


def test_no_training_window_holds_a_row_without_a_label():
  log = pump(0, fault=(230, 300))
  log.loc[230:300, "state"] = None
  with pytest.warns(UserWarning, match="label"):
    model = fit_log(log)
  assert model.class_counts_.sum() == 1200 - 71 - 7 * (WINDOW - 1)


@pytest.mark.parametrize("window", [WINDOW, None])
def test_an_event_covers_the_fault_and_blames_its_channel(of_log, window):
  model = of_log if window else fit_log(window=None)
  found = model.events(TODAY, groups=TODAY["run"], normal="running")
  [event] = found.itertuples()
  assert 220 <= event.start <= event.raised <= 260
  assert 295 <= event.end <= 320
  assert event.columns == ["shake"]
  assert event.score == model.unknown_score(TODAY, groups=TODAY["run"])[220:320].max()
  new = pump(3, 100)
  false = len(model.events(new, groups=new["run"]))
  assert false <= 3 + 2.5 * len(new) / model.rows_per_false_event_


def test_events_are_counted_within_their_recordings():
  faults, groups = np.full(60, -1), np.repeat([0, 1], 30)
  faults[5:10] = faults[25:30] = faults[40:50] = 0
  found = pd.DataFrame({"raised": [11, 18, 30, 44], "end": [12, 20, 33, 55]})
  expected = {"faults": 3, "found": 2, "false_events": 2, "delay": 5.0}
  assert events.measure(found, faults, groups, window=3) == expected


@pytest.mark.parametrize(
  ("params", "x", "message"),
  [
    ({}, np.ones((1200, 9, 2)), "grey images.*encoder='signals'"),
    ({"window": 201}, LOG[CHANNELS], "longer than every recording: .* 200"),
    ({"window": 150}, LOG[CHANNELS], "longer than every recording of 'running'"),
    ({"window": 1}, LOG[CHANNELS], "2 rows or more"),
    ({"window": 8}, np.ones((1200, 9, 2)), "cuts a table"),
    ({"window": 8, "encoder": "tiny"}, LOG[CHANNELS], "would be ignored"),
    ({"encoder": "signals"}, LOG[CHANNELS], "give window"),
    ({"encoder": "signals"}, np.full((1200, 9, 2), np.inf), "infinity"),
  ],
)
def test_bad_training_inputs(params, x, message):
  with pytest.raises(ValueError, match=message):
    aosr.OpenSetClassifier(**params).fit(x, LOG["state"], groups=LOG["run"])


def test_bad_new_inputs(of_log, of_windows):
  with pytest.raises(ValueError, match="lacks the channel 'shake'"):
    of_log.predict(TODAY.drop(columns="shake"))
  with pytest.raises(ValueError, match="one id for each"):
    of_log.predict(TODAY, groups=[1, 2])
  with pytest.raises(ValueError, match="none of the model's classes"):
    of_log.events(TODAY, normal="fine")
  with pytest.raises(ValueError, match=r"\[n, time, 2\], but has 3"):
    of_windows.predict(np.ones((4, 80, 3)))


def test_the_predictor_and_onnx_answer_alike(of_log, tmp_path, rng):
  of_log.save(path := tmp_path / "m.aosr")
  x = TODAY[CHANNELS].to_numpy(np.float32)[:592].reshape(-1, WINDOW, 2).copy()
  x[rng.random(x.shape) < 0.05] = x[0, :, 0] = np.nan
  assert main.main(["export", f"--model={path}", f"--output={path}.onnx"]) == 0
  [scores] = onnxruntime.InferenceSession(f"{path}.onnx").run(
    ["unknown_score"], {"x": x}
  )
  np.testing.assert_allclose(scores, of_log.unknown_score(x), atol=0.02)
  served, expected = aosr.load_predictor(path).events(TODAY), of_log.events(TODAY)
  pd.testing.assert_frame_equal(served, expected, atol=0.02)
