"""Every form of the same rows gets one answer, from every caller."""

import anndata
import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xgboost
from scipy import sparse
from sklearn import compose, frozen, linear_model, pipeline, preprocessing

import aosr
from tests import samples


def table(n, seed, classes=(0, 1, 2)):
  x, y = samples.blobs(n, seed, classes)
  frame = pd.DataFrame(x[:, :3], columns=["a", "b b", "c"])
  frame["took"] = pd.to_timedelta((x[:, 3] * 1e3).round(), "ms").astype("m8[ns]")
  return frame.assign(side=pd.Categorical(np.where(x[:, 0] > 3, "up", "down"))), y


(X, Y), (TEST, _) = table(600, 0), table(80, 1, range(4))


def through_a_file(frame, folder):
  frame.to_parquet(folder / "rows.parquet")
  return aosr.data.read_table(folder / "rows.parquet")


FORMS = {
  "pandas": lambda frame, _: frame,
  "polars": lambda frame, _: pl.from_pandas(frame),
  "arrow": lambda frame, _: pa.Table.from_pandas(frame),
  "mapping": lambda frame, _: {name: list(cells) for name, cells in frame.items()},
  "file": through_a_file,
}


@pytest.fixture(scope="module")
def callers(tmp_path_factory):
  folder = tmp_path_factory.mktemp("door")
  plain = aosr.OpenSetClassifier().fit(X, Y)
  plain.save(folder / "plain.aosr")
  trees = lightgbm.LGBMClassifier(n_estimators=10, verbose=-1, n_jobs=1)
  guarded = aosr.OpenSetClassifier(classifier=trees).fit(X.drop(columns="took"), Y)
  guarded.save(folder / "guard.aosr")
  served = aosr.load_predictor(folder / "guard.aosr", classifier=guarded.classifier_)
  return [(plain, aosr.load_predictor(folder / "plain.aosr")), (guarded, served)]


@pytest.mark.parametrize("form", FORMS)
def test_one_table_in_any_form_and_order_gets_one_answer(form, callers, tmp_path):
  rows = FORMS[form](TEST.iloc[:, [4, 2, 0, 3, 1]], tmp_path)
  for estimator, predictor in callers:
    expected = estimator.predict_frame(TEST)
    assert 0.2 < expected["is_unknown"].mean() < 0.4
    for found in (estimator.predict_frame(rows), predictor.predict_frame(rows)):
      assert found["prediction"].tolist() == expected["prediction"].tolist()
      np.testing.assert_allclose(found["p_value"], expected["p_value"], atol=0.01)
  assert callers[0][0].explain(rows)["reason"].tolist() == (
    callers[0][0].explain(TEST)["reason"].tolist()
  )


@pytest.mark.parametrize("form", ["polars", "mapping"])
def test_any_form_trains_the_same_model(form, callers):
  model = aosr.OpenSetClassifier().fit(FORMS[form](X, None), Y)
  np.testing.assert_allclose(
    model.p_value(TEST), callers[0][0].p_value(TEST), atol=0.01
  )


def test_a_pipeline_that_was_given_polars_gets_polars():
  select = preprocessing.FunctionTransformer(lambda rows: rows.select("a", "b b", "c"))
  mine = pipeline.make_pipeline(select, linear_model.LogisticRegression())
  model = aosr.OpenSetClassifier(classifier=mine).fit(pl.from_pandas(X), Y)
  assert model.score(*table(200, 2)) > 0.9


def test_a_frozen_classifier_keeps_its_own_order_of_columns():
  numbers = X[["a", "b b", "c"]]
  mine = lightgbm.LGBMClassifier(n_estimators=10, verbose=-1, n_jobs=1).fit(numbers, Y)
  held, held_y = table(120, 3)
  model = aosr.OpenSetClassifier(classifier=frozen.FrozenEstimator(mine))
  model.fit(numbers.iloc[:, ::-1], Y, held_out=(held, held_y))
  said = model.predict_frame(TEST)["best_known"]
  np.testing.assert_array_equal(said, mine.predict(TEST[list(numbers)]))


def annotated(x):
  return anndata.AnnData(sparse.csr_matrix(x), var=pd.DataFrame(index=[*"abcd"]))


@pytest.mark.parametrize("takes_anndata", [False, True])
def test_a_classifier_around_anndata_gets_its_genes_in_order(takes_anndata):
  (x, y), (new, truth) = samples.blobs(), samples.blobs(90, 1)
  steps = [preprocessing.FunctionTransformer(lambda cells: cells.X)] * takes_anndata
  mine = pipeline.make_pipeline(*steps, linear_model.LogisticRegression())
  model = aosr.OpenSetClassifier(classifier=mine).fit(annotated(x), y)
  said = model.predict_frame(annotated(new)[:, ::-1])["best_known"]
  assert np.mean(said == truth) > 0.98


def test_trees_that_trained_on_sparse_rows_get_sparse_rows():
  x, y = samples.blobs()
  x = np.where(x > 3, x, 0)
  mine = xgboost.XGBClassifier(n_estimators=5, n_jobs=1)
  model = aosr.OpenSetClassifier(classifier=mine).fit(sparse.csr_matrix(x), y)
  expected = model.classifier_.predict_proba(sparse.csr_matrix(x))
  np.testing.assert_allclose(model.predict_proba(x), expected, atol=1e-5)


def test_a_column_selector_gets_the_columns_that_are_no_features():
  select = compose.make_column_transformer(("passthrough", ["a", "b b", "c", "id"]))
  mine = pipeline.make_pipeline(select, linear_model.LogisticRegression(max_iter=500))
  with pytest.warns(UserWarning, match="'id'"):
    model = aosr.OpenSetClassifier(classifier=mine).fit(X.assign(id=range(600)), Y)
  assert model.score(X.assign(id=0), Y) > 0.9


def test_added_images_take_the_scale_of_the_others():
  (x, y), (more, _) = samples.stripes(), samples.stripes(30, 1, [3])
  as_bytes, as_floats = (
    aosr.OpenSetClassifier(encoder=samples.four_pixels).fit(x, y, add=(added, [3] * 30))
    for added in (more, more / 255)
  )
  np.testing.assert_array_equal(as_bytes.unknown_score(x), as_floats.unknown_score(x))


def test_ids_name_texts(tmp_path):
  samples.write_minilm(tmp_path)
  texts, y = samples.sentences(90)
  model = aosr.OpenSetClassifier(encoder=tmp_path)
  why = model.fit(texts, y, ids=[f"t{i}" for i in range(90)]).explain(texts[:9])
  assert why["example"].tolist() == [f"t{i}" for i in why["nearest"]]


def test_what_a_sparse_frame_does_not_store_is_zero():
  x, y = samples.blobs()
  x = sparse.csr_matrix(np.where(x > 0, x, 0))
  frame = pd.DataFrame.sparse.from_spmatrix(x, columns=[*"abcd"])
  model, usual = (aosr.OpenSetClassifier().fit(rows, y) for rows in (frame, x))
  np.testing.assert_array_equal(model.unknown_score(frame), usual.unknown_score(x))


@pytest.mark.filterwarnings("ignore:Variable names")
def test_repeated_genes_are_named_as_anndata_names_them():
  x, y = samples.blobs()
  cells = anndata.AnnData(x, var=pd.DataFrame(index=["S", "S", "S-1", "T"]))
  model = aosr.OpenSetClassifier().fit(cells, y)
  cells.var_names_make_unique()
  assert model.feature_names_in_.tolist() == cells.var_names.tolist()
