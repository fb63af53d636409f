import numpy as np
import pandas as pd
import pytest

from aosr import data
from aosr.data import arrays, cells
from aosr.inputs import columns

CLEAN = pd.DataFrame(
  {
    "width": np.arange(30) / 4 + 0.5,
    "count": np.arange(30.0) % 7 * 3,
    "kind": ["007", "NA", "é"] * 10,
  }
)
TEXT = CLEAN.to_csv(index=False)
BODY = TEXT.partition("\n")[2]
SAME = {
  "semicolons": TEXT.replace(",", ";"),
  "tabs": TEXT.replace(",", "\t"),
  "padded commas": TEXT.replace(",", ", "),
  "decimal commas": CLEAN.to_csv(index=False, sep=";", decimal=","),
  "quoted decimal commas": CLEAN.to_csv(index=False, decimal=","),
  "byte-order mark and CRLF": "\ufeff" + TEXT.replace("\n", "\r\n"),
  "empty rows": "\n,,\n" + TEXT.replace("é\n", "é\n\n,,\n"),
  "a title": "Beans of 2020\n\n" + TEXT,
  "a padded title": "Beans of 2020,,\n,,\n" + TEXT,
  "a separator after each line": TEXT.replace("\n", ",\n"),
}


def read(tmp_path, text, /, **options):
  path = tmp_path / "my [1] table.csv"
  path.write_bytes(text if isinstance(text, bytes) else text.encode())
  return data.read_table(path, **options)


def assert_clean(frame):
  np.testing.assert_array_equal(frame.iloc[:, :2], CLEAN.iloc[:, :2])
  assert frame.iloc[:, 2].str.strip().tolist() == CLEAN["kind"].tolist()


@pytest.mark.filterwarnings("ignore:Skipped")
@pytest.mark.parametrize("form", SAME)
def test_a_file_as_people_save_it_reads_like_the_clean_one(form, tmp_path):
  frame = read(tmp_path, SAME[form], text=["kind"])
  assert list(frame) == list(CLEAN)
  assert_clean(frame)


@pytest.mark.parametrize(
  ("header", "names"),
  [
    ("", ["column_0", "column_1", "column_2"]),
    (" , ,kind\n", ["column_0", "column_1", "kind"]),
    ("0,1,2\n", ["0", "1", "2"]),
  ],
)
def test_absent_blank_and_numeric_names(header, names, tmp_path):
  frame = read(tmp_path, header + BODY)
  assert list(frame) == names
  assert_clean(frame)


@pytest.mark.parametrize(
  ("text", "message", "options"),
  [
    ("400,700,kind\n" + BODY, "--header or --noheader", {"header": True}),
    (TEXT.encode("latin-1"), "--encoding", {"encoding": "latin-1"}),
    (TEXT.encode("utf-16"), "--encoding", {"encoding": "utf-16"}),
  ],
  ids=["header", "latin-1", "utf-16"],
)
def test_an_unclear_file_names_the_flag_that_settles_it(
  text, message, options, tmp_path
):
  with pytest.raises(ValueError, match=message):
    read(tmp_path, text)
  assert_clean(read(tmp_path, text, **options))


@pytest.mark.parametrize("header", ["", "a;b\n"])
@pytest.mark.parametrize("separator", ";\t")
def test_decimal_commas_are_not_taken_for_separators(header, separator, tmp_path):
  text = (header + "1,5;2,25\n" * 30).replace(";", separator)
  np.testing.assert_array_equal(read(tmp_path, text), [[1.5, 2.25]] * 30)


def test_a_comma_that_could_be_either_mark(tmp_path):
  text = "a;b\n1,234;x\n5,678;y\n"
  with pytest.raises(ValueError, match="Row 1, column 'a'.*--decimal"):
    read(tmp_path, text)
  assert read(tmp_path, text, decimal=",")["a"].tolist() == [1.234, 5.678]
  assert read(tmp_path, text, decimal=".")["a"].tolist() == [1234, 5678]


@pytest.mark.parametrize(
  ("text", "message"),
  [
    ("", "empty"),
    (TEXT + "1,2\n", "row 31 .* has 2 cells"),
    (TEXT + "1,2,3,4\n", "row 31 .* has 4 cells"),
    ("a,a,kind\n" + BODY, "More than one column is named 'a'"),
  ],
  ids=["empty", "short row", "long row", "repeated name"],
)
def test_a_broken_table_is_refused(text, message, tmp_path):
  with pytest.raises(ValueError, match=message):
    read(tmp_path, text)


def test_parquet(tmp_path):
  CLEAN.set_axis(CLEAN.index[::-1] ** 2).to_parquet(tmp_path / "t.parquet")
  assert_clean(data.read_table(tmp_path / "t.parquet", text=["kind"]))


def test_a_stray_word_is_an_error_and_an_id_a_warning():
  frame = CLEAN.astype(str)
  frame.loc[4, "width"] = "oops"
  with pytest.raises(ValueError, match="Row 4, column 'width': 'oops'"):
    columns.encode(columns.fit_columns(frame), frame)
  for ids in (np.arange(30), [f"row{i}" for i in range(30)]):
    with pytest.warns(UserWarning, match="'key' looks like an id"):
      columns.fit_columns(CLEAN.assign(key=ids))
  with pytest.raises(ValueError, match="1,001 categories"):
    columns.fit_columns(pd.DataFrame({"a": [f"c{i // 2}" for i in range(2002)]}))


def test_numbers_with_signs_are_not_taken_for_categories():
  frame = pd.DataFrame({"price": ["$5", "$7", "(3)"] * 10})
  with pytest.raises(ValueError, match="Row 0, column 'price'"):
    columns.encode(columns.fit_columns(frame), frame)


def test_categories_ignore_case_and_code_and_a_new_one_warns():
  fitted = columns.fit_columns(pd.DataFrame({"town": ["Zürich", "Oslo"]}))
  with pytest.warns(UserWarning, match="'town' has categories that training did not"):
    found = columns.encode(fitted, pd.DataFrame({"TOWN": ["zu\u0308rich", "Bern"]}))
  np.testing.assert_array_equal(found, [[0, 1], [0, 0]])


def test_a_stray_word_in_the_first_row_makes_no_header(tmp_path):
  with pytest.raises(ValueError, match="--noheader"):
    read(tmp_path, "5,oops,9,1\n" + "1,2,3,4\n" * 9)
  assert list(read(tmp_path, "4,6,9,y\n" + "1,2,3,4\n" * 9)) == [*"469y"]


def test_formulas_become_text_and_numbers_stay():
  risky, plain = ["=1+1", "@a", "-x", "+A1", " =1"], ["-1", "+2.5", "a=b"]
  found = cells.spreadsheet_safe(pd.Series(risky + plain)).tolist()
  assert found == [f"'{text}" for text in risky] + plain


def test_numpy_files(tmp_path, monkeypatch):
  x, path = np.ones((5, 3, 3)), tmp_path / "a.npz"
  np.savez(path, X_test=x, Y_test=np.arange(5)[:, None], x_train=x[:2])
  found, y, _ = arrays.read_arrays(path, "test")
  assert (found.shape, y.tolist()) == ((5, 3, 3, 1), [0, 1, 2, 3, 4])
  with pytest.raises(ValueError, match="--split"):
    arrays.read_arrays(path, "validation")
  np.savez(path, x=np.array([{}]))
  with pytest.raises(ValueError, match="pickle"):
    arrays.read_arrays(path, "train")
  monkeypatch.setattr(arrays, "MAX_UNPACKED_BYTES", 10)
  with pytest.raises(ValueError, match="the limit is"):
    arrays.read_arrays(path, "train")
