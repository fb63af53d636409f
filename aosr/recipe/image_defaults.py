"""The encoder and the size that suit a set of images, for Python and the command."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from aosr.encoders import dinov2, registry
from aosr.images import image_sources
from aosr.images.pictures import Shape
from aosr.notices import messages
from aosr.parallel import hosts

AUTO = "auto"
PRETRAINED_SHAPE = (256, 256, 3)
_MAX_SCRATCH_SIDE = 64
_LEAST_PHOTO_SIDE = 32
_ENOUGH_FOR_SCRATCH = 10_000
# Whoever sets one of these wants a network to be trained.
_TRAINING_OPTIONS = (
  *("encoder_epochs", "work_dir", "sampler"),
  *("image_size", "label_smoothing", "mirror"),
)


class FromScratchWarning(UserWarning):
  """Photos are about to be fitted from scratch, and nobody chose that."""


def _are_photos(count: int, shape: Shape) -> bool:
  """Says whether images are too large, or too few, to learn well from scratch."""
  height, width, channels = shape
  colour = channels == 3 and min(height, width) >= _LEAST_PHOTO_SIDE
  large = max(height, width) > _MAX_SCRATCH_SIDE
  return large or (colour and count < _ENOUGH_FOR_SCRATCH)


def _training_options(options: Mapping[str, Any]) -> list[str]:
  return [name for name in _TRAINING_OPTIONS if options.get(name) is not None]


def encoder(options: Mapping[str, Any], count: int, shape: Shape) -> str | None:
  """Returns what "auto" means: the pretrained encoder, or None to train the usual."""
  photos = _are_photos(count, shape) and not _training_options(options)
  return dinov2.NAME if photos or options.get("encoder_weights") else None


def reading_shape(chosen: Any, typical: Shape) -> Shape:
  """Returns the shape at which an encoder gets images of many sizes."""
  if registry.is_pretrained(chosen):
    return PRETRAINED_SHAPE
  height, width, channels = typical
  shrink = min(1, _MAX_SCRATCH_SIDE / max(height, width))
  return max(1, round(height * shrink)), max(1, round(width * shrink)), channels


def _warn(params: Mapping[str, Any]) -> None:
  auto = messages.option("encoder", AUTO)
  if others := _training_options(params):
    auto += f", without {' or '.join(map(messages.option, others))},"
  warnings.warn(
    "These images look like photos, on which a network trained from scratch is usually "
    f"far worse than a pretrained one. {auto} uses {dinov2.NAME}, which is a download "
    f"of {dinov2.SOURCE.megabytes} MB. To train from scratch without this warning, "
    f"name a network, such as {messages.option('encoder', 'small')}.",
    FromScratchWarning,
    stacklevel=5,
  )


def settle(params: dict[str, Any], x: Any) -> tuple[dict[str, Any], Any]:
  """Resolves `encoder="auto"`, and gives a source of many sizes its one shape."""
  chosen, shape = params["encoder"], getattr(x, "shape", ())[1:]
  auto = isinstance(chosen, str) and chosen == AUTO
  if len(shape) != 3:
    return params | {"encoder": None if auto else chosen}, x
  # Processes must agree, though their typical sizes may differ.
  count, shape = (
    int(hosts.total(len(x))),
    tuple(hosts.gather(np.array([shape]))[0].tolist()),
  )
  if auto:
    chosen = encoder(params, count, shape)
  elif chosen is None and _are_photos(count, shape):
    _warn(params)
  if isinstance(x, image_sources.SourceImages):
    many_sizes = hosts.total(not x.one_size)
    x = x.at(reading_shape(chosen, shape) if many_sizes else shape)
  return params | {"encoder": chosen}, x
