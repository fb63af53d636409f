"""Rows that come in runs, such as a speaker's or a day's, told from their order."""

import numpy as np

from aosr import batching
from aosr.inputs import duplicates

_NEAR_IN_THE_FILE = 0.05  # Of a class's length.
_LEAST_EXCESS, _LEAST_DEVIATIONS = 0.05, 4.0
_IN_ORDER = 0.98  # The share of a sort key's changes that go one way.
_MANY_TIES, _FEW_OTHERS = 0.1, 0.2  # Shares of the rows, and of the columns.
_SHORT_LAG, _SMOOTH_BELOW = 8, 0.85
_LOOKED_AT = 20_000  # Rows of a class, to measure its runs.
_PERIODS_TRIED, _PERIODIC_SHARE = 200, 0.7
_LEAST_RUNS = 5  # Of a class. One that drifts throughout is cut into as many.


def follow_each_other(labels: np.ndarray, survey: list[duplicates.Neighbors]) -> bool:
  """Says whether a row's nearest classmate is near it in the file too often."""
  place, near, expected, rows = batching.ranks(labels), 0.0, 0.0, 0.0
  for found in survey:
    reach = np.ceil(_NEAR_IN_THE_FILE * found.class_size)
    near += np.sum(np.abs(place[found.rows] - place[found.nearest[:, 0]]) <= reach)
    expected += len(found.rows) * 2 * reach / found.class_size
    rows += len(found.rows)
  # Two rows are often each other's nearest, which doubles the variance.
  by_chance = _LEAST_DEVIATIONS * np.sqrt(2 * expected)
  return near - expected > max(_LEAST_EXCESS * rows, by_chance)


def period(survey: list[duplicates.Neighbors]) -> int | None:
  """Returns the step in the file of which most steps to a nearest row are multiples."""
  steps = np.concatenate([np.abs(f.rows - f.nearest[:, 0]) for f in survey])
  # Classmates alone may recur, as when the classes take turns in the file.
  others = np.concatenate([np.abs(f.rows - np.roll(f.rows, 1)) for f in survey])
  candidates = np.unique(steps)[:_PERIODS_TRIED]
  excess = [np.mean(steps % p == 0) - np.mean(others % p == 0) for p in candidates]
  return int(candidates[np.argmax(excess)]) if max(excess) > _PERIODIC_SHARE else None


def _are_sorted(x: np.ndarray, labels: np.ndarray) -> bool:
  """Says whether some columns give the rows' order, and the others do not follow it."""
  tied = labels[1:] == labels[:-1]  # Pairs of successive rows that no key has ordered.
  signs = np.nan_to_num(np.sign(np.diff(x, axis=0)))
  is_key, pairs = np.zeros(x.shape[1], bool), tied.sum()
  while True:
    rise, changes = np.abs(signs[tied].sum(axis=0)), np.abs(signs[tied]).sum(axis=0)
    keys = (changes > 0) & (rise >= (2 * _IN_ORDER - 1) * changes)
    if is_key.any() and tied.sum() >= _MANY_TIES * pairs:
      is_key |= changes == 0  # The keys settle these too, as with a category's flags.
    if not keys.any():
      break
    is_key |= keys
    tied &= ~signs[:, keys].any(axis=1)
  # Keys that seldom change leave long stretches, whose order they do not explain.
  lag = max(_SHORT_LAG, pairs // (3 * (pairs - tied.sum() + len(set(labels)))))
  if not is_key.any() or lag >= len(x):
    return False
  near, far = (
    np.nan_to_num(np.abs(x[h:] - x[:-h]))[labels[h:] == labels[:-h]].mean(axis=0)
    for h in (1, lag)
  )
  others = ~is_key & (far > 0)
  if others.sum() <= _FEW_OTHERS * np.sum(far > 0):
    return True
  return np.median(near[others] / far[others]) > _SMOOTH_BELOW


def _length(points: np.ndarray) -> float:
  """Returns over how many successive rows a class's likeness lasts."""
  centered = points - points.mean(axis=0)
  centered /= np.linalg.norm(centered, axis=1, keepdims=True) + 1e-12
  power = np.abs(np.fft.rfft(centered, 2 * len(points), axis=0)) ** 2
  likeness = np.fft.irfft(power.sum(axis=1))[1 : len(points)]
  lasting = likeness[np.cumprod(likeness > 0).astype(bool)]
  return 1 + 2 * lasting.sum() / likeness[0] if len(lasting) else 1.0


def _cut(points: np.ndarray) -> np.ndarray:
  """Numbers a class's runs, each of which ends at the widest step near its length."""
  length = min(_length(points[:_LOOKED_AT]), len(points) / _LEAST_RUNS)
  length = max(2, round(length))
  steps = np.linalg.norm(np.diff(points, axis=0, prepend=points[:1]), axis=1)
  starts, start = np.zeros(len(points), int), 0
  while start + 1.5 * length <= len(points):
    first = start + (length + 1) // 2
    start = first + int(steps[first : first + length].argmax())
    starts[start] = 1
  return np.cumsum(starts)


def find(
  x: np.ndarray,
  points: np.ndarray,
  labels: np.ndarray,
  survey: list[duplicates.Neighbors],
) -> np.ndarray | None:
  """Returns each row's run, numbered in order, or None if rows come in none.

  Args:
    x: The features, in the file's order.
    points: The same rows, on one scale.
    labels: Their class indices.
    survey: The neighbours of some of them.
  """
  if not follow_each_other(labels, survey):
    return None
  order = np.argsort(labels, kind="stable")
  some = order[:: -(-len(order) // _LOOKED_AT)]
  if _are_sorted(x[some].astype(float), labels[some]):
    return None
  runs, count = np.empty(len(labels), int), 0
  for members in batching.members(labels):
    runs[members] = count + _cut(points[members])
    count = runs[members[-1]] + 1
  return runs
