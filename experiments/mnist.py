"""MNIST against Omniglot, MNIST-Noise and Noise: the appendix's Table 2."""

import dataclasses
import functools

from experiments import harness, image_sets, runs


@dataclasses.dataclass(frozen=True)
class Config(image_sets.Config):
  """An empty or zero value leaves the library's own."""

  sets: tuple[str, ...] = ("mnist",)
  known_rejection: tuple[float, ...] = (0.01, 0.05)


PRESETS = {
  "cpu": Config(),
  "paper": Config(
    seeds=5,
    encoder="paper_mnist",
    encoder_epochs=0.5,
    default_epochs=4.5,
    num_auxiliary=240_000,
  ),
}


def run(config: Config) -> None:
  """Compares all recipes and baselines."""
  protocol = functools.partial(image_sets.mnist, config)
  measure = functools.partial(image_sets.measure_trained, config, protocol=protocol)
  image_sets.save(config, runs.results(config, measure, ["mnist"]))


if __name__ == "__main__":
  harness.main("mnist", PRESETS, run)
