"""Free text as a kind of input: a list of strings, or one column of a table."""

import os
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from aosr import messages
from aosr.detector.encoding import Encoding
from aosr.inputs import columns, spelling, tables
from aosr.inputs.kind import Column
from aosr.networks import registry

ENCODER = "minilm"
_LEAST_DISTINCT = 0.2  # The share of distinct cells below which text is categories.
_PROSE = r"\s|[^\x00-\u024f]"  # Several words, or a script that may not space them.
_MADE_UP = "how can I help you today", "no thanks", "it was not 12, but 3 of them"


def find(frame: Any, named: Any) -> str | None:
  """Returns the text column: the `named` one, or free text with only ids beside it."""
  import pandas as pd  # Predicting needs only NumPy.

  from aosr.inputs import column_types as types

  names = columns.names_of(frame)
  if named is not None:
    spec = str(named) if len(names) > 1 else names[0]
    return spelling.find_column(spec, names, messages.option("text"))
  prose = []
  for name, (_, column) in zip(names, frame.items(), strict=True):
    is_marked = isinstance(column.dtype, pd.CategoricalDtype)
    if column.dtype.kind != "O" or is_marked or types.list_width(column):
      return None
    counts = columns.category_counts(column)
    varied = len(counts) >= min(_LEAST_DISTINCT * len(frame), types.MAX_CATEGORIES)
    wordy = pd.Series(list(counts), dtype=object).str.contains(_PROSE).mean() > 0.5
    if types.is_dates(counts) or types.is_pictures(counts):
      continue
    is_id = types.is_free_text(counts) and columns.parse_numbers(column)[1].any()
    if varied and wordy:
      prose.append(name)
    elif counts and not is_id:
      return None
  return prose[0] if len(prose) == 1 else None


def _is_sequence(value: Any) -> bool:
  return hasattr(value, "__len__") and not isinstance(value, str | bytes)


def _records(texts: Any, others: np.ndarray, embeddings: np.ndarray) -> np.ndarray:
  if len(others) != len(embeddings):
    lengths = sorted([len(others), len(embeddings)])
    raise messages.InputError(f"The columns differ in length: {lengths}.")
  fields = [
    ("text", object),
    ("columns", float, others.shape[1:]),
    ("embedding", np.float32, embeddings.shape[1:]),
  ]
  rows = np.empty(len(others), fields)
  rows["text"], rows["columns"], rows["embedding"] = texts, others, embeddings
  return rows


class Text(tables.Table):
  """Its features are those of the other columns, and then the text's embedding.

  Embeddings may stand in the texts' place.
  """

  name = "text"
  arguments = "text", "encoder", "encoder_epochs"
  quick_bytes = 2**16
  saved = *tables.Table.saved, "text", "encoder"
  text: str = "text"

  @classmethod
  def describe(cls, x: Any, params: dict[str, Any]) -> Self | None:
    from aosr.inputs import column_types

    if not hasattr(x, "iloc") or (text := find(x, params["text"])) is None:
      return None
    names, choice = columns.names_of(x), params["encoder"] or ENCODER
    if params["text"] is None or len(names) == 1:
      return cls((1,), [text], text=text, choice=choice)
    others = x.loc[:, [name != text for name in names]]
    fitted = column_types.fit_columns(others, allow_none=True)
    return cls((len(names),), names, fitted, text=text, choice=choice)

  def defaults(self) -> dict[str, Any]:
    is_path = isinstance(self.choice, str | os.PathLike)
    if is_path and self.choice not in registry.names() and os.path.isdir(self.choice):
      return {"encoder": ENCODER, "encoder_weights": self.choice}
    return super().defaults()

  def prepared(self, recipe: Any) -> Self:
    encoder = registry.frozen(recipe.encoder, recipe.encoder_weights)
    return super().prepared(recipe).replace(encoder=encoder)

  def _text_cells(self, table: Any) -> Any:
    """Returns the text column. A lone column may have any name."""
    names = columns.names_of(table)
    [place] = spelling.locate([self.text], names)
    if place is None and (self.columns or len(names) != 1):
      raise messages.InputError(
        f"The table lacks the model's text column, {self.text!r}. It has "
        f"{messages.listed(names)}."
      )
    found = table[list(table)[place or 0]]
    return found if _is_sequence(found) else [found]

  def check(self, x: Any, name: str = "x") -> np.ndarray:
    if not _is_sequence(x):
      raise messages.InputError("Pass a list of texts, even if there is only one.")
    is_column = len(getattr(x, "shape", ())) == 2 and x.shape[1] == 1
    if self.columns or is_column or hasattr(x, "columns") or isinstance(x, Mapping):
      x = self.as_table(x)
      given = self._text_cells(x)
    else:
      given = x
    width = self.encoder.width
    is_number = (isinstance(c, float | np.floating) and c == c for c in given)
    if len(given) == width and all(is_number):  # One row's embedding.
      given = [np.asarray(given)]
    if any(map(_is_sequence, given)):
      embedded = Column(self.text, [0.0] * width)
      texts, embeddings = "", columns.encode([embedded], {self.text: given})
    else:
      places, distinct = columns.distinct(given)
      texts, embeddings = np.array(distinct, object)[places], np.empty((len(given), 0))
    others = super().check(x) if self.columns else np.empty((len(given), 0))
    return _records(texts, others, embeddings)

  def _embeddings(self, rows: np.ndarray, in_numpy: bool = False) -> np.ndarray:
    if rows["embedding"].shape[1] == self.encoder.width:
      return rows["embedding"]
    if in_numpy:
      return self.encoder.encode_in_numpy(rows["text"]).features
    return self.encoder.encode(rows["text"], "Encoding").features

  def embed(self, rows: np.ndarray) -> np.ndarray:
    return _records(rows["text"], rows["columns"], self._embeddings(rows))

  def fit(self, job: Any) -> Self:
    if not job.recipe.encoder_epochs:
      return super().fit(job)
    from aosr.training import text_tuning  # It needs JAX.

    tuned = text_tuning.tuned(job, self.encoder, job.x["text"], job.x["embedding"])
    return super().fit(job).replace(encoder=tuned)

  def cells(self, rows: np.ndarray) -> np.ndarray:
    return super().cells(rows["columns"])

  def encode(self, rows: np.ndarray, in_numpy: bool = False) -> Encoding:
    embeddings = self._embeddings(rows, in_numpy)
    return Encoding(
      np.hstack([self.cells(rows), embeddings]) if self.columns else embeddings
    )

  def graph(self, inputs: Any) -> Encoding:
    if not self.columns:
      return inputs.encoded(self) if self.encoder else Encoding(inputs.features())
    if self.encoder:
      others = super().graph(inputs).features
      return Encoding(inputs.joined(others, inputs.encoded(self).features))
    width = inputs.width - sum(column.size for column in self.columns)
    every = [*self.columns, Column(self.text, [0.0] * width)]
    return tables.Table.graph(self.replace(columns=every), inputs)

  def made_up(self, features: np.ndarray) -> Any:
    texts = np.resize(np.array(_MADE_UP, object), len(features))
    return super().made_up(features) | {self.text: texts}

  def texts(self, rows: np.ndarray) -> np.ndarray:
    return rows["text"]

  def blank(self) -> np.ndarray:
    return self.encoder.encode([""]).features[0]
