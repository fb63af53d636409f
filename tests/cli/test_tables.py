import contextlib
import io
import json
import os
import pathlib
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import aosr
from aosr import estimator, predictor
from aosr.cli import main
from aosr.inputs import kind
from aosr.readers import delimited
from tests import samples

NAMES = np.array(["007", "Na", "=é", "new"])
ANY_FIT = "fit --model=new.aosr"
FIT = f"{ANY_FIT} --data=train.csv"


def frame(**options):
  x, y = samples.blobs(**options)
  table = pd.DataFrame(x.round(3), columns=[*"abcd"])
  return table.assign(key=[f"{i:04}" for i in range(len(x))], kind=NAMES[y])


TRAIN, TEST = frame(), frame(n=200, seed=1, classes=range(4))


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
  folder = tmp_path_factory.mktemp("tables")
  TRAIN.to_csv(folder / "train.csv", index=False)
  TEST.to_csv(folder / "test.csv", index=False)
  flags = [f"--data={folder}/train.csv", f"--model={folder}/m.aosr"]
  assert main.main(["fit", *flags, "--label=kind", "--id=key"]) == 0
  return folder


@pytest.fixture
def run(prepared, aosr_command, tmp_path):
  shutil.copytree(prepared, tmp_path, dirs_exist_ok=True)
  return aosr_command


def test_predict_keeps_order_ids_and_labels_as_typed(run, monkeypatch):
  done = run("predict --model=m.aosr --data=test.csv")
  found = done.table()
  assert list(found)[:5] == [
    "key",
    "prediction",
    "best_known",
    "unknown_score",
    "p_value",
  ]
  assert found["key"].equals(TEST["key"])
  expected = TEST["kind"].replace({"new": "unknown", "=é": "'=é"})
  assert (found["prediction"] == expected).mean() > 0.88
  assert "new classes, or to drift" in done.err
  assert "drift" not in run("predict --model=m.aosr --data=train.csv").err

  monkeypatch.setattr(kind.Kind, "quick_bytes", 0)  # Not in NumPy.
  done = run("predict --model=m.aosr --data=test.csv")
  monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 50_000)
  pd.concat([TEST] * 25).to_csv("long.csv", index=False)
  run("predict --model=m.aosr --data=long.csv --output=out.csv")
  header, _, body = done.out.partition("\n")
  assert pathlib.Path("out.csv").read_text() == f"{header}\n{body * 25}"


@pytest.mark.parametrize(
  "write",
  [
    lambda t: t.iloc[:, ::-1].assign(extra="x").to_csv("other", index=False, sep="\t"),
    lambda t: t.rename(columns=str.upper).to_csv("other", index=False),
    lambda t: t.to_csv("other", index=False, header=False, sep=";", decimal=","),
  ],
  ids=["reordered", "upper case", "no header"],
)
def test_other_forms_predict_alike(run, write):
  write(TEST)
  clean, other = (
    run(f"predict --model=m.aosr --data={name}").table()
    for name in ("test.csv", "other")
  )
  np.testing.assert_array_equal(other, clean)


def test_other_sources_predict_alike(run, monkeypatch):
  TEST.to_csv("t.csv.zip", index=False)
  os.mkdir("parts")
  TEST.to_parquet("parts/0.parquet")
  typed = TEST.to_json(orient="records", lines=True)
  monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(typed.encode())))
  monkeypatch.setattr(kind.Kind, "quick_bytes", 0)  # Not in NumPy.
  sources = ("test.csv", "t.csv.zip", "parts", "-")
  assert len({run(f"predict --model=m.aosr --data={s}").out for s in sources}) == 1


def test_predict_writes_to_an_output_that_takes_only_text(run):
  line = "predict --model=m.aosr --data=test.csv"
  with contextlib.redirect_stdout(io.StringIO()) as text:
    run(line)
  assert text.getvalue() == run(line).out


def test_labels_that_nearly_match_are_named(run):
  TEST.assign(kind=TEST["kind"] + ".").to_csv("all.csv", index=False)
  said = run("evaluate --model=m.aosr --data=all.csv").err
  assert "No label matches" in said and "'007.' to '007'" in said
  TEST.replace({"Na": "na."}).to_csv("some.csv", index=False)
  assert "'na.' differ" in run("evaluate --model=m.aosr --data=some.csv").err


def test_evaluate_says_when_the_promise_is_broken(run):
  TEST.assign(d=TEST["d"] + 3).to_csv("drifted.csv", index=False)
  line = "evaluate --model=m.aosr --json --data="
  done = run(f"{line}drifted.csv")
  assert "aosr calibrate" in done.err and json.loads(done.out)["warning"] in done.err
  assert json.loads(run(f"{line}test.csv").out)["warning"] is None


def test_evaluate_finds_the_group_that_is_rejected_most(run):
  site = np.where(np.arange(len(TEST)) % 5 == 0, "noisy", "calm")
  TEST.assign(site=site, d=TEST["d"] + 9 * (site == "noisy")).to_csv(
    "t.csv", index=False
  )
  line = "evaluate --model=m.aosr --data=t.csv --groups=site"
  found = json.loads(run(f"{line} --json").out)
  noisy, calm = found["groups"]
  assert (noisy["group"], noisy["known_rows"]) == ("noisy", 30)
  assert (
    noisy["measured_known_rejection"] > 0.8 > 0.15 > calm["measured_known_rejection"]
  )
  assert "unknown_recall" in found["intervals"] and "noisy" in run(line).out


def test_predict_says_when_the_scale_differs(run):
  TEST.assign(**100 * TEST[[*"abcd"]]).to_csv("raw.csv", index=False)
  assert "another scale" in run("predict --model=m.aosr --data=raw.csv").err
  TEST.assign(**-TEST[[*"abcd"]]).to_csv("negative.csv", index=False)
  for name in ("test", "negative"):  # The last are rejected, but on the same scale.
    assert "another scale" not in run(f"predict --model=m.aosr --data={name}.csv").err


def test_evaluate_calibrate_and_inspect(run):
  line = "evaluate --data=test.csv --json --model="
  found = json.loads(run(f"{line}m.aosr --report=r.html").out)
  assert found["auroc"] > 0.97 and found["unknown_rows"] == 50
  assert found["known_rejection"] == 0.05
  assert "Most confident mistakes" in pathlib.Path("r.html").read_text()
  strict = json.loads(run(f"{line}m.aosr --known_rejection=0.4").out)
  assert strict["measured_known_rejection"] > 0.25 > found["measured_known_rejection"]
  known = run("evaluate --data=train.csv --json --model=m.aosr")
  assert json.loads(known.out)["auroc"] is None

  frame(n=90, seed=2).to_parquet("fresh.parquet")
  line = "calibrate --model=m.aosr --output=c.aosr --calibration=per_class --data="
  assert "remove 'new'" in run(f"{line}test.csv", 1).err
  run(f"{line}fresh.parquet")
  described = json.loads(run("inspect --model=c.aosr --json").out)
  assert (described["calibration"], described["calibration_rows"]) == ("per_class", 90)
  assert "'007', '=é', 'Na'" in run("inspect --model=c.aosr").out


def test_fit_reports_gaps_and_estimates_recall(run):
  messy = frame(n=801, classes=range(4)).astype(str)
  messy.loc[0, "kind"] = messy.loc[[1, 2], "b"] = ""
  messy.loc[4, "kind"] = "na"
  messy.assign(leak=messy["kind"]).to_csv("train.csv", index=False)
  done = run(
    f"{FIT} --label=-2 --ignore=leak --withhold=new --groups=key --unlabeled=test.csv"
  )
  for warning in (
    "1 row(s) with no label: 1",
    "Filled 2 empty",
    "'Na', 'na' differ",
    "Only one",
  ):
    assert warning in done.err
  for line in (
    "Held-out accuracy",
    "95% interval",
    "200 withheld",
    "% unknown",
    "Time",
  ):
    assert line in done.out
  model = aosr.load("new.aosr")
  assert "new" not in model.classes_ and list(model.feature_names_in_) == [*"abcd"]


def test_one_class_needs_no_label_column(run):
  for name, rows in {"train": TRAIN, "later": frame(seed=2)}.items():
    rows[rows["kind"] == "Na"].drop(columns="kind").to_csv(f"{name}.csv", index=False)
  said = run(f"{FIT} --one_class=Na --id=key --held_out=later.csv").out
  assert "1: 'Na'" in said and "ccuracy" not in said
  run("calibrate --model=new.aosr --data=later.csv --output=c.aosr")
  found = run("predict --model=c.aosr --data=test.csv").table()["prediction"]
  assert (found == np.where(TEST["kind"] == "Na", "Na", "unknown")).mean() > 0.9
  line = "evaluate --model=c.aosr --data=test.csv"
  assert "--label" in run(line, 1).err
  assert json.loads(run(f"{line} --label=kind --json").out)["unknown_recall"] > 0.9


def test_numpy_files_and_numeric_labels(run):
  x, y = samples.blobs()
  np.savez("train.npz", x=x, y=y)
  np.save("new.npy", 100 * x[:3])
  run(f"{ANY_FIT} --data=train.npz")
  found = run("predict --model=new.aosr --data=new.npy").table()
  assert found["prediction"].tolist() == ["-1"] * 3


@pytest.mark.parametrize(
  ("line", "message"),
  [
    (FIT, "--label"),
    (f"{FIT} --label=species", "no column 'species'"),
    (f"{ANY_FIT} --label=kind --data=absent.csv", "absent.csv: No such file"),
    (f"{FIT} --label=kind --model=no/folder.aosr", "Cannot write"),
    (f"{FIT} --label=kind --model=./train.csv", "overwrite an input"),
    (f"{FIT} --label=kind --withhold=other", "no class 'other'"),
    (f"{ANY_FIT} --label=kind --data=stray.csv --id=key", "Row 6, column 'c': 'oops'"),
    ("predict --model=m.aosr --data=narrow.csv", "columns: 'b'"),
    ("predict --model=m.aosr --data=test.csv --output=m.aosr", "overwrite an input"),
    ("predict --model=m.aosr --data=test.csv --known_rejection=5", "known_rejection"),
    ("predict --model=m.aosr --data=test.csv --output=o.xlsx", "end in .csv or .h5ad"),
    ("inspect --model=train.csv", "not an aosr model"),
  ],
)
def test_a_mistake_gets_one_message_before_any_training(
  run, line, message, monkeypatch
):
  monkeypatch.setattr(estimator.fitting, "fit", None)
  TEST.drop(columns=["b", "c"]).to_csv("narrow.csv", index=False)
  stray = TRAIN.astype(str)
  stray.loc[5, "c"] = "oops"
  stray.to_csv("stray.csv", index=False)
  assert message in run(line, 1).err.splitlines()[-1]
  assert not os.path.exists("new.aosr")


@pytest.mark.parametrize(
  "line",
  [
    "train",
    "fit --data=a",
    "inspect --model=a --x=1",
    f"{FIT} --label=a --one_class=b",
  ],
)
def test_bad_usage(aosr_command, line):
  assert aosr_command(line, 2).err.startswith("error: ")


def test_ctrl_c_is_quiet(run, monkeypatch):
  def interrupt(*_):
    raise KeyboardInterrupt

  monkeypatch.setattr(predictor.Predictor, "predict_frame", interrupt)
  assert not run("predict --model=m.aosr --data=test.csv --output=out.csv", 130).err
  assert sorted(os.listdir()) == ["m.aosr", "test.csv", "train.csv"]


def test_a_closed_pipe_is_quiet(prepared):
  command = [sys.executable, "-m", "aosr", "inspect", f"--model={prepared}/m.aosr"]
  pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
  with subprocess.Popen(command, cwd=samples.ROOT, **pipes) as child:
    child.stdout.close()
    assert (child.stderr.read(), child.wait()) == (b"", 141)


def test_help_imports_nothing_heavy():
  command = [sys.executable, "-X", "importtime", "-m", "aosr", "fit", "--help"]
  done = subprocess.run(command, cwd=samples.ROOT, capture_output=True, text=True)
  everyday, research = done.stdout.split("For research:")
  assert "--withhold" in everyday and "--recipe" in research
  assert "absl" in done.stderr and "numpy" not in done.stderr
