import numpy as np
import pandas as pd
import pytest

import aosr
from aosr.inputs import texts
from tests import samples

TEXTS, Y = samples.sentences()
NEW, Y_NEW = samples.sentences(120, seed=1, classes=range(4))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
  folder = tmp_path_factory.mktemp("minilm")
  samples.write_minilm(folder)
  return folder


def test_texts_in_any_container_and_a_saved_model_needs_no_folder(folder, tmp_path):
  model = aosr.OpenSetClassifier(encoder=folder).fit(TEXTS, Y)
  assert model.score(NEW, Y_NEW) > 0.8
  model.save(tmp_path / "m.aosr")
  reopened, expected = aosr.load(tmp_path / "m.aosr"), model.p_value(NEW)
  for rows in (np.array(NEW), pd.Series(NEW), pd.DataFrame({"message": NEW})):
    np.testing.assert_array_equal(reopened.p_value(rows), expected)
  assert model.is_unknown(["", None]).all() and len(model.predict([])) == 0
  with pytest.raises(ValueError, match="list of texts"):
    model.predict("one text")


def test_text_joins_the_other_columns(folder):
  frame = pd.DataFrame({"size": np.arange(600) // 3 % 2, "message": TEXTS})
  model = aosr.OpenSetClassifier(text="Message", encoder_weights=folder)
  y = 2 * Y + frame["size"]  # Neither part tells it alone.
  assert model.fit(frame, y).held_out_accuracy_ > 0.9
  assert (
    model.explain(frame[:3].assign(size=9))["reason"].str.contains("size is 9").all()
  )
  with pytest.raises(ValueError, match="text column, 'message'"):
    model.predict(frame[["size"]])


def test_only_a_lone_column_of_prose_is_text_unasked():
  frame = pd.DataFrame({"key": [f"k{i}" for i in range(600)], "message": TEXTS})
  assert texts.find(frame, None) == "message"
  assert texts.find(frame.assign(message=[f"新闻{i}" for i in range(600)]), None)
  assert texts.find(frame.assign(size=1.5), None) is None
  assert texts.find(frame.assign(message=["New York", "San José"] * 300), None) is None


@pytest.mark.parametrize(
  ("params", "x"),
  [
    ({"encoder": "minilm"}, samples.blobs()[0]),
    ({"text": "message"}, samples.blobs()[0]),
    ({"encoder": "tiny"}, TEXTS),
  ],
)
def test_an_encoder_of_another_kind_is_refused(params, x):
  with pytest.raises(ValueError, match="would be ignored"):
    aosr.OpenSetClassifier(**params).fit(x, Y)
