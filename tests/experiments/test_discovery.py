import json

import numpy as np

from experiments import discovery, harness, intents, table_sets


def test_a_class_is_found_by_a_group_that_is_four_fifths_its_own():
  y = np.repeat(["a", "b", "few", "known"], [40, 20, 19, 30])
  groups = np.full(len(y), -1)
  groups[:16], groups[-4:] = 0, 0  # 80% pure.
  groups[16:24] = 1
  groups[40:55], groups[-8:-4] = 2, 2  # 79%.
  groups[60:79] = 3
  expected = {"classes": 2, "found": 1, "groups": 4, "coverage": 16 / 40}
  assert discovery.judge(groups, y, y != "known") == expected


def test_the_binary_finds_explains_and_watches(tmp_path):
  rng = np.random.default_rng(0)
  y = np.arange(4000) % 5
  x = 8 * np.eye(5)[y] + rng.normal(size=(len(y), 5))
  np.savetxt(tmp_path / "letter-recognition.data", np.c_[y, x], "%.3f", ",")
  flags = f"--data={tmp_path} --output_dir={tmp_path} --sets=letter --seeds=1"
  argv = ["discovery", *flags.split(), "--draws=1"]
  harness.execute("discovery", discovery.PRESETS, discovery.run, argv)
  [record] = json.loads((tmp_path / "results.json").read_text())
  assert (record["classes"], record["found"], record["offered"]) == (2, 2, 0)
  assert record["blamed"] > 0.9 * record["spoiled"] > 100
  assert (record["mixed alarms"], record["share near"], record["clean alarms"]) == (
    1,
    1,
    0,
  )
  assert record["new classes right"] == 4
  assert (record["known groups"], record["new marked"]) == (0, 0)
  assert "| all | 2 | 100.0% |" in (tmp_path / "tables.md").read_text()


def test_the_binary_finds_an_intent_that_its_sibling_absorbs(
  tmp_path, monkeypatch, rng
):
  y = np.arange(2000) % 5
  known = table_sets.known_classes("banking77", y, seed=0)
  centers = 8 * np.eye(5)
  centers[np.setdiff1d(y, known)[0]] = centers[known[0]]
  parts = [
    intents.Part(centers[y] + rng.normal(size=(len(y), 5)), y, y.astype(str))
    for _ in ("train", "val", "test")
  ]
  # The class is rare in traffic, so that 50 more rows stand out.
  parts[2] = intents.Part(
    *(np.r_[f[y != known[0]], f[y != known[0]]] for f in parts[2])
  )
  monkeypatch.setattr(intents, "load", lambda config, name: parts)
  flags = f"--output_dir={tmp_path} --sets=banking77 --seeds=1 --draws=2"
  argv = ["discovery", *flags.split(), "--measures=alarms"]
  harness.execute("discovery", discovery.PRESETS, discovery.run, argv)
  [record] = json.loads((tmp_path / "results.json").read_text())
  assert (record["sibling named"], record["baseline alarms"]) == (2, 0)
  assert "100.0% of 2" in (tmp_path / "tables.md").read_text()
