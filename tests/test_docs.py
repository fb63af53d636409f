"""Every example in the README and the docs runs, and so does the notebook."""

import dataclasses
import importlib.metadata
import json
import re
import shlex
import zipfile

import jax
import nbclient
import nbformat
import numpy as np
import pytest
from packaging import requirements

import aosr
from aosr import recipes
from aosr.cli import main
from aosr.inputs import kind
from aosr.networks import encoders
from experiments import harness
from tests import samples
from tests.storage import kinds

DOCS, NOTEBOOK = samples.ROOT / "docs", samples.ROOT / "notebooks/aosr.ipynb"
PAGES = [samples.ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def run_command(line):
  program, *words = shlex.split(line, comments=True)
  if program == "aosr":
    assert main.main(words) == 0
  elif program == "python" and words[0].endswith(".py"):  # test_serving.py runs it.
    assert f"```python\n# {words[0]}\n" in (DOCS / "deploying.md").read_text()
  elif program == "python":  # The binaries run, smaller, in their own tests.
    harness.parse(words[1], importlib.import_module(words[1]).PRESETS, words[1:])
  elif program == "make":
    assert f"\n{words[0]}:" in (samples.ROOT / "Makefile").read_text()
  else:
    assert program in ("pip", "uvicorn")


def run_examples(text):
  """Runs the Python and shell blocks in order, and returns the names they define."""
  names = {"__name__": __name__}
  for language, code in re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL):
    if language == "python" and not re.match(r"# \w+\.py\n", code):
      exec(code, names)
    elif language == "sh":
      for line in code.splitlines():
        run_command(line)
  return names


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
  return samples.tiny_hub(tmp_path_factory.mktemp("hub"))


@pytest.fixture
def brief_fits(monkeypatch):
  """Cuts every fit to 60 steps and a small T, so that the examples need not."""
  sized = recipes.Recipe.sized

  def brief(recipe, rows, *rest):
    full = sized(recipe, rows, *rest)
    epochs = min(full.epochs, 60 * full.batch_size / rows)
    return dataclasses.replace(full, epochs=epochs, num_auxiliary=384)

  monkeypatch.setattr(recipes.Recipe, "sized", brief)


@pages
def test_examples(page, hub, brief_fits, tmp_path, monkeypatch):
  monkeypatch.chdir(tmp_path)
  monkeypatch.setattr(encoders, "download", hub)
  monkeypatch.setattr(jax.distributed, "initialize", lambda: None)
  names = run_examples(page.read_text())
  if page.name == "training-loop.md":
    monkeypatch.undo()  # The default gets its whole training.
    x, y, x_test, y_test = (names[name] for name in ("x", "y", "x_test", "y_test"))
    model = aosr.OpenSetClassifier(calibration_fraction=0, known_rejection=None)
    unknown = y_test >= 6
    own, usual = (
      aosr.evaluation.auroc(unknown, scores)
      for scores in (-names["p_value"], model.fit(x, y).unknown_score(x_test))
    )
    assert own > usual - 0.01
    assert own > 0.96
    assert aosr.evaluation.auroc(unknown, names["scores"]) > 0.96
    assert names["is_unknown"][~unknown].mean() < 0.1
  if page.name == "architecture.md":
    model, (seen, _, unseen) = names["model"], names["dna"]
    assert names["rejected"].mean() > 0.9 and model.score(seen, [0] * 100) > 0.9
    for served in aosr.load("dna.aosr"), aosr.load_predictor("dna.aosr"):
      np.testing.assert_array_equal(served.p_value(unseen), model.p_value(unseen))
      assert served.predict(seen).tolist() == model.predict(seen).tolist()
    del kind.KINDS["dna"]
  if page.name == "comparing.md":
    idea = page.read_text().split("```python\n")[1].split("```")[0]
    found = aosr.evaluation.paired_differences(names["results"], "auroc")
    assert len(idea.splitlines()) < 30 and set(found["method"]) == {"term", "sampler"}
    assert (found["low"] < found["high"]).all()
  if page.name == "deploying.md":
    assert names["answered"].tolist() == names["said"].tolist()
    assert names["predictor"].predict({"grams": 8, "skin": "green"}) == "unknown"


def test_the_format_page_has_every_key(fitted, tmp_path):
  fitted.save(tmp_path / "m.aosr")
  keys = set()
  for path in tmp_path / "m.aosr", *(kinds.FIXTURES / "v4").glob("*.aosr"):
    with zipfile.ZipFile(path) as archive:
      content = json.loads(archive.read("manifest.json"))["content"]
    del content["params"], content["reports"]["settings"]
    encoder = content["input"].pop("encoder", {})  # Its weights have their own names.
    keys |= {*encoder, *re.findall(r'"(\w+)": ', json.dumps(content))}
  page = (DOCS / "format.md").read_text()
  assert [key for key in keys if f"`{key}`" not in page] == []


@pages
def test_links_and_named_tests_exist(page):
  text = page.read_text()
  for target, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", text):
    path = page.parent / target if target else page
    assert path.exists(), target
    if anchor:
      titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
      plain = [re.sub(r"[^\w -]", "", title.lower()) for title in titles]
      assert anchor in [title.replace(" ", "-") for title in plain]
  tests = "".join(p.read_text() for p in (samples.ROOT / "tests").rglob("*.py"))
  named = re.findall(r"`(test_\w+)`", text)
  assert [name for name in named if f"def {name}(" not in tests] == []


def test_the_notebook_on_two_devices(tmp_path, monkeypatch):
  x, y = samples.stripes(300, side=28)
  np.savez(tmp_path / "digits.npz", x_train=x, y_train=y, x_test=x[:60], y_test=y[:60])
  np.savez(tmp_path / "letters.npz", x=samples.stripes(40, classes=[3])[0])
  small = 'MNIST, OMNIGLOT, DATA_DIR = "digits.npz", "letters.npz", "tfds"\n'
  small += "STEPS, EPOCHS, ENCODER_EPOCHS = 20, 0.5, 0.5\n"
  small += f"SOURCE, TEXT_ENCODER = {str(samples.ROOT)!r}, 'minilm_folder'"
  samples.write_minilm(tmp_path / "minilm_folder")
  notebook = nbformat.read(NOTEBOOK, as_version=4)
  nbformat.validate(notebook)
  cells = {cell.id: cell for cell in notebook.cells}
  cells["parameters"].source += f"\n{small}"
  cells["install"].source = cells["install"].source.replace("%pip", "!echo")
  monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "2")
  monkeypatch.setenv("PYTHONPATH", str(samples.ROOT))
  nbclient.execute(notebook, cwd=str(tmp_path), timeout=900)
  assert f"jax=={jax.__version__}" in str(cells["install"].outputs)
  assert "2 devices" in str(cells["pmap"].outputs)
  assert str(cells["sweep"].outputs).count("AUROC 0.9") == 3
  assert str(notebook.cells).count("'image/png'") >= 5
  assert "Alarm: True" in str(cells["discover"].outputs)
  assert "recognises" in str(cells["add"].outputs)


def requirement_of_the_notebook(**parameters):
  """Returns what its first cells would ask of pip, in the current folder."""
  cells = {c.id: c.source for c in nbformat.read(NOTEBOOK, as_version=4).cells}
  exec(cells["parameters"], names := {})
  names |= parameters
  exec(cells["install"].replace("%pip", "#"), names)
  return requirements.Requirement(names["package"])


def test_the_notebook_finds_the_package(tmp_path, monkeypatch):
  monkeypatch.setattr(importlib.metadata, "distributions", lambda name: [])
  monkeypatch.chdir(NOTEBOOK.parent)
  assert requirement_of_the_notebook().url == samples.ROOT.as_uri()
  monkeypatch.chdir(tmp_path)
  with pytest.raises(RuntimeError, match="Upload its wheel.*set SOURCE"):
    requirement_of_the_notebook()
  (wheel := tmp_path / "aosr-1.0.0-py3-none-any.whl").touch()
  assert requirement_of_the_notebook().url == wheel.as_uri()
  address = "git+https://example.org/aosr"
  assert requirement_of_the_notebook(SOURCE=address).url == address


@pytest.mark.parametrize(
  "colab",
  [
    # TFDS fails to load: tensorflow-metadata 1.21 needs protobuf 6.31.1.
    {"tensorflow-metadata": "1.21.0", "protobuf": "5.29.6"},
    # No module can be initialised: this Flax calls a function that JAX 0.11 removed.
    {"flax": "0.11.2", "jax": "0.11.1"},
  ],
)
def test_the_requirements_rule_out_colabs_conflicts(colab):
  # Neither package declares the conflict, so installing aosr must replace one of them.
  lines = (samples.ROOT / "requirements.txt").read_text().splitlines()
  ours = [r for r in map(requirements.Requirement, lines) if r.name in colab]
  assert not all(colab[r.name] in r.specifier for r in ours)
