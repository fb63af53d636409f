"""What the commands read from a table, checked without fitting a model."""

import dataclasses
import pathlib

import numpy as np
import pandas as pd
import pytest

from aosr import messages
from aosr.cli import opening, options
from aosr.inputs import columns
from aosr.inputs.dataset import Dataset
from aosr.readers import datasets, delimited, group_files, labelled
from aosr.readers.sources import Layout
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


def source(line=""):
  words = f"--model=m --data=train.csv --label=kind {line}".split()
  return opening.source(options.parse("fit", words))


def training(line="--categorical=kind"):
  return labelled.to_train(source(line))


def like_training(name, line=""):
  return source(line).further([name], labelled.layout_like(training()))


def further(name, line="", **changes):
  return datasets.read(dataclasses.replace(like_training(name, line), **changes))


def added(name, line=""):
  return labelled.with_added(training(), like_training(name, line))[1]


def numbers(column):
  return columns.parse_numbers(column)[0].tolist()


def test_the_label_na_is_missing_unless_the_column_is_marked():
  with pytest.warns(UserWarning, match="4 row.*: 2, 5, 8, 11.*--categorical=kind"):
    assert set(training("").y) == {"05", "EU"}
  assert set(training().y) == {"05", "NA", "EU"}
  assert isinstance(training().y, pd.Categorical)


@pytest.mark.parametrize("tags", [[["ash", "old"], ["elm"]], [[1, 2], [2, 1]]])
@pytest.mark.parametrize("name", ["train.jsonl", "train.parquet"])
def test_lists_of_labels_are_refused(name, tags):
  table = TRAIN.assign(kind=tags * 6)
  table.to_json("train.jsonl", orient="records", lines=True)
  table.to_parquet("train.parquet")
  with pytest.raises(messages.InputError, match="--label holds lists"):
    labelled.to_train(dataclasses.replace(source(), paths=[name]))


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
  found = dataclasses.replace(training(), y=np.array(["group_0"] * 12, object))
  group_files.write(name, found)
  return found


def test_names_and_cells_like_formulas_come_back_from_a_file_of_groups():
  found = write_groups()
  assert pathlib.Path("groups.csv").read_text().startswith("'+/-,")
  assert added("groups.csv").x[list(found.x)].to_dict("list") == found.x.to_dict("list")


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_added_rows_may_be_saved_like_the_training_rows(encoding):
  TRAIN.assign(kind=5).to_csv("more.csv", index=False, encoding=encoding)
  found = added("more.csv", "--encoding=cp1252")
  assert found.x["town"].tolist() == TRAIN["town"].tolist()
  assert set(found.y) == {"05"}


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
  found = Dataset(np.eye(2), ["group_0"] * 2, None, pd.DataFrame(), Layout())
  group_files.write("groups.npz", found)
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


def test_a_models_other_columns_pass_through():
  TRAIN.assign(p_05=0.25).to_csv("new.csv", index=False)
  assert numbers(further("new.csv").x["p_05"]) == [0.25] * 12
