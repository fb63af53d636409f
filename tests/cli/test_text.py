import json

import numpy as np
import onnxruntime
import pandas as pd

from aosr.networks import encoders
from tests import samples


def test_text_goes_through_every_command(aosr_command, tmp_path, monkeypatch):
  run = aosr_command
  monkeypatch.setattr(encoders, "download", samples.tiny_hub(tmp_path))
  for name, classes, seed in (("train", range(3), 0), ("test", range(4), 1)):
    texts, y = samples.sentences(seed=seed, classes=classes)
    pd.DataFrame({"message": texts, "intent": y}).to_csv(f"{name}.csv", index=False)
  fit = "fit --data=train.csv --label=intent --model=m.aosr"
  assert "encoder minilm" in run(f"{fit} --unlabeled=test.csv").err
  run("embed --data=test.csv --label=intent --output=test.npz")
  monkeypatch.setattr(encoders, "download", None)

  found = run("evaluate --model=m.aosr --data=test.csv --json --report=r.html")
  assert json.loads(found.out)["auroc"] > 0.95
  run("calibrate --model=m.aosr --data=train.csv --output=c.aosr")
  scores = run("predict --model=m.aosr --data=test.csv").table()["unknown_score"]
  said = run("export --model=m.aosr --output=m.onnx --embeddings").err
  assert "embeddings of minilm" in said
  [exported] = onnxruntime.InferenceSession("m.onnx").run(
    ["unknown_score"], {"x": np.load("test.npz")["x"]}
  )
  np.testing.assert_allclose(exported, scores.astype(float), 1e-3, 1e-2)


def test_text_beside_other_columns_is_left_out_unless_named(aosr_command):
  texts, y = samples.sentences()
  table = pd.DataFrame(samples.blobs()[0]).add_prefix("c").assign(note=texts, kind=y)
  table.to_csv("train.csv", index=False)
  fit = "fit --data=train.csv --label=kind --model=m.aosr"
  assert "pass --text=note" in aosr_command(fit).err
  assert "not a feature" in aosr_command(f"{fit} --text=kind", 1).err
