import functools
import io
import types

import pandas as pd
import pytest

import aosr
from aosr.cli import fit, main
from tests import samples


@pytest.fixture
def aosr_command(capsys, tmp_path, monkeypatch):
  """Runs a command line in a scratch folder, and checks its exit status."""
  monkeypatch.chdir(tmp_path)

  def run(line, status=0):
    found = main.main(line.split())
    out, err = capsys.readouterr()
    assert found == status, err
    return types.SimpleNamespace(
      out=out,
      err=err,
      table=lambda: pd.read_csv(io.StringIO(out), dtype=str, keep_default_na=False),
    )

  return run


@pytest.fixture
def few_auxiliary_images(monkeypatch):
  """Gives the command's fits the small T of other tests, and so their compilations."""
  count = samples.QUICK_IMAGES["num_auxiliary"]
  quick = functools.partial(aosr.OpenSetClassifier, num_auxiliary=count)
  monkeypatch.setattr(fit, "estimator", types.SimpleNamespace(OpenSetClassifier=quick))
