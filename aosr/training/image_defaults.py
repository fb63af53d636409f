"""The encoder and the size that suit a set of images, for Python and the command."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from aosr import hosts
from aosr.inputs import image_sources, pictures
from aosr.inputs.pictures import Shape
from aosr.networks import dinov2, registry

_MAX_SCRATCH_SIDE = 64
_LEAST_PHOTO_SIDE = 32
_ENOUGH_FOR_SCRATCH = 10_000
# Whoever sets one of these wants a network to be trained.
_TRAINING_OPTIONS = (
  *("encoder_epochs", "work_dir", "sampler"),
  *("image_size", "label_smoothing", "mirror"),
)


def _are_photos(count: int, shape: Shape) -> bool:
  """Says whether images are too large, or too few, to learn well from scratch."""
  height, width, channels = shape
  colour = channels == 3 and min(height, width) >= _LEAST_PHOTO_SIDE
  large = channels in (1, 3) and max(height, width) > _MAX_SCRATCH_SIDE
  return large or (colour and count < _ENOUGH_FOR_SCRATCH)


def network(side: int) -> str:
  """Returns the usual network to train on images of that size."""
  return "tiny" if side < _LEAST_PHOTO_SIDE else "small"


def is_open(encoder: Any) -> bool:
  """Says whether the user has left the choice of the encoder to aosr."""
  return encoder is None or (isinstance(encoder, str) and encoder == "auto")


def encoder(options: Mapping[str, Any], count: int, shape: Shape) -> Any:
  """Returns the user's encoder, or the pretrained one, or None to train the usual."""
  if not is_open(options.get("encoder")):
    return options["encoder"]
  trains = any(options.get(name) is not None for name in _TRAINING_OPTIONS)
  photos = _are_photos(count, shape) and not trains
  return dinov2.NAME if photos or options.get("encoder_weights") else None


def reading_shape(chosen: Any, typical: Shape) -> Shape:
  """Returns the shape at which an encoder gets images of many sizes."""
  if registry.is_pretrained(chosen):
    return pictures.PRETRAINED_SHAPE
  height, width, channels = typical
  shrink = min(1, _MAX_SCRATCH_SIDE / max(height, width))
  return max(1, round(height * shrink)), max(1, round(width * shrink)), channels


def settle(params: dict[str, Any], x: Any) -> tuple[dict[str, Any], Any]:
  """Chooses the encoder for images, and gives a source of many sizes its one shape."""
  chosen, shape = params["encoder"], getattr(x, "shape", ())[1:]
  if len(shape) != 3:
    return params | {"encoder": None if is_open(chosen) else chosen}, x
  # Processes must agree, though their typical sizes may differ.
  shape = tuple(hosts.gather(np.array([shape]))[0].tolist())
  chosen = encoder(params, int(hosts.total(len(x))), shape)
  if isinstance(x, image_sources.SourceImages):
    many_sizes = hosts.total(not x.one_size)
    x = x.at(reading_shape(chosen, shape) if many_sizes else shape)
  return params | {"encoder": chosen}, x
