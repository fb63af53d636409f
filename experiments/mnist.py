"""MNIST against Omniglot, MNIST-Noise and Noise: the appendix's Table 2."""

import functools

from experiments import harness, image_sets

PRESETS = {
  "cpu": image_sets.Config(known_rejection=(0.01, 0.05)),
  "paper": image_sets.Config(
    seeds=5,
    encoder="paper_mnist",
    encoder_epochs=5.0,
    label_smoothing=0.0,
    num_auxiliary=240_000,
    known_rejection=(0.01, 0.05),
  ),
}


def run(config: image_sets.Config) -> None:
  """Compares all recipes and baselines."""
  results = image_sets.compare(
    config, "mnist", functools.partial(image_sets.mnist, config)
  )
  harness.save_comparison(config, results)


if __name__ == "__main__":
  harness.main("mnist", PRESETS, run)
