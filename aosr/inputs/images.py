"""Images as a kind of input, with the encoder and the size that suit them."""

import warnings
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from aosr import messages
from aosr.detector.encoding import Encoding
from aosr.inputs import kind
from aosr.inputs.kind import Kind, Rows
from aosr.networks import dinov2, lazy_rows, pixels, registry
from aosr.networks.pixels import Shape

_MAX_SCRATCH_SIDE = 64
_LEAST_PHOTO_SIDE = 32
_ENOUGH_FOR_SCRATCH = 10_000
_NO_PATCHES = (
  "Embeddings hold no patches, so small defects will be missed, and fewer rows are "
  "rejected than of the photos themselves."
)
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


def choose_encoder(options: Mapping[str, Any], count: int, shape: Shape) -> Any:
  """Returns the user's encoder, or the pretrained one, or None to train the usual."""
  if not is_open(options.get("encoder")):
    return options["encoder"]
  trains = any(options.get(name) is not None for name in _TRAINING_OPTIONS)
  photos = _are_photos(count, shape) and not trains
  return dinov2.NAME if photos or options.get("encoder_weights") else None


def reading_shape(chosen: Any, typical: Shape) -> Shape:
  """Returns the shape at which an encoder gets images of many sizes."""
  if registry.is_pretrained(chosen):
    return pixels.PRETRAINED_SHAPE
  height, width, channels = typical
  shrink = min(1, _MAX_SCRATCH_SIDE / max(height, width))
  return max(1, round(height * shrink)), max(1, round(width * shrink)), channels


class Images(Kind):
  """Images `[n, h, w, c]`, or a data source of them.

  A frozen encoder's embeddings, `[n, d]`, may stand in their place.

  Attributes:
    any_size: Whether images of other sizes are accepted.
    unit_pixels: Whether the training images were uint8, or floats within [0, 1].
    crops: Whether pictures are cut to their centre, as before format 4, or stretched.
  """

  name = "images"
  arguments = "encoder", "encoder_epochs"
  quick_bytes = 0
  saved = "shape", "any_size", "unit_pixels", "crops", "encoder"
  any_size: bool = False
  unit_pixels: bool = False
  crops: bool = False

  @classmethod
  def describe(cls, x: Any, params: dict[str, Any]) -> Self | None:
    from aosr import hosts  # It needs JAX.

    if x.ndim != 4 or 0 in x.shape:
      return None
    pixels.check_layout(x.shape)
    # Processes must agree, though their typical sizes may differ.
    shape = tuple(hosts.gather(np.array([x.shape[1:]]))[0].tolist())
    chosen = choose_encoder(params, int(hosts.total(len(x))), shape)
    if hosts.total(not getattr(x, "one_size", True)):
      shape = reading_shape(chosen, shape)
    return cls(
      shape,
      any_size=registry.is_pretrained(chosen),
      unit_pixels=bool(x.dtype == np.uint8 or np.max(x[:1000]) <= 1),
      choice=network(max(shape[:2])) if chosen is None else chosen,
    )

  def completed(self) -> Self:
    shape = pixels.CentreCrop(self.shape) if self.crops else self.shape
    return self.replace(shape=shape)

  def prepared(self, recipe: Any) -> Self:
    if registry.is_trained(recipe.encoder):
      return self
    frozen = registry.frozen(recipe.encoder, recipe.encoder_weights)
    return self.replace(encoder=frozen)

  def check(self, x: Any, name: str = "x") -> Rows:
    if not isinstance(x, np.ndarray):
      from aosr.inputs import image_sources

      x = image_sources.images(x) if image_sources.is_source(x) else x
      x = x.at(self.shape) if isinstance(x, image_sources.SourceImages) else x
    is_lazy = isinstance(x, lazy_rows.LazyRows)
    rows = x if is_lazy else kind.numbers(x, name)
    if rows.ndim == 2 and not hasattr(self.encoder, "variables"):
      if self.has_patches:
        warnings.warn(_NO_PATCHES, stacklevel=2)
      return rows
    if rows.ndim != 4 or 0 in rows.shape[1:]:
      raise messages.InputError(
        f"{name} must be images [n, h, w, c], not shape {rows.shape}. For one image, "
        "pass x[None]; for grey ones, add the channel axis: x[..., None]."
      )
    pixels.check_layout(rows.shape, name)
    if not self.any_size:
      kind.check_shape(rows.shape, self.shape)
    if self.unit_pixels and rows.dtype != np.uint8:
      pixels.warn_if_unscaled(np.asarray(rows[:100] if is_lazy else rows), name)
    return rows

  @property
  def _gives_tokens(self) -> bool:
    return isinstance(self.encoder, dinov2.PretrainedEncoder)

  @property
  def has_patches(self) -> bool:
    return self._gives_tokens and self.encoder.has_references

  @property
  def reading_shape(self) -> Shape:
    # The type of a shape says whether pictures are cropped.
    return type(self.shape)(pixels.PRETRAINED_SHAPE) if self.any_size else self.shape

  def embed(self, rows: Rows) -> Rows:
    if self._gives_tokens and rows.ndim == 4:
      return self.encoder.tokens(rows, "Encoding")
    if self.encoder is None:
      return rows
    features, logits, *_ = self.encode(rows)
    return features if logits is None else np.hstack([features, logits])

  def fit(self, job: Any) -> Self:
    if self._gives_tokens and job.recipe.is_fused and job.x.ndim == 3:
      encoder = self.encoder.with_references(job.x, job.recipe.seed)
      return self.replace(encoder=encoder)
    if self.encoder is not None:
      return self
    from aosr.training import fine_tuning  # It needs JAX.

    return self.replace(encoder=fine_tuning.closed_set(job))

  def sketch(self, rows: Rows) -> Rows:
    return dinov2.class_tokens(rows) if rows.ndim == 3 else rows

  def encode_training(self, rows: Rows) -> np.ndarray:
    return self.encode(self.sketch(rows)).features

  def encode(self, rows: Rows, in_numpy: bool = False) -> Encoding:
    if rows.ndim == 2:  # They are embedded, and a whole network's logits come last.
      outputs = getattr(self.encoder, "outputs", 0)
      return Encoding(*np.split(rows, [-outputs], axis=1) if outputs else [rows])
    if self.encoder is None:
      raise messages.InputError(
        "The model's encoder is your own function, so x must be its embeddings."
      )
    if in_numpy:
      return self.encoder.encode_in_numpy(np.asarray(rows))
    return self.encoder.encode(rows, "Encoding")

  def graph(self, inputs: Any) -> Encoding:
    return inputs.encoded(self) if self.encoder else Encoding(inputs.features())
