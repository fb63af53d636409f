"""Pixels are uint8, or floats that are usually from 0 to 1."""

import numpy as np


def unit_range(images: np.ndarray) -> np.ndarray:
  """Returns float32 pixels: uint8 is divided by 255, and other types are kept."""
  if images.dtype == np.uint8:
    return images / np.float32(255)
  return np.clip(images, -1e9, 1e9, dtype=float).astype(np.float32)


def stored_like(pixels: np.ndarray, images: np.ndarray) -> np.ndarray:
  """Inverts `unit_range`, to keep float pixels as compactly as `images` are kept."""
  if images.dtype == np.uint8:
    return (pixels * 255).round().clip(0, 255).astype(np.uint8)
  return pixels
