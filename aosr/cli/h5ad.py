"""AnnData's files: X holds the rows, and obs their labels, ids and groups."""

import dataclasses
import io
import pathlib
import warnings
from typing import Any

import numpy as np
import pandas as pd
from absl import flags

from aosr import atomic, messages
from aosr.cli import rows as rows_lib
from aosr.cli import table_rows
from aosr.inputs import wide

SUFFIX = ".h5ad"
_INDEX = "obs_names"


def load(path: pathlib.Path) -> Any:
  """Returns the file's AnnData."""
  path.stat()
  try:
    import anndata

    with warnings.catch_warnings(action="ignore"):  # Of old formats and repeated names.
      return anndata.read_h5ad(path)
  except ModuleNotFoundError as error:
    raise messages.InputError(
      f'{path} needs {error.name}. In the aosr checkout, run: pip install ".[anndata]"'
    ) from error
  except (OSError, KeyError, TypeError, ValueError) as error:
    raise messages.InputError(f"{path} is no whole AnnData file ({error}).") from error


def read(
  source: str, values: flags.FlagValues, layout: rows_lib.Layout, labelled: bool
) -> rows_lib.Rows:
  """Returns all of a file's rows. Their names in obs are always among the ids."""
  data = load(pathlib.Path(source))
  obs = data.obs.assign(**{_INDEX: data.obs_names})
  obs = obs.set_axis(pd.RangeIndex(1, len(obs) + 1))
  layout = table_rows.with_parts(source, values, layout, list(obs), labelled)
  layout = dataclasses.replace(layout, ids=list(dict.fromkeys([*layout.ids, _INDEX])))
  x: Any = wide.as_matrix(data)
  return table_rows.rows_of(wide.Matrix(x.cells, x.names), obs, layout, labelled)


def write(output: str, rows: rows_lib.Rows, label: str) -> None:
  """Writes labelled rows, with their ids in obs."""
  import anndata
  import h5py

  obs = rows.ids.assign(**{label: np.asarray(rows.labels)}).set_index(_INDEX)
  data = anndata.AnnData(rows.x.cells, obs, pd.DataFrame(index=rows.x.names))
  with h5py.File(buffer := io.BytesIO(), "w") as root:
    anndata.io.write_elem(root, "/", data)
  with atomic.replacing(output) as file:
    file.write(buffer.getbuffer())
