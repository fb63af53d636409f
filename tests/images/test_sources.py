"""Fitting on a data source, and which encoder images get."""

import json
import pathlib

import grain
import numpy as np
import pytest
import tensorflow_datasets as tfds
from PIL import Image

import aosr
from aosr.cli import main
from aosr.inputs import arguments, image_sources
from aosr.inputs import images as images_kind
from aosr.networks import encoders, lazy_rows
from aosr.training import fine_tuning
from tests import samples
from tests.cli.conftest import few_auxiliary_images  # noqa: F401

X, Y = samples.stripes()
QUICK = samples.QUICK_IMAGES | {"encoder": samples.Mine()}


class Bands(tfds.core.GeneratorBasedBuilder):
  """`X` as PNG files. In the split "wide" each has margins."""

  VERSION = tfds.core.Version("1.0.0")

  def _info(self):
    image = tfds.features.Image(shape=(None, None, 1))
    features = {"image": image, "label": tfds.features.ClassLabel(num_classes=3)}
    return tfds.core.DatasetInfo(
      builder=self,
      features=tfds.features.FeaturesDict(features),
      disable_shuffling=True,
    )

  def _split_generators(self, _):
    return {"train": self._generate_examples(0), "wide": self._generate_examples(1)}

  def _generate_examples(self, least_margin):
    for i, (x, y) in enumerate(zip(X, Y, strict=True)):
      margin = least_margin + 2 * (i % 5 == 0)
      wide = np.pad(x[..., 0], ((0, 0), (margin, margin)))
      yield i, {"image": Image.fromarray(wide), "label": y}


@pytest.fixture(scope="module")
def splits(tmp_path_factory):
  builder = Bands(data_dir=tmp_path_factory.mktemp("tfds"), file_format="array_record")
  config = tfds.download.DownloadConfig(try_download_gcs=False)
  builder.download_and_prepare(download_config=config)
  return builder.as_data_source()


def examples(x, y):
  return [{"image": image, "label": label} for image, label in zip(x, y, strict=True)]


def settled(x, **params):
  params = aosr.OpenSetClassifier(**params).get_params()
  kind = arguments.kind_of(arguments.opened(x), params)
  return kind.choice, kind.shape


def test_a_source_of_many_sizes_gives_the_model_of_its_stretched_images(splits):
  def stretched(split):
    each = (Image.fromarray(example["image"][..., 0]) for example in splits[split])
    return np.array([image.resize((8, 8)) for image in each])[..., None]

  x, wide = stretched("train"), stretched("wide")
  whole = aosr.OpenSetClassifier(**QUICK).fit(x, Y, unlabeled=wide)
  model = aosr.OpenSetClassifier(**QUICK)
  model.fit(splits["train"], unlabeled=splits["wide"])
  assert model.input_shape_ == (8, 8, 1)
  np.testing.assert_array_equal(model.p_value(splits["wide"]), whole.p_value(wide))
  assert model.score(splits["wide"]) == whole.score(wide, Y) > 0.8
  assert model.score(splits["train"]) == whole.score(x, Y) > 0.8
  model.calibrate(splits["wide"]), whole.calibrate(wide, Y)
  np.testing.assert_array_equal(model.p_value(X), whole.p_value(X))


def test_no_step_of_a_fit_reads_the_whole_set_or_t(monkeypatch, tmp_path):
  monkeypatch.setattr(lazy_rows, "_BLOCK_BYTES", 4096)
  monkeypatch.setattr(fine_tuning, "_SAMPLE", 100)
  monkeypatch.setattr(fine_tuning, "_SOURCE_IMAGES", 384)
  read, counts = lazy_rows.LazyRows.__array__, []

  def counted(rows, *args, **kwargs):
    counts.append(len(rows) * (rows.ndim == 4))
    return read(rows, *args, **kwargs)

  monkeypatch.setattr(lazy_rows.LazyRows, "__array__", counted)
  source = examples(*samples.stripes(1000))
  brief = {"encoder_epochs": 1, "epochs": 1, "num_auxiliary": 1000}
  model = aosr.OpenSetClassifier(**QUICK | brief, work_dir=tmp_path)
  model.fit(source, unlabeled=source).predict(source)
  assert max(counts) == 384


def test_labels_are_read_without_decoding_images(splits, monkeypatch):
  x = image_sources.images(splits["train"])
  monkeypatch.setattr(tfds.features.Image, "decode_example_np", None)
  np.testing.assert_array_equal(x[::2].labels(), Y[::2])


def test_a_bad_source_is_explained(splits):
  for x, y, message in (
    (splits, None, "one split of the TFDS set; it has 'train', 'wide'"),
    (splits["train"], Y[:5], "180 images, but 5 labels"),
    ([{"image": x} for x in X], None, "hold 'image', and no 'label'"),
    (examples([X[0] / 1, X[1] * np.nan], Y[:2]), None, "Example 1 .* finite pixels"),
  ):
    with pytest.raises(ValueError, match=message):
      aosr.OpenSetClassifier().fit(x, y)


@pytest.mark.parametrize(
  ("count", "shape", "options", "pretrained"),
  [
    (900, (375, 500, 3), {}, True),
    (50_000, (65, 40, 1), {}, True),
    (9_999, (32, 32, 3), {}, True),
    (10_000, (32, 32, 3), {}, False),
    (900, (28, 28, 3), {}, False),
    (900, (64, 64, 1), {}, False),
    (900, (128, 128, 13), {}, False),
    (900, (375, 500, 3), {"work_dir": "work"}, False),
    (900, (28, 28, 1), {"encoder_weights": "folder"}, True),
  ],
)
def test_the_default_takes_the_pretrained_encoder_for_photos(
  count, shape, options, pretrained
):
  chosen = images_kind.choose_encoder(options, count, shape)
  assert chosen == ("dinov2-small" if pretrained else None)


def test_photos_get_the_pretrained_encoder_unasked(tmp_path, monkeypatch):
  monkeypatch.setattr(encoders, "download", samples.tiny_hub(tmp_path))
  x, y = samples.stripes(30, side=80, channels=3)
  photos = examples([image[: 80 - 40 * (i == 0)] for i, image in enumerate(x)], y)
  for encoder in (None, "auto"):
    assert settled(x, encoder=encoder) == ("dinov2-small", (80, 80, 3))
    assert settled(photos, encoder=encoder) == ("dinov2-small", (256, 256, 3))
    assert settled(X, encoder=encoder) == ("tiny", (8, 8, 1))
  assert settled(photos, encoder="small") == ("small", (64, 64, 3))
  model = aosr.OpenSetClassifier(epochs=2, known_rejection=0.3).fit(x, y)
  assert model.settings_["encoder"] == "dinov2-small"


def test_a_filter_withholds_classes_from_a_grain_dataset():
  whole = grain.MapDataset.source(examples(X, Y))
  kept = whole.filter(lambda example: example["label"] > 0).map(dict)
  x, y = image_sources.labelled(arguments.opened(kept), None)
  np.testing.assert_equal((np.asarray(x), y), (X[Y > 0], Y[Y > 0]))
  for source, message in (
    (kept.repeat(), r"without \.repeat"),
    (whole.repeat(2).shuffle(seed=0), r"without \.repeat"),
    (whole.batch(4), r"without \.batch"),
    (whole.to_iter_dataset(), "only be read in order"),
    (iter(examples(X, Y)), "only be read in order"),
    (whole.filter(lambda example: False), "no examples"),
    (whole.map(lambda example: tuple(example.values())), "holds no image"),
  ):
    with pytest.raises(ValueError, match=message):
      arguments.opened(source)


@pytest.mark.parametrize("shape", [(3, 20, 30), (1, 28, 28), (4, 9, 9), (13, 64, 64)])
def test_channels_that_come_first_get_the_transpose(shape):
  x = np.zeros((6, *shape), np.uint8)
  for given in (x, examples(x, Y[:6])):
    with pytest.raises(ValueError, match=r"transpose\(0, 2, 3, 1\)"):
      aosr.OpenSetClassifier().fit(given, Y[:6])
  assert arguments.opened(x.transpose(0, 2, 3, 1)).shape[-1] == shape[0]


@pytest.mark.usefixtures("few_auxiliary_images")
def test_the_command_streams_a_set_by_name(splits, tmp_path, capsys):
  folder = pathlib.Path(splits["train"].dataset_info.data_dir).parents[1]
  shared = ["--data=bands", f"--data_dir={folder}", f"--model={tmp_path}/m.aosr"]
  assert main.main(["fit", *shared, "--encoder_epochs=12", "--epochs=3"]) == 0
  capsys.readouterr()
  assert main.main(["evaluate", *shared, "--split=wide", "--json"]) == 0
  assert json.loads(capsys.readouterr().out)["closed_set_accuracy"] > 0.95
