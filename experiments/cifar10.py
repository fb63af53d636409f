"""CIFAR-10 against crops and resizes of ImageNet and LSUN: the appendix's Table 3."""

import functools

from aosr.data import protocols
from aosr.evaluation import comparison
from experiments import harness, image_sets

PRESETS = {
  "cpu": image_sets.Config(seeds=1, feedback_gain=0.15, known_rejection=(0.1,)),
  "paper": image_sets.Config(
    encoder="resnet18",
    encoder_epochs=100.0,
    label_smoothing=0.0,
    feedback_gain=0.15,
    num_auxiliary=240_000,
    known_rejection=(0.1,),
  ),
}
# Ready-made 32x32 sets, and the full-size images from which clean ones are made here.
_READY = {
  "ImageNet-crop": "imagenet_crop",
  "ImageNet-resize": "imagenet_resize",
  "LSUN-crop": "lsun_crop",
  "LSUN-resize": "lsun_resize",
}
_ORIGINALS = {"ImageNet": "tiny_imagenet_test", "LSUN": "lsun_test"}


def protocol(config: image_sets.Config, seed: int) -> comparison.Protocol:
  """Returns CIFAR-10, with CIFAR-100 and each unknown set that the data folder has."""
  unknowns = {}
  for title, name in (_READY | _ORIGINALS).items():
    if not image_sets.local(config, name):
      continue
    images = protocols.subset(image_sets.load(config, name, "test")[0], seed)
    if title in _READY:
      unknowns[title] = protocols.resized(images, 32)
    else:
      unknowns[f"{title} clean crop"] = protocols.cropped(images, 32, seed)
      unknowns[f"{title} clean resize"] = protocols.resized(images, 32)
  unknowns["CIFAR-100"] = image_sets.load(config, "cifar100", "test")[0]
  train, test = (
    image_sets.load(config, "cifar10", split) for split in ("train", "test")
  )
  return comparison.Protocol(*train, *test, unknowns)


def run(config: image_sets.Config) -> None:
  """Compares all recipes and baselines."""
  results = image_sets.compare(config, "cifar10", functools.partial(protocol, config))
  absent = [
    name
    for name in (_READY | _ORIGINALS).values()
    if not image_sets.local(config, name)
  ]
  harness.save_comparison(config, results, ", ".join(absent))


if __name__ == "__main__":
  harness.main("cifar10", PRESETS, run)
