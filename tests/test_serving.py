"""The guide's web service and Dask job, run as they are printed, on loopback."""

import json
import re
import socket
import subprocess
import sys
import urllib.error
import urllib.request

import pandas as pd
import pytest

import aosr
from tests import samples
from tests.storage import kinds

GUIDE = (samples.ROOT / "docs/deploying.md").read_text()
# Every child process runs this first. They must do without JAX, and stay on loopback.
SITE = """
import sys
sys.modules["jax"] = None
def guard(event, args):
  if event in ("socket.bind", "socket.connect") and isinstance(args[1], tuple):
    assert args[1][0] in ("127.0.0.1", "::1"), args[1]
sys.addaudithook(guard)
"""


@pytest.fixture(autouse=True)
def scripts(tmp_path, monkeypatch):
  for code, name in re.findall(r"```python\n(# (\w+\.py)\n.*?)```", GUIDE, re.DOTALL):
    (tmp_path / name).write_text(code)
  (tmp_path / "sitecustomize.py").write_text(SITE)
  monkeypatch.chdir(tmp_path)
  monkeypatch.setenv("PYTHONPATH", f"{tmp_path}:{samples.ROOT}")


@pytest.fixture
def post(tmp_path):
  (tmp_path / "intents.aosr").symlink_to(kinds.FIXTURES / "v2/text.aosr")
  [words] = re.findall(r"^uvicorn .*", GUIDE, re.MULTILINE)
  # Requests wait at this socket until the server has started, or fail if it has died.
  with socket.create_server(("127.0.0.1", 0)) as listener:
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/predict"
    command = [sys.executable, "-m", *words.split(), f"--fd={listener.fileno()}"]
    server = subprocess.Popen(command, pass_fds=[listener.fileno()])
  opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

  def call(body):
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    with opener.open(request, timeout=120) as response:
      return json.load(response)

  yield call
  server.kill()
  server.wait()


def test_the_web_service(post):
  expected = json.loads((kinds.FIXTURES / "v2/expected.json").read_text())["text"]
  found = pd.DataFrame(post({"text": expected["x"]}))
  assert found["prediction"].tolist() == expected["prediction"]
  assert found["p_value"].tolist() == pytest.approx(expected["p_value"], abs=0.03)
  with pytest.raises(urllib.error.HTTPError, match="422") as refusal:
    post({"a": [1], "b": [2]})
  assert "lacks the model's text column" in json.load(refusal.value)["detail"]


def test_dask_scores_a_folder_in_worker_processes(tmp_path):
  (tmp_path / "fruit.aosr").symlink_to(kinds.FIXTURES / "v2/table.aosr")
  x, _ = kinds.data("table", n=90, seed=1, classes=range(4))
  x = x.assign(id=range(90)).set_axis([0, 1] * 45)  # An index need not be unique.
  (tmp_path / "rows").mkdir()
  for part in range(3):
    x[part::3].to_parquet(f"rows/{part}.parquet")
  subprocess.run([sys.executable, "score.py"], check=True, timeout=240)
  found = pd.read_parquet("scored").sort_values("id")
  assert found["prediction"].tolist() == aosr.load("fruit.aosr").predict(x).tolist()
  assert 0 < found["is_unknown"].mean() < 1
