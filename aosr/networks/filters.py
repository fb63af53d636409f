"""The features of a channel's window, for the arrays of JAX, NumPy and `ndonnx` alike.

Nothing is trained. Windows are columns, `[time, n]`, so each step runs on whole rows.
"""

import functools
from typing import Self

import numpy as np

from aosr.detector.encoding import Array
from aosr.frozen import Frozen

_TAPS = (2.0,) * 3 + (-1.0,) * 6  # As in MiniRocket (Dempster et al., 2021).
_FILTERS, _MOST_DILATIONS, _BIASES, _BIAS_SPREAD = 64, 8, 3, 1.3
_LEVELS, _SEGMENTS = (0, 0.25, 0.5, 0.75, 1), 8
_FRAME, _BANDS, _BAND_LEVELS = 128, 16, (0.1, 0.5, 0.9)
_AS_MATRIX = 128  # Up to this length, one product is faster than nine shifted copies.
_QUIET = 1e-3  # Of a channel's deviation. It keeps the logarithm of silence finite.


def filled(x: Array, time: int) -> Array:
  """Fills each NaN with the value before it; or else with the next, or with 0."""
  xp = x.__array_namespace__()
  for direction in (-1, 1):
    for doubling in range(time.bit_length()):
      other = (np.arange(time) + direction * 2**doubling).clip(0, time - 1)
      x = xp.where(xp.isnan(x), xp.take(x, xp.asarray(other), axis=0), x)
  return xp.where(xp.isnan(x), 0.0, x)


@functools.lru_cache(64)
def _parts(length: int, count: int) -> np.ndarray:
  """Returns the matrix that gives the means of `count` equal parts of a column."""
  shares = np.repeat(np.eye(count, dtype=np.float32), length, axis=1) / length
  return shares.reshape(count, length, count).sum(axis=2)


@functools.cache
def _waves(size: int) -> np.ndarray:
  """Returns the real and the imaginary part of a tapered Fourier transform."""
  waves = np.fft.rfft(np.diag(np.hanning(size + 2)[1:-1]), axis=0)[1:] / size
  return np.stack([waves.real, waves.imag]).astype(np.float32)


def _quantiles(x: Array, length: int, levels: tuple[float, ...]) -> Array:
  xp, ranks = x.__array_namespace__(), np.round(np.multiply(levels, length - 1))
  return xp.take(
    xp.sort(x, axis=0, stable=False), xp.asarray(ranks.astype(int)), axis=0
  )


def _stretches(x: Array, time: int, starts: np.ndarray, size: int) -> Array:
  """Returns `[starts, size, n]`, with zeros beyond the window."""
  xp, margin = x.__array_namespace__(), max(0, -starts[0], starts[-1] + size - time)
  if margin:
    zeros = xp.tile(xp.zeros_like(x[:1, :]), (int(margin), 1))
    x = xp.concat([zeros, x, zeros])
  return xp.stack([x[i : i + size, :] for i in (margin + starts).tolist()])


class Filters(Frozen):
  """Maps float32 windows `[time, n]`, of any length, to their features `[k, n]`.

  Attributes:
    length: Of a typical window.
    dilations: `[D]`: the steps between a filter's taps.
    weights: `[D, f, 9]`: the taps of each dilation's filters.
    biases: `[D, b, f]`: thresholds, in units of a filter's mean absolute response.
  """

  length: int
  dilations: np.ndarray
  weights: np.ndarray
  biases: np.ndarray

  @classmethod
  def draw(cls, length: int, channels: int) -> Self:
    """Draws random filters. The more channels there are, the fewer each one gets."""
    rng, count = np.random.default_rng(0), max(_FILTERS // channels, 4)
    widest = max(1, (length - 1) / (len(_TAPS) - 1))
    dilations = np.geomspace(1, widest, min(_MOST_DILATIONS, count // 2)).astype(int)
    taps = np.tile(np.array(_TAPS, "f4"), (len(dilations), count // len(dilations), 1))
    biases = rng.normal(0, _BIAS_SPREAD, (len(taps), _BIASES, taps.shape[1]))
    return cls(length, dilations, rng.permuted(taps, axis=2), biases.astype(np.float32))

  def __call__(self, x: Array, time: int) -> Array:
    xp = x.__array_namespace__()
    parts = [_quantiles(x, time, _LEVELS), xp.asarray(_parts(time, _SEGMENTS)) @ x]
    x = x - x[:1, :]  # A constant channel is then exactly 0 in every runtime.
    x = x - xp.asarray(_parts(time, 1)) @ x
    for dilation, biases in enumerate(self.biases):
      if time <= _AS_MATRIX:
        responses = xp.asarray(_as_matrix(self, dilation, time)) @ x
      else:
        responses = self.convolve(x, dilation, time)
      parts += _summaries(responses, time, biases)
    size = min(self.length, _FRAME)
    starts = np.linspace(0, max(0, time - size), max(1, 2 * time // size - 1))
    frames = _stretches(x, time, starts.astype(int), size)
    return xp.concat(parts + self._spectrum(frames, len(starts), size))

  def convolve(self, x: Array, dilation: int, time: int) -> Array:
    """Returns the responses of one dilation's filters, `[f, time, n]`."""
    xp, taps = x.__array_namespace__(), self.weights[dilation]
    starts = self.dilations[dilation] * (np.arange(len(_TAPS)) - len(_TAPS) // 2)
    shifted = xp.reshape(_stretches(x, time, starts, time), (len(_TAPS), -1))
    return xp.reshape(xp.asarray(taps) @ shifted, (len(taps), time, -1))

  def _spectrum(self, frames: Array, count: int, size: int) -> list[Array]:
    """Returns the log power in bands, as quantiles over half-overlapping frames."""
    xp, bands = frames.__array_namespace__(), self.weights[..., 0].size // 2
    real, imaginary = (xp.asarray(part) @ frames for part in _waves(size))
    means = xp.asarray(_parts(size // 2, min(bands, _BANDS, size // 2)))
    loudness = xp.log(means @ (real * real + imaginary * imaginary) + _QUIET**2 / size)
    levels = _BAND_LEVELS if self.length > 2 * _FRAME else (0.5,)
    found = _quantiles(loudness, count, levels)
    return [found[i, :, :] for i in range(len(levels))]


@functools.lru_cache(256)
def _as_matrix(bank: Filters, dilation: int, time: int) -> np.ndarray:
  return bank.convolve(np.eye(time, dtype=np.float32), dilation, time)


def _summaries(responses: Array, time: int, biases: np.ndarray) -> list[Array]:
  """Returns each filter's log strength, and its share of time above each bias."""
  xp = responses.__array_namespace__()
  mean = xp.asarray(_parts(time, 1))
  strength = mean @ xp.abs(responses) + _QUIET
  relative = responses / strength
  above = (relative > xp.asarray(bias[:, None, None]) for bias in biases)
  shares = (mean @ xp.astype(flags, xp.float32) for flags in above)
  return [part[:, 0, :] for part in (xp.log(strength), *shares)]
