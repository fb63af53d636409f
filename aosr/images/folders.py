"""What the folders of an image set mean: classes, and parts such as train and test."""

import pathlib
import re
import unicodedata
import warnings

from aosr.notices import messages

_PARTS = {
  "train": "train|training",
  "test": "test|testing",
  "validation": "val|valid|validation|dev",
}
Paths = dict[str, tuple[str, ...]]


def _unwrapped(paths: Paths) -> Paths:
  """Drops leading folders that only wrap all the others."""
  while len({p[0] for p in paths.values()}) == 1 and max(map(len, paths.values())) > 2:
    paths = {name: p[1:] for name, p in paths.items()}
  return paths


def _part(folder: str) -> str:
  """Returns "train" for a name such as Training or seg_train, and likewise the rest."""
  words = re.findall("[a-z]+", folder.lower())
  for part, spellings in _PARTS.items():
    if set(words) & set(spellings.split("|")):
      return part
  return folder


def _part_folders(paths: Paths) -> list[str]:
  """Returns the top folders if they are parts that hold class folders, or else none."""
  nested = {p[0] for p in paths.values() if len(p) > 2}
  tops = sorted({p[0] for p in paths.values() if len(p) > 1})
  parts = set(map(_part, tops)) & set(_PARTS)
  return tops if len(parts) > 1 and parts & set(map(_part, nested)) else []


def _chosen(source: pathlib.Path, parts: list[str], split: str | None) -> list[str]:
  layout = f"{source} has a folder for each part ({messages.listed(parts)})"
  if split in (None, "all"):
    if split is None:
      advice = f"Choose one with {messages.option('split')}."
      warnings.warn(f"{layout}, and all were read. {advice}", stacklevel=2)
    return parts
  chosen = []
  for name in str(split).split("+"):
    found = [name] if name in parts else [p for p in parts if _part(p) == _part(name)]
    if not found:
      raise messages.InputError(
        f"{layout}, but none for {name!r}. Choose one with {messages.option('split')}."
      )
    chosen += found
  if len(chosen) < len(parts):
    advice = f"{messages.option('split', 'all')} reads them all."
    warnings.warn(f"{layout}; read {messages.listed(chosen)}. {advice}", stacklevel=2)
  return chosen


def classes(
  source: pathlib.Path, names: list[str], split: str | None
) -> dict[str, str]:
  """Maps each file of `split` to its class folder, or to "" if it is in none."""
  if not names:
    raise messages.InputError(f"{source} holds no image files.")
  paths = _unwrapped({name: pathlib.PurePosixPath(name).parts for name in names})
  if parts := _part_folders(paths):
    whole, paths = paths, {}
    for part in _chosen(source, parts, split):
      inside = _unwrapped({name: p for name, p in whole.items() if p[0] == part})
      paths |= {name: p[1:] if p[0] == part else p for name, p in inside.items()}
  # macOS stores accents decomposed.
  return {
    name: unicodedata.normalize("NFC", p[0]) if len(p) > 1 else ""
    for name, p in sorted(paths.items())
  }
