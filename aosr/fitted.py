"""All that a fit produces, and the one loop that runs it on rows."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from aosr import progress
from aosr.detector.calibration import Calibration, Rule
from aosr.detector.encoding import Encoding, Outputs
from aosr.detector.model import Model
from aosr.inputs import guard as guard_lib
from aosr.inputs.kind import Kind, Rows

_CHUNK_ENTRIES, _CHUNK_STEP = 2**22, 1024


@dataclasses.dataclass(frozen=True, eq=False)
class Examples:
  """The training row that each reference is, or is nearest to.

  Attributes:
    positions: Each one's position in the `x` given to `fit`, class by class.
    names: Each one's id, file name or text, if rows have any. A file holds them only
      with `keep_rows`.
    ranges: `[C, 2, d]`: each feature's central 90% in each class, if references are
      means, which vary less than rows do.
  """

  positions: np.ndarray
  names: list[str] | None = None
  ranges: np.ndarray | None = None


class Chunk(NamedTuple):
  """Some rows' `place` among all, the rows `scaled`, and the model's `outputs`."""

  place: slice
  scaled: Encoding
  outputs: Outputs


@dataclasses.dataclass(frozen=True, eq=False)
class Fitted:
  """A fitted estimator's state, which is also what a file holds.

  Attributes:
    params: The estimator's arguments, by name.
    kind: Maps inputs to features.
    model: Maps those to scores.
    calibration: Maps those to decisions.
    classes: The known labels, sorted.
    unknown_label: The label of rejected inputs.
    examples: None if the model has no references, or is from format version 1.
    reports: The estimator's other attributes, such as its settings.
    guard: The user's own classifier, if any.
    holds_rows: Whether the references are single rows. It is what the fit was told.
  """

  params: dict[str, Any]
  kind: Kind
  model: Model
  calibration: Calibration
  classes: np.ndarray
  unknown_label: Any
  examples: Examples | None
  reports: dict[str, Any]
  guard: guard_lib.Guard | None = None
  holds_rows: bool = False

  @property
  def rule(self) -> Rule:
    """The promise that the arguments ask for."""
    return Rule.of(self.params["known_rejection"], self.params["calibration"])

  @property
  def has_trained_encoder(self) -> bool:
    """Says whether the fit trained or tuned its encoder."""
    return bool(self.reports["settings"]["encoder_epochs"])

  def run(
    self, raw: Encoding, in_numpy: bool = False, among: int = 0
  ) -> tuple[Encoding, Outputs]:
    """Returns features scaled, and the model's own outputs."""
    if in_numpy:
      return self.model(raw)
    from aosr.training import scores  # It needs JAX.

    return self.model(
      raw, functools.partial(scores.run, self.model.detector, among=among)
    )

  def scan(self, x: Any, rows: Rows, in_numpy: bool = False) -> Iterator[Chunk]:
    """Yields at least one chunk, given the user's inputs and their checked `rows`."""
    opinion = self.guard and self.guard.ask(x, self.classes)
    entries = self.model.scaling.width + 2 * len(self.classes)
    size = _CHUNK_STEP * max(1, _CHUNK_ENTRIES // (_CHUNK_STEP * entries))
    starts: Any = range(0, max(len(rows), 1), size)
    if len(starts) > 1 and not in_numpy:
      starts = progress.bar("Scoring", len(starts), starts)
    for start in starts:
      place = slice(start, start + size)
      raw = self.kind.encode(rows[place], in_numpy)
      scaled, outputs = self.run(raw, in_numpy, len(rows))
      if opinion:
        own = guard_lib.Opinion(opinion.shares[place], opinion.best[place])
        outputs = guard_lib.overrule(outputs, own)
      yield Chunk(place, scaled, outputs)

  def collect(
    self, x: Any, rows: Rows, reduce: Callable[[Chunk], tuple], in_numpy: bool = False
  ) -> list:
    """Returns the arrays that `reduce` makes of each chunk, joined. None stays None."""
    parts = zip(*map(reduce, self.scan(x, rows, in_numpy)), strict=True)
    return [part[0] if part[0] is None else np.concatenate(part) for part in parts]
