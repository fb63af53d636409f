"""The loop from the command alone: detect, explain, group, name and refit."""

import json
import pathlib
import re
import shutil

import numpy as np
import pandas as pd
import pytest

import aosr
from aosr.cli import main
from aosr.readers import delimited
from tests import samples

NAMES = np.array(["ant", "<b>bee", "=cat", "new"])
FIT = "fit --data=train.csv --label=kind --id=key --ignore=note --keep_rows"


def frame(**options):
  x, y = samples.blobs(**options)
  table = pd.DataFrame(x.round(3), columns=["a", "b", "<i>c", "d"])
  table.insert(1, "kind", NAMES[y])
  return table.assign(key=[f"k{i:04}" for i in range(len(x))], note="=1+1")


TRAIN, TODAY = frame(), frame(n=800, seed=1, classes=range(4))


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
  folder = tmp_path_factory.mktemp("loop")
  TRAIN.to_csv(folder / "train.csv", index=False)
  TODAY.drop(columns="kind").to_csv(folder / "today.csv", index=False)
  frame(n=800, seed=2).to_csv(folder / "clean.csv", index=False)
  line = f"{FIT} --model={folder}/m.aosr".replace("train.csv", f"{folder}/train.csv")
  assert main.main(line.split()) == 0
  return folder


@pytest.fixture
def run(prepared, aosr_command, tmp_path):
  shutil.copytree(prepared, tmp_path, dirs_exist_ok=True)
  return aosr_command


def test_explain_adds_columns_and_changes_no_answer(run):
  plain = run("predict --model=m.aosr --data=today.csv").table()
  why = run("predict --model=m.aosr --data=today.csv --explain").table()
  assert list(why) == [*plain, "nearest", "columns", "reason"]
  assert why["prediction"].equals(plain["prediction"])
  expected = aosr.load("m.aosr").explain(TODAY)
  assert list(why["nearest"]) == list(TRAIN["key"][expected["nearest"]])
  assert list(why["columns"]) == list(expected["columns"].str.join("; "))


def test_false_discovery_looks_at_all_chunks_together(run, monkeypatch):
  monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 50_000)
  line = "predict --model=m.aosr --data=today.csv --false_discovery=0.4"
  found, model = run(line).table(), aosr.load("m.aosr")
  expected = model.is_unknown(TODAY, false_discovery=0.4)
  assert (expected != model.is_unknown(TODAY)).any()
  assert list(found["is_unknown"] == "True") == list(expected)
  assert list(found["prediction"] == "unknown") == list(expected)
  assert "not both" in run(f"{line} --known_rejection=0.1", 1).err


def test_sets_are_listed_by_name(run):
  found = run("predict --model=m.aosr --data=today.csv --sets --known_rejection=0.01")
  model = aosr.load("m.aosr").set_params(known_rejection=0.01)
  names = [cell.lstrip("'").split("; ") for cell in found.table()["candidates"]]
  flags = [np.isin(model.classes_, row) for row in names]
  assert np.mean(flags != model.predict_set(TODAY)) < 0.002


def test_evaluate_shows_each_rate_and_the_changes_from_an_old_model(run):
  swapped = TRAIN["kind"].mask((TRAIN["kind"] == "ant") & (TRAIN["b"] > 1), "new")
  TRAIN.assign(kind=swapped).to_csv("train.csv", index=False)
  TODAY.to_csv("test.csv", index=False)
  run(f"{FIT} --model=new.aosr")
  line = "evaluate --model=new.aosr --data=test.csv --against=m.aosr --normal=ant"
  said = json.loads(run(f"{line} --json --report=r.html").out)
  old, new = aosr.load("m.aosr"), aosr.load("new.aosr")
  points = new.operating_points(TODAY, TODAY["kind"], normal="ant")
  assert pd.DataFrame(said["operating_points"], dtype=float).equals(points)
  before, after = (model.predict(TODAY) == TODAY["kind"] for model in (old, new))
  worse = TODAY[before & ~after]
  assert [row["row"] for row in said["against"]["worse"]] == list(worse["key"])
  first, ants = said["against"]["by_label"][0], TODAY["kind"] == "ant"
  assert (first["label"], first["worse"]) == ("ant", np.sum(worse["kind"] == "ant"))
  assert (first["before"], first["after"]) == (before[ants].mean(), after[ants].mean())
  page, text = pathlib.Path("r.html").read_text(), run(line).out
  for shown in (page, text):
    assert f"and {len(worse)} from right to wrong" in shown
    assert worse["key"].iloc[0] in shown
    assert f"{points['false_alarms'][0]:.1%}" in shown
  assert "<b>" not in page
  assert "overwrite an input" in run(f"{line} --report=m.aosr", 1).err
  assert "none of the model's classes" in run(f"{line}s", 1).err


def test_a_group_that_is_named_and_added_becomes_a_class(run):
  said = run("discover --model=m.aosr --data=today.csv --output=g.csv --report=g.html")
  groups = pd.read_csv("g.csv")
  assert list(groups) == list(TRAIN)
  assert set(groups["note"]) == {"'=1+1"}
  first = groups[groups["kind"] == "group_0"]
  assert f"group_0: {len(first)} rows" in said.out
  truth = TODAY.set_index("key").loc[first["key"]]
  assert np.mean(truth["kind"] == "new") > 0.95
  np.testing.assert_array_equal(first["d"], truth["d"])
  page = pathlib.Path("g.html").read_text()
  assert "&lt;i&gt;c" in page and not re.search("<b>|<i>|<script|http", page)
  assert set(re.findall(r"<td>(k\d{4})</td>", page)) & set(first["key"])

  # As a spreadsheet in another locale would save it.
  first.assign(kind="'=dog").to_csv("named.csv", index=False, sep=";", decimal=",")
  run(f"{FIT} --model=new.aosr --add=named.csv --delimiter=,")
  model, later = aosr.load("new.aosr"), frame(n=400, seed=3, classes=[3])
  assert np.mean(model.predict(later) == "=dog") > 0.8
  assert dict(zip(model.classes_, model.calibration_counts_, strict=True))["=dog"] == 0
  assert (
    model.explain(later)["example"].str.fullmatch(r"k\d+ of named.csv").mean() > 0.9
  )


def test_a_moved_class_is_marked_and_shown_by_the_column_that_moved(run):
  moved = frame(n=800, seed=2)
  moved.loc[moved["kind"] == "ant", "d"] += 12
  moved.to_csv("moved.csv", index=False)
  said = run("discover --model=m.aosr --data=moved.csv --report=g.html").out
  assert "closest to ant (probably a known class that has moved)" in said
  page = pathlib.Path("g.html").read_text()
  assert "<td>a known class that has moved</td>" in page
  assert "<tr><th>row</th><th>d</th></tr>" in page.replace("\n", "")


def test_clean_rows_give_no_group_and_no_file(run):
  said = run("discover --model=m.aosr --data=clean.csv --output=g.csv --report=g.html")
  assert "no group" in said.out and "no file was written" in said.err
  assert not list(pathlib.Path().glob("g.*"))
  line = "discover --model=m.aosr --data=clean.csv --output="
  assert "overwrite an input" in run(f"{line}clean.csv", 1).err
  assert "ending in .csv" in run(f"{line}g.xlsx", 1).err


def test_monitor_sets_its_status(run):
  assert "Alarm          no" in run("monitor --model=m.aosr --data=clean.csv").out
  line = "monitor --model=m.aosr --data=today.csv"
  state = json.loads(run(f"{line} --json", 3).out)
  assert (state["alarm"], state["cause"]) == (True, "new classes")
  run(state["advice"].split(": aosr ")[1])
  assert "in clean.csv" in run(f"{line} --baseline=clean.csv", 3).out
  run(f"{line} --baseline=today.csv")


def test_monitor_names_a_column_that_went_empty(run):
  frame(n=800, seed=2).assign(d="").to_csv("empty.csv", index=False)
  line = "monitor --model=m.aosr --data=empty.csv"
  assert list(json.loads(run(f"{line} --json", 3).out)["missing"]) == ["d"]
  said = run(line, 3).out
  assert "missing values" in said and "Unknown share" not in said


def test_arrays_with_numeric_labels_take_a_named_group(aosr_command):
  x, y = samples.blobs()
  np.savez("train.npz", x=x, y=y)
  np.save("new.npy", samples.blobs(400, 1, range(4))[0])
  fit = "fit --data=train.npz --model=m.aosr"
  aosr_command(fit)
  aosr_command("discover --model=m.aosr --data=new.npy --output=g.npz")
  aosr_command(f"{fit} --add=g.npz")
  assert list(aosr.load("m.aosr").classes_[:4]) == ["0", "1", "2", "group_0"]
  np.save("new.npy", x[y == 0] - [20, 0, 0, 0])
  assert "new_group_0" in aosr_command("discover --model=m.aosr --data=new.npy").out


def test_images_are_grouped_into_folders(aosr_command, tmp_path):
  samples.write_dinov2(tmp_path / "weights")
  samples.write_images("train", *samples.stripes())
  samples.write_images("today", *samples.stripes(120, seed=1, classes=range(4)))
  fit = "fit --data=train --model=m.aosr --keep_rows --encoder_weights=weights"
  aosr_command(fit)
  line = "discover --model=m.aosr --data=today --output=groups --report=g.html"
  aosr_command(line)
  files = sorted(pathlib.Path("groups/group_0").iterdir())
  assert len(files) > 8 and all(int(file.name[:3]) % 4 == 3 for file in files)
  assert "<figure><img" in pathlib.Path("g.html").read_text()
  assert "new or empty folder" in aosr_command(line, 1).err
  pathlib.Path("groups/group_0").rename("groups/diagonal")
  aosr_command(f"{fit} --add=groups")
  found = aosr_command("predict --model=m.aosr --data=today/3 --explain").table()
  assert np.mean(found["best_known"] == "diagonal") > 0.8
  assert found["nearest"].str.startswith("diagonal/").mean() > 0.8


def test_texts_are_shown_with_their_words(aosr_command, tmp_path):
  samples.write_minilm(tmp_path / "weights")
  texts, y = samples.sentences()
  pd.DataFrame({"said": texts, "y": y}).to_csv("train.csv", index=False)
  new = samples.sentences(200, seed=1, classes=range(4))[0]
  new = [f"<b> {text} zz" if i % 4 == 3 else text for i, text in enumerate(new)]
  pd.DataFrame({"said": new, "y": 0}).to_csv("today.csv", index=False)
  fit = "fit --data=train.csv --label=y --model=m.aosr --encoder_weights=weights"
  fit += " --keep_rows"
  aosr_command(f"{fit}")
  files = "--model=m.aosr --data=today.csv"
  said = aosr_command(f"discover {files} --output=g.csv --report=g.html").out
  assert "words: zz" in said
  assert set(pd.read_csv("g.csv")["said"]) <= set(new)
  aosr_command(f"evaluate {files} --report=r.html")
  for page in (pathlib.Path(name).read_text() for name in ("g.html", "r.html")):
    assert "<td>&lt;b&gt; " in page and "<b>" not in page
  assert set(aosr_command(f"predict {files} --explain").table()["nearest"]) <= set(
    texts
  )
