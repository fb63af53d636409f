"""`Kind`: the one door for a kind of input, from the user's rows to their features."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from aosr import messages
from aosr.detector.encoding import Array, Encoding
from aosr.frozen import Frozen

Rows = Any  # Checked inputs. They can be indexed and concatenated like an array.
REST = "other columns"
KINDS: dict[str, type["Kind"]] = {}


class Column(Frozen, eq=True):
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


class Field(NamedTuple):
  """One of the user's columns, and the features that it became.

  Free text and lists of numbers are opaque: they have no value worth quoting.
  """

  name: Any
  features: slice
  categories: list[str] | None = None
  opaque: bool = False


class Kind(Frozen):
  """What the training inputs were, and how any like them become features.

  The estimator, the predictor, the export and `explain` all pass rows through `check`
  and then `encode`. A subclass with a `name` is known as soon as it is imported. What
  predicting calls must need only NumPy.

  Attributes:
    shape: Of one input, as the user gives it.
    names: Of the user's columns, if they have any.
    columns: What the first features stand for, where that is worth telling the user.
    encoder: The network among its steps, if any.
    choice: For a fit, the encoder that the user or the inputs call for.
    text: The column of free text, whose features follow those of `columns`.
    keeps_missing: Whether its features may hold NaN, which the model then deals with.
  """

  name: ClassVar[str]
  # The estimator's arguments that it uses, among those that only some kinds do.
  arguments: ClassVar[tuple[str, ...]] = ()
  # Up to this size of file, NumPy has answered before JAX has started.
  quick_bytes: ClassVar[int] = 2**21
  saved: ClassVar[tuple[str, ...]] = ("shape",)  # The fields that a model's file holds.
  shape: tuple[int, ...]
  names: list[str] | None = None
  columns: Sequence[Column] = ()
  encoder: Any = None
  choice: Any = None
  text: str | None = None
  keeps_missing: bool = False

  def __init_subclass__(cls) -> None:
    super().__init_subclass__()
    if "name" in vars(cls):
      KINDS[cls.name] = cls

  @classmethod
  def describe(cls, x: Any, params: dict[str, Any]) -> Self | None:
    """Returns the kind of these training inputs, or None if they are of another."""
    raise NotImplementedError

  def defaults(self) -> dict[str, Any]:
    """Returns the parts of the recipe that it chooses, such as the encoder."""
    return {} if self.choice is None else {"encoder": self.choice}

  def completed(self) -> Self:
    """Returns it with whatever follows from its `saved` fields."""
    return self

  def prepared(self, recipe: Any) -> Self:
    """Returns it ready for a fit with that recipe, with any frozen encoder loaded."""
    return self

  @property
  def window(self) -> int:
    """How many of the user's rows one answer rests on."""
    return 1

  def grouped(self, x: Any, groups: Any) -> Any:
    """Returns new inputs, each with what it needs of the earlier ones in its group."""
    return x

  def examples(self, data: Any, recordings: np.ndarray) -> tuple[Any, np.ndarray]:
    """Returns the `Dataset` to fit on, and the positions of its rows in `data`."""
    return data, np.arange(len(data))

  def check(self, x: Any, name: str = "x") -> Rows:
    """Returns the user's inputs in one form, or refuses them."""
    raise NotImplementedError

  def embed(self, rows: Rows) -> Rows:
    """Does the costly steps that need no training, so that a fit does them once."""
    return rows

  def sketch(self, rows: Rows) -> Rows:
    """Returns points among which to look for related rows."""
    return self.encode(rows).features

  def fit(self, job: Any) -> Self:
    """Returns it adapted to a `Job`'s rows, among which are none that stand for new."""
    return self

  def encode(self, rows: Rows, in_numpy: bool = False) -> Encoding:
    """Returns the features, `[n, d]`. With `in_numpy`, it must not use JAX."""
    return Encoding(rows)

  def encode_training(self, rows: Rows) -> np.ndarray:
    """Returns the features of rows that `fit` saw, as if it had not."""
    return self.encode(rows).features

  def graph(self, inputs: Any) -> Encoding:
    """Returns the features in an ONNX graph, once it has declared its `Inputs`."""
    return self.encode(inputs.array("x", self.shape), in_numpy=True)

  def made_up(self, features: np.ndarray) -> Any:
    """Returns inputs in a user's form, with about these features if it can."""
    return np.random.default_rng(0).random((len(features), *self.shape))

  def terms(self, usual: dict[str, float]) -> dict[str, float]:
    """Returns the weights of the default score's terms, given the usual ones."""
    return usual

  def texts(self, rows: Rows) -> np.ndarray | None:
    """Returns each row's text, if it has any."""
    return None

  @property
  def reading_shape(self) -> tuple[int, ...]:
    """The shape to which files of pictures are scaled."""
    return self.shape

  def cells(self, rows: Rows) -> np.ndarray:
    """Returns the features that `columns` stand for, with NaN for missing values."""
    return self.encode(rows).features if self.columns else np.empty((len(rows), 0))

  def fields(self, width: int = 0) -> list[Field]:
    """Returns where the `columns` lie; and any text, given the number of features."""
    found, start = [], 0
    for column in self.columns:
      features = slice(start, start := start + column.size)
      found.append(Field(column.name, features, column.categories, bool(column.width)))
    if found and self.text and width:
      found.append(Field(self.text, slice(start, width), opaque=True))
    return found

  @property
  def has_patches(self) -> bool:
    """Whether its `Encoding` says how odd each patch of a picture is."""
    return False

  def oddest(self, x: Any, places: np.ndarray) -> list[tuple[Any, float, float]]:
    """For a column named `REST`, returns the oddest of those that it sums up.

    That is its name, its value and its mean in training, for the rows at those places.
    """
    raise NotImplementedError

  def blank(self) -> np.ndarray | None:
    """Returns the last features of a row that is blank, unless those are NaN."""
    return None


def check_shape(shape: tuple[int, ...], wanted: tuple[int, ...]) -> None:
  """Refuses a batch of that `shape`, unless each input has the `wanted` one."""
  if shape[1:] == wanted:
    return
  expected = f"Inputs must have shape [{', '.join(map(str, ('n', *wanted)))}]"
  if len(shape) == 2 and len(wanted) == 1:  # In the words that scikit-learn expects.
    raise messages.InputError(
      f"X has {shape[1]} features, but OpenSetClassifier is expecting {wanted[0]} "
      f"features as input. {expected}."
    )
  raise messages.InputError(f"{expected}, not {list(shape)}. Reshape your data.")


def numbers(x: Any, name: str = "x") -> np.ndarray:
  """Returns `x` as an array of finite numbers, in a type that NumPy computes in."""
  try:
    rows = np.asarray(x)
    is_half = "float" in rows.dtype.name and rows.dtype.itemsize < 4
    if is_half or rows.dtype.kind not in "biufc":
      rows = rows.astype(np.float32 if is_half else float)
  except ValueError as error:
    raise messages.InputError(f"{name} must be numbers: {error}") from error
  if rows.dtype.kind == "c":
    raise messages.InputError(f"Complex data not supported, as in {name}.")
  if not np.isfinite(rows).all():
    raise messages.InputError(f"{name} holds NaN or infinity.")
  return rows
