"""The appendix's unknown sets for MNIST. Every draw is seeded."""

import numpy as np

from aosr.networks import pixels


def subset(images: np.ndarray, seed: int, size: int = 10_000) -> np.ndarray:
  """Returns at most `size` of the images."""
  return images[np.random.default_rng(seed).permutation(len(images))[:size]]


def noise(shape: tuple[int, ...], seed: int) -> np.ndarray:
  """Returns images of independent, uniform pixels."""
  return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def noisy_background(digits: np.ndarray, seed: int) -> np.ndarray:
  """Returns MNIST-Noise: digits whose zero pixels are uniform."""
  return np.where(digits == 0, noise(digits.shape, seed), digits)


def omniglot(characters: np.ndarray, seed: int) -> np.ndarray:
  """Returns 10,000 characters as 28x28, white on black."""
  return 255 - resized(subset(characters, seed)[..., :1], 28)


def resized(images: np.ndarray, side: int) -> np.ndarray:
  """Scales images to a square, with antialiasing."""
  scaled = [pixels.to_picture(x).resize((side, side)) for x in images]
  return np.array(scaled).reshape(len(images), side, side, -1)
