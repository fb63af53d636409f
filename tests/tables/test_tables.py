import csv

import numpy as np
import pandas as pd
import pytest

from aosr import data, messages
from aosr.readers import numpy_files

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
  "a title of as many words as columns": "Beans of 2020\n" + TEXT.replace(",", "\t"),
  "such a title over padded commas": "Beans of 2020\n" + TEXT.replace(",", ", "),
  "a padded title": "Beans of 2020,,\n,,\n" + TEXT,
  "a separator after each line": TEXT.replace("\n", ",\n"),
  "a line for Excel": "sep=;\n" + TEXT.replace(",", ";"),
  "padding before quotes": TEXT.replace(",é", ', "é"'),
  "aligned": CLEAN.to_string(index=False),
  "two files joined": TEXT.replace("\n4.25", '\n\ufeff"width",count,kind\n4.25'),
  "a Zeek log": "#separator \\x09\n#path\tconn\n#fields\t"
  + TEXT.replace(",", "\t").replace("kind\n", "kind\n#types\tdouble\tcount\tenum\n")
  + "#close\t2020-01-01-00-00-00\n",
  "old Mac line ends": TEXT.replace("\n", "\r"),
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
    ("400,700,kind\n" + BODY, "header=True or header=False", {"header": True}),
    (TEXT.encode("latin-1"), "encoding='cp1252'", {"encoding": "latin1"}),
    (TEXT.encode("utf-16"), "encoding", {"encoding": "utf-16"}),
    (TEXT.encode("utf-16-be"), "encoding", {"encoding": "UTF_16_BE"}),
    (TEXT.replace(",", "::"), "no column 'kind'", {"delimiter": "::"}),
  ],
  ids=["header", "latin-1", "utf-16", "no byte-order mark", "separator"],
)
def test_an_unclear_file_names_the_flag_that_settles_it(
  text, message, options, tmp_path
):
  with pytest.raises(ValueError, match=message):
    read(tmp_path, text, text=["kind"] * ("delimiter" in options))
  assert_clean(read(tmp_path, text, **options))


@pytest.mark.parametrize("header", ["", "a;b\n"])
@pytest.mark.parametrize("separator", ";\t")
def test_decimal_commas_are_not_taken_for_separators(header, separator, tmp_path):
  text = (header + "1,5;2,25\n" * 30).replace(";", separator)
  np.testing.assert_array_equal(read(tmp_path, text), [[1.5, 2.25]] * 30)


def test_a_comma_that_could_be_either_mark(tmp_path):
  text = "a;b\n1,234;x\n5,678;y\n"
  with pytest.raises(ValueError, match="Row 1, column 'a'.*decimal=','"):
    read(tmp_path, text)
  assert read(tmp_path, text, decimal=",")["a"].tolist() == [1.234, 5.678]
  assert read(tmp_path, text, decimal=".")["a"].tolist() == [1234, 5678]


@pytest.mark.parametrize(
  ("text", "message"),
  [
    ("", "empty"),
    (TEXT + "1,2\n", "line 32 .* has 2 cells"),
    (TEXT + "1,2,3,4\n", "line 32 .* has 4 cells"),
    (TEXT + '1,2,"open\n' + BODY, "line 32 opens a quote"),
    ('"' + TEXT, "line 1 opens a quote"),
    (TEXT + '1,2,"open', "line 32 opens a quote"),
    (TEXT + '1,2,"open\n' + BODY + '1,2,shut"\n', "lines 32 to 63"),
    ("mass,kind\n" + "1,950,ash\n" * 9, "has 2 names, but most rows have 3"),
    ("% Trees\n@RELATION trees\n@data\n" + BODY, "ARFF"),
    ("1 1:0.5 3:2\n-1 2:1\n", "libsvm"),
    ('{"a": 1}\n{"a": \n', "line 2 is not valid JSON"),
  ],
  ids=lambda value: value[-20:],
)
def test_a_broken_table_is_refused(text, message, tmp_path):
  with pytest.raises(messages.InputError, match=message):
    read(tmp_path, text)


def test_a_long_cell_is_read_with_no_change_to_the_csv_module(tmp_path):
  letter = 'Dear "you",\n' + "so long " * 20_000
  text = pd.DataFrame({"text": [letter, "hi"], "kind": [1, 2]}).to_csv(index=False)
  assert read(tmp_path, text)["text"].tolist() == [letter, "hi"]
  assert csv.field_size_limit() < len(letter)


def test_json_keeps_long_ids_and_names_nested_fields(tmp_path):
  text = '{"id": 9007199254740993, "at": {"x": true}}\n{"at": {"y": 2.5}}\n'
  found = read(tmp_path, text, text=["id"]).replace(np.nan, -1).to_dict("list")
  assert found == {"id": ["9007199254740993", ""], "at.x": [1, -1], "at.y": [-1, 2.5]}


def test_parquet(tmp_path):
  CLEAN.set_axis(CLEAN.index[::-1] ** 2).to_parquet(tmp_path / "t.parquet")
  assert_clean(data.read_table(tmp_path / "t.parquet", text=["kind"]))


def test_parquet_partitions_and_lists(tmp_path):
  table = CLEAN.assign(pair=[np.array([i, 1.0]) for i in range(30)])
  table.to_parquet(tmp_path / "t", partition_cols=["kind"])
  found = data.read_table(tmp_path / "t", text=["kind"]).sort_values("width")
  assert_clean(found[list(CLEAN)])
  np.testing.assert_array_equal(found["pair"].tolist(), table["pair"].tolist())


@pytest.mark.parametrize(
  "suffix", ["parquet", "feather", "xlsx", "csv.gz", "xz", "zip"]
)
def test_a_damaged_file_is_the_users_to_mend(suffix, tmp_path):
  (tmp_path / f"t.{suffix}").write_text(TEXT)
  with pytest.raises(messages.InputError, match=f"t.{suffix}"):
    data.read_table(tmp_path / f"t.{suffix}")


@pytest.mark.parametrize(
  ("log", "name"),
  [("_delta_log/0.json", "Delta"), ("metadata/v1.metadata.json", "Iceberg")],
)
def test_a_table_with_a_log_of_changes_is_refused_by_name(log, name, tmp_path):
  for path in (tmp_path / log, tmp_path / "data/0.parquet"):
    path.parent.mkdir()
    CLEAN.to_parquet(path)
  for folder in (tmp_path, tmp_path / "data"):
    with pytest.raises(messages.InputError, match=name):
      data.read_table(folder)


def test_a_zeek_log_quotes_nothing_and_writes_a_dash_for_a_gap(tmp_path):
  rows = '-\t"a\t10.100.100.101\n2.5\tb"\t10.100.100.102\n'
  found = read(tmp_path, f"#separator \\x09\n#fields\tspan\turi\thost\n{rows}")
  np.testing.assert_array_equal(found["span"], [np.nan, 2.5])
  assert found["uri"].tolist() == ['"a', 'b"']
  assert found["host"].tolist() == ["10.100.100.101", "10.100.100.102"]


ZEEK = "#separator \\x09\n#fields\tlocal\tports\tvia\tapp\n"
ZEEK += "#types\tbool\tvector[port]\tset[string]\tstring\n"
ZEEK += "T\t80,443\ta,b\tdns\nF\t22\t(empty)\t-\n" * 3


def test_a_zeek_log_has_the_cells_of_its_json(tmp_path):
  records = '{"local": true, "ports": [80, 443], "via": ["a", "b"], "app": "dns"}\n'
  records += '{"local": false, "ports": [22], "via": []}\n'
  names = ["local", "ports", "via", "app"]
  log, found = (
    read(tmp_path, text, text=names).astype(str).map(str.lower).to_dict("list")
    for text in (ZEEK, records * 3)
  )
  assert log == found
  assert read(tmp_path, ZEEK)["ports"].tolist() == ["[80, 443]", "[22]"] * 3


def test_joined_zeek_logs_must_have_the_same_fields(tmp_path):
  assert len(read(tmp_path, ZEEK + ZEEK)) == 12
  with pytest.raises(messages.InputError, match="#fields differ"):
    read(tmp_path, ZEEK + ZEEK.replace("app", "host"))


def test_a_tie_in_the_vote_names_the_flag(tmp_path):
  with pytest.raises(messages.InputError, match="equally well at ';', ','.*delimiter"):
    read(tmp_path, "ash;oak,elm\n" * 9)
  assert read(tmp_path, "ash;oak,elm\n" * 9, delimiter=";").shape == (9, 2)
  with pytest.raises(messages.InputError, match="header=True or header=False"):
    read(tmp_path, "Ann,Oslo\nBob,Rome\n")
  assert read(tmp_path, "Ann,Oslo\nBob,Rome\n", header=False).shape == (2, 2)


def test_a_repeated_name_gets_a_suffix(tmp_path):
  with pytest.warns(UserWarning, match="'a.2', 'a.3'"):
    assert list(read(tmp_path, "a,a,a.1,a\n1,2,3,4\n")) == ["a", "a.2", "a.1", "a.3"]


def test_a_separator_within_every_row(tmp_path):
  assert list(read(tmp_path, "tags,kind\n" + "a;b;c;d,x\n" * 9)) == ["tags", "kind"]
  assert read(tmp_path, "mass kg\n" + "1,5\n" * 9)["mass kg"].tolist() == [1.5] * 9
  assert read(tmp_path, "1,2.5,x|y\n" * 9).iloc[0].tolist() == [1, 2.5, "x|y"]
  assert read(tmp_path, "bay 5,2\n" * 9).iloc[0].tolist() == ["bay 5", 2]
  with pytest.raises(ValueError, match="'1.125' has either"):
    read(tmp_path, "a,b\n" + '"1,2",1.125\n' * 9)


@pytest.mark.parametrize(
  "text",
  [
    CLEAN.to_string(),
    CLEAN.to_csv(sep="\t")[1:],
    CLEAN.rename(index=lambda i: 3 * i).to_csv(index_label=False),
    CLEAN.rename(index="bean {}".format).to_csv(index_label=False, sep=";"),
  ],
  ids=["aligned", "tabs", "rising numbers", "words"],
)
def test_row_names_with_no_heading(text, tmp_path):
  frame = read(tmp_path, text)
  assert list(frame) == ["column_0", *CLEAN]
  assert_clean(frame.iloc[:, 1:])


def test_prose_with_other_separators(tmp_path):
  found = read(tmp_path, 'text,intent\n"hi, you",a\nbye; now,b\n')
  assert found.to_dict("list") == {"text": ["hi, you", "bye; now"], "intent": [*"ab"]}
  for lines in (["72 kg", "8 kg"], ["book 2 seats", "pay it", "call me at 9"]):
    assert read(tmp_path, "\n".join(["text", *lines]))["text"].tolist() == lines


@pytest.mark.filterwarnings("ignore:Row 1")
def test_one_typo_does_not_rescale_other_cells(tmp_path):
  lines = ["a\tb\tc", *["5.25\t1,950\t1.125"] * 60, "5,3\t2,000\t2.125"]
  found = read(tmp_path, "\n".join(lines)).to_numpy()
  np.testing.assert_array_equal(found[-2:], [[5.25, 1950, 1.125], [5.3, 2000, 2.125]])
  for usual, typo in (("1.125", "5,3"), ("1,950", "5,3")):
    with pytest.raises(ValueError, match="column 'a'.*decimal"):
      read(tmp_path, "a\tb\n" + f"{usual}\t1\n" * 60 + f"{typo}\t1\n")


@pytest.mark.parametrize("text", ["a;b\n1.950;1\n2.100;2\n", "a,b\n1.950,1\n950,2\n"])
def test_points_that_may_separate_thousands(text, tmp_path):
  with pytest.raises(ValueError, match="Row 1, column 'a'.*decimal=','"):
    read(tmp_path, text)
  assert read(tmp_path, text, decimal=",")["a"].iloc[0] == 1950
  assert read(tmp_path, text, decimal=".")["a"].iloc[0] == 1.95


def test_a_long_column_is_read_beyond_its_sample(tmp_path):
  rows = ["2.5\t2,5\t1"] * 5000
  found = read(tmp_path, "\n".join(["a\tb\tc", *rows, "1,234.5\t1,125\t7 000"]))
  assert found.iloc[[0, -1]].to_numpy().tolist() == [
    [2.5, 2.5, 1],
    [1234.5, 1.125, 7000],
  ]


def test_rows_that_are_skipped_or_suspect_get_a_warning(tmp_path):
  with pytest.warns(UserWarning, match="Skipped 1 row.* no value"):
    assert_clean(read(tmp_path, TEXT + ",,\n"))
  with pytest.warns(UserWarning, match="Skipped 1 row.* repeat the header"):
    assert len(read(tmp_path, TEXT + TEXT)) == 60
  with pytest.warns(UserWarning, match="last row .* 'Total'"):
    read(tmp_path, TEXT + "120,255,Total\n")


def test_too_many_columns(tmp_path):
  with pytest.raises(ValueError, match="20,001 feature columns; the limit"):
    read(tmp_path, ",".join(["1"] * 20_001))


def test_a_stray_word_in_the_first_row_makes_no_header(tmp_path):
  with pytest.raises(ValueError, match="header=False"):
    read(tmp_path, "5,oops,9,1\n" + "1,2,3,4\n" * 9)
  assert list(read(tmp_path, "4,6,9,y\n" + "1,2,3,4\n" * 9)) == [*"469y"]


def test_numpy_files(tmp_path, monkeypatch):
  x, path = np.ones((5, 3, 3)), tmp_path / "a.npz"
  np.savez(path, X_test=x, Y_test=np.arange(5)[:, None], x_train=x[:2])
  found, y, _ = numpy_files.read_arrays(path, "test")
  assert (found.shape, y.tolist()) == ((5, 3, 3), [0, 1, 2, 3, 4])
  with pytest.raises(ValueError, match="with split"):
    numpy_files.read_arrays(path, "validation")
  np.savez(path, x=np.array([{}]))
  with pytest.raises(ValueError, match="pickle"):
    numpy_files.read_arrays(path, "train")
  monkeypatch.setattr(numpy_files, "MAX_UNPACKED_BYTES", 10)
  with pytest.raises(ValueError, match="the limit is"):
    numpy_files.read_arrays(path, "train")
