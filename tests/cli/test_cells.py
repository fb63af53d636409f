"""From a reference and a query in .h5ad files to a labelled one."""

import json
import os

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import aosr
from aosr.cli import main
from tests import samples

TYPES = np.array(["B", "NK", "T", "new"])


def write(path, **options):
  """Writes text as nullable strings, as anndata 0.13 does, and parts that break."""
  x, y = samples.blobs(**options)
  obs = pd.DataFrame({"kind": TYPES[y], "prediction": "mine"}, dtype="string")
  obs.index = pd.Index([f"cell{i}" for i in range(len(y))], "string")
  var = pd.DataFrame(index=pd.Index([*"abcd"], "string"))
  with h5py.File(path, "w") as root:
    with anndata.settings.override(allow_write_nullable_strings=True):
      for name, part in {"X": sparse.csr_matrix(x), "obs": obs, "var": var}.items():
        anndata.io.write_elem(root, name, part)
    assert root["obs/_index"].attrs["encoding-type"] == "nullable-string-array"
    for name in ("layers/counts", "raw/X", "uns/note"):
      root[name] = np.arange(3)
      root[name].attrs.update({"encoding-type": "future", "encoding-version": "9"})
  return x, y


def obs_of(path):
  with h5py.File(path) as root:
    return anndata.io.read_elem(root["obs"])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
  folder = tmp_path_factory.mktemp("cells")
  write(folder / "reference.h5ad")
  files = [f"--data={folder}/reference.h5ad", f"--model={folder}/m.aosr"]
  assert main.main(["fit", *files, "--label=kind"]) == 0
  return folder / "m.aosr"


def test_the_query_is_copied_whole_with_the_answers_in_obs(aosr_command, model):
  x, y = write("query.h5ad", n=200, seed=1, classes=range(4))
  line = f"predict --model={model} --data=query.h5ad"
  aosr_command(f"{line} --output=out.h5ad --sets")
  obs, expected = obs_of("out.h5ad"), aosr.load_predictor(model).predict(x)
  assert list(obs["prediction"]) == list(expected)
  assert np.mean(expected == np.where(y == 3, "unknown", TYPES[y])) > 0.9
  assert list(obs.index[:2]) == ["cell0", "cell1"] and obs["is_unknown"].dtype == bool
  assert set(obs["input_prediction"]) == {"mine"}
  with h5py.File("out.h5ad") as root:
    assert list(root["layers/counts"]) == list(root["raw/X"]) == [0, 1, 2]
    np.testing.assert_array_equal(anndata.io.read_elem(root["X"]).toarray(), x)

  aosr_command(f"predict --model={model} --data=out.h5ad --output=again.h5ad")
  assert set(obs_of("again.h5ad")["input_prediction"]) == {"mine"}
  np.save("rows.npy", x)
  aosr_command(f"predict --model={model} --data=rows.npy --output=rows.h5ad")
  assert list(anndata.read_h5ad("rows.h5ad").obs["prediction"]) == list(expected)
  assert not [name for name in os.listdir() if name.startswith(".")]


def test_groups_are_written_from_such_a_file(aosr_command, model):
  x, y = write("query.h5ad", n=400, seed=1, classes=range(4))
  aosr_command(f"discover --model={model} --data=query.h5ad --output=groups.h5ad")
  groups = anndata.read_h5ad("groups.h5ad")
  rows = [int(name.removeprefix("cell")) for name in groups.obs_names]
  np.testing.assert_array_equal(groups.X.toarray(), x[rows])
  assert np.mean(y[rows][groups.obs["kind"] == "group_0"] == 3) > 0.9


def test_several_files_are_evaluated_as_one(aosr_command, model):
  x, y = write("first.h5ad", n=60, seed=1)
  second = anndata.AnnData(x[:40], {"kind": TYPES[y[:40]]}, {"var_names": [*"abcd"]})
  second[:, ::-1].copy().write_h5ad("second.h5ad")
  line = f"evaluate --model={model} --json --data=first.h5ad --data=second.h5ad"
  found = json.loads(aosr_command(line).out)
  assert found["rows"] == 100 and found["measured_known_rejection"] < 0.2
