"""Every example in the README and the docs runs, and so does the notebook."""

import importlib
import re
import shlex

import jax
import nbclient
import nbformat
import numpy as np
import pytest

import aosr
from aosr.cli import main
from aosr.encoders import dinov2
from experiments import harness
from tests import samples

PAGES = [samples.ROOT / "README.md", *sorted((samples.ROOT / "docs").glob("*.md"))]
pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def run_command(line):
  program, *words = shlex.split(line, comments=True)
  if program == "aosr":
    assert main.main(words) == 0
  elif program == "python":  # The binaries run, smaller, in their own tests.
    harness.parse(words[1], importlib.import_module(words[1]).PRESETS, words[1:])
  elif program == "make":
    assert f"\n{words[0]}:" in (samples.ROOT / "Makefile").read_text()
  else:
    assert program == "pip"


@pages
def test_examples(page, tmp_path, monkeypatch):
  monkeypatch.chdir(tmp_path)
  samples.write_dinov2(tmp_path)
  monkeypatch.setattr(dinov2, "_download", tmp_path.joinpath)
  monkeypatch.setattr(jax.distributed, "initialize", lambda: None)
  names = {"__name__": __name__}
  for language, code in re.findall(r"```(\w+)\n(.*?)```", page.read_text(), re.DOTALL):
    if language == "python":
      exec(code, names)
    elif language == "sh":
      for line in code.splitlines():
        run_command(line)
  if page.name == "training-loop.md":
    x, y, x_test, y_test = (names[name] for name in ("x", "y", "x_test", "y_test"))
    model = aosr.OpenSetClassifier(calibration_fraction=0, known_rejection=None)
    own, usual = (
      aosr.evaluation.auroc(y_test >= 6, scores)
      for scores in (-names["p_value"], model.fit(x, y).unknown_score(x_test))
    )
    assert own > usual - 0.01


@pages
def test_links_and_named_tests_exist(page):
  text = page.read_text()
  for target, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", text):
    path = page.parent / target if target else page
    assert path.exists(), target
    if anchor:
      titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
      assert anchor in [title.lower().replace(" ", "-") for title in titles]
  tests = "".join(p.read_text() for p in (samples.ROOT / "tests").rglob("*.py"))
  assert all(f"def {name}(" in tests for name in re.findall(r"`(test_\w+)`", text))


def test_the_notebook_on_two_devices(tmp_path, monkeypatch):
  x, y = samples.stripes(300, side=28)
  np.savez(tmp_path / "digits.npz", x_train=x, y_train=y, x_test=x[:60], y_test=y[:60])
  np.savez(tmp_path / "letters.npz", x=samples.stripes(40, classes=[3])[0])
  small = 'MNIST, OMNIGLOT, DATA_DIR = "digits.npz", "letters.npz", "tfds"\n'
  small += "STEPS, EPOCHS, ENCODER_EPOCHS = 20, 0.5, 0.5"
  notebook = nbformat.read(samples.ROOT / "notebooks/aosr.ipynb", as_version=4)
  nbformat.validate(notebook)
  cells = {cell.id: cell for cell in notebook.cells}
  cells["parameters"].source += f"\n{small}"
  cells["install"].source = cells["install"].source.replace("%pip", "!echo")
  monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "2")
  monkeypatch.setenv("PYTHONPATH", str(samples.ROOT))
  nbclient.execute(notebook, cwd=str(tmp_path), timeout=900)
  assert f"jax=={jax.__version__}" in str(cells["install"].outputs)
  assert "2 devices" in str(cells["pmap"].outputs)
  assert str(notebook.cells).count("'image/png'") >= 4
