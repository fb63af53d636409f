"""The flags that say which rows calibrate, and which are related."""

import json

import numpy as np
import pandas as pd
import pytest

import aosr
from tests import samples

FIT = "fit --data=train.csv --label=kind --model=m.aosr"


def frame(**options):
  x, y = samples.blobs(**options)
  return pd.DataFrame(x, columns=[*"abcd"]).assign(kind=y, site=np.arange(len(y)) // 6)


@pytest.fixture
def run(aosr_command):
  frame().to_csv("train.csv", index=False)
  frame(n=90, seed=1).to_csv("later.csv", index=False)
  frame(n=60, seed=2).drop(columns="site").to_csv("plain.csv", index=False)
  return aosr_command


@pytest.fixture
def given(monkeypatch):
  """Records the keywords of the last call to `fit` or `calibrate`."""
  found = {}

  def recording(method):
    def call(self, *args, **kwargs):
      found.clear()
      found.update(kwargs)
      return method(self, *args, **kwargs)

    return call

  for name in ("fit", "calibrate"):
    method = getattr(aosr.OpenSetClassifier, name)
    monkeypatch.setattr(aosr.OpenSetClassifier, name, recording(method))
  return found


def test_held_out_rows_calibrate_without_the_withheld_classes(run):
  frame(n=30, seed=3).to_csv("more.csv", index=False)
  run(f"{FIT} --ignore=site --held_out=later.csv --held_out=more.csv --withhold=2")
  model = aosr.load("m.aosr")
  assert (list(model.class_counts_), list(model.calibration_counts_)) == (
    [200, 200],
    [40, 40],
  )
  assert "are training rows too" in run(f"{FIT} --held_out=./train.csv", 1).err
  frame(n=40, classes=range(4)).to_csv("odd.csv", index=False)
  assert "remove '3'" in run(f"{FIT} --held_out=odd.csv", 1).err


def test_groups_reach_every_calibration(run, given):
  run(f"{FIT} --groups=site --held_out=later.csv")
  assert len(set(given["held_out"][2])) == 15
  calibrate = "calibrate --model=m.aosr --output=c.aosr --data="
  run(f"{calibrate}later.csv")
  assert len(set(given["groups"])) == 15
  run(f"{calibrate}plain.csv")
  assert given["groups"] is None
  frame(n=60, seed=2).rename(columns={"site": "ward"}).to_csv("w.csv", index=False)
  run(f"{calibrate}w.csv --groups=ward")
  assert len(set(given["groups"])) == 10
  assert "no column 'ward'" in run(f"{calibrate}plain.csv --groups=ward", 1).err


def test_related_rows_are_reported_unless_the_user_vouches(run):
  pd.concat([frame(n=300)] * 2).drop(columns="site").to_csv("train.csv", index=False)
  said = run(FIT).err
  related = json.loads(run("inspect --model=m.aosr --json").out)["related"]
  assert related in said and "Related rows" in run("inspect --model=m.aosr").out
  assert related not in run(f"{FIT} --independent").err


def test_a_real_class_named_na_trains_and_calibrates(run):
  for name in ("train.csv", "later.csv"):
    table = pd.read_csv(name).drop(columns="site")
    table["kind"] = np.array(["EU", "NA", "SA"])[table["kind"]]
    table.to_csv(name, index=False)
  assert "2: 'EU', 'SA'" in run(FIT).out
  said = run(f"{FIT} --categorical=kind --held_out=later.csv").out
  assert "3: 'EU', 'NA', 'SA'" in said and "Calibration rows   90" in said
  said = run("calibrate --model=m.aosr --data=later.csv --output=c.aosr").out
  assert "Calibration rows   90" in said
