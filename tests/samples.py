"""Small synthetic data. Tests share these shapes, so that they share compilations."""

import json
import pathlib
import string

import flax.linen as nn
import numpy as np
import safetensors.numpy
from PIL import Image

from aosr.networks import dinov2

ROOT = pathlib.Path(__file__).parents[1]
CENTERS = 6 * np.array([[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0], [0.7, 0.7, 0.7, 0.7]])
QUICK_IMAGES = {
  "encoder_epochs": 12,
  "epochs": 3,
  "num_auxiliary": 384,
  "mirror": False,
}


def blobs(n=600, seed=0, classes=(0, 1, 2)):
  """Gaussian classes in four columns. Class 3 serves as the unknown one."""
  rng = np.random.default_rng(seed)
  y = np.resize(classes, n)
  return CENTERS[y] + rng.normal(size=(n, 4)), y


def answers(n, seed, columns):
  """Yes/no columns, each of which departs from its class's usual one time in seven."""
  y, usual = np.arange(n) % 3, np.random.default_rng(0).random((3, columns)) < 0.5
  departs = np.random.default_rng(seed + 1).random((n, columns)) < 1 / 7
  return np.float32(usual[y] ^ departs), y


def stripes(n=180, seed=0, classes=(0, 1, 2), side=8, channels=1):
  """Noisy images with one bright band; class 3 is a diagonal."""
  rng = np.random.default_rng(seed)
  y = np.resize(classes, n)
  row, column = np.mgrid[:side, :side] * 8 // side
  shapes = np.stack([row < 2, column < 2, (row > 4) & (column > 4), row + column == 7])
  pixels = 170 * shapes[y][..., None] + rng.integers(0, 80, (n, side, side, channels))
  return pixels.astype(np.uint8), y


class Mine(nn.Module):
  width: int = 16

  @nn.compact
  def __call__(self, x, train):
    x = nn.Dense(self.width)(x.reshape(len(x), -1))
    return nn.Dropout(0.1, deterministic=not train)(
      nn.relu(nn.BatchNorm(not train, momentum=0.5)(x))
    )


def four_pixels(images):
  return images[:, 1::5, 1::5].reshape(len(images), 4)


def write_images(folder, images, labels, suffix="png"):
  for i, (pixels, label) in enumerate(zip(images, labels, strict=True)):
    path = pathlib.Path(folder, str(label), f"{i:03}.{suffix}")
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels.squeeze()).save(path)
  return folder


def write_dinov2(folder):
  """Writes a two-layer DINOv2 with random weights, in the published files' layout."""
  block = {f"attention.attention.{n}": (8, 8) for n in ("query", "key", "value")}
  block |= {"attention.output.dense": (8, 8), "mlp.fc1": (32, 8), "mlp.fc2": (8, 32)}
  block |= {"norm1": (8,), "norm2": (8,)}
  layers = {f"encoder.layer.{i}.{k}": v for i in (0, 1) for k, v in block.items()}
  layers |= {"embeddings.patch_embeddings.projection": (8, 3, 4, 4), "layernorm": (8,)}
  shapes = {"embeddings.cls_token": (1, 1, 8)}
  shapes["embeddings.position_embeddings"] = (1, 10, 8)
  for layer, scale in np.ndindex(2, 2):
    shapes[f"encoder.layer.{layer}.layer_scale{scale + 1}.lambda1"] = (8,)
  for name, shape in layers.items():
    shapes |= {f"{name}.bias": shape[:1], f"{name}.weight": shape}
  rng = np.random.default_rng(0)
  tensors = {k: rng.normal(0, 0.4, v).astype(np.float32) for k, v in shapes.items()}
  folder.mkdir(exist_ok=True)
  safetensors.numpy.save_file(tensors, folder / "model.safetensors")
  model = {
    "hidden_size": 8,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "mlp_ratio": 4,
  }
  model |= {"patch_size": 4, "image_size": 12, "layer_norm_eps": 1e-6}
  images = {
    "size": {"shortest_edge": 10},
    "crop_size": {"height": 8, "width": 8},
    "resample": 3,
  }
  images |= {"image_mean": [0.5, 0.4, 0.3], "image_std": [0.2, 0.3, 0.4]}
  (folder / "config.json").write_text(json.dumps(model))
  (folder / "preprocessor_config.json").write_text(json.dumps(images))
  return tensors


def _wordpiece():
  """A tokenizer.json in MiniLM's form, of a few words and the ASCII letters."""
  letters = string.ascii_lowercase + string.digits
  pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "my", "card", "the", "д", "##а"]
  pieces += [*letters, *".,?!'", *(f"##{letter}" for letter in letters)]
  return {
    "version": "1.0",
    "added_tokens": [],
    "truncation": {"max_length": 8, "strategy": "LongestFirst", "stride": 0},
    "normalizer": {
      "type": "BertNormalizer",
      "clean_text": True,
      "handle_chinese_chars": True,
      "strip_accents": None,
      "lowercase": True,
    },
    "pre_tokenizer": {"type": "BertPreTokenizer"},
    "post_processor": {
      "type": "BertProcessing",
      "cls": ["[CLS]", 2],
      "sep": ["[SEP]", 3],
    },
    "model": {
      "type": "WordPiece",
      "unk_token": "[UNK]",
      "continuing_subword_prefix": "##",
      "max_input_chars_per_word": 100,
      "vocab": {piece: i for i, piece in enumerate(pieces)},
    },
  }


def write_minilm(folder):
  """Writes a two-layer BERT of width 16 with random weights, in MiniLM's layout.

  Its embeddings tell texts apart by their letters.
  """
  rng, tokenizer, width = np.random.default_rng(0), _wordpiece(), 16
  tables = {"word": len(tokenizer["model"]["vocab"]), "position": 100, "token_type": 2}
  tensors = {
    f"embeddings.{name}_embeddings.weight": rng.normal(
      0, 1 if name == "word" else 0.1, (size, width)
    )
    for name, size in tables.items()
  }
  block = {f"attention.self.{n}": (width, width) for n in ("query", "key", "value")}
  block |= {"attention.output.dense": (width, width), "intermediate.dense": (24, width)}
  block |= {"attention.output.LayerNorm": (width,), "output.LayerNorm": (width,)}
  block |= {"output.dense": (width, 24)}
  shapes = {f"encoder.layer.{i}.{k}": v for i in (0, 1) for k, v in block.items()}
  shapes |= {"embeddings.LayerNorm": (width,), "pooler.dense": (width, width)}
  for name, shape in shapes.items():
    tensors[f"{name}.weight"] = rng.normal("LayerNorm" in name, 0.2, shape)
    tensors[f"{name}.bias"] = rng.normal(0, 0.1, shape[0])
  tensors = {name: value.astype(np.float32) for name, value in tensors.items()}
  steps = ("Transformer", "Pooling", "Normalize")
  files = {
    "config.json": {
      "model_type": "bert",
      "hidden_act": "gelu",
      "hidden_size": width,
      "intermediate_size": 24,
      "num_hidden_layers": 2,
      "num_attention_heads": 4,
      "layer_norm_eps": 1e-12,
      "max_position_embeddings": 100,
    },
    "modules.json": [{"type": f"sentence_transformers.models.{s}"} for s in steps],
    "sentence_bert_config.json": {"max_seq_length": 96, "do_lower_case": False},
    "1_Pooling/config.json": {"pooling_mode_mean_tokens": True},
    "tokenizer.json": tokenizer,
  }
  (folder / "1_Pooling").mkdir(parents=True, exist_ok=True)
  safetensors.numpy.save_file(tensors, folder / "model.safetensors")
  for name, content in files.items():
    (folder / name).write_text(json.dumps(content))
  return tensors


def tiny_hub(folder):
  """Returns a stand-in for `encoders.download` that serves the two tiny models."""
  write_minilm(folder / "minilm")
  write_dinov2(folder / "dinov2")
  return lambda source, name: (
    folder / ("dinov2" if source.name == dinov2.NAME else "minilm") / name
  )


def sentences(n=600, seed=0, classes=(0, 1, 2)):
  """Texts whose words are spelt from their class's own letters."""
  rng, y = np.random.default_rng(seed), np.resize(classes, n)
  letters = np.array([[*"abcd"], [*"efgh"], [*"ijkl"], [*"wxyz"]])
  return [" ".join(map("".join, rng.choice(letters[c], (5, 3)))) for c in y], y
