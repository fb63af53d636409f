import dataclasses
import datetime
import json
import math

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import aosr
from aosr import messages
from aosr.inputs import (
  arguments,
  column_types,
  columns,
  kind,
  labels,
  spelling,
  tables,
  texts,
)
from aosr.inputs.dataset import Dataset
from aosr.readers import frames

pytestmark = pytest.mark.filterwarnings("ignore:Filled")
WIDTH = np.arange(30) / 4 + 0.1
DAYS = pd.Series(pd.date_range("2024-01-27 09:30", periods=6).repeat(5))


def fit(values):
  return column_types.fit_columns(pd.DataFrame({"a": values}))


def encode(fitted, values):
  return tables.Table((1,), None, fitted).check(pd.DataFrame({"a": values}))


def test_a_stray_word_is_an_error_in_the_callers_terms():
  values = ["1", "2", "3", "more"] * 5
  with pytest.raises(messages.InputError, match="Row 3, column 'a': 'more'.*astype"):
    encode(fit(values), values)
  with messages.as_flags(), pytest.raises(ValueError, match="--categorical"):
    encode(fit(values), values)
  assert fit(pd.Categorical(values))[0].categories == values[:4]


def test_ids_get_a_warning_and_categories_a_limit():
  for ids in (np.arange(30), [f"row{i}" for i in range(30)]):
    with pytest.warns(UserWarning, match="'key' looks like an id"):
      column_types.fit_columns(pd.DataFrame({"width": WIDTH, "key": ids}))
  with pytest.raises(ValueError, match="1,001 categories"):
    fit([f"c{i // 2}" for i in range(2002)])


@pytest.mark.parametrize("form", ["${}", "({})", "{} kg", "{}.5cm", "{} °C", "USD {}"])
def test_numbers_with_signs_or_units_are_not_taken_for_categories(form):
  with pytest.raises(messages.InputError, match="Row 0, column 'a'.*sign or unit"):
    fit([form.format(i // 3) for i in range(60)])


def test_a_few_grades_with_a_unit_are_categories():
  assert fit(["36 months", "60 months"] * 9)[0].size == 2
  assert fit([f"room {i // 3}" for i in range(60)])[0].size == 20


def test_categories_ignore_case_and_code_and_new_ones_are_named():
  fitted = fit(["Zürich", "Oslo"])
  new = pd.DataFrame({"A": ["zu\u0308rich", "Rome", "Bern", "Bern"]})
  with pytest.warns(UserWarning, match=r"'a' has .* 3 row\(s\): 'Bern', 'Rome'\."):
    np.testing.assert_array_equal(
      columns.encode(fitted, new),
      [[0, 1]] + [[0, 0]] * 3,
    )


@pytest.mark.filterwarnings("error:Column")
def test_a_code_is_one_category_however_it_is_written():
  forms = [[1, 2], [1.0, 2.0], ["1", "2"], ["1.0", "2.00"], ["01", "02"], [1, "2.0"]]
  for train in forms:
    for new in forms:
      np.testing.assert_array_equal(encode(fit(pd.Categorical(train)), new), np.eye(2))
  assert fit(pd.Categorical(["1", "1.0", "01", "1.1", "1.10"]))[0].size == 4


def test_spellings_in_steady_use_stay_apart_and_slips_do_not():
  with pytest.warns(UserWarning, match="has 'Dark red.', nearly like"):
    assert fit(["dark red"] * 9 + ["Dark red."])[0].size == 2
  [column] = fit(["Bb"] * 40 + ["BB"] * 50 + ["bb"] * 3 + ["Teal"] * 30 + ["teal"] * 2)
  assert (column.categories, column.fill) == (["BB", "Bb", "bb", "Teal"], "BB")
  with pytest.warns(UserWarning, match="training did not.*'bB'"):
    found = encode([column], ["bb", " Bb", "BB", "TEAL", "bB"])
  np.testing.assert_array_equal(found, np.eye(5, 4)[[2, 1, 0, 3, 4]])


def test_added_rows_take_the_codes_and_marks_of_the_training_rows():
  x = pd.DataFrame({"zip": pd.Categorical(["02134", "10001"]), "lot": ["08", "B2"]})
  x["n"], x["note"] = pd.array([1, 2], "Float64"), ["a", "b"]
  more = pd.DataFrame({"LOT": [8, 9], "zip": [2134, 10001.0], "n": ["3", ""]})
  with pytest.warns(UserWarning, match="lacks 1 of the model's columns: 'note'"):
    both = arguments._joined(x, more)
  assert both["zip"].cat.codes.tolist() == [0, 1, 0, 1]
  assert both["lot"].tolist() == ["08", "B2", "08", "9"]
  assert both["n"].dtype == "Float64" and both["n"].sum() == 6
  y = labels.appended(np.array(["03", "4", "04"]), [3, 4, "5"])
  assert y[3:].tolist() == ["03", "4", "5"]


def test_a_few_absent_columns_are_gaps():
  frame = pd.DataFrame({"a": WIDTH, "b": ["x", "y"] * 15, "c": WIDTH, "d": WIDTH})
  form = column_types.fit_columns(frame)
  with pytest.warns(UserWarning, match="lacks 1 .*'b'. Its others are 'e'"):
    found = columns.encode(form, {"a": 1, "c": 2, "d": 3, "e": "x"})
  np.testing.assert_array_equal(found, [[1, np.nan, np.nan, 2, 3]])
  with pytest.raises(messages.InputError, match="lacks 2 .*'b', 'd'"):
    columns.encode(form, frame[["a", "c"]])


SECONDS = np.array([75, 3, 4000.5, 75, 3600])
SPANS = pd.Series(pd.to_timedelta(SECONDS, "s"))
DURATIONS = [
  SPANS,
  SPANS.astype("duration[ms][pyarrow]"),
  SPANS.astype(str),
  pd.Series([span.to_pytimedelta() for span in SPANS], dtype=object),
  [str(span.to_pytimedelta()) for span in SPANS],
]


def test_durations_are_seconds():
  for train in DURATIONS:
    for new in [*DURATIONS, SECONDS]:
      np.testing.assert_array_equal(encode(fit(train), new).ravel(), SECONDS)
  found = encode(fit(SPANS), ["27:00:00", "-1 days +23:59:00", pd.NaT])
  assert found.ravel().tolist() == [97_200, -60, 75]
  assert column_types.fit_columns(pd.DataFrame({"Elapsed": ["9:30:00", "2:00:00"]}))


@pytest.mark.parametrize(
  "form", ["10.0.3.{}", "10.100.200.1{:02}", "1.2.3.4:{}", "1.{}.0"]
)
def test_addresses_and_versions_are_categories(form):
  assert fit([form.format(i // 3) for i in range(60)])[0].size == 20


def test_names_of_pictures_are_not_taken_for_text():
  frame = pd.DataFrame({"file": [f"my cats/IMG {i}.JPG" for i in range(30)]})
  assert texts.find(frame, None) is None
  with messages.as_flags(), pytest.warns(UserWarning, match="--images=file"):
    column_types.fit_columns(frame, allow_none=True)


@pytest.mark.parametrize("gap", [math.nan, None, pd.NA, "", " ", "NA", "#N/A"])
def test_a_missing_label_is_no_class(gap):
  with pytest.warns(UserWarning, match=r"Left out 1 row\(s\) with no label: 1\."):
    assert labels.present(["none", gap, "Na"]).tolist() == [True, False, True]


def test_a_fit_leaves_out_the_rows_with_no_label():
  x, y = np.arange(12.0).reshape(6, 2), ["a", math.nan, "b", "", "a", "b"]
  more = {
    "add": (x[:2], [None, "c"]),
    "ids": [*"ABCDEFGH"],
    "groups": [1, None, 2, 3, 4, 5],
  }
  with pytest.warns(UserWarning, match="no label"):
    data = Dataset(x, y, more["groups"], more["ids"])
    plan = arguments.check(aosr.OpenSetClassifier().get_params(), data, add=more["add"])
  assert plan.classes[plan.data.y].tolist() == [*"ababc"]
  assert (plan.rows[:, 0].tolist(), plan.data.ids) == ([0, 4, 8, 10, 2], [*"ACEFH"])
  assert (plan.positions.tolist(), plan.given) == ([0, 2, 4, 5, 7], 4)


def test_a_real_class_na_can_be_kept():
  with pytest.warns(UserWarning, match="If 'NA' is a real class.*Categorical"):
    labels.present(["EU", "NA"])
  assert labels.present(pd.Categorical(["EU", "NA"])).all()
  assert labels.present(["EU", "NA"], classes=["NA"]).all()


def test_released_columns_encode_as_they_did():
  both = kind.Column("a", "1.0", ["1", "1.0", "na", "true"])
  found = encode([both], ["1", "1.0", "NA", "True", ""])
  np.testing.assert_array_equal(found, np.eye(4)[[0, 1, 2, 3, 1]])


def test_flags_of_any_type_with_gaps():
  forms = [
    pd.array([True, False, None, True], "boolean"),
    [True, False, None, True],
    ["TRUE", "false", "", "True"],
    [1, 0, math.nan, 1],
  ]
  for train in forms:
    for new in forms:
      assert encode(fit(train), new).ravel().tolist() == [1, 0, 1, 1]
  with pytest.raises(ValueError, match="'true' is not a finite number"):
    encode(fit(WIDTH), ["true"])


DATE_FORMS = "%Y-%m-%d|%d/%m/%Y|%m/%d/%y|%d.%m.%Y|%d %b %Y|%B %d, %Y|%Y%m%d|%Y-%m|%H:%M"
DATE_FORMS += "|%Y-%m-%dT%H:%M:%S.%f+01:00|%a, %d %b %Y %H:%M:%S GMT|%d-%b-%y|%I:%M %p"


@pytest.mark.parametrize(
  "days",
  [
    DAYS,
    DAYS.dt.date,
    DAYS.dt.tz_localize("UTC"),
    DAYS.dt.to_period("D"),
    [datetime.time(9, 30)] * 30,
    DAYS.dt.strftime("%H:%M:%S"),
    *(DAYS.dt.strftime(form) for form in DATE_FORMS.split("|")),
  ],
)
def test_dates_and_times_are_left_out(days):
  with pytest.warns(UserWarning, match="'day' holds dates or times"):
    fitted = column_types.fit_columns(pd.DataFrame({"width": WIDTH, "day": days}))
  assert [column.name for column in fitted] == ["width"]


def test_months_and_weekdays_are_categories():
  assert fit(["may", "June", "mon", "v1.2.3"] * 5)[0].size == 4


@pytest.mark.parametrize("form", [np.array, list, tuple, json.dumps])
def test_a_column_of_lists(form):
  vectors = np.random.default_rng(0).normal(size=(30, 5))
  [column] = fit([form(row) for row in vectors.tolist()])
  restored = kind.Column(**json.loads(json.dumps(dataclasses.asdict(column))))
  found = encode([restored], [form(vectors[0].tolist()), None])
  np.testing.assert_array_equal(found, [vectors[0], np.median(vectors, axis=0)])
  with pytest.raises(ValueError, match="Row 1, column 'a'.* not a list of 5"):
    encode([column], [form([1] * 5), form([1] * 4)])


def test_other_libraries_tables_become_frames():
  assert list(columns.as_frame(pa.table({"b": [1], "a": ["x"]}))) == ["b", "a"]
  assert columns.as_frame(np.eye(2)) is None


def test_whole_columns_follow_the_rule_for_one_cell():
  typed = [
    "1",
    "+1.5",
    " 2 ",
    "1e3",
    ".5",
    "5.",
    "−3",
    "１２",
    "NaN",
    "n/a",
    "",
    "-inf",
  ]
  typed += ["1_0", "0x1", "1,5", "e", "1e", "1d3", "--1", "true"]
  for text in typed:
    [value], [stray] = columns.parse_numbers(pd.Series([text], dtype=frames.TEXT))
    np.testing.assert_equal(None if stray else value, spelling.number(text))
  assert [spelling.number(text) for text in typed[:8]] == [
    1,
    1.5,
    2,
    1e3,
    0.5,
    5,
    -3,
    12,
  ]
  assert {spelling.number(text) for text in typed[12:]} == {None}


def test_one_and_one_point_zero_are_one_label():
  with pytest.warns(UserWarning, match="'1', '1.0' are one class"):
    y = labels.check(["1.0", "1", "2.0", "01", "1.10", "1.1"], 6)
  assert y.tolist() == ["1", "1", "2.0", "01", "1.10", "1.1"]
  for classes in (np.array(["1.0", "2.0"]), np.array([1, 2]), np.array([1.0, 2.0])):
    for y in (["2", "1", "3"], ["2.0", "1.0", "x"], [2, 1, -1]):
      assert labels.indices(classes, np.array(y)).tolist() == [1, 0, -1]


def test_codes_with_more_or_fewer_zeros_are_different_labels():
  codes = ["401", "401.0", "401.00"]
  assert labels.check(codes, 3).tolist() == codes
  assert labels.indices(np.array(["401.0"]), np.array(codes)).tolist() == [0, 0, -1]
  added = labels.appended(np.array(codes[1:]), codes[1:])
  assert added.tolist() == codes[1:] * 2


@pytest.mark.parametrize("form", [list, tuple, set, np.array, json.dumps])
@pytest.mark.parametrize("holder", [list, pd.Series])
def test_several_labels_for_a_row_are_refused(form, holder):
  y = holder([form(tags) for tags in [["red", "big"], ["big"]] * 15])
  with pytest.raises(messages.InputError, match="one label for each row"):
    aosr.OpenSetClassifier().fit(WIDTH[:, None], y)


def test_an_interval_is_one_label():
  assert labels.check(["[0, 10]", "[10, 20]"], 2).tolist() == ["[0, 10]", "[10, 20]"]


def test_an_exact_name_wins():
  assert spelling.locate(["Cat", "cat", "dog"], ["DOG", "cat"]) == [None, 1, 0]
  assert spelling.locate(["Cat", "cat"], ["CAT"]) == [None, None]
  assert spelling.locate(["Cat", "cat"], ["CAT", "cat"]) == [0, 1]


@pytest.mark.parametrize("codes", [["1:25", "1:50"], ["12-12-17", "15-05-30"]])
def test_a_few_mixtures_are_no_dates(codes):
  assert fit(codes * 9)[0].categories == codes


@pytest.mark.parametrize("form", ["u{}@mail.example", "Jo <jo.{}@a-b.example.org>"])
def test_e_mail_addresses_are_ids_unless_marked(form):
  sender = [form.format(i % 3) for i in range(20)] + ["nobody"] * 10
  frame = pd.DataFrame({"width": WIDTH, "sender": sender})
  with pytest.warns(UserWarning, match="'sender' holds e-mail addresses") as said:
    assert [column.name for column in column_types.fit_columns(frame)] == ["width"]
  assert "@" not in str(said[0].message)
  assert fit(pd.Categorical(sender))[0].size == 4
  frame["width"] = [f"please call me on day {i}" for i in range(30)]
  assert texts.find(frame, None) == "width"
