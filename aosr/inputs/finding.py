"""Which rows are related: copies, rows made from others, and runs."""

import numpy as np

from aosr import batching, messages
from aosr.detector import scaling
from aosr.frozen import Frozen
from aosr.inputs import duplicates
from aosr.networks import lazy_rows, pixels

_NEAR_IN_THE_FILE = 0.05  # Of a class's length.
_LEAST_EXCESS, _LEAST_DEVIATIONS = 0.05, 4.0
_IN_ORDER = 0.98  # The share of a sort key's changes that go one way.
_MANY_TIES, _FEW_OTHERS = 0.1, 0.2  # Shares of the rows, and of the columns.
_SHORT_LAG, _SMOOTH_BELOW = 8, 0.85
_LOOKED_AT = 20_000  # Rows of a class, to measure its runs.
_PERIODS_TRIED, _PERIODIC_SHARE = 200, 0.7
_LEAST_RUNS = 5  # Of a class. One that drifts throughout is cut into as many.
_MOST_COORDINATES = 128
_SCALED_FROM_ROWS = 5000
_FARTHEST = 1e4  # Or one wild cell would drown its row's other cells in rounding.
_CHECKED_ROWS = 1000
_ALIKE_BELOW = 0.7  # Of the step from a row to another classmate.
_FREQUENCIES, _COLOUR_WEIGHT = 6, 0.2


def _follow_each_other(labels: np.ndarray, survey: list[duplicates.Neighbors]) -> bool:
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


def _period(survey: list[duplicates.Neighbors]) -> int | None:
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


def _find_runs(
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
  if not _follow_each_other(labels, survey):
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


class Relatives(Frozen):
  """How some rows are related. An *original* is a row that was made from no other.

  Attributes:
    sources: `[n, 2]`: the originals that each row was made from, or else itself.
    units: Each row's group, run or family. A row with no relative has its own.
    in_runs: Whether the units are runs, numbered in the order of their class's rows.
    period: After how many rows the same subjects seem to come again, if they do.
  """

  sources: np.ndarray
  units: np.ndarray
  in_runs: bool = False
  period: int | None = None

  @classmethod
  def of_units(cls, units: np.ndarray) -> "Relatives":
    """Returns rows that are all originals."""
    return cls(np.tile(np.arange(len(units))[:, None], 2), units)

  @property
  def originals(self) -> np.ndarray:
    """The positions of the originals."""
    return np.flatnonzero(self.sources[:, 0] == np.arange(len(self.sources)))


def _spectra(images: np.ndarray) -> np.ndarray:
  """Returns what saving, shifting, mirroring or brightening images leaves alone."""
  values = pixels.unit_range(images)
  # The edges count least, since cropping and turning change them most.
  sides = (np.hanning(side + 2)[1:-1] for side in values.shape[1:3])
  window = np.sqrt(np.outer(*sides))[..., None]
  mean = np.sum(values * window, axis=(1, 2), keepdims=True) / window.sum()
  spectrum = np.fft.rfft2((values - mean) * window, axes=(1, 2))
  waves = np.abs(spectrum[:, :, :_FREQUENCIES])
  rows = np.arange(min(_FREQUENCIES, values.shape[1]))
  waves = waves[:, rows] + waves[:, -rows]
  waves[:, 0, 0] = _COLOUR_WEIGHT * window.sum() * np.abs(mean[:, 0, 0])
  strengths = np.sqrt(waves).reshape(len(values), -1)
  return strengths / (np.linalg.norm(strengths, axis=1, keepdims=True) + 1e-12)


def _points(x: np.ndarray) -> np.ndarray:
  """Puts features on one scale, by a linear map, so that straight lines stay so."""
  some = batching.sample(x, _SCALED_FROM_ROWS)
  scale = scaling.Scaling.of_columns(some.astype(float), "robust").replace(squash=False)
  parts = (np.nan_to_num(scale(rows)) for rows in lazy_rows.blocks(x))
  parts = (part.clip(-_FARTHEST, _FARTHEST) for part in parts)
  if x.shape[1] > _MOST_COORDINATES:
    shape = x.shape[1], _MOST_COORDINATES
    projection = np.random.default_rng(0).standard_normal(shape, np.float32)
    parts = (part @ projection for part in parts)
  return np.concatenate(list(parts))


def _are_made(x: np.ndarray, labels: np.ndarray, sources: np.ndarray) -> bool:
  """Says whether rows that lie near their sources share more than categories."""
  made = batching.sample(np.flatnonzero(sources != np.arange(len(x))), _CHECKED_ROWS)
  made = made[np.lexsort([np.random.default_rng(0).random(len(made)), labels[made]])]
  rows, own = x[made].astype(float), x[sources[made]]
  if np.mean(~np.nan_to_num(rows - own).any(axis=1)) > 0.5:
    return False  # The equal rows that are still here repeat by nature.
  near, far = (
    np.nan_to_num(np.abs(rows - others)).sum(axis=0)
    for others in (own, np.roll(own, 1, axis=0))
  )
  numbers = (far > 0) & ~np.isin(np.nan_to_num(rows), (0, 1)).all(axis=0)
  if numbers.any() and np.median(near[numbers] / far[numbers]) > _ALIKE_BELOW:
    return False
  return not duplicates.fill_a_grid(x, labels)


def find(x: np.ndarray, labels: np.ndarray, *, made: bool = True) -> Relatives:
  """Finds the relatives among features or images, which are in the file's order.

  Args:
    x: The rows, without their exact copies.
    labels: Their class indices.
    made: Whether to look for rows that were made from others, as well as for runs.
  """
  if x.ndim == 4:
    x = np.concatenate([_spectra(images) for images in lazy_rows.blocks(x)])
  points, found = _points(x), Relatives.of_units(np.arange(len(x)))
  rows, survey = found.originals, list(duplicates.search(points, labels))
  searches = duplicates.parents, duplicates.tight_families, duplicates.loose_families
  for sources_of in searches if made else ():
    is_loose = sources_of is duplicates.loose_families
    if is_loose and _follow_each_other(labels[rows], survey):
      break  # A run's rows are loosely alike too, and their order shows more of them.
    sources = sources_of(points[rows], labels[rows], survey) if survey else None
    if sources is not None and _are_made(x[rows], labels[rows], sources[:, 0]):
      found = _traced(found, rows, rows[sources])
      rows = found.originals
      survey = list(duplicates.search(points[rows], labels[rows]))
  in_order = _find_runs(x[rows], points[rows], labels[rows], survey)
  units = np.arange(len(x))
  units[rows] = rows if in_order is None else in_order
  is_plain = in_order is None and len(rows) == len(x)
  period = _period(survey) if is_plain and survey else None
  units = units[found.sources[:, 0]]
  return Relatives(found.sources, units, in_order is not None, period)


def _traced(found: Relatives, rows: np.ndarray, sources: np.ndarray) -> Relatives:
  """Gives some originals their `sources`, and follows every row back to originals."""
  linked = found.sources.copy()
  linked[rows] = sources
  for _ in range(int(np.log2(len(linked))) + 1):
    linked = np.take_along_axis(linked, linked, axis=0)
  ends = np.unique(linked)  # Rows that point at each other in a ring become originals.
  linked[ends] = ends[:, None]
  return found.replace(sources=linked)


def sentence(found: Relatives, copies: int, rows: int, by_folds: bool) -> str | None:
  """Says what was found among `rows` rows, and what is done about it."""
  made, said = len(found.units) - len(found.originals), []
  if copies == 1:
    said.append("one is a copy of another, and counts once")
  elif copies:
    said.append(f"{copies:,} are copies of others, and count once")
  if made:
    said.append(
      f"{made:,} are near copies or mixes of others, and stay with their originals"
    )
  way_out = messages.either(python="independent=True", command="--independent")
  advice = f"if new rows will repeat these in the same way, pass {way_out}"
  sentences = [f"Of {rows:,} rows, {'; '.join(said)} ({advice})."] if said else []
  if found.in_runs:
    length = max(2, len(found.units) / len(np.unique(found.units)))
    done = (
      "each fifth of the file was scored by a model that had not seen it"
      if by_folds
      else "rows that calibrate are taken from the end of each class"
    )
    sentences.append(
      f"Rows near each other in the file are alike, in runs of about {length:,.0f}. "
      f"To set the threshold for new runs, {done}."
    )
  if found.period:
    sentences.append(
      f"Every row is much like the one {found.period:,} rows later. If those are one "
      "subject, and new rows will be of others, name it in "
      f"{messages.option('groups')}: otherwise too many of them will be rejected."
    )
  return " ".join(sentences) or None
