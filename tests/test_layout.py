"""The order of the layers, and the list of public names."""

import ast
import graphlib
import importlib
import inspect
import re
import sys

import pytest

import aosr
from aosr.cli import options
from tests import samples

# From the bottom up. A folder imports only its own and those on earlier lines.
ORDER = [
  "notices",
  "files",
  "tables",
  "detector",
  "core",
  "parallel",
  "images theory",
  "encoders inputs relatives",
  "recipe",
  "training",
  "classifiers",
  "model",
  "storage",
  "insight",
  "data estimator predictor",
  "evaluation",
  "cli",
  "__main__ __init__",
]
LAYERS = {folder: i for i, line in enumerate(ORDER) for folder in line.split()}
FILES = {
  ".".join(path.relative_to(samples.ROOT).with_suffix("").parts): path
  for path in (samples.ROOT / "aosr").rglob("*.py")
}


def imports(module):
  for node in ast.walk(ast.parse(FILES[module].read_text())):
    if isinstance(node, ast.Import):
      yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
      for alias in node.names:
        name = f"{node.module}.{alias.name}"
        yield name if name in FILES else node.module


def folder(module):
  return module.split(".")[1]


def libraries(name):
  """Returns the libraries that a folder imports."""
  found = {i.split(".")[0] for m in FILES if folder(m) == name for i in imports(m)}
  return found - set(sys.stdlib_module_names) - {"aosr"}


def holding(text):
  return {module for module, path in FILES.items() if text in path.read_text()}


def test_a_folder_imports_only_lower_layers_and_itself_without_cycles():
  graph = {module: set(imports(module)) & set(FILES) for module in FILES}
  pairs = {(folder(a), folder(b)) for a in graph for b in graph[a]}
  assert not [(a, b) for a, b in pairs if a != b and LAYERS[b] >= LAYERS[a]]
  assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(FILES)
  assert len(list(samples.ROOT.glob("aosr/[a-z]*.py"))) <= 3


def test_no_two_files_share_a_name():
  names = [path.name for path in FILES.values() if path.name != "__init__.py"]
  assert [name for name in names if names.count(name) > 1] == []


def test_each_file_that_the_architecture_page_names_exists():
  page = (samples.ROOT / "docs/architecture.md").read_text().split("## Adding")[0]
  named = set(re.findall(r"\b([a-z]+)/(\w+)(?![\w.])", page))
  assert len(named) > 10
  assert [pair for pair in named if ".".join(("aosr", *pair)) not in FILES] == []


def test_the_architecture_page_has_the_same_layers():
  table = (samples.ROOT / "docs/architecture.md").read_text().split("\n## ")[1]
  cells = re.findall(r"^\| (`.*?) \|", table, re.MULTILINE)
  assert [re.sub("[`,]", "", cell) for cell in cells] == ORDER[:-1]


def test_libraries_stay_in_their_layers():
  assert libraries("core") == {"chex", "jax"}
  # The last two only on demand.
  assert libraries("detector") == {"numpy", "scipy", "threadpoolctl"}
  assert "detector" not in map(folder, holding("hosts."))
  assert holding("import tensorflow_datasets") == {"aosr.images.pipelines"}
  assert not holding("import experiments") | holding("from experiments")
  for call in ("jax.pmap(", "jax.process_", "multihost_utils", "jax.local_devices"):
    assert set(map(folder, holding(call))) == {"parallel"}


def documented(name, page="api.md"):
  return re.search(rf"`{re.escape(name)}\b", (samples.ROOT / "docs" / page).read_text())


@pytest.mark.parametrize(
  "package", ["aosr", "aosr.data", "aosr.evaluation", "aosr.theory"]
)
def test_each_public_name_is_documented(package):
  module = importlib.import_module(package)
  assert [name for name in module.__all__ if not documented(name)] == []
  assert [n for n in module.__all__ if not inspect.getdoc(getattr(module, n))] == []


def test_each_argument_attribute_and_flag_is_documented(fitted):
  own = [*vars(aosr.OpenSetClassifier), *vars(fitted)]
  public = [name for name in own if not re.match("_|set_.*_request", name)]
  assert [name for name in public if not documented(name)] == []
  flags = {
    f for _, *groups in options.COMMANDS.values() for f in " ".join(groups).split()
  }
  assert [flag for flag in flags if not documented(f"--{flag}", "command.md")] == []
