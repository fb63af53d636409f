"""An encoder as the start of an ONNX graph, with ONNX's operators for its steps."""

import functools
from collections.abc import Callable
from typing import Any

import ndonnx as ndx
import numpy as np
from spox.opset.ai.onnx import v21 as operators

from aosr import messages
from aosr.detector.encoding import Encoding
from aosr.networks import bert, dinov2, operations, pixels, sentences, trained

Start = tuple[dict[str, ndx.Array], Encoding]  # The inputs by name, and what they give.
_RESIZE_MODES = {2: "linear", 3: "cubic"}  # By Pillow's numbers.
_END_MARKS = 2


def _call(operator: Callable[..., Any], *arrays: Any, **attributes: Any) -> ndx.Array:
  inputs = (a if a is None else ndx.asarray(a).unwrap_spox() for a in arrays)
  result = operator(*inputs, **attributes)
  return ndx.asarray(result[0] if isinstance(result, tuple) else result)


operations.look_up.register(ndx.Array, functools.partial(_call, operators.gather))
operations.softmax.register(ndx.Array, functools.partial(_call, operators.softmax))
operations.gelu.register(ndx.Array, functools.partial(_call, operators.gelu))


@operations.reshape.register
def _reshape(x: ndx.Array, kept: int, shape: tuple[int, ...]) -> ndx.Array:
  return _call(operators.reshape, x, [0] * kept + list(shape))  # A 0 keeps the size.


@operations.matmul.register
def _matmul(a: ndx.Array, b: ndx.Array) -> ndx.Array:
  dtype = ndx.result_type(a, b := ndx.asarray(b))
  return _call(operators.matmul, ndx.astype(a, dtype), ndx.astype(b, dtype))


# ndonnx's own `@` adds uint8 arrays, which ONNX Runtime 1.20 cannot. Only the command
# that exports imports this module, so no program of a user's sees the change.
ndx.Array.__matmul__ = _matmul  # type: ignore[assignment, method-assign]


@operations.layer_norm.register
def _layer_norm(x: ndx.Array, layer: operations.Params, epsilon: float) -> ndx.Array:
  arrays = x, layer["scale"], layer["bias"]
  return _call(operators.layer_normalization, *arrays, epsilon=epsilon)


@operations.convolve.register
def _convolve(x: ndx.Array, kernel: ndx.Array, stride: int, padding: list) -> ndx.Array:
  x, kernel = ndx.permute_dims(x, (0, 3, 1, 2)), ndx.permute_dims(kernel, (3, 2, 0, 1))
  pads = np.transpose(padding).ravel().tolist()
  y = _call(operators.conv, x, kernel, pads=pads, strides=[stride, stride])
  return ndx.permute_dims(y, (0, 2, 3, 1))


def _of_tokens(encoder: sentences.SentenceEncoder) -> Start:
  ids, mask = (ndx.argument(shape=("n", "tokens"), dtype=ndx.int64) for _ in range(2))
  positions = (ndx.cumulative_sum(mask, axis=1) - 1) * mask
  rows = bert.Packed(ids, positions, slots=mask - 1)
  params = operations.converted(encoder.params, ndx)
  embeddings = bert.embed(encoder.config, params, rows, slots=1)[:, 0, :]
  if encoder.config.prompt:  # A tokenizer's file puts none before an empty text.
    is_blank = ndx.sum(mask, axis=1, keepdims=True) <= _END_MARKS
    blank = ndx.asarray(encoder.encode_in_numpy([""]).features)
    embeddings = ndx.where(is_blank, blank, embeddings)
  return {"input_ids": ids, "attention_mask": mask}, Encoding(embeddings)


def _preprocessed(config: dinov2.Config, images: ndx.Array) -> ndx.Array:
  """Does as `dinov2.preprocess`. Pillow resizes along lines first, and rounds twice."""
  if config.resample not in _RESIZE_MODES:
    raise messages.InputError(
      f"ONNX cannot resize as this DINOv2 does (resample={config.resample}). Export "
      "with --embeddings."
    )
  sides = images.dynamic_shape[1:3]
  edge = config.shortest_edge
  sizes = sides * edge // ndx.min(sides) if edge else ndx.asarray(list(config.crop))
  x = ndx.permute_dims(ndx.astype(images, ndx.float32), (0, 3, 1, 2))
  for axis in (1, 0):
    shape = ndx.where(ndx.arange(4) == axis + 2, sizes[axis], x.dynamic_shape)
    x = _call(
      operators.resize,
      *(x, None, None, shape),
      mode=_RESIZE_MODES[config.resample],
      antialias=1,
      cubic_coeff_a=-0.5,
      exclude_outside=1,
    )
    kept = (sizes[axis] - config.crop[axis]) // 2 + ndx.arange(config.crop[axis])
    x = ndx.clip(ndx.floor(ndx.take(x, kept, axis=axis + 2) + 0.5), 0.0, 255.0)
  colour = ndx.permute_dims(x, (0, 2, 3, 1)) + ndx.zeros(3, dtype=ndx.float32)
  return ndx.reshape(colour, (-1, *config.crop, 3))


def _of_photos(encoder: dinov2.PretrainedEncoder) -> Start:
  x = ndx.argument(shape=("n", "height", "width", "channels"), dtype=ndx.uint8)
  params = operations.converted(encoder.params, ndx)
  images = _preprocessed(encoder.config, x)
  return {"x": x}, dinov2.encoding(*dinov2.embed(encoder.config, params, images))


def _of_pixels(encoder: trained.TrainedEncoder, kind: Any) -> Start:
  mean, deviation = encoder.mean, encoder.deviation
  # Values from 0 to 1 vary no more than this. A constant channel has the deviation 1.
  could_be_unit = (deviation**2 <= mean * (1 - mean) + 1e-6) | (deviation == 1)
  is_bytes = kind.unit_pixels and could_be_unit.all()
  dtype = ndx.uint8 if is_bytes else ndx.float32
  x = ndx.argument(shape=("n", *kind.shape), dtype=dtype)
  if is_bytes:
    values = ndx.astype(x, ndx.float32) / 255
  else:  # A NaN score would be accepted.
    far = pixels.LARGEST
    values = ndx.clip(ndx.where(ndx.isnan(x), far, x), -far, far)
  standard = (values - ndx.asarray(mean)) / ndx.asarray(deviation)
  variables = operations.converted(encoder.variables, ndx)
  return {"x": x}, encoder.forward(variables, standard)


def start(encoder: Any, kind: Any) -> Start:
  """Returns the inputs that an encoder takes, and its encoding of them."""
  if isinstance(encoder, sentences.SentenceEncoder):
    return _of_tokens(encoder)
  if isinstance(encoder, dinov2.PretrainedEncoder):
    return _of_photos(encoder)
  if isinstance(encoder, trained.TrainedEncoder):
    return _of_pixels(encoder, kind)
  raise messages.InputError(
    f"ONNX has no form of the encoder {encoder.name}. Export with --embeddings."
  )
