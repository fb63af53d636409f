"""Which rows are related: copies, rows made from others, and runs."""

import dataclasses

import numpy as np

from aosr import batching, messages
from aosr.detector import scaling
from aosr.inputs import duplicates, runs
from aosr.networks import lazy_rows, pixels

_MOST_COORDINATES = 128
_SCALED_FROM_ROWS = 5000
_FARTHEST = 1e4  # Or one wild cell would drown its row's other cells in rounding.
_CHECKED_ROWS = 1000
_ALIKE_BELOW = 0.7  # Of the step from a row to another classmate.
_FREQUENCIES, _COLOUR_WEIGHT = 6, 0.2


@dataclasses.dataclass(frozen=True, eq=False)
class Relatives:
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
  scale = dataclasses.replace(
    scaling.Scaling.of_columns(some.astype(float), "robust"), squash=False
  )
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
    if is_loose and runs.follow_each_other(labels[rows], survey):
      break  # A run's rows are loosely alike too, and their order shows more of them.
    sources = sources_of(points[rows], labels[rows], survey) if survey else None
    if sources is not None and _are_made(x[rows], labels[rows], sources[:, 0]):
      found = _traced(found, rows, rows[sources])
      rows = found.originals
      survey = list(duplicates.search(points[rows], labels[rows]))
  in_order = runs.find(x[rows], points[rows], labels[rows], survey)
  units = np.arange(len(x))
  units[rows] = rows if in_order is None else in_order
  is_plain = in_order is None and len(rows) == len(x)
  period = runs.period(survey) if is_plain and survey else None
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
  return dataclasses.replace(found, sources=linked)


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
