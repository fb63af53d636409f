"""DINOv2 (Oquab et al., 2023), with its published weights."""

import json
import math
import pathlib
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from aosr import messages, progress
from aosr.detector.encoding import Array, Encoding
from aosr.frozen import Frozen
from aosr.networks import bert, encoders, lazy_rows, operations, patches, pixels
from aosr.networks.operations import Params

NAME = "dinov2-small"
_REFERENCES = "reference_patches"  # Their name among the parameters.
_PICTURES_AT_ONCE = 64  # Their patch tokens take 25 MB.
_TOKEN_ROWS = 2  # Patch tokens are kept as float16, and the class token as float32.
_USUAL = {
  "model_type": "dinov2",
  "num_register_tokens": 0,
  "use_swiglu_ffn": False,
  "hidden_act": "gelu",
  "qkv_bias": True,
  "num_channels": 3,
  "rescale_factor": 1 / 255,
} | dict.fromkeys(("do_resize", "do_center_crop", "do_rescale", "do_normalize"), True)
_RENAMES = {r".*mask_token": "", r"\.lambda1": ""}


class Config(Frozen, eq=True):
  """The architecture and the preprocessing. The defaults are DINOv2-small's.

  Attributes:
    shortest_edge: A picture is scaled to this, and its centre is cut out. With None,
      as `load` has it, the whole picture is stretched to the size of `crop`.
    crop: The height and the width that the network gets.
    patch_layer: Patch tokens are taken after this many layers. Those of the last layers
      say less about their own place in the picture.
  """

  width: int = 384
  layers: int = 12
  heads: int = 6
  mlp_ratio: int = 4
  patch: int = 14
  grid: int = 37
  epsilon: float = 1e-6
  shortest_edge: int | None = 256
  crop: tuple[int, ...] = (224, 224)
  resample: int = 3
  mean: tuple[float, ...] = (0.485, 0.456, 0.406)
  deviation: tuple[float, ...] = (0.229, 0.224, 0.225)
  patch_layer: int = 9

  @property
  def patches(self) -> tuple[int, ...]:
    """The numbers of rows and columns of patches."""
    return tuple(side // self.patch for side in self.crop)


def _cubic_resampler(source: int, target: int) -> np.ndarray:
  """Returns the `[target, source]` matrix of PyTorch's bicubic interpolation.

  `jax.image.resize` uses another cubic (a = -0.5, not -0.75) and another edge rule.
  """
  position = (np.arange(target) + 0.5) * source / target - 0.5
  taps = np.floor(position)[:, None] + np.arange(-1, 3)
  t = np.abs(taps - position[:, None])
  weights = np.where(
    t <= 1, (1.25 * t - 2.25) * t * t + 1, -0.75 * (t - 1) * (t - 2) ** 2
  )
  matrix = np.zeros((target, source), np.float32)
  columns = np.clip(taps, 0, source - 1).astype(int)
  np.add.at(matrix, (np.arange(target)[:, None], columns), weights)
  return matrix


def _cut(config: Config, x: Array) -> Array:
  """Cuts images into patches, `[n, patches, values]`. A remainder is left out."""
  xp, size = x.__array_namespace__(), config.patch
  tall, wide = (side // size for side in x.shape[1:3])
  x = x[:, : tall * size, : wide * size, :]
  x = operations.reshape(x, 1, (tall, size, wide, size, 3))
  x = xp.permute_dims(x, (0, 1, 3, 2, 4, 5))
  return operations.reshape(x, 1, (tall * wide, size * size * 3))


def _positions(config: Config, learnt: Array, sides: tuple[int, ...]) -> Array:
  """Resamples the learnt grid of position embeddings for images of these sides."""
  xp = learnt.__array_namespace__()
  tall, wide = (_cubic_resampler(config.grid, side // config.patch) for side in sides)
  lines = operations.matmul(xp.asarray(tall), xp.reshape(learnt, (config.grid, -1)))
  lines = xp.reshape(lines, (-1, config.grid, config.width))
  return xp.reshape(operations.matmul(xp.asarray(wide), lines), (-1, config.width))


def _tokens(config: Config, params: Params, images: Array) -> tuple[Array, Array]:
  """Returns the class token, and the patch tokens at length 1, line by line."""
  xp, learnt = images.__array_namespace__(), params["position_embeddings"]

  def norm(x: Array, layer: Params) -> Array:
    return operations.layer_norm(x, layer, config.epsilon)

  mean, deviation = np.array([config.mean, config.deviation], np.float32)
  x = (xp.astype(images, xp.float32) / 255 - xp.asarray(mean)) / xp.asarray(deviation)
  kernel = xp.reshape(params["projection"]["kernel"], (-1, config.width))
  x = operations.dense(_cut(config, x), params["projection"] | {"kernel": kernel})
  x = x + _positions(config, learnt[0, 1:, :], images.shape[1:3])
  token = xp.zeros_like(x[:, :1, :]) + params["cls_token"] + learnt[:, :1, :]
  x = xp.concat([token, x], axis=1)
  for layer in range(config.layers):
    block = params[f"layer{layer}"]
    y = operations.attention(norm(x, block["norm1"]), block, config.heads)
    x = x + y * block["layer_scale1"]
    y = operations.feed_forward(norm(x, block["norm2"]), block)
    x = x + y * block["layer_scale2"]
    if layer < config.patch_layer:
      local = x[:, 1:, :]
  last = params["layernorm"]
  return norm(x[:, 0, :], last), bert.unit_length(norm(local, last))


def _distances(config: Config, params: Params, local: Array) -> tuple[Array, ...]:
  """Returns the patches' distances `[n, rows, columns]`, if there are references."""
  if _REFERENCES not in params:
    return ()
  distances = patches.distances(params[_REFERENCES], local)
  return (operations.reshape(distances, 1, config.patches),)


def embed(config: Config, params: Params, images: Array) -> tuple[Array, ...]:
  """Maps resized images `[n, h, w, 3]`, from 0 to 255, to `encoding`'s arguments."""
  token, local = _tokens(config, params, images)
  return token, *_distances(config, params, local)


def encoding(token: Array, distances: Array = None) -> Encoding:
  """Returns the class token as the features, with any distances of the patches."""
  return Encoding(token, patches=distances)


def class_tokens(tokens: lazy_rows.Rows) -> np.ndarray:
  """Returns the embeddings among some `PretrainedEncoder.tokens`."""
  firsts = [part[:, :_TOKEN_ROWS].tobytes() for part in lazy_rows.blocks(tokens)]
  return np.frombuffer(bytearray().join(firsts), np.float32).reshape(
    -1, tokens.shape[2]
  )


def _patch_tokens(tokens: lazy_rows.Rows) -> Iterator[np.ndarray]:
  return (part[:, _TOKEN_ROWS:] for part in lazy_rows.blocks(tokens))


def preprocess(config: Config, images: np.ndarray) -> np.ndarray:
  """Resizes images as the config says, to uint8 in colour."""
  from PIL import Image  # A predictor that is given embeddings does without.

  pixels.check_layout(images.shape)
  images = pixels.unit_range(images)
  count, height, width, channels = images.shape
  if channels not in (1, 3):
    raise messages.InputError(f"DINOv2 takes 1 or 3 channels, not {channels}.")
  if count and not -0.5 <= images.min() <= images.max() <= 1.5:
    raise messages.InputError(
      "DINOv2 takes uint8 pixels, or floats from 0 to 1. Convert them, or train from "
      f"scratch with {messages.option('encoder', 'small')}."
    )
  tall, wide = config.crop
  size = [wide, tall]
  if edge := config.shortest_edge:
    size = [int(side * edge / min(height, width)) for side in (width, height)]
  top, left = (size[1] - tall) // 2, (size[0] - wide) // 2
  out = np.empty((count, tall, wide, 3), np.uint8)
  for i, values in enumerate((images * 255).round().clip(0, 255).astype(np.uint8)):
    image = Image.fromarray(np.repeat(values, 3 // channels, axis=2))
    image = image.resize((size[0], size[1]), config.resample)
    out[i] = np.asarray(image)[top : top + tall, left : left + wide]
  return out


def _config(model: Any, images: Any) -> Config:
  """Reads the two JSON files."""
  encoders.require(model | images, _USUAL)
  return Config(
    width=model["hidden_size"],
    layers=model["num_hidden_layers"],
    heads=model["num_attention_heads"],
    mlp_ratio=model["mlp_ratio"],
    patch=model["patch_size"],
    grid=model["image_size"] // model["patch_size"],
    epsilon=model["layer_norm_eps"],
    shortest_edge=None,
    crop=(images["crop_size"]["height"], images["crop_size"]["width"]),
    resample=images["resample"],
    mean=tuple(images["image_mean"]),
    deviation=tuple(images["image_std"]),
    patch_layer=math.ceil(0.75 * model["num_hidden_layers"]),
  )


class PretrainedEncoder(encoders.Published):
  """DINOv2, frozen. It takes images of any size, grey or colour."""

  takes = "images"
  name = NAME
  repository = "facebook/dinov2-small"
  revision = "ed25f3a31f01632728cabb09d1542f84ab7b0056"
  files = "config.json", "preprocessor_config.json", "model.safetensors"
  megabytes = 88
  alternative = "Or train from scratch, with encoder='small' (--encoder=small)."
  what = "DINOv2's"
  config_type = Config

  def prepare(self, x: np.ndarray) -> np.ndarray:
    """Resizes the images."""
    return preprocess(self.config, x)

  def _network(self) -> tuple[encoders.Network, Any, Params]:
    return embed, self.config, self.params

  def __call__(self, images: np.ndarray, description: str | None = None) -> np.ndarray:
    return self.encode(images, description).features

  def _encode(self, run: encoders.Runner, x: Any, description: str | None) -> Encoding:
    if x.ndim == 4:
      return encoding(*run(x, description))
    parts = [_distances(self.config, self.params, part) for part in _patch_tokens(x)]
    return encoding(class_tokens(x), *map(np.concatenate, zip(*parts, strict=True)))

  def tokens(self, images: lazy_rows.Rows, description: str | None = None) -> Any:
    """Returns each picture's class token and then its patch tokens, on disk.

    `encode` takes them in place of the pictures, so a fit runs the network just once.
    """
    config, count = self.config, len(images)
    run = encoders.in_jax(_tokens, config, self.params, self._jax_rows, self.prepare)
    shape = count, _TOKEN_ROWS + math.prod(config.patches), config.width
    spool = lazy_rows.Spool(shape, np.float16)
    firsts = range(0, count, _PICTURES_AT_ONCE)
    for first in progress.bar(description, len(firsts), firsts):
      token, local = run(images[first : first + _PICTURES_AT_ONCE])
      exact = np.array(token).view(np.float16).reshape(len(token), _TOKEN_ROWS, -1)
      spool[first] = np.concatenate([exact, local.astype(np.float16)], axis=1)
    return spool.rows()

  @property
  def has_references(self) -> bool:
    """Whether it measures patches."""
    return _REFERENCES in self.params

  def with_references(self, tokens: lazy_rows.Rows, seed: int) -> Self:
    """Returns an encoder that measures patches against the means of these."""
    total = len(tokens) * math.prod(self.config.patches)
    means = patches.references(_patch_tokens(tokens), total, seed)
    return self.replace(params=self.params | {_REFERENCES: means})

  @classmethod
  def _read(cls, paths: list[pathlib.Path]) -> Self:
    *settings, weights = paths
    config = _config(*(json.loads(path.read_bytes()) for path in settings))
    return cls(config, encoders.read_params(weights, _RENAMES))


def load_pretrained(folder: encoders.Folder = None) -> PretrainedEncoder:
  """Returns frozen DINOv2-small: call it on `[n, h, w, c]` images for `[n, 384]`.

  It sees the whole of each picture, stretched to 224 by 224.

  Args:
    folder: Holds the model's `config.json`, `preprocessor_config.json` and
      `model.safetensors`. By default they come from the Hugging Face hub, or its cache.
  """
  return PretrainedEncoder.load(folder)
