"""What the commands read from a table, checked without fitting a model."""

import dataclasses
import pathlib

import numpy as np
import pandas as pd
import pytest

from aosr import messages
from aosr.cli import group_files, labelled, options, rows, sources
from aosr.inputs import cells
from aosr.readers import delimited
from tests.tables import test_round_trips

TRAIN = pd.DataFrame(
  {
    "+/-": np.arange(12) / 4 + 1,
    "metres": 4000 + 130 * np.arange(12),
    "town": ["Orléans", "=Nice"] * 6,
    "kind": ["05", "NA", "EU"] * 4,
  }
)


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
  monkeypatch.chdir(tmp_path)
  TRAIN.to_csv("train.csv", index=False)
  with messages.as_flags():
    yield


def flags(line=""):
  return options.parse("fit", f"--model=m --data=train.csv --label=kind {line}".split())


def training(line="--categorical=kind"):
  return labelled.read(flags(line), rows.Layout(), "train")


def further(name, line="", **changes):
  layout = dataclasses.replace(training().like(), **changes)
  return sources.read(name, flags(line), layout, split="test", labelled=False)


def numbers(column):
  return cells.parse_numbers(column)[0].tolist()


def test_the_label_na_is_missing_unless_the_column_is_marked():
  with pytest.warns(UserWarning, match="4 row.*: 2, 5, 8, 11.*--categorical=kind"):
    assert set(training("").labels) == {"05", "EU"}
  assert set(training().labels) == {"05", "NA", "EU"}
  assert isinstance(labelled.typed(training().labels), pd.Categorical)


def test_the_training_rows_tell_thousands_from_decimals():
  pathlib.Path("new").write_text("+/-\tmetres\ttown\n2.5\t4.351\tNice\n")
  with pytest.warns(UserWarning, match="'4.351' was read as thousands.*--decimal"):
    assert numbers(further("new").x["metres"]) == [4351]
  assert numbers(further("new", "--decimal=.").x["metres"]) == [4.351]
  pathlib.Path("new").write_text("+/-\tMETRES\ttown\n2\t4,351\tNice\n")
  assert numbers(further("new").x["METRES"]) == [4351]
  pathlib.Path("new").write_text("+/-,metres,town\n2.125,4351,Nice\n")
  assert numbers(further("new").x["+/-"]) == [2.125]


@pytest.mark.filterwarnings("ignore:Skipped")
@pytest.mark.parametrize("name", ["new.csv", "new.xlsx"])
def test_empty_rows_are_kept_where_the_output_must_line_up(name, monkeypatch):
  monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 90)
  spaced = TRAIN.reindex([0, 1, 2, *range(20, 45), 3, *range(50, 70)])
  spaced.to_csv("new.csv", index=False)
  test_round_trips.write_workbook(spaced, "new.xlsx")
  found = further(name, every_row=True).x
  np.testing.assert_array_equal(numbers(found["metres"]), spaced["metres"][:29])
  assert list(further(name).x.index) == [1, 2, 3, 29]


def write_groups(name="groups.csv"):
  found = dataclasses.replace(training(), labels=np.array(["group_0"] * 12, object))
  group_files.write(name, found, found.layout)
  return found


def test_names_and_cells_like_formulas_come_back_from_a_file_of_groups():
  found = write_groups()
  assert pathlib.Path("groups.csv").read_text().startswith("'+/-,")
  added = group_files.read(flags("--add=groups.csv"), found)
  assert added.x.to_dict("list") == found.x.to_dict("list")


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_added_rows_may_be_saved_like_the_training_rows(encoding):
  TRAIN.assign(kind=5).to_csv("more.csv", index=False, encoding=encoding)
  found = training()
  added = group_files.read(flags("--add=more.csv --encoding=cp1252"), found)
  assert added.x["town"].tolist() == TRAIN["town"].tolist()
  assert set(group_files.joint_labels(found.labels, added)[1]) == {"05"}


@pytest.mark.parametrize(
  "edit",
  [
    lambda table: table.replace({"group_0": "larch"}).to_csv(index=False),
    lambda table: table.assign(note="larch?").to_csv(index=False, sep=";"),
    lambda table: "my notes\n",
  ],
)
def test_groups_that_the_user_has_worked_on_are_not_replaced(edit):
  found = write_groups()
  group_files.check("groups.csv", found)
  pathlib.Path("groups.csv").write_text(edit(pd.read_csv("groups.csv")), "utf-8")
  with pytest.raises(messages.InputError, match="would be lost"):
    group_files.check("groups.csv", found)


def test_nor_are_named_groups_of_arrays():
  found = rows.Rows(np.eye(2), ["group_0"] * 2, pd.DataFrame(), rows.Layout())
  group_files.write("groups.npz", found, found.layout)
  group_files.check("groups.npz", found)
  np.savez("groups.npz", x=found.x, y=["larch", "group_0"])
  with pytest.raises(messages.InputError, match="would be lost"):
    group_files.check("groups.npz", found)


def test_numeric_marks_a_column():
  assert training("--numeric=metres --categorical=kind").x["metres"].dtype == "Float64"


@pytest.mark.parametrize("between", ["\r\n", ", ", " "])
@pytest.mark.parametrize("header", [False, True])
def test_a_file_of_names(between, header):
  pathlib.Path("names.txt").write_text(between.join(TRAIN) + "\n")
  expected, line = training().x, "--names=names.txt --categorical=kind"
  TRAIN.to_csv("train.csv", index=False, header=header)
  assert training(line).x.equals(expected)
  pathlib.Path("names.txt").write_text("kind\n")
  with pytest.raises(messages.InputError, match="gives 1 names .* has 4 columns"):
    training(line)
