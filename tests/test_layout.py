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


def test_imports_have_no_cycles():
  graph = {module: set(imports(module)) & set(FILES) for module in FILES}
  assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(FILES)


def test_the_core_imports_nothing_else_of_ours():
  used = {i for m in FILES if folder(m) == "core" for i in imports(m) if i in FILES}
  assert set(map(folder, used)) == {"core"}


def test_no_two_files_share_a_name():
  names = [path.name for path in FILES.values() if path.name != "__init__.py"]
  assert [name for name in names if names.count(name) > 1] == []


def test_libraries_stay_in_their_layers():
  assert libraries("core") == {"chex", "jax"}
  # All but NumPy only on demand.
  assert libraries("detector") == {"numpy", "jax", "scipy", "threadpoolctl"}
  assert "detector" not in map(folder, holding("hosts."))
  assert holding("import tensorflow_datasets") == {"aosr.readers.pipelines"}
  assert not holding("import experiments") | holding("from experiments")
  for call in ("jax.pmap(", "jax.process_", "multihost_utils", "jax.local_devices"):
    assert set(map(folder, holding(call))) <= {"devices", "hosts"}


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
