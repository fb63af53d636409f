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

LAYERS = {
  "core": 1,
  "storage": 1,
  "lazy": 1,
  "notices": 1,
  "learning": 2,
  "cli": 5,
  "__main__": 5,
}
LAYERS |= {"data": 4, "evaluation": 4, "theory": 4}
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


def layer(module):
  return LAYERS.get(f"{module}.".split(".")[1], 3)


def test_a_layer_imports_only_lower_layers_and_its_own_without_cycles():
  graph = {module: set(imports(module)) & set(FILES) for module in FILES}
  assert not [(a, b) for a in graph for b in graph[a] if layer(b) > layer(a)]
  assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(FILES)
  for module in (name for name in FILES if name.startswith("aosr.theory")):
    assert {layer(name) for name in graph[module]} <= {1}


def test_libraries_stay_in_their_layers():
  roots = {module: {name.split(".")[0] for name in imports(module)} for module in FILES}
  core = set().union(*(v for k, v in roots.items() if k.startswith("aosr.core")))
  assert core - set(sys.stdlib_module_names) == {"aosr", "chex", "jax"}
  assert [k for k in roots if "tensorflow_datasets" in roots[k]] == [
    "aosr.data.pipelines"
  ]
  assert not [k for k in roots if "experiments" in roots[k]]
  mapping = [k for k, path in FILES.items() if "jax.pmap(" in path.read_text()]
  assert mapping == ["aosr.learning.devices"]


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
