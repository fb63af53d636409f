"""CIFAR-10 against crops and resizes of ImageNet and LSUN: the appendix's Table 3.

From each of `tiny_imagenet_test` and `lsun_test` in the data folder it makes four sets:
a crop and a resize rebuilt with the artefacts of ODIN's files, and a clean pair.
"""

import dataclasses
import functools

from aosr.evaluation import comparison
from aosr.readers import unknown_sets
from experiments import harness, image_sets, protocols, runs

_SIDE = 32
_ORIGINALS = {"Tiny ImageNet": "tiny_imagenet_test", "LSUN": "lsun_test"}
_ODIN = ("imagenet_crop", "imagenet_resize", "lsun_crop", "lsun_resize")


@dataclasses.dataclass(frozen=True)
class Config(image_sets.Config):
  """An empty or zero value leaves the library's own.

  Attributes:
    odin: A folder with any of ODIN's own files, to add as unknown sets: imagenet_crop,
      imagenet_resize, lsun_crop and lsun_resize.
  """

  sets: tuple[str, ...] = ("cifar10",)
  feedback_gain: float = 0.15
  known_rejection: tuple[float, ...] = (0.1,)
  odin: str = ""


PRESETS = {
  "cpu": Config(),
  "paper": Config(
    encoder="resnet18", encoder_epochs=10.0, default_epochs=90.0, num_auxiliary=240_000
  ),
}


def protocol(config: Config, seed: int) -> comparison.Protocol:
  """Returns CIFAR-10, with CIFAR-100 and each unknown set that there are files for."""
  unknowns = {}
  for title, name in _ORIGINALS.items():
    if image_sets.local(config.data, name):
      images = unknown_sets.subset(image_sets.load(config, name, "test")[0], seed)
      unknowns[f"{title} crop, rebuilt"] = protocols.odin_crop(images, seed)
      unknowns[f"{title} resize, rebuilt"] = protocols.odin_resize(images)
      unknowns[f"{title} crop, clean"] = protocols.cropped(images, _SIDE, seed)
      unknowns[f"{title} resize, clean"] = unknown_sets.resized(images, _SIDE)
  for name in _ODIN if config.odin else ():
    if path := image_sets.local(config.odin, name):
      images = unknown_sets.subset(image_sets.read(path, "test")[0], seed)
      unknowns[f"ODIN's {name}"] = unknown_sets.resized(images, _SIDE)
  unknowns["CIFAR-100"] = image_sets.load(config, "cifar100", "test")[0]
  train, test = (image_sets.load(config, "cifar10", part) for part in ("train", "test"))
  return comparison.Protocol(*train, *test, unknowns)


def run(config: Config) -> None:
  """Compares all recipes and baselines."""
  data = functools.partial(protocol, config)
  measure = functools.partial(image_sets.measure_trained, config, protocol=data)
  image_sets.save(config, runs.results(config, measure, ["cifar10"]))


if __name__ == "__main__":
  harness.main("cifar10", PRESETS, run)
