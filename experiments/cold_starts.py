"""What users meet first, in fresh processes, beside an earlier release. Needs Linux.

The scripts here use only released names, so that either version can run them.
"""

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
import aosr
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
open_model = getattr(aosr, "load_predictor", None) or aosr.load
"""
_FITS = """
x, y = np.load("x.npy"), np.load("y.npy")
model, fewer = aosr.OpenSetClassifier(), len(x) * 15 // 16
first = seconds(lambda: model.fit(x, y))
model.save("m.aosr")
then = seconds(lambda: model.fit(x[:fewer], y[:fewer]))
say({"first fit on Letter, s": first, "then on 15,000 of its rows, s": then})
"""
_ONE_ANSWER = """
open_model("m.aosr").predict(np.ones((1, {width})))
say({{"its peak memory, MB": megabytes("VmHWM")}})
"""
_WARM_ROW = """
model, row = open_model("m.aosr"), np.load("x.npy")[:1].astype("f4")
found = {"one warm row, ms": latency(lambda: model.predict(row))}
if hasattr(aosr, "load_predictor"):
  import onnxruntime
  from aosr.cli import main
  main.main(["export", "--model=m.aosr", "--output=m.onnx"])
  session = onnxruntime.InferenceSession("m.onnx")
  found["the same in ONNX Runtime, ms"] = latency(lambda: session.run(None, {"x": row}))
say(found)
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


class _Version:
  """Runs Python on one checkout, in a folder and with a cache of its own."""

  def __init__(self, checkout: pathlib.Path, folder: str) -> None:
    kept = {k: v for k, v in os.environ.items() if "COMPILATION_CACHE" not in k}
    self._environment = kept | {"PYTHONPATH": str(checkout), "XDG_CACHE_HOME": folder}
    self._folder = folder

  def run(self, *arguments: str) -> tuple[float, str]:
    """Returns a process's seconds, and what it printed."""
    start = time.perf_counter()
    command, where = [sys.executable, *arguments], self._folder
    printed = subprocess.check_output(
      command, cwd=where, env=self._environment, text=True
    )
    return time.perf_counter() - start, printed

  def script(self, code: str) -> dict[str, float]:
    """Returns what a script measured of itself."""
    return json.loads(self.run("-c", _PRELUDE + code)[1])


def _measure(config: Any, checkout: pathlib.Path, many_fits: bool) -> dict[str, float]:
  (x, y), _ = table_sets.train_and_test(config, "letter", 0)
  x, y = np.asarray(x)[: config.rows(len(x))], np.asarray(y, str)[: config.rows(len(x))]
  with tempfile.TemporaryDirectory() as folder:
    np.save(f"{folder}/x.npy", x)
    np.save(f"{folder}/y.npy", y)
    pd.DataFrame(x[:200]).add_prefix("c").to_csv(f"{folder}/small.csv", index=False)
    version = _Version(checkout, folder)
    found = version.script(_FITS)
    for title in ("`aosr demo`, s", "`aosr demo` again, s"):
      found[title] = version.run("-m", "aosr", "demo")[0]
    predict = ("-m", "aosr", "predict", "--model=m.aosr", "--data=small.csv")
    found["`aosr predict` on 200 rows, s"] = min(
      version.run(*predict) for _ in range(2)
    )[0]
    code = _PRELUDE + _ONE_ANSWER.format(width=x.shape[1])
    taken, printed = min(version.run("-c", code) for _ in range(2))
    found |= {"start, load and answer one row, s": taken, **json.loads(printed)}
    found |= version.script(_WARM_ROW)
    if many_fits:
      found |= version.script(_MANY_FITS.format(count=config.small_fits))
  return found


def table(config: Any) -> tuple[list[dict[str, Any]], str]:
  """Returns the records, and a table of this version beside `config.release`."""
  ours = _measure(config, pathlib.Path(aosr.__file__).parents[1], config.small_fits > 0)
  theirs = {}
  if config.release:
    theirs = _measure(config, pathlib.Path(config.release).resolve(), False)
    theirs["the same in ONNX Runtime, ms"] = theirs["one warm row, ms"]
  records = [{"work": k, "now": v, "release": theirs.get(k)} for k, v in ours.items()]
  lines = ["| Work | Now | The release | Ratio |", "|" + " --- |" * 4]
  for work, now in ours.items():
    beside = (
      f"{theirs[work]:.3g} | {theirs[work] / now:.1f}" if work in theirs else " | "
    )
    lines.append(f"| {work} | {now:.{3 if now < 100 else 5}g} | {beside} |")
  return records, "\n".join(lines)
