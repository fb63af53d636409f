"""Sparse matrices, AnnData and .h5ad files."""

import pathlib
import subprocess
import sys
import tracemalloc
import types
import warnings

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import naive_bayes
from sklearn.feature_extraction import text

import aosr
from aosr.inputs import arguments, wide
from tests.cli.conftest import aosr_command  # noqa: F401

WIDTH, MARKERS, SILENT = 6000, 10, 100
GENES = [f"g{i}" for i in range(WIDTH)]
KINDS = np.array(["B", "NK", "T", "new", "stressed"])


def cells(count, seed, kinds=(0, 1, 2)):
  """Returns counts in which each kind has its markers, and the last genes are silent.

  Stressed cells are B cells but for the very last gene.
  """
  rng = np.random.default_rng(seed)
  y = rng.choice(kinds, count)
  x = (rng.random((count, WIDTH)) < 0.02) * rng.integers(1, 3, (count, WIDTH))
  is_marker = np.arange(4 * MARKERS) // MARKERS == y[:, None] % 4
  x[:, : 4 * MARKERS] += rng.poisson(5 * is_marker)
  x[:, -SILENT:] = 0
  x[:, -1] = 4 * (y == 4)
  return sparse.csr_array(x.astype(np.float32)), KINDS[y]


def annotated(x, y=None):
  obs = pd.DataFrame({"kind": y}, [f"cell{i}" for i in range(x.shape[0])])
  return anndata.AnnData(x, obs.dropna(axis=1), pd.DataFrame(index=GENES))


def quick(**params):
  return aosr.OpenSetClassifier(**params)


def kind_of(x):
  return arguments.kind_of(arguments.opened(x), quick().get_params())


def selected(x, y):
  """Returns the kind of input as all the rows fit it."""
  kind, labels = kind_of(x), np.unique(y, return_inverse=True)[1]
  return kind.fit(types.SimpleNamespace(x=kind.check(x), labels=labels))


X, Y = cells(600, 0)
NEW, NEW_Y = cells(500, 1, range(5))
KNOWN = np.isin(NEW_Y, Y)


@pytest.fixture(scope="module")
def model():
  return quick().fit(annotated(X), Y)


def test_markers_are_kept_and_idle_columns_are_not():
  kept = selected(X, Y).chosen.kept
  assert set(range(3 * MARKERS)) <= set(kept) and len(kept) < 60


def test_markers_are_found_among_scaled_and_dense_values():
  x = X.toarray()
  scaled = (x - x.mean(axis=0)) / (x.std(axis=0) + 1e-6)
  assert set(range(3 * MARKERS)) <= set(selected(annotated(scaled), Y).chosen.kept)


def test_it_labels_known_cells_and_rejects_new_ones(model):
  said = model.predict(annotated(NEW))
  assert np.mean(said[KNOWN] == NEW_Y[KNOWN]) > 0.9
  assert np.mean(said[~KNOWN] == "unknown") > 0.95


def test_a_silent_gene_marks_a_class_and_is_named(model):
  query = annotated(NEW)[NEW_Y == "stressed"]
  why = model.explain(query)
  assert why["is_unknown"].all() and why.index.equals(query.obs_names)
  assert why["columns"].str[0].eq(GENES[-1]).all()
  assert why["reason"].str.startswith("g5999 is 4 (in training: always 0)").all()
  assert model.discover(query).summary["columns"][0][0] == GENES[-1]


def test_the_promise_holds_where_new_rows_fill_unseen_columns():
  rng = np.random.default_rng(0)
  x = sparse.random_array((2000, 50_000), density=0.001, rng=rng, format="csr")
  y = rng.integers(3, size=2000)
  model = quick(known_rejection=0.1, calibration_fraction=0.5).fit(x[:1000], y[:1000])
  assert 0.06 < model.is_unknown(x[1000:]).mean() < 0.14
  assert model.held_out_accuracy_ < 0.4  # Nothing leaked from their labels.


def test_a_training_row_is_as_odd_as_a_new_one():
  x = sparse.random_array((400, 20_000), density=0.002, rng=0, format="csr")
  kind = selected(x[:200], np.arange(200) % 2)
  trained, new = kind.check(x[:200]), kind.check(x[200:])
  oddness = np.r_[kind.encode_training(trained), kind.cells(new)][:, -1]
  assert np.mean(oddness[:200]) == pytest.approx(np.mean(oddness[200:]), abs=0.15)


def halved(x):
  """Returns a CSR matrix that holds each cell twice, at half its value."""
  parts = np.repeat(x.data / 2, 2), np.repeat(x.indices, 2), 2 * x.indptr
  return sparse.csr_matrix(parts, x.shape)


@pytest.mark.parametrize(
  "form",
  [
    sparse.csc_matrix,
    sparse.coo_array,
    sparse.lil_array,
    sparse.dok_array,
    halved,
    lambda x: x.astype(np.uint8),
    lambda x: x.toarray(),
    lambda x: annotated(x.toarray()),
    lambda x: annotated(x)[:, ::-1],
    lambda x: annotated(x).to_df().iloc[:, ::-1].assign(note="extra"),
    lambda x: pd.DataFrame.sparse.from_spmatrix(x, columns=GENES),
  ],
)
def test_every_form_gives_the_same_scores(model, form):
  expected = model.unknown_score(NEW[:20])
  np.testing.assert_allclose(model.unknown_score(form(NEW[:20])), expected, rtol=1e-5)


def test_dense_zeros_are_sifted_too_but_embeddings_are_not():
  np.testing.assert_array_equal(
    selected(X.toarray(), Y).chosen.kept, selected(X, Y).chosen.kept
  )
  table = annotated(X[:20]).to_df().astype(str)
  assert kind_of(table).name == "sparse"
  for x in (X[:, :4096].toarray(), X.toarray() + 1):
    assert kind_of(x).name != "sparse"


def test_a_few_absent_genes_are_gaps_and_many_are_an_error(model):
  query = annotated(NEW[NEW_Y == "B"])
  with pytest.warns(UserWarning, match="lacks 3 of the model's columns: 'g0'"):
    features = model._state.kind.cells(model._state.kind.check(query[:, 3:]))
  assert np.isnan(features[:, :3]).all() and not np.isnan(features[:, 3:]).any()
  with pytest.raises(ValueError, match="lacks 3,000 of"):
    model.predict(query[:, 3000:])


def test_a_row_of_zeros_is_unknown(model):
  assert model.unknown_score(sparse.csr_array((1, WIDTH))) > 100


def test_repeated_names_are_told_apart():
  with warnings.catch_warnings(action="ignore"):
    data = anndata.AnnData(np.eye(3), var=pd.DataFrame(index=["a", "b", "a"]))
  assert wide.as_matrix(data).names == ["a", "b", "a-1"]


@pytest.mark.parametrize(
  ("x", "message"),
  [
    (sparse.csr_array((5, 200_001)), "1 to 200,000 columns"),
    (sparse.csr_array((0, WIDTH)), "has no rows"),
    (sparse.csr_array(np.eye(5) * 1j), "real numbers"),
    (sparse.csr_array(np.diag([1, 2, np.inf, 4, 5])), "Column 2 is infinite"),
  ],
)
def test_bad_matrices_are_refused(x, message):
  with pytest.raises(ValueError, match=message):
    quick().fit(x, np.arange(x.shape[0]) % 2)


def test_the_widest_matrix_is_never_dense():
  x = sparse.random_array((1000, 200_000), density=1e-4, rng=0, format="csr")
  tracemalloc.start()
  quick().fit(x, np.arange(1000) % 2).predict(x)
  peak = tracemalloc.get_traced_memory()[1]
  tracemalloc.stop()
  assert peak < 150e6  # Dense, it has 200 million cells.


def test_a_model_of_a_table_takes_its_columns_from_anndata():
  table = annotated(X).to_df().iloc[:, :30]
  model, query = quick().fit(table, Y), annotated(NEW)[:, ::-1]
  assert (model.p_value(query) == model.p_value(query.to_df())).all()


def with_further_rows(order):
  (more, more_y), (held, held_y) = cells(60, 2, [3]), cells(100, 3)
  return quick().fit(
    annotated(X),
    Y,
    add=(annotated(more)[:, order], more_y),
    held_out=(annotated(held)[:, order], held_y),
    unlabeled=annotated(NEW)[:, order],
  )


@pytest.fixture(scope="module")
def widened():
  return with_further_rows(slice(None, None, -1))


def test_further_rows_match_by_name(widened):
  expected = with_further_rows(slice(None)).unknown_score(NEW)
  np.testing.assert_allclose(widened.unknown_score(NEW), expected, atol=1e-3)
  assert widened.held_out_accuracy_ > 0.95
  assert "new" in widened.classes_
  assert widened.pool_weights_[NEW_Y == "stressed"].mean() > 0.5


def test_a_pool_spares_a_small_known_class(widened):
  assert np.mean(widened.predict(NEW[NEW_Y == "new"]) == "new") > 0.8


def test_unknown_rows_may_come_in_several_forms():
  more, _ = cells(60, 2, [3])
  x, y = sparse.vstack([X, more[:30]]), np.r_[Y, ["unknown"] * 30]
  model = quick().fit(annotated(x), y, unknown=annotated(more[30:])[:, ::-1])
  assert "unknown" not in model.classes_
  assert model.is_unknown(NEW[NEW_Y == "new"]).all()


def test_short_texts_are_not_judged_by_their_length():
  rng = np.random.default_rng(0)
  y, texts = rng.integers(5, size=1500), []
  for topic in y:
    words = [f"topic{topic}x{i}" for i in rng.integers(100, size=rng.integers(2, 8))]
    texts.append(" ".join([*words, *(f"word{i}" for i in rng.zipf(1.2, 10))]))
  x = text.TfidfVectorizer().fit_transform(texts)
  train = np.flatnonzero(y[:1000] < 4)
  scores = quick().fit(x[train], y[train]).unknown_score(x[1000:])
  assert aosr.evaluation.auroc(y[1000:] == 4, scores) > 0.9


def test_a_users_classifier_gets_the_whole_matrix():
  model = quick(classifier=naive_bayes.MultinomialNB()).fit(X, Y)
  said = model.predict_frame(NEW)["best_known"]
  assert (said == model.classifier_.predict(NEW)).all()


def test_the_predictor_agrees_and_imports_no_scipy(model, tmp_path):
  model.save(path := tmp_path / "m.aosr")
  for load in (aosr.load, aosr.load_predictor):
    found = load(path).unknown_score(annotated(NEW)[:, ::-1])
    np.testing.assert_allclose(found, model.unknown_score(NEW), rtol=1e-3, atol=1e-3)
  code = f"""
import sys, aosr, numpy
aosr.load_predictor({str(path)!r}).predict(numpy.ones((1, {WIDTH})))
assert not {{"scipy", "anndata", "jax", "pandas"}} & set(sys.modules)"""
  subprocess.run([sys.executable, "-c", code], check=True)


def test_the_commands_read_and_write_h5ad(aosr_command):  # noqa: F811
  reference = annotated(X, Y)
  reference.obs["donor"] = np.arange(len(Y)) // 5
  reference.write_h5ad("reference.h5ad")
  annotated(NEW, NEW_Y)[:, ::-1].copy().write_h5ad("query.h5ad")
  fit = "fit --data=reference.h5ad --label=kind --groups=donor --model=m"
  aosr_command(f"{fit} --id=donor")
  query = "--model=m --data=query.h5ad"
  said = aosr_command(f"predict {query} --data=query.h5ad --explain").table()
  assert list(said["obs_names"]) == 2 * [f"cell{i}" for i in range(500)]
  assert np.mean(said["prediction"][:500][KNOWN] == NEW_Y[KNOWN]) > 0.9
  aosr_command(f"evaluate {query} --report=report.html")
  aosr_command(f"monitor {query}", status=3)
  for _ in range(2):  # Unnamed groups may be replaced.
    aosr_command(f"discover {query} --output=groups.h5ad --report=groups.html")
  groups = anndata.read_h5ad("groups.h5ad")
  groups.obs["kind"] = NEW_Y[[int(name[4:]) for name in groups.obs_names]]
  groups.write_h5ad("groups.h5ad")
  assert (
    "would be lost" in aosr_command(f"discover {query} --output=groups.h5ad", 1).err
  )
  assert "'stressed'" in aosr_command(f"{fit} --add=groups.h5ad").out
  assert "cannot be exported" in aosr_command("export --model=m --output=m.onnx", 1).err
  pathlib.Path("cut.h5ad").write_bytes(pathlib.Path("query.h5ad").read_bytes()[:9000])
  assert "no whole AnnData" in aosr_command("predict --model=m --data=cut.h5ad", 1).err
