"""What users meet first, in fresh processes, beside a peer's. It needs Linux."""

import json
import os
import pathlib
import subprocess
import sys
import tempfile
import time
from typing import Any

import numpy as np
import pandas as pd

import aosr
from experiments import table_sets

_PRELUDE = """
import json, re, time, warnings
import numpy as np
warnings.simplefilter("ignore")
def seconds(work):
  start = time.perf_counter()
  work()
  return time.perf_counter() - start
def megabytes(kind):
  status = open("/proc/self/status").read()
  return int(re.search(kind + r":\\s+(\\d+)", status)[1]) / 1e3
def latency(work):
  return 1e3 * np.median([seconds(work) for _ in range(500)])
def say(found):
  print(json.dumps(found))
"""
# How each library makes, saves and opens a model.
_OURS = """
import aosr
new_model = lambda: aosr.OpenSetClassifier()
save = lambda model: model.save("m.aosr")
open_model = lambda: aosr.load_predictor("m.aosr")
"""
_PEER = """
import joblib
from sklearn.neural_network import MLPClassifier as new_model
save = lambda model: joblib.dump(model, "m.joblib")
open_model = lambda: joblib.load("m.joblib")
"""
_FITS = """
x, y = np.load("x.npy"), np.load("y.npy")
model, fewer = new_model(), len(x) * 15 // 16
first = seconds(lambda: model.fit(x, y))
save(model)
then = seconds(lambda: model.fit(x[:fewer], y[:fewer]))
say({"first fit on Letter, s": first, "then on 15,000 of its rows, s": then})
"""
_WARM_ROW = """
model, row = open_model(), np.load("x.npy")[:1].astype("f4")
say({"one warm row, ms": latency(lambda: model.predict(row))})
"""
_ONNX_ROW = """
import onnxruntime
session = onnxruntime.InferenceSession("m.onnx")
dtype = "f8" if session.get_inputs()[0].type == "tensor(double)" else "f4"
inputs = {"x": np.load("x.npy")[:1].astype(dtype)}
say({"the same in ONNX Runtime, ms": latency(lambda: session.run(None, inputs))})
"""
_MANY_FITS = """
found, rng = {{}}, np.random.default_rng(0)
for done in range(1, {count} + 1):
  y = np.arange(200 + 3 * done) % (2 + done % 5)
  x = rng.normal(size=(len(y), 2 + done)) + y[:, None]
  aosr.OpenSetClassifier(epochs=5).fit(x, y).predict(x)
  if done in (10, {count} // 2, {count}):
    found[f"memory after {{done}} small fits, MB"] = megabytes("VmRSS")
    found[f"memory maps after {{done}}"] = len(open("/proc/self/maps").readlines())
say(found)
"""


def _python(folder: str, *arguments: str) -> tuple[float, str]:
  """Returns the seconds and the output of a process whose caches lie in `folder`."""
  kept = {k: v for k, v in os.environ.items() if "COMPILATION_CACHE" not in k}
  checkout = str(pathlib.Path(aosr.__file__).parents[1])
  environment = kept | {"PYTHONPATH": checkout, "XDG_CACHE_HOME": folder}
  start, command = time.perf_counter(), [sys.executable, *arguments]
  printed = subprocess.check_output(command, cwd=folder, env=environment, text=True)
  return time.perf_counter() - start, printed


def _script(folder: str, code: str) -> dict[str, float]:
  """Returns what a script measured of itself."""
  return json.loads(_python(folder, "-c", _PRELUDE + code)[1])


def first_answer(folder: str, code: str) -> tuple[float, float]:
  """Returns the seconds and the peak megabytes of a new process: the faster of two."""
  code = f"{_PRELUDE}{code}\nsay(megabytes('VmHWM'))"
  taken, printed = min(_python(folder, "-c", code) for _ in range(2))
  return taken, json.loads(printed)


def _of_library(folder: str, library: str, width: int) -> dict[str, float]:
  found = _script(folder, library + _FITS)
  answer = f"open_model().predict(np.ones((1, {width})))"
  taken, peak = first_answer(folder, library + answer)
  found |= {"start, load and answer one row, s": taken, "its peak memory, MB": peak}
  return found | _script(folder, library + _WARM_ROW)


def _of_command(folder: str) -> dict[str, float]:
  def seconds(line: str) -> float:
    return _python(folder, "-m", "aosr", *line.split())[0]

  seconds("export --model=m.aosr --output=m.onnx")
  predict = "predict --model=m.aosr --data=small.csv"
  return _script(folder, _ONNX_ROW) | {
    "`aosr demo`, s": seconds("demo"),
    "`aosr demo` again, s": seconds("demo"),
    "`aosr predict` on 200 rows, s": min(seconds(predict), seconds(predict)),
  }


def table(config: Any) -> tuple[list[dict[str, Any]], str]:
  """Returns the records, and a table of aosr beside `MLPClassifier`."""
  (x, y), _ = table_sets.train_and_test(config, "letter", 0)
  x, y = np.asarray(x)[: config.rows(len(x))], np.asarray(y, str)[: config.rows(len(x))]
  with tempfile.TemporaryDirectory() as folder:
    np.save(f"{folder}/x.npy", x)
    np.save(f"{folder}/y.npy", y)
    pd.DataFrame(x[:200]).add_prefix("c").to_csv(f"{folder}/small.csv", index=False)
    peer = _of_library(folder, _PEER, x.shape[1])
    ours = _of_library(folder, _OURS, x.shape[1]) | _of_command(folder)
    if config.small_fits:
      ours |= _script(folder, _OURS + _MANY_FITS.format(count=config.small_fits))
  records = [{"work": k, "aosr": v, "peer": peer.get(k)} for k, v in ours.items()]
  lines = ["| Work | aosr | `MLPClassifier` |", "|" + " --- |" * 3]
  for work, own in ours.items():
    beside = f"{peer[work]:.3g}" if work in peer else ""
    lines.append(f"| {work} | {own:.{3 if own < 100 else 5}g} | {beside} |")
  return records, "\n".join(lines)
