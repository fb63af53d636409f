"""The form of a model's inputs."""

import dataclasses
import itertools
from typing import Any, ClassVar

import numpy as np

from aosr import messages

Array = Any  # Of NumPy, JAX or ndonnx.
_EMBEDDING_WIDTH = 128


@dataclasses.dataclass(frozen=True)
class Column:
  """One input column.

  Attributes:
    name: Its name.
    fill: What an empty cell becomes: the training median, or the commonest category.
      A column of lists has a median for each place.
    categories: A text column's values, each of which becomes a 0/1 feature.
  """

  UNSEEN: ClassVar[int] = -1
  GAP: ClassVar[int] = -2
  name: str
  fill: float | str | list[float]
  categories: list[str] | None = None

  @property
  def width(self) -> int | None:
    """The length of each cell, if this is a column of lists."""
    return len(self.fill) if isinstance(self.fill, list) else None

  @property
  def size(self) -> int:
    """The number of features that the column becomes."""
    return len(self.categories) if self.categories else self.width or 1

  @property
  def takes_booleans(self) -> bool:
    """Whether true and false are 1 and 0 here: the median is that of some flags."""
    return self.fill in (0, 0.5, 1)

  def one_hot(self, places: Array) -> Array:
    """Maps places among the categories to float64 `[n, size]`, with NaN for a `GAP`."""
    xp = places.__array_namespace__()
    flags = xp.astype(places[:, None] == xp.arange(self.size)[None, :], xp.float64)
    return xp.where(places[:, None] == self.GAP, xp.nan, flags)

  def filling(self) -> list[float]:
    """Returns the features of `fill`."""
    if self.categories is not None:
      return [float(category == self.fill) for category in self.categories]
    return self.fill if isinstance(self.fill, list) else [float(self.fill)]


@dataclasses.dataclass(frozen=True, eq=False)
class Digest:
  """How a wide matrix becomes a narrow table. It is blank until the rows are split.

  Attributes:
    kept: The places of the columns that are features. One more feature, the last,
      says how odd a row's cells are in all the other columns.
    mean: Of each column, in training.
    spread: Its standard deviation, a little widened so that none is 0.
    filled: The share of the kept columns' cells that were not 0.
    never_empty: Whether a row of zeros is unheard of, and so counts as all gaps.
  """

  REST: ClassVar[str] = "other columns"
  kept: Array = None
  mean: Array = None
  spread: Array = None
  filled: float = 0.0
  never_empty: bool = False


@dataclasses.dataclass(frozen=True)
class Schema:
  """What the training inputs were, and so what new ones must be.

  Attributes:
    kind: "features" for an array of them, "table", "text" or "images".
    shape: Of one input: `(d,)` or `(h, w, c)`.
    names: A table's column names.
    columns: How those columns become features.
    any_size: Whether images of other sizes are accepted.
    unit_pixels: Whether the training images were uint8, or floats within [0, 1].
    text: The column of free text. A list of texts is a table of one such column.
    keeps_gaps: Whether the model deals with gaps itself. If not, they are filled.
    digest: For a sparse matrix or AnnData. `columns` are then its features.
  """

  kind: str
  shape: tuple[int, ...]
  names: list[str] | None = None
  columns: list[Column] | None = None
  any_size: bool = False
  unit_pixels: bool = False
  text: str | None = None
  keeps_gaps: bool = False
  digest: Digest | None = None

  @property
  def has_rest(self) -> bool:
    """Whether the last feature stands for columns that the digest does not keep."""
    return self.digest is not None and len(self.digest.kept) < self.shape[0]

  def called(self, place: int) -> Any:
    """Returns an input column's name, or else its position."""
    return self.names[place] if self.names else place

  @property
  def width(self) -> int | None:
    """The number of features, unless an encoder makes them."""
    if self.kind == "table":
      return sum(column.size for column in self.columns or ())
    return self.shape[0] if self.kind == "features" else None

  @property
  def has_fields(self) -> bool:
    """Whether its columns are worth naming, as those of an embedding are not."""
    is_narrow = self.kind == "features" and self.shape[0] < _EMBEDDING_WIDTH
    return is_narrow or bool(self.columns)

  def as_table(self, width: int) -> "Schema | None":
    """Returns the table that makes `width` features with no encoder, if there is one.

    Text beside other columns becomes a column of lists, which are its embeddings.
    """
    if self.kind != "text" or not self.columns:
      return self if self.kind == "table" else None
    size = width - sum(column.size for column in self.columns)
    embedded = Column(str(self.text), [0.0] * size)
    return dataclasses.replace(self, kind="table", columns=[*self.columns, embedded])

  def narrowed(self, is_seen: np.ndarray) -> tuple["Schema", np.ndarray]:
    """Drops the categories whose features are not seen, and marks those that stay."""
    columns, kept, start = [], np.ones(len(is_seen), bool), 0
    for column in self.columns or ():
      own, start = slice(start, start + column.size), start + column.size
      if column.categories and is_seen[own].any():
        kept[own] = is_seen[own]
        categories = list(itertools.compress(column.categories, kept[own]))
        column = dataclasses.replace(column, categories=categories)
      columns.append(column)
    return dataclasses.replace(self, columns=columns), kept

  def joined(self, parts: list[Array]) -> Array:
    """Returns a table's features, given each column's with NaN for its gaps."""
    return self.filled(parts[0].__array_namespace__().concat(parts, axis=1))

  def filled(self, x: Array) -> Array:
    """Fills the gaps in a table's features, unless the model deals with them."""
    if self.keeps_gaps:
      return x
    xp = x.__array_namespace__()
    filling = np.concatenate([column.filling() for column in self.columns or ()])
    return xp.where(xp.isnan(x), xp.asarray(filling), x)

  def check_shape(self, shape: tuple[int, ...]) -> None:
    """Refuses a batch of inputs of another shape."""
    if shape[1:] == self.shape or (self.any_size and len(shape) == 4):
      return
    if len(shape) == 2 and len(self.shape) == 1:
      raise messages.InputError(
        f"X has {shape[1]} features, but OpenSetClassifier is expecting "
        f"{self.shape[0]} features as input."
      )
    raise messages.InputError(
      f"Inputs must have shape {('n', *self.shape)}, not {shape}."
    )
