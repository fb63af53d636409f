"""What the folders of an image set mean: classes, and parts such as train and test."""

import pathlib
import re
import unicodedata
import warnings

from aosr import messages

_PARTS = {
  "train": "train training",
  "test": "test testing",
  "validation": "val valid validation dev eval",
}
_PICTURES = {"image", "images", "img", "imgs"}
_MASKS = {"mask", "masks", "labels", "annotations", "ground_truth", "gt"}
Paths = dict[str, tuple[str, ...]]  # The folders in which each file lies.


def _unwrapped(paths: Paths) -> Paths:
  """Drops leading folders that only wrap all the others."""
  while len({p[:1] for p in paths.values()}) == 1 and max(map(len, paths.values())) > 1:
    paths = {name: p[1:] for name, p in paths.items()}
  return paths


def _part(folder: str) -> str:
  """Returns "train" for a name such as Training or seg_train, and likewise the rest."""
  words = set(re.findall("[a-z]+", folder.lower()))
  return next((p for p, names in _PARTS.items() if words & set(names.split())), folder)


def _at(paths: Paths, depth: int) -> list[str]:
  return sorted({p[depth] for p in paths.values() if len(p) > depth})


def _depth_of_parts(paths: Paths) -> int | None:
  """Returns how deep the parts' folders lie. A class may be called train, too."""
  for depth in range(max(map(len, paths.values()))):
    folders = list(map(_part, _at(paths, depth)))
    parts = [folder for folder in folders if folder in _PARTS]
    nested = {_part(p[depth]) for p in paths.values() if len(p) > depth + 1}
    if len(set(parts)) > 1 and (nested & set(parts) or 2 * len(parts) >= len(folders)):
      return depth
  return None


def _chosen(source: pathlib.Path, parts: list[str], split: str | None) -> list[str]:
  layout = f"{source} has a folder for each part ({messages.listed(parts)})"
  advice = f"Choose one with {messages.option('split')}."
  if split == "all":
    return parts
  chosen = [] if split else [p for p in parts if _part(p) in _PARTS]
  for name in split.split("+") if split else ():
    found = [name] if name in parts else [p for p in parts if _part(p) == _part(name)]
    if not found:
      raise messages.InputError(f"{layout}, but none for {name!r}. {advice}")
    chosen += found
  if not split or len(chosen) < len(parts):
    advice = f"{messages.option('split', 'all')} reads them all." if split else advice
    warnings.warn(f"{layout}; read {messages.listed(chosen)}. {advice}", stacklevel=2)
  return chosen


def _in_part(paths: Paths, depth: int, part: str) -> Paths:
  """Returns the files of one part, as if its own folder were not there."""
  inside = {name: p for name, p in paths.items() if p[depth : depth + 1] == (part,)}
  return {name: p[:depth] + p[depth + 1 :] for name, p in inside.items()}


def _of_split(
  source: pathlib.Path, paths: Paths, depth: int, split: str | None
) -> Paths:
  """Returns the files of `split`. Their classes lie around the parts, or within."""
  parts = {part: _in_part(paths, depth, part) for part in _at(paths, depth)}
  for part, inside in parts.items():
    if depth and _part(part) == "train" and len(within := _at(inside, depth)) > 1:
      raise messages.InputError(
        f"{source} has folders both around {part!r} and within it, and either could "
        f"be the classes: {messages.listed(_at(inside, 0))}, or "
        f"{messages.listed(within)}. Name one of the outer folders."
      )
  found: Paths = {}
  for part in _chosen(source, list(parts), split):
    inside = parts[part] if depth else _unwrapped(parts[part])
    found |= {name: () if p == (part,) else p for name, p in inside.items()}
  return found


def classes(
  source: pathlib.Path, names: list[str], split: str | None
) -> dict[str, str]:
  """Maps each file of `split` to its class folder, or to "" if it is in none."""
  if not names:
    raise messages.InputError(f"{source} holds no image files.")
  paths = _unwrapped({name: pathlib.PurePosixPath(name).parts[:-1] for name in names})
  if (depth := _depth_of_parts(paths)) is not None:
    paths = _of_split(source, paths, depth, split)
  folders = {folder.lower() for folder in _at(paths, 0)}
  if folders & _PICTURES and folders & _MASKS:
    raise messages.InputError(
      f"{source} has folders of images and of their masks, where classes should be: "
      f"{messages.listed(_at(paths, 0))}. Name the folder of images."
    )
  # macOS stores accents decomposed.
  return {
    name: unicodedata.normalize("NFC", p[0]) if p else ""
    for name, p in sorted(paths.items())
  }
