"""A data source, such as TFDS and Grain give, as lazy images with labels.

A source has a length, and an index gives a mapping with an image and perhaps a label.
"""

import copy
import dataclasses
import functools
import hashlib
import math
import types
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from aosr import hosts, messages, progress
from aosr.networks import lazy_rows, pixels
from aosr.networks.pixels import Shape

_COMPARED_IMAGES = 8
_READ_BLOCK = 32


def _grain_steps(x: Any) -> set[str]:
  """Names the steps that made a Grain dataset, such as "Filter". Others have none."""
  if not type(x).__module__.startswith("grain"):
    return set()
  own = type(x).__name__.removesuffix("MapDataset")
  return {own}.union(*map(_grain_steps, getattr(x, "parents", ())))


def is_source(x: Any) -> bool:
  """Says whether `x` is a data source, and no array, table or text."""
  if isinstance(x, Mapping) and any(hasattr(v, "dataset_info") for v in x.values()):
    raise messages.InputError(
      f"Pass one split of the TFDS set; it has {messages.listed(x)}."
    )
  if isinstance(x, Mapping | str) or hasattr(x, "shape") or hasattr(x, "__array__"):
    return False
  if isinstance(x, Iterable) and not hasattr(x, "__getitem__"):
    raise messages.InputError(
      f"The input, a {type(x).__name__}, can only be read in order. Pass an array, or "
      "a source with a length and an index, as Grain's are before to_iter_dataset."
    )
  if hasattr(x, "dataset_info") or _grain_steps(x):
    return True
  if not (hasattr(x, "__len__") and hasattr(x, "__getitem__") and len(x)):
    return False
  return isinstance(first := x[0], Mapping) and np.ndim(first.get("image", 0)) >= 2


def _keys(source: Any) -> tuple[str, str]:
  """Returns the keys of an example's image and label."""
  keys = getattr(getattr(source, "dataset_info", None), "supervised_keys", None)
  named = isinstance(keys, tuple) and all(isinstance(key, str) for key in keys)
  return keys[:2] if keys and named else ("image", "label")


def _spread(positions: np.ndarray, most: int) -> np.ndarray:
  return positions[:: math.ceil(len(positions) / most)]


def _take(source: Any, positions: np.ndarray) -> Iterator[Any]:
  """Reads a few examples at a time, since images may be large until they are scaled."""
  for start in range(0, len(positions), _READ_BLOCK):
    block = positions[start : start + _READ_BLOCK].tolist()
    if hasattr(source, "__getitems__"):
      yield from source.__getitems__(block)
    else:
      yield from (source[position] for position in block)


def _images(source: Any, positions: np.ndarray) -> Iterator[np.ndarray]:
  key = _keys(source)[0]
  for position, example in zip(positions, _take(source, positions), strict=True):
    image = np.asarray(example.get(key) if isinstance(example, Mapping) else None)
    kind = image.dtype.kind
    numeric = kind in "ui" or (kind == "f" and np.isfinite(image).all())
    if image.ndim not in (2, 3) or not numeric:
      raise messages.InputError(
        f"Example {position} of the source holds no image of finite pixels as {key!r}."
      )
    yield np.atleast_3d(image)


def _read(source: Any, shape: Shape, positions: np.ndarray) -> np.ndarray:
  return np.array([pixels.fitted(x, shape) for x in _images(source, positions)])


class SourceImages(lazy_rows.LazyRows):
  """A source's images, each stretched to one shape as it is read.

  Attributes:
    source: The data source.
    one_size: Whether the shape was asked for, or is that of every image in a sample.
  """

  source: Any
  one_size: bool

  def at(self, shape: Shape) -> "SourceImages":
    """Returns the same images in another shape, each scaled once from its original."""
    read = functools.partial(_read, self.source, shape)
    return self.replace(read=read, row_shape=shape, one_size=True)

  def labels(self) -> np.ndarray:
    """Reads the labels."""
    key, found = _keys(self.source)[1], []
    examples = _take(_label_only(self.source, key), self.positions)
    for example in progress.bar("Reading labels", len(self), examples):
      if key not in example:
        raise messages.InputError(
          f"The source's examples hold {messages.listed(example)}, and no {key!r}. "
          "Pass the labels as y."
        )
      found.append(example[key])
    return label_array(found)


def label_array(found: list[Any]) -> np.ndarray:
  """Returns examples' labels as one array. TFDS gives text as bytes."""
  return np.array([y.decode() if isinstance(y, bytes) else y for y in found])


def _label_only(source: Any, key: str) -> Any:
  """Returns a TFDS source that decodes no images, and any other source as it is."""
  plain = dataclasses.is_dataclass(source) and not getattr(source, "decoders", True)
  if not plain or key not in (features := source.dataset_info.features):
    return source
  source, label = copy.copy(source), type(features)({key: features[key]})
  source.dataset_info = types.SimpleNamespace(features=label)
  return source


def _positions(source: Any) -> np.ndarray:
  """Returns where the examples are. Grain's filter leaves None in others' places."""
  steps = _grain_steps(source)
  if refused := steps & {"Repeat", "Batch"}:
    raise messages.InputError(
      f"Pass the Grain dataset without .{min(refused).lower()}(): aosr needs each "
      "example once and alone, and makes its own epochs and batches."
    )
  positions = np.arange(len(source))
  if "Filter" in steps:
    positions = positions[[example is not None for example in _take(source, positions)]]
  if not len(positions):
    raise messages.InputError("The source has no examples.")
  return positions


def images(source: Any) -> SourceImages:
  """Returns a source's images in their typical shape, from a sample of up to 200."""
  positions = _positions(source)
  # If the source is dealt out later, the sample lies within this process's share.
  own = positions[hosts.index() % len(positions) :: hosts.count()]
  sample = _spread(own, pixels.SIZE_SAMPLE)
  shapes = [image.shape for image in _images(source, sample)]
  [first] = _images(source, sample[:1])
  pixels.check_layout((len(positions), *first.shape), "The source")
  one_size = len(set(shapes)) == 1
  shape = first.shape if one_size else pixels.typical(shapes)
  read = functools.partial(_read, source, shape)
  return SourceImages(read, positions, shape, first.dtype, source, one_size)


def _own_share(x: SourceImages) -> slice:
  """Deals a source out if all processes were given the same one."""
  if hosts.count() == 1:
    return slice(None)
  sample = _images(x.source, _spread(x.positions, _COMPARED_IMAGES))
  content = b"".join(image.tobytes() for image in sample)
  mark = f"{len(x)} {hashlib.sha256(content).hexdigest()}"
  if len(set(hosts.gather(np.array([mark])))) > 1:
    return slice(None)
  return slice(hosts.index(), None, hosts.count())


def dealt(x: Any) -> Any:
  """Returns this process's share of a source, and any other input as it is."""
  return x[_own_share(x)] if isinstance(x, SourceImages) else x


def labelled(x: Any, y: Any, *per_row: Any) -> tuple[Any, ...]:
  """Returns `x`, `y` and `per_row`; for a source, this process's share, with labels."""
  if not isinstance(x, SourceImages):
    return x, y, *per_row
  if wrong := [len(a) for a in (y, *per_row) if a is not None and len(a) != len(x)]:
    raise messages.InputError(
      f"The source has {len(x)} images, but {wrong[0]} labels or groups came with it."
    )
  share = _own_share(x)
  y, *others = (a if a is None else np.asarray(a)[share] for a in (y, *per_row))
  return x[share], x[share].labels() if y is None else y, *others
