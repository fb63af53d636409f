"""Package attributes that load on first use, so `aosr --help` imports no JAX."""

import importlib
from collections.abc import Callable, Mapping
from typing import Any


def attach(
  package: str,
  exports: Mapping[str, tuple[str, ...]],
  subpackages: tuple[str, ...] = (),
) -> tuple[list[str], Callable[[str], Any], Callable[[], list[str]]]:
  """Returns `__all__`, `__getattr__` and `__dir__`, given each module's names."""
  modules = {name: module for module, names in exports.items() for name in names}
  public = sorted([*modules, *subpackages])

  def get(name: str) -> Any:
    if name not in public:
      raise AttributeError(f"module {package!r} has no attribute {name!r}")
    module = importlib.import_module(f"{package}.{modules.get(name, name)}")
    return module if name in subpackages else getattr(module, name)

  return public, get, public.copy
