import io
import types

import pandas as pd
import pytest

from aosr.cli import main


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
