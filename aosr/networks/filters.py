"""The features of a signal's window, for the arrays of JAX, NumPy and `ndonnx` alike.

Each channel has its own features, so that a channel can be blamed. Nothing is trained.
"""

import dataclasses
from typing import Self

import numpy as np

from aosr.detector.encoding import Array

_TAPS = (2.0,) * 3 + (-1.0,) * 6  # As in MiniRocket (Dempster et al., 2021).
_FILTERS, _MOST_DILATIONS, _BIASES, _BIAS_SPREAD = 64, 8, 3, 1.3
_LEVELS, _SEGMENTS = (0, 0.25, 0.5, 0.75, 1), 8
_FRAME, _BANDS, _BAND_LEVELS = 128, 16, (0.1, 0.5, 0.9)
_QUIET = 1e-3  # Of a channel's deviation. It keeps the logarithm of silence finite.


def filled(x: Array, length: int) -> Array:
  """Fills each NaN along the last axis with the value before it, or else the next."""
  xp, time = x.__array_namespace__(), np.arange(length)
  for direction in (-1, 1):
    for doubling in range(length.bit_length()):
      other = (time + direction * 2**doubling).clip(0, time[-1])
      x = xp.where(xp.isnan(x), _taken(x, other), x)
  return xp.where(xp.isnan(x), 0.0, x)


def _taken(x: Array, places: np.ndarray) -> Array:
  xp = x.__array_namespace__()
  return xp.take(x, xp.asarray(places), axis=-1)


def _times(x: Array, matrix: np.ndarray) -> Array:
  return x @ x.__array_namespace__().asarray(matrix.astype(np.float32))


def _means(x: Array, length: int, count: int = 1) -> Array:
  """Returns the means of `count` equal parts of the last axis, of that `length`."""
  shares = np.repeat(np.eye(count), length, axis=0) / length
  return _times(x, shares.reshape(length, count, count).sum(axis=1))


def _quantiles(x: Array, length: int, levels: tuple[float, ...]) -> Array:
  ranks = np.round(np.multiply(levels, length - 1)).astype(int)
  return _taken(x.__array_namespace__().sort(x, axis=-1, stable=False), ranks)


@dataclasses.dataclass(frozen=True, eq=False)
class Filters:
  """Maps float32 windows `[n, c, time]`, given any `time`, to features `[n, c, k]`.

  Attributes:
    length: Of a typical window.
    dilations: `[D]`: the steps between a filter's taps.
    weights: `[D, f, 9]`: the taps of each dilation's filters.
    biases: `[D, b, f]`: thresholds, in units of a filter's mean absolute output.
  """

  length: int
  dilations: np.ndarray
  weights: np.ndarray
  biases: np.ndarray

  @classmethod
  def draw(cls, seed: int, length: int, channels: int) -> Self:
    """Draws random filters. The more channels there are, the fewer each one gets."""
    rng, count = np.random.default_rng(seed), max(_FILTERS // channels, 4)
    widest = max(1, (length - 1) / (len(_TAPS) - 1))
    dilations = np.geomspace(1, widest, min(_MOST_DILATIONS, count // 2)).astype(int)
    taps = np.tile(np.float32(_TAPS), (len(dilations), count // len(dilations), 1))
    biases = rng.normal(0, _BIAS_SPREAD, (len(taps), _BIASES, taps.shape[1]))
    return cls(length, dilations, rng.permuted(taps, axis=2), biases.astype(np.float32))

  def __call__(self, x: Array, time: int) -> Array:
    xp = x.__array_namespace__()
    parts = [_quantiles(x, time, _LEVELS), _means(x, time, _SEGMENTS)]
    x = x - x[:, :, :1]  # A constant channel is then exactly 0 in every runtime.
    zeros = xp.zeros_like(_taken(x, np.zeros(self._margin, int)))
    padded = xp.concat([zeros, x - _means(x, time), zeros], axis=2)
    parts += [*self._responses(padded, time), *self._spectrum(padded, time)]
    return xp.concat(parts, axis=2)

  @property
  def _margin(self) -> int:
    """The zeros around a window: enough for the widest filter, and for one frame."""
    return max(self.length, len(_TAPS))

  def _responses(self, padded: Array, time: int) -> list[Array]:
    """Returns each filter's log strength, and the share of time above each bias."""
    xp, parts = padded.__array_namespace__(), []
    for step, taps, biases in zip(
      self.dilations, self.weights, self.biases, strict=True
    ):
      starts = self._margin + step * (np.arange(len(_TAPS)) - len(_TAPS) // 2)
      shifted = xp.stack([padded[:, :, i : i + time] for i in starts.tolist()], axis=2)
      response = xp.asarray(taps) @ shifted
      strength = _means(xp.abs(response), time) + _QUIET
      parts.append(xp.log(strength))
      for bias in biases:
        above = response > strength * xp.asarray(bias[None, None, :, None])
        parts.append(_means(xp.astype(above, xp.float32), time))
    return [part[:, :, :, 0] for part in parts]

  def _spectrum(self, padded: Array, time: int) -> list[Array]:
    """Returns the log power in bands, as quantiles over half-overlapping frames."""
    xp, size = padded.__array_namespace__(), min(self.length, _FRAME)
    count = max(1, 2 * time // size - 1)
    starts = self._margin + np.linspace(0, max(0, time - size), count).astype(int)
    frames = xp.stack([padded[:, :, i : i + size] for i in starts.tolist()], axis=2)
    waves = np.fft.rfft(np.diag(np.hanning(size + 2)[1:-1]))[:, 1:] / size
    power = _times(frames, waves.real) ** 2 + _times(frames, waves.imag) ** 2
    bands = min(_BANDS, size // 2, self.weights[..., 0].size // 2)
    loudness = xp.log(_means(power, size // 2, bands) + _QUIET**2 / size)
    levels = _BAND_LEVELS if self.length > 2 * _FRAME else (0.5,)
    found = _quantiles(xp.permute_dims(loudness, (0, 1, 3, 2)), count, levels)
    return [found[:, :, :, i] for i in range(len(levels))]
