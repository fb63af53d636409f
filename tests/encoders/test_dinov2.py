import dataclasses
import functools
import json

import jax
import ndonnx as ndx
import numpy as np
import onnxruntime
import pytest
from scipy import special
from scipy.spatial import distance

import aosr
from aosr import archive
from aosr.networks import dinov2, patches
from aosr.storage import onnx_encoders
from tests import samples


def reference(tensors, image, depth=2):
  """The published architecture in float64, read straight from PyTorch's layout."""

  def linear(x, name):
    weight = tensors[f"{name}.weight"]
    return x @ weight.reshape(len(weight), -1).T + tensors[f"{name}.bias"]

  def norm(x, name):
    x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-6)
    return x * tensors[f"{name}.weight"] + tensors[f"{name}.bias"]

  patches = image.reshape(3, 4, 3, 4, 3).transpose(0, 2, 4, 1, 3).reshape(9, -1)
  x = linear(patches, "embeddings.patch_embeddings.projection")
  x = np.r_[tensors["embeddings.cls_token"][0], x]
  x = x + tensors["embeddings.position_embeddings"][0]
  for layer in ("encoder.layer.0", "encoder.layer.1")[:depth]:
    y = norm(x, f"{layer}.norm1")
    parts = [
      linear(y, f"{layer}.attention.attention.{n}") for n in ("query", "key", "value")
    ]
    heads = zip(*(np.split(part, 2, axis=1) for part in parts), strict=True)
    y = np.hstack([special.softmax(q @ k.T / 2, axis=1) @ v for q, k, v in heads])
    y = linear(y, f"{layer}.attention.output.dense")
    x = x + y * tensors[f"{layer}.layer_scale1.lambda1"]
    y = linear(norm(x, f"{layer}.norm2"), f"{layer}.mlp.fc1")
    y = linear(y * special.ndtr(y), f"{layer}.mlp.fc2")
    x = x + y * tensors[f"{layer}.layer_scale2.lambda1"]
  return norm(x, "layernorm")


@pytest.mark.parametrize("runtime", [jax.jit, lambda function: function])
def test_the_architecture_on_random_weights(runtime, tmp_path, rng):
  tensors = samples.write_dinov2(tmp_path)
  images = rng.integers(256, size=(2, 12, 12, 3), dtype=np.uint8)
  encoder = aosr.load_pretrained(tmp_path)
  embed = runtime(functools.partial(dinov2.embed, encoder.config))
  standard = (images / 255 - [0.5, 0.4, 0.3]) / [0.2, 0.3, 0.4]
  expected = [reference(tensors, image)[0] for image in standard]
  np.testing.assert_allclose(embed(encoder.params, images)[0], expected, atol=1e-4)


def test_a_new_encoder_sees_every_corner(tmp_path):
  samples.write_dinov2(tmp_path)
  images = np.zeros((5, 10, 30, 1), np.uint8)
  images[[1, 2, 3, 4], [0, 0, -1, -1], [0, -1, 0, -1]] = 255
  plain, *marked = aosr.load_pretrained(tmp_path)(images)
  assert (np.abs(marked - plain).max(axis=1) > 1e-3).all()


def test_patch_distances_match_an_oracle_in_every_runtime(tmp_path, rng, monkeypatch):
  tensors, encoder = samples.write_dinov2(tmp_path), aosr.load_pretrained(tmp_path)
  config = dataclasses.replace(encoder.config, crop=(12, 12), patch_layer=1)
  encoder = dataclasses.replace(encoder, config=config)
  images = rng.integers(256, size=(7, 12, 12, 3), dtype=np.uint8)
  standard = (images / 255 - [0.5, 0.4, 0.3]) / [0.2, 0.3, 0.4]
  local = np.array([reference(tensors, image, 1)[1:] for image in standard])
  monkeypatch.setattr(dinov2, "_PICTURES_AT_ONCE", 3)
  embeddings, tokens = encoder(images), encoder.tokens(images)
  unit = local / np.linalg.norm(local, axis=2, keepdims=True)
  np.testing.assert_allclose(np.asarray(tokens)[:, -9:], unit, atol=1e-3)

  archive.write(tmp_path / "m", "model", encoder.with_references(tokens[:4], 0).state())
  encoder = type(encoder).restore(archive.read(tmp_path / "m", "model")[1])
  inputs, encoded = onnx_encoders.start(encoder, None)
  graph = ndx.build(
    inputs, {"y": encoded.features, "z": encoded.patches}
  ).SerializeToString()
  session = onnxruntime.InferenceSession(graph)
  means = encoder.params["reference_patches"]
  expected = distance.cdist(local.reshape(-1, 8), means, "cosine").min(axis=1)
  in_onnx = dinov2.encoding(*session.run(None, {"x": images}))
  for found in (encoder.encode(images), encoder.encode_in_numpy(images), in_onnx):
    np.testing.assert_allclose(found.features, embeddings, atol=1e-4)
    np.testing.assert_allclose(found.patches, expected.reshape(7, 3, 3), atol=1e-3)
  stored = encoder.encode(tokens)  # Its patches are in half precision.
  np.testing.assert_allclose(stored.features, embeddings, atol=1e-5)
  np.testing.assert_allclose(stored.patches, expected.reshape(7, 3, 3), atol=2e-3)

  wide = rng.integers(256, size=(2, 9, 40, 1), dtype=np.uint8)
  np.testing.assert_allclose(
    session.run(None, {"x": wide})[0], encoder(wide), atol=0.02
  )


def test_references_are_few_and_none_is_a_training_patch(rng, monkeypatch):
  monkeypatch.setattr(patches, "_MOST_REFERENCES", 100)
  local = rng.normal(size=(20, 50, 30))
  local[1:, :, 0] += 9  # The first picture's patches are rare ones.
  local /= np.linalg.norm(local, axis=2, keepdims=True)
  means = patches.references([local], 1000, seed=0)
  assert means.dtype == np.float16 and 50 < len(means) <= 100
  assert patches.distances(means, local).min() > 0.005
  with pytest.raises(ValueError, match="too few patches"):
    patches.references([local[:1, :7]], 7, seed=0)


def test_a_graphs_product_is_one_operator():
  """ndonnx would add uint8 arrays around it, which ONNX Runtime 1.20 cannot."""
  x = ndx.argument(shape=("n", 3), dtype=ndx.float32)
  nodes = ndx.build({"x": x}, {"y": x @ x.mT}).graph.node
  assert {node.op_type for node in nodes} - {"Identity"} == {"MatMul", "Transpose"}


def test_a_saved_crop_is_kept(tmp_path):
  samples.write_dinov2(tmp_path)
  wide = np.zeros((1, 10, 30, 1), np.float32)
  wide[:, 1:9, 11:19] = 1
  config = dataclasses.replace(aosr.load_pretrained(tmp_path).config, shortest_edge=10)
  np.testing.assert_array_equal(
    dinov2.preprocess(config, wide), np.full((1, 8, 8, 3), 255)
  )
  with pytest.raises(ValueError, match="floats from 0 to 1"):
    dinov2.preprocess(config, 255 * wide)
  with pytest.raises(ValueError, match="does not hold DINOv2's"):
    aosr.load_pretrained(tmp_path / "absent")


@pytest.mark.parametrize(
  ("name", "setting"),
  [
    ("config.json", {"model_type": "dinov2_with_registers"}),
    ("config.json", {"num_register_tokens": 4}),
    ("config.json", {"use_swiglu_ffn": True}),
    ("preprocessor_config.json", {"do_normalize": False}),
  ],
)
def test_a_variant_that_would_be_misread_is_refused(tmp_path, name, setting):
  samples.write_dinov2(tmp_path)
  path = tmp_path / name
  path.write_text(json.dumps(json.loads(path.read_text()) | setting))
  with pytest.raises(ValueError, match=f"its {next(iter(setting))} is"):
    aosr.load_pretrained(tmp_path)


PICTURE = (np.indices((60, 90, 3)).prod(0) % 251).astype(np.uint8)[None]
# The first values that transformers' Dinov2Model gives for PICTURE, by crop size.
PUBLISHED = {
  224: [-0.7722, 0.4411, -0.6808, -2.1124, -1.7079, -1.9207],
  112: [1.2457, 0.3335, 0.226, -1.8006, -0.943, -0.8588],
}


@pytest.mark.parametrize("side", PUBLISHED)
def test_the_real_weights_match_transformers(side, cached):
  encoder = cached(aosr.load_pretrained)
  config = dataclasses.replace(encoder.config, shortest_edge=256, crop=(side, side))
  embed = jax.jit(functools.partial(dinov2.embed, config))
  found = embed(encoder.params, dinov2.preprocess(config, PICTURE))[0][0, :6]
  np.testing.assert_allclose(found, PUBLISHED[side], atol=1e-3)
