"""What the command does as a process: signals, output that is cut short, and faults."""

import csv
import io
import os
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from aosr import progress
from aosr.cli import inspect, main, options
from aosr.readers import csv_output
from tests import samples

posix = pytest.mark.skipif(os.name != "posix", reason="Needs signals and limits.")
# Runs `aosr inspect` as its own process would, with another body in place of its own.
STAND_IN = """
import os, signal, sys, types
from aosr.cli import main
from aosr import atomic
signal.signal(signal.SIGINT, signal.default_int_handler)
def run(values):
{}
sys.modules["aosr.cli.inspect"] = types.SimpleNamespace(inspect=run)
sys.argv[1:] = ["inspect", "--model=" + sys.argv[1]]
sys.exit(main.main())
"""


def process(path, *body, **options):
  code = STAND_IN.format("\n".join(f"  {line}" for line in body))
  command = [sys.executable, "-u", "-c", code, str(path)]
  return subprocess.run(command, cwd=samples.ROOT, stderr=subprocess.PIPE, **options)


@posix
@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGTERM", -15)])
def test_a_signal_ends_the_command_and_leaves_nothing(name, status, tmp_path):
  done = process(
    tmp_path / "m",
    "with atomic.replacing(values.model):",
    f"  try: signal.raise_signal({getattr(signal, name).value})",
    "  except BaseException: pass",
  )
  assert (done.returncode, done.stderr, os.listdir(tmp_path)) == (status, b"", [])


@posix
@pytest.mark.parametrize("flag", ["--help", "--version"])
def test_an_answer_into_a_closed_pipe_is_quiet(flag):
  reader, writer = os.pipe()
  os.close(reader)
  command = [sys.executable, "-m", "aosr", flag]
  done = subprocess.run(
    command, cwd=samples.ROOT, stdout=writer, stderr=subprocess.PIPE
  )
  os.close(writer)
  assert (done.returncode, done.stderr) == (141, b"")


@posix
def test_a_short_write_is_an_error(tmp_path):
  with (tmp_path / "out").open("wb") as file:
    done = process(
      "m",
      "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))",
      "sys.stdout.buffer.write(bytes(200))",
      stdout=file,
    )
  assert (done.returncode, done.stderr.count(b"\n")) == (1, 1)
  assert b"too large" in done.stderr


def test_help_shows_everyday_flags_first_and_research_ones_apart(aosr_command):
  everyday, *_, research = aosr_command("fit --help").out.split("\n\n")[2:]
  assert "--label" in everyday and everyday.count("\n") <= 15
  assert research.startswith("For research") and "--recipe" in research


def test_predict_starts_without_jax():
  code = "import sys, aosr.cli.main; assert 'pandas' not in sys.modules\n"
  code += "import aosr.cli.predict; assert not {'jax', 'sklearn'} & set(sys.modules)"
  subprocess.run([sys.executable, "-c", code], cwd=samples.ROOT, check=True)


def test_a_fault_is_not_called_a_mistake(aosr_command, monkeypatch):
  monkeypatch.setattr(inspect, "inspect", lambda values: int("x"))
  said = aosr_command("inspect --model=m", 70).err
  assert "fault in aosr" in said and "--traceback" in said and said.count("\n") == 1
  assert "in <lambda>" in aosr_command("inspect --model=m --traceback", 70).err
  monkeypatch.setattr(inspect, "inspect", lambda values: 3)
  aosr_command("inspect --model=m", 3)


def test_repeated_flags_all_count():
  for flag in ("id", "ignore", "withhold", "categorical"):
    values = options.parse(
      "fit", ["--data=d", "--model=m", f"--{flag}=p,q", f"--{flag}=r"]
    )
    assert getattr(values, flag) == ["p", "q", "r"]


def test_a_flag_that_cannot_be_repeated_says_so(aosr_command):
  assert "only once" in aosr_command("fit --data=d --model=m --text=a --text=b", 2).err


@posix
@pytest.mark.parametrize("report", ["./g.csv", "here/g.csv", "hard.csv"])
def test_two_outputs_cannot_be_one_file(aosr_command, report):
  os.symlink(".", "here")
  if report == "hard.csv":
    open("g.csv", "w").close()
    os.link("g.csv", report)
  line = f"discover --model=m --data=d --output=g.csv --report={report}"
  assert "the same file" in aosr_command(line, 1).err


@pytest.mark.parametrize("terminal", [False, True])
def test_bars_are_drawn_only_on_a_terminal(capsys, monkeypatch, terminal):
  monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
  with progress.shown():
    assert list(progress.bar("Counting", 2, "ab")) == ["a", "b"]
  assert ("Counting" in capsys.readouterr().err) == terminal


@posix
def test_a_cache_entry_that_was_cut_short_heals(tmp_path):
  kept = {k: v for k, v in os.environ.items() if "COMPILATION_CACHE" not in k}
  kept |= {"XDG_CACHE_HOME": str(tmp_path), "HOME": str(tmp_path)}
  body = "import jax; jax.jit(lambda x: x + 1)(1)"
  process("m", body, env=kept, check=True)
  [entry] = tmp_path.rglob("*lambda*-cache")
  size = entry.stat().st_size
  os.truncate(entry, size // 2)
  assert process("m", body, env=kept, check=True).stderr == b""
  assert entry.stat().st_size > 0.9 * size


def test_a_users_own_cache_loses_only_the_bad_program(tmp_path, monkeypatch):
  monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path))
  for name in ("jit_f-1-cache", "jit_g-2-cache"):
    (tmp_path / name).touch()
  assert not main._mend_cache("Another warning.")
  assert main._mend_cache(
    "Error reading persistent compilation cache entry for 'jit_f': ..."
  )
  assert os.listdir(tmp_path) == ["jit_g-2-cache"]


@pytest.mark.parametrize("dtype", [object, "string"])
def test_output_reads_back_and_holds_no_formula(dtype):
  risky = ["=1+1", "@a", "-x", "+A1", " =1", "\t1+1"]
  plain = ["-1", "+2.5", "a=b", "x\r=1+1", "a\nb", 'a"b', "a,b", "é", "", " 007"]
  ids = pd.DataFrame({"=p": risky + plain, "p": 7}).astype({"=p": dtype})
  numbers = np.resize([1.0, -0.25, 1e-9, 1 / 3], len(ids))
  file = io.BytesIO()
  writer = csv_output.Writer(file)
  for part in (slice(0), slice(5), slice(5, None)):
    results = pd.DataFrame({"p": numbers, "odd": numbers < 0})
    writer.write(csv_output.beside(ids, results)[part])
  header, *rows = csv.reader(io.StringIO(file.getvalue().decode(), newline=""))
  assert header == ["'=p", "input_p", "p", "odd"]
  assert [row[0] for row in rows] == [f"'{text}" for text in risky] + plain
  assert [float(row[2]) for row in rows] == numbers.tolist()
  assert [row[1:] for row in rows[:2]] == [
    ["7", "1.0", "False"],
    ["7", "-0.25", "True"],
  ]
