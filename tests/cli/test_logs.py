"""From a sensor log in a file to its events."""

import json
import pathlib

import numpy as np
import pandas as pd
import pytest

import aosr
from aosr.cli import main
from aosr.readers import delimited
from tests.test_signals import CHANNELS, LOG, TODAY, waves

FIT = "--label=state --window=16 --groups=run --time=at"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
  folder = tmp_path_factory.mktemp("logs")
  LOG.to_csv(folder / "log.csv", index=False)
  line = f"fit --data={folder}/log.csv --model={folder}/m.aosr {FIT}"
  assert main.main(line.split()) == 0
  return f"{folder}/m.aosr"


def test_events_have_times_and_a_picture(aosr_command, model):
  TODAY.replace({"run": {"r1": "<b>r1"}}).to_csv("today.csv", index=False)
  files = f"--model={model} --data=today.csv"
  aosr_command(f"predict {files} --events=e.csv --normal=running --report=e.html")
  [event] = pd.read_csv("e.csv").itertuples()
  assert (event.columns, event.group) == ("shake", "<b>r1")
  assert event.start_time == str(TODAY["at"][event.start])
  page = pathlib.Path("e.html").read_text()
  assert "data:image/png" in page
  assert "&lt;b&gt;r1" in page
  said = json.loads(aosr_command(f"evaluate {files} --json --report=r.html").out)
  counts = {"faults": 1, "found": 1, "false_events": 0, "delay": event.raised - 230}
  assert said["events"].items() >= counts.items()
  assert "Events found 1 of 1" in pathlib.Path("r.html").read_text()
  assert "False events" in aosr_command(f"inspect --model={model}").out
  aosr_command(f"discover {files} --report=g.html")
  assert "shake" in pathlib.Path("g.html").read_text()


@pytest.mark.parametrize("form", ["%Y-%m-%dT%H:%M:%S", "%d/%m/%Y %H:%M:%S"])
def test_chunks_and_pauses_give_the_same_answers(
  aosr_command, model, monkeypatch, form
):
  monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 700)
  paused = (TODAY.index >= 500) * pd.Timedelta("1min")
  times = TODAY["at"] + paused - pd.Timedelta("100s") + pd.Timedelta("1D")
  log = TODAY.assign(at=times.dt.strftime(form))
  mixed = log.iloc[np.argsort(log.index % 200, kind="stable")]
  mixed.to_csv("today.csv", index=False)
  found = aosr_command(f"predict --model={model} --data=today.csv").table()
  recordings = mixed["run"].where(mixed.index < 500, "later")
  expected = aosr.load(model).unknown_score(mixed, groups=recordings)
  np.testing.assert_allclose(found["unknown_score"].astype(float), expected, atol=0.02)
  assert found["at"].tolist() == mixed["at"].tolist()


@pytest.mark.parametrize(
  ("log", "message"),
  [
    (
      TODAY.iloc[[*range(50), 20]],
      "Row 51, column 'at': '2025-03-01 00:00:20' is earlier",
    ),
    (TODAY.astype(str).replace("2025-03-01 00:00:20", "soon"), "'soon' is not a time"),
    (TODAY.drop(columns="flow"), "lacks the channel 'flow'"),
  ],
)
def test_bad_logs(aosr_command, model, log, message):
  log.to_csv("today.csv", index=False)
  assert message in aosr_command(f"predict --model={model} --data=today.csv", 1).err


def test_one_class_needs_no_labels(aosr_command):
  LOG.query("state == 'running'")[[*CHANNELS, "at"]].to_csv("log.csv", index=False)
  TODAY[200:320].to_csv("today.csv", index=False)
  aosr_command("fit --data=log.csv --one_class=ok --window=16 --time=at --model=m")
  aosr_command("predict --model=m --data=today.csv --events=e.csv")
  assert pd.read_csv("e.csv")["columns"].tolist() == ["shake"]


def test_withheld_rows_end_a_recording(aosr_command):
  TODAY.to_csv("log.csv", index=False)
  said = aosr_command(f"fit --data=log.csv --model=m {FIT} --withhold=fault").out
  assert aosr.load("m").class_counts_.sum() == 600 - 71 - 4 * 15
  assert "on 71 withheld rows" in said


def test_windows_in_a_numpy_file(aosr_command):
  (x, y), (new, truth) = waves(80, 0), waves(40, 1)
  np.savez("w.npz", x_train=x, y_train=y, x_test=new)
  aosr_command("fit --data=w.npz --encoder=signals --model=m")
  found = aosr_command("predict --data=w.npz --model=m").table()
  assert found["best_known"].astype(int).tolist() == truth.tolist()
