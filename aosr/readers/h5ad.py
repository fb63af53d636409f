"""AnnData's files: X holds the rows, and obs their labels, ids and groups."""

import contextlib
import pathlib
import shutil
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from aosr import atomic, messages
from aosr.inputs import wide
from aosr.inputs.dataset import Dataset
from aosr.readers import csv_output, table_rows
from aosr.readers.sources import Source

_INDEX = "obs_names"


def is_named(path: str) -> bool:
  """Says whether a file's name is that of an AnnData file."""
  return path.lower().endswith(".h5ad")


def is_annotated(x: Any) -> bool:
  """Says whether `x` is an AnnData."""
  return hasattr(type(x), "var_names")


@contextlib.contextmanager
def _libraries(path: atomic.Path) -> Iterator[tuple[Any, Any]]:
  """Yields anndata and h5py, which are optional."""
  try:
    import anndata
    import h5py
  except ModuleNotFoundError as error:
    raise messages.InputError(
      f'{path} needs {error.name}. In the aosr checkout, run: pip install ".[anndata]"'
    ) from error
  with (
    warnings.catch_warnings(action="ignore"),  # Of old formats and repeated names.
    anndata.settings.override(allow_write_nullable_strings=True),
  ):
    yield anndata, h5py


def stacked(parts: Sequence[Any]) -> Any:
  """Returns the rows of several AnnData, with the first one's columns."""
  matrices: Any = [wide.as_matrix(part) for part in parts]
  joined: Any = np.concatenate(matrices)
  return type(parts[0])(joined.cells, var=parts[0].var)


def _elements(path: atomic.Path, *keys: str) -> list[Any]:
  """Reads some parts of a file, and leaves the others on disk."""
  with _libraries(path) as (anndata, h5py), h5py.File(path) as root:
    if isinstance(root["obs"], h5py.Group):
      return [anndata.io.read_elem(root[key]) for key in keys]
    whole = anndata.read_h5ad(path)  # Before 0.7, categories lay apart from obs.
    return [getattr(whole, key) for key in keys]


def read(path: pathlib.Path, source: Source) -> Dataset:
  """Reads only X, obs and the columns' names. The rows' names are among the ids."""
  path.stat()
  with _libraries(path) as (anndata, _):
    try:
      cells, obs, var = _elements(path, "X", "obs", "var")
      x = anndata.AnnData(cells, var=pd.DataFrame(index=var.index.astype(object)))
    except (OSError, KeyError, TypeError, ValueError) as error:
      raise messages.InputError(
        f"{path} is no whole AnnData file with X, obs and var ({error})."
      ) from error
    x.var_names_make_unique()
  obs = obs.assign(**{_INDEX: obs.index}).set_axis(pd.RangeIndex(1, len(obs) + 1))
  layout = table_rows.layout_of(source, list(obs))
  layout = layout.replace(ids=list(dict.fromkeys([*layout.ids, _INDEX])))
  return table_rows.dataset(x, obs, layout, source.labelled)


def _storable(table: pd.DataFrame) -> pd.DataFrame:
  """Returns a table whose text, which may be mixed with numbers, is categories."""
  table = table.infer_objects()
  texts = [name for name in table if table[name].dtype.kind == "O"]
  return table.assign(**{n: pd.Categorical(table[n].map(str).tolist()) for n in texts})


def write(output: str, obs: pd.DataFrame, x: Any = None) -> None:
  """Writes a new file, whose X and var are those of the AnnData `x`, if it is given."""
  index = pd.Index(obs.get(_INDEX, obs.index).map(str).tolist(), object)
  obs = _storable(obs.drop(columns=_INDEX, errors="ignore")).set_axis(index)
  with _libraries(output) as (anndata, h5py), atomic.replacing(output) as file:
    rows = {} if x is None else {"X": x.X.copy(), "var": x.var.copy()}
    with h5py.File(file.name, "w") as root:
      anndata.io.write_elem(root, "/", anndata.AnnData(obs=obs, **rows))


def annotate(output: str, path: str, results: pd.DataFrame) -> None:
  """Copies the file at `path` with more columns in obs. The rest is never loaded."""
  with _libraries(output) as (anndata, h5py), atomic.replacing(output) as file:
    shutil.copyfile(path, file.name)
    [obs] = _elements(path, "obs")
    with h5py.File(file.name, "r+") as root:
      del root["obs"]
      anndata.io.write_elem(root, "obs", csv_output.beside(obs, _storable(results)))
